package guard

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// floodRig is a real switch with two VMs. Its flows admit each VM's own MAC and drop the rest, as the agent's do.
type floodRig struct {
	host         *lab.Host
	sender, peer *lab.VM
	socket, sent int
}

func newFloodRig(t testing.TB) *floodRig {
	t.Helper()
	needRoot(t)
	h := labtest.Host(t, labtest.New(t), lab.HostConfig{Name: "h1"})
	must(t, h.AddBridge(lab.IntegrationBridge, "fail_mode=secure"))
	r := &floodRig{host: h, sender: labtest.VM(t, h, "a", "10.0.0.1/24"), peer: labtest.VM(t, h, "b", "10.0.0.2/24")}
	for _, flow := range []string{
		fmt.Sprintf("in_port=%s,dl_src=%s,actions=%s", r.sender.Device, r.sender.MAC, r.peer.Device),
		fmt.Sprintf("in_port=%s,dl_src=%s,actions=%s", r.peer.Device, r.peer.MAC, r.sender.Device),
		"priority=0,actions=drop",
	} {
		labtest.Get(h.Ofctl("add-flow", lab.IntegrationBridge, flow))(t)
	}
	labtest.WantReach(t, r.sender, lab.Ping(r.peer))
	var index int
	must(t, r.sender.Do(func() error {
		nic, err := netlink.LinkByName("eth0")
		if err == nil {
			index = nic.Attrs().Index
			r.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		}
		return err
	}))
	t.Cleanup(func() { must(t, unix.Close(r.socket)) })
	must(t, unix.Bind(r.socket, &unix.SockaddrLinklayer{Ifindex: index}))
	return r
}

// protect attaches a guard to the sender. It does Run's work itself, on a thread in the host's namespace.
func (r *floodRig) protect(t testing.TB) *Guard {
	t.Helper()
	g, err := New(Config{lease: time.Hour}, testLog(t))
	must(t, err)
	t.Cleanup(g.close)
	g.Set(r.sender.Device, "plug", []Source{{MAC: r.sender.MAC}})
	must(t, r.host.Do(func() error { g.reconcile(r.sender.Device); return nil }))
	return g
}

// flood sends 50,000 frames a second, each from a MAC not used before, and returns once the switch has caught up.
func (r *floodRig) flood(t testing.TB, frames int) {
	t.Helper()
	const batch = 100
	ticker := time.NewTicker(2 * time.Millisecond)
	defer ticker.Stop()
	for range frames / batch {
		for range batch {
			r.sent++
			_, err := unix.Write(r.socket, frame(transport.MAC{6, 6, 6, byte(r.sent >> 16), byte(r.sent >> 8), byte(r.sent)}))
			must(t, err)
		}
		<-ticker.C
	}
	labtest.WantReach(t, r.sender, lab.Ping(r.peer))
}

// foreignFlows counts the datapath flows that the flood has made. Each cost an upcall.
func (r *floodRig) foreignFlows(t testing.TB) int {
	t.Helper()
	return strings.Count(labtest.Get(r.host.Appctl("dpctl/dump-flows"))(t), "src=06:06:06:")
}

func (r *floodRig) switchCPU(t testing.TB) (total time.Duration) {
	t.Helper()
	for _, thread := range labtest.Get(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", r.host.Vswitchd().PID())))(t) {
		running, _, _ := strings.Cut(string(labtest.Get(os.ReadFile(thread))(t)), " ")
		total += time.Duration(labtest.Get(strconv.ParseInt(running, 10, 64))(t))
	}
	return total
}

func TestSwitchNeverSeesAFlood(t *testing.T) {
	const frames = 500
	r := newFloodRig(t)
	g := r.protect(t)
	r.flood(t, frames)
	labtest.WantReach(t, r.sender, lab.TCP(r.peer, 80))
	if stats, _ := g.Stats(r.sender.Device); stats.DroppedForeign != frames {
		t.Errorf("Stats = %+v, want %d foreign", stats, frames)
	}
	if n := r.foreignFlows(t); n != 0 {
		t.Errorf("the guarded flood made %d datapath flows", n)
	}

	g.Remove(r.sender.Device)
	eventually(t, "the same flood makes datapath flows without the guard", func() bool {
		r.flood(t, frames)
		return r.foreignFlows(t) > 0
	})
}

// BenchmarkFlood reports what 150,000 frames from foreign MACs cost ovs-vswitchd, with and without the guard.
func BenchmarkFlood(b *testing.B) {
	for _, guarded := range []bool{false, true} {
		b.Run(fmt.Sprint("guard=", guarded), func(b *testing.B) {
			r := newFloodRig(b)
			if guarded {
				r.protect(b)
			}
			before := r.switchCPU(b)
			for b.Loop() {
				r.flood(b, 150_000)
			}
			b.ReportMetric((r.switchCPU(b)-before).Seconds()*1000/float64(b.N), "vswitchd-cpu-ms/op")
		})
	}
}

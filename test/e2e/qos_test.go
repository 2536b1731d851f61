package e2e_test

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const (
	// Frames have 10 kbit, so that 100 a second are 1,000 kbit/s.
	frameBytes, udpHeaders = 1250, 42
	// offered is the frames a second that are sent, and so what arrives without a limit.
	offered = 400
)

func policy(id, fields string) string {
	return fmt.Sprintf("---\nqos_policies: [{id: %s, %s}]\n", id, fields)
}

func within15Percent(got, want float64) bool { return math.Abs(got/want-1) <= 0.15 }

// rate is the frames a second that should get from one VM to another.
type rate struct {
	from, to *lab.VM
	frames   float64
}

// wantRates measures all the rates together, and once. The limits must be in force already.
func wantRates(t *testing.T, rates ...rate) {
	t.Helper()
	var group errgroup.Group
	for i, r := range rates {
		probe := lab.UDP(r.to, uint16(6000+i))
		probe.Size = frameBytes - udpHeaders
		group.Go(func() error {
			// The warm-up spends the default burst, which is 0.8 s of the limit, at up to half of what is offered.
			got, err := r.from.MeasureRate(probe, lab.Load{PacketsPerSecond: offered, WarmUp: time.Second, Duration: 2500 * time.Millisecond})
			if err == nil && !within15Percent(got.MedianPacketsPerSecond, r.frames) {
				return fmt.Errorf("%s to %s: %+v, want %.0f frames a second", r.from.Name, r.to.Name, got, r.frames)
			}
			return err
		})
	}
	labtest.Must(t, group.Wait())
}

// wantBurst sends more frames at once than an unused limit allows. The burst must pass, and beyond it only what the
// rate has added meanwhile.
func wantBurst(t *testing.T, r rate, burst int) {
	t.Helper()
	text := token()
	from, to := netip.AddrPortFrom(r.from.IPv4(), 9), netip.AddrPortFrom(ipv4(nobody), 9)
	frame := lab.UDPFrame(r.from.MAC, r.to.MAC, from, to, append(make([]byte, frameBytes-udpHeaders-tokenLen), text...))
	arrived, start := labtest.Listen(t, r.to, string(text)), time.Now()
	labtest.Must(t, r.from.Send(slices.Repeat([]lab.Frame{frame}, 2*burst)...))
	// The VMs' own neighbour discovery may have taken a little of the burst.
	labtest.Get(arrived.Await(burst*9/10, lab.Patience))(t)
	time.Sleep(linger)
	if got, most := len(arrived.Stop()), burst+1+int(r.frames*time.Since(start).Seconds()); got > most {
		t.Errorf("%d frames of a burst got from %s to %s, want at most %d", got, r.from.Name, r.to.Name, most)
	}
}

func TestRateLimits(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	h := c.Host("h1")
	bits, packets := port{"bits", "blue", "h1", 1, ""}, port{"packets", "blue", "h1", 2, unsecured}
	vms := boot(c, vxlan("blue", 1)+
		policy("bits", "egress_kbps: 1000, ingress_kbps: 1500")+policy("packets", "egress_pps: 150, ingress_pps: 100"),
		bits.with("qos_policy: bits"), packets.with(unsecured+", qos_policy: packets"),
		port{"near", "blue", "h1", 3, ""}, port{"far", "blue", "h2", 4, ""})
	a, b, near, far := vms[0], vms[1], vms[2], vms[3]
	for _, vm := range vms[:3] {
		labtest.WantReach(t, vm, lab.Ping(far))
	}

	t.Run("each direction has its limit", func(t *testing.T) {
		wantRates(t, rate{a, far, 100}, rate{far, a, 150}, rate{b, far, 150}, rate{far, b, 100}, rate{near, far, offered})
	})
	t.Run("a policy changes live, and holds within a host", func(t *testing.T) {
		h.Apply(policy("bits", "egress_kbps: 2000, ingress_kbps: 500")+policy("packets", "ingress_pps: 200"), "--wait")
		wantRates(t, rate{a, near, 200}, rate{near, a, 50}, rate{b, near, offered}, rate{near, b, 200})
	})
	t.Run("a burst smaller than a frame lets frames through", func(t *testing.T) {
		h.Apply(policy("bits", "egress_kbps: 1000, egress_burst_kbits: 5"), "--wait")
		large := lab.UDP(near, 6100)
		large.Size = frameBytes
		labtest.WantReach(t, a, large)
	})
	t.Run("a burst passes at once", func(t *testing.T) {
		h.Apply(policy("bits", "egress_kbps: 250, egress_burst_kbits: 400")+
			policy("packets", "ingress_pps: 25, ingress_burst_packets: 40"), "--wait")
		// The default would be 20 frames.
		wantBurst(t, rate{a, near, 25}, 40)
		wantBurst(t, rate{near, b, 25}, 40)
	})
	t.Run("a port's policy overrides its network's", func(t *testing.T) {
		h.Apply(network("blue", "type: vxlan, segmentation_id: 1, qos_policy: shared")+policy("shared", "egress_kbps: 1000")+
			policy("bits", "egress_kbps: 2000")+packets.String(), "--wait")
		wantRates(t, rate{a, far, 200}, rate{b, far, 100}, rate{near, far, 100})
	})
	t.Run("limits go when they are removed, even with the agent stopped", func(t *testing.T) {
		h.Apply(vxlan("blue", 1), "--wait")
		wantRates(t, rate{a, far, 200}, rate{b, far, offered})
		h.StopAgent()
		declare(c, "", bits)
		wantRates(t, rate{a, far, 200})
		h.StartAgent()
		c.WaitUp("bits")
		wantRates(t, rate{a, far, offered})
		labtest.Eventually(t, func() error {
			meters, err := h.Ofctl("dump-meters", lab.IntegrationBridge)
			// Each port keeps the meter of its DHCP requests.
			if err == nil && strings.Count(meters, "meter=") != 3 {
				return fmt.Errorf("meters are left over:\n%s", meters)
			}
			return err
		})
	})
}

func TestDSCPMarking(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{})
	sender := port{"a", "blue", "h1", 1, ""}
	vms := boot(c, vxlan("blue", 1)+policy("mark", "dscp: 26"), sender.with("qos_policy: mark"), port{"b", "blue", "h1", 2, ""})
	a, b, w := vms[0], vms[1], listen(t, vms...)
	wantMark := func(from, to *lab.VM, want byte) {
		t.Helper()
		labtest.Eventually(t, func() error {
			v4 := w.copies(to.Name, w.awaitUnicast(t, from, to.MAC, to.Name))[0].Payload()
			f := w.await(t, from, func() lab.Frame { return datagram(from.MAC, to.MAC, from.IPv6()) }, to.Name)
			v6 := w.copies(to.Name, f)[0].Payload()
			if got4, got6 := v4[1]>>2, v6[0]&0xf<<2|v6[1]>>6; got4 != want || got6 != want {
				return fmt.Errorf("%s's packets have DSCP %d in IPv4 and %d in IPv6, want %d", from.Name, got4, got6, want)
			}
			return nil
		})
	}
	wantMark(a, b, 26)
	wantMark(b, a, 0)
	wantTalk(t, a, b)
	c.Apply(policy("mark", "dscp: 46"))
	wantMark(a, b, 46)
	declare(c, "", sender)
	wantMark(a, b, 0)
}

func TestMinimumBandwidth(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Provider: true})
	h, assured := c.Hosts[0], port{"a", "wire", "h1", 1, ""}
	wantQueues := func(t *testing.T, want string) {
		t.Helper()
		waitOutput(t, h.Host.Host, want, "--bare", "--columns=other_config", "find", "Queue", "other_config:min-rate>0")
	}
	vms := boot(c, vlan("wire", 100)+vxlan("blue", 1)+policy("gold", "min_egress_kbps: 3000"),
		assured.with("qos_policy: gold"), port{"b", "blue", "h1", 1, ""})
	a, b := vms[0], vms[1]
	outside := labtest.Get(labtest.Get(c.Lab.AddProviderVM(lab.VMConfig{Name: "cable"}))(t).AddVLAN(100, machine("outside", 9)))(t)
	newRow := func(port string) string {
		return vsctl(t, a.Host, "set", "Port", port, "qos=@q", "--", "--id=@q", "create", "QoS", "type=linux-noop")
	}
	theirs := newRow(b.Device)

	t.Run("the uplink gets a queue that follows the policy", func(t *testing.T) {
		wantQueues(t, "min-rate=3000000")
		waitOutput(t, a.Host, "linux-htb", "get", "QoS", "eth1", "type")
		wantTalk(t, a, outside)
		c.Apply(policy("gold", "min_egress_kbps: 5000"))
		wantQueues(t, "min-rate=5000000")
	})
	t.Run("a tunnelled port says that it has no guarantee", func(t *testing.T) {
		declare(c, "", port{"b", "blue", "h1", 1, "qos_policy: gold"})
		c.WaitState("b", transport.Up, "needs a VLAN or flat network")
		wantQueues(t, "min-rate=5000000")
	})
	t.Run("the rows go with the last guarantee, even with the agent stopped", func(t *testing.T) {
		h.StopAgent()
		declare(c, "", assured)
		h.StartAgent()
		waitOutput(t, a.Host, theirs, "--bare", "--columns=_uuid", "list", "QoS")
		waitOutput(t, a.Host, "", "list", "Queue")
		wantTalk(t, a, outside)
	})
	t.Run("the rows of others are left alone", func(t *testing.T) {
		uplink := newRow("eth1")
		declare(c, "", assured.with("qos_policy: gold"))
		c.WaitState("a", transport.Up, "somebody else's")
		waitOutput(t, a.Host, uplink, "get", "Port", "eth1", "qos")
		waitOutput(t, a.Host, theirs, "get", "Port", b.Device, "qos")
		wantTalk(t, a, outside)
	})
}

package faults_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const singleHost = `
networks: [{id: blue, type: local, subnets: [{cidr: 10.0.0.0/24}]}]
ports:
  - {id: a, network: blue, host: h1, mac: "fa:16:3e:00:00:01", ips: [10.0.0.1], port_security: false}
  - {id: b, network: blue, host: h1, mac: "fa:16:3e:00:00:02", ips: [10.0.0.2], port_security: false}
`

// startEmbedded returns a host that runs singleHost on its embedded server, with a small disk of its own.
func startEmbedded(t *testing.T) (h *cloudtest.Host, a, b *lab.VM) {
	t.Helper()
	c := cloudtest.New(t, cloudtest.Options{NoAgents: true, Config: "transport_url: embedded"})
	h = c.Hosts[0]
	labtest.Must(t, errors.Join(os.MkdirAll(h.StateDir, 0o750), unix.Mount("tmpfs", h.StateDir, "tmpfs", 0, "size=4m")))
	t.Cleanup(func() { labtest.Must(t, unix.Unmount(h.StateDir, unix.MNT_DETACH)) })
	h.LaunchAgent()
	waitStatus(t, h, "ok", "")
	c.Apply(singleHost) // The other server only describes the VMs.
	a, b = c.VM("a"), c.VM("b")
	h.Apply(singleHost, "--wait")
	labtest.WantReach(t, a, lab.Ping(b))
	return h, a, b
}

func TestDamagedEmbeddedStoreClosesNoPortAndCanBeReplaced(t *testing.T) {
	t.Parallel()
	h, a, b := startEmbedded(t)
	block := filepath.Join(h.StateDir, "nats/jetstream/$G/streams/KV_ovsagentd/msgs/1.blk")
	for name, damage := range map[string]func([]byte) []byte{
		"cut in half":   func(data []byte) []byte { return data[:len(data)/2] },
		"a flipped bit": func(data []byte) []byte { data[len(data)/2] ^= 1; return data },
	} {
		t.Log(name)
		h.StopAgent()
		labtest.Must(t, os.WriteFile(block, damage(labtest.Get(os.ReadFile(block))(t)), 0o600))
		h.LaunchAgent()
		waitStatus(t, h, "starting", "the embedded store was damaged")
		labtest.WantReach(t, a, lab.Ping(b))

		h.StopAgent()
		boot(t, h)
		waitStatus(t, h, "stale", "apply --takeover")
		labtest.WantReach(t, a, lab.Ping(b))

		h.Apply(singleHost, "--takeover", "--wait")
		waitStatus(t, h, "ok", "")
		labtest.WantReach(t, a, lab.Ping(b))
	}
}

func TestFullDiskIsNamedAndKeepsNoPortFromWorking(t *testing.T) {
	t.Parallel()
	h, a, b := startEmbedded(t)
	filler := filepath.Join(h.StateDir, "filler")
	fill := func() {
		f := labtest.Get(os.OpenFile(filler, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))(t)
		if _, err := f.Write(make([]byte, 5<<20)); !errors.Is(err, unix.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		labtest.Must(t, f.Close())
	}
	const more = "networks: [{id: more, type: local}]"
	fill()
	waitStatus(t, h, "degraded", "is full")
	if r := h.TryWithInput(more, "apply", "-f", "-"); r.Status != 1 || !strings.Contains(r.Stderr, "the disk of "+h.StateDir+" is full") {
		t.Errorf("apply on a full disk: %+v", r)
	}

	h.KillAgent()
	boot(t, h)
	labtest.WantReach(t, a, lab.Ping(b))
	waitStatus(t, h, "degraded", "is full")

	// An apply that fills the disk itself makes the server refuse every later write, until it is restarted.
	labtest.Must(t, os.Truncate(filler, labtest.Get(os.Stat(filler))(t).Size()-128<<10))
	large := "networks:\n"
	for i := range 1500 {
		large += fmt.Sprintf("  - {id: network-%060d, type: local}\n", i)
	}
	if r := h.TryWithInput(large, "apply", "-f", "-"); r.Status != 1 || !strings.Contains(r.Stderr, "is full") {
		t.Errorf("an apply that fills the disk: status %d, %s", r.Status, r.Stderr)
	}
	labtest.Must(t, os.Remove(filler))
	h.Apply(more)
	waitStatus(t, h, "ok", "")
	h.Apply(singleHost, "--wait")
	labtest.WantReach(t, a, lab.Ping(b))
}

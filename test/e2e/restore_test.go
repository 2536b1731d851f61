package e2e_test

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// restartWithSavedFlows does what `ovs-ctl restart` does, with the script that it uses.
func restartWithSavedFlows(t *testing.T, h *cloudtest.Host) {
	t.Helper()
	restore := labtest.Get(h.Exec("/usr/share/openvswitch/scripts/ovs-save", "save-flows", "br-int", "br-tun"))(t)
	labtest.Must(t, h.StartVswitchd())
	labtest.Get(h.Exec("sh", "-e", "-c", restore))(t)
}

// awaitDHCPLimit waits until the agent answers a VM, and no more often than it should.
func awaitDHCPLimit(t *testing.T, vm *lab.VM) {
	t.Helper()
	const burst, perSecond, sent = 20, 10, 100
	labtest.Eventually(t, func() error {
		replies, start := dhcpReplies(t, vm), time.Now()
		labtest.Must(t, vm.Send(slices.Repeat([]lab.Frame{dhcpRequest(vm, discover(t, vm))}, sent)...))
		time.Sleep(labtest.Silence)
		got, most := len(replies.Stop()), burst+int(perSecond*time.Since(start).Seconds())+1
		if got == 0 || got > most {
			return fmt.Errorf("%d of %d requests were answered, want 1 to %d", got, sent, most)
		}
		return nil
	})
}

func TestSavedFlowsAreRestoredWithoutTheAgent(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Config: snooping})
	vms := boot(c, vxlan("blue", 1), port{"a", "blue", "h1", 1, ""}, port{"shut", "blue", "h1", 2, "security_groups: []"},
		port{"far", "blue", "h2", 3, ""})
	a, shut, far, h := vms[0], vms[1], vms[2], c.Host("h1")
	wantTalk(t, a, far)

	h.StopAgent()
	restartWithSavedFlows(t, h)
	wantTalk(t, far, a)
	labtest.WantBlocked(t, a, lab.Ping(shut))

	// Meters are not saved.
	h.StartAgent()
	awaitDHCPLimit(t, a)
}

func TestTheDHCPLimitComesBackAfterItsMeterIsTamperedWith(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{})
	vm, h := boot(c, vxlan("blue", 1), port{"a", "blue", "h1", 1, ""})[0], c.Host("h1")
	meter := regexp.MustCompile(`meter=\d+`).FindString(labtest.Get(h.Ofctl("dump-meters", "br-int"))(t))
	for _, command := range [][]string{
		{"del-meter", "br-int", meter}, {"del-meters", "br-int"}, {"mod-meter", "br-int", meter + ",pktps,band=type=drop,rate=9999"},
	} {
		t.Log(command)
		labtest.Get(h.Ofctl(command...))(t)
		awaitDHCPLimit(t, vm)
	}
}

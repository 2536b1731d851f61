package plug_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/plug"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// startWithPeer returns a host with an agent and the VM of port b.
func startWithPeer(t *testing.T) (c *cloudtest.Cloud, h *cloudtest.Host, netns string) {
	t.Helper()
	c, h, netns = start(t)
	h.StartAgent()
	c.UpVM("b")
	return c, h, netns
}

func wantPingFromB(t *testing.T, c *cloudtest.Cloud) {
	t.Helper()
	labtest.WantReach(t, c.VM("b"), lab.Ping(nil).At(netip.MustParseAddr("10.0.0.10")))
}

func TestPlugAfterItsNamespaceWasDeletedWorks(t *testing.T) {
	c, h, netns := startWithPeer(t)
	for round := range 10 {
		device := cloudtest.JSON[plug.Result](h, "plug", "a", "--netns", netns).Device
		wantPingFromB(t, c)
		labtest.Get(h.Exec("ip", "netns", "delete", netns))(t)
		if round%2 == 0 {
			continue
		}
		labtest.Eventually(t, func() error {
			if _, err := h.Exec("ip", "link", "show", device); err == nil {
				return fmt.Errorf("%s is still there", device)
			}
			return nil
		})
	}
}

func TestRestartedContainerPlugsAgain(t *testing.T) {
	c, h, netns := startWithPeer(t)
	for life := range 3 {
		name := fmt.Sprint(netns, life)
		labtest.Get(h.Exec("ip", "netns", "add", name))(t)
		wantIn(t, h.CLI("plug", "a", "--netns", "/run/netns/"+name), "port a plugged as eth0")
		wantPingFromB(t, c)
		if r := h.Try("plug", "a", "--netns", netns); !strings.Contains(r.Stderr, "already plugged") {
			t.Errorf("a running container lost its port: %+v", r)
		}
		labtest.Get(h.Exec("ip", "netns", "delete", name))(t)
	}
}

func TestRestartedVMPlugsAgainUnderItsOldNameOrANewOne(t *testing.T) {
	c, h, _ := startWithPeer(t)
	config, _ := c.VMConfig("a")
	for life, device := range []string{"vnet0", "vnet0", "vnet1"} {
		config.Name, config.Device = fmt.Sprint("a", life), device
		labtest.Get(h.AddVM(config))(t)
		wantIn(t, h.CLI("plug", "a", "--device", device), "port a plugged as "+device)
		wantPingFromB(t, c)
		labtest.Get(h.Exec("ip", "link", "delete", device))(t)
	}
}

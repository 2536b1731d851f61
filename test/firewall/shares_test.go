package firewall_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// twoTenants has two ports on each of two networks.
const twoTenants = `
networks:
  - {id: red, type: local, subnets: &s [{cidr: 10.0.0.0/24}]}
  - {id: blue, type: local, subnets: *s}
security_groups:
  - {id: client, rules: [{direction: egress}]}
  - {id: server, rules: [{direction: ingress, protocol: udp, port_range_min: 5000, port_range_max: 5999}]}
x-client: &client {host: h1, mac: "fa:16:3e:00:00:01", ips: [10.0.0.1], security_groups: [client]}
x-server: &server {host: h1, mac: "fa:16:3e:00:00:02", ips: [10.0.0.2], security_groups: [server]}
ports:
  - {<<: *client, id: red1, network: red}
  - {<<: *server, id: red2, network: red}
  - {<<: *client, id: blue1, network: blue}
  - {<<: *server, id: blue2, network: blue}
`

func startTwoTenants(t *testing.T, config string) *cloudtest.Cloud {
	t.Helper()
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Config: config})
	c.Apply(twoTenants)
	for _, tenant := range []string{"red", "blue"} {
		labtest.WantReach(t, c.UpVM(tenant+"1"), lab.UDP(c.UpVM(tenant+"2"), 5000))
	}
	// With this MTU, fragments have 572 bytes.
	for _, vm := range []string{"blue1", "blue2"} {
		labtest.Get(c.VM(vm).Exec("ip", "link", "set", "eth0", "mtu", "576"))(t)
	}
	return c
}

// waitAppctl waits until a command of the switch prints a text that many times.
func waitAppctl(t *testing.T, h *cloudtest.Host, command, text string, times int) {
	t.Helper()
	labtest.Eventually(t, func() error {
		if out, err := h.Appctl(command); strings.Count(out, text) != times {
			return errors.Join(fmt.Errorf("want %q %d times from %s, got\n%s", text, times, command, out), err)
		}
		return nil
	})
}

func TestANetworkCannotFillTheTableOfConnections(t *testing.T) {
	c := startTwoTenants(t, "")
	h, red1, red2 := c.Hosts[0], c.VM("red1"), c.VM("red2")
	if c.Lab.Datapath == lab.System {
		t.Skip("the kernel's table is the whole machine's")
	}
	h.StopAgent()
	h.Configure("limits: {connections_per_network: 50}")
	h.StartAgent()
	for round := range uint16(2) {
		waitAppctl(t, h, "dpctl/ct-get-limits", ",limit=50,", 2)
		labtest.Get(h.Appctl("dpctl/ct-set-maxconns", "100"))(t)
		// Each round trip makes sure that the switch has seen the connections before it.
		var refused int
		for port := range uint16(120) {
			probe := lab.UDP(red2, 5100+port).Within(20 * time.Millisecond)
			if _, err := red1.Probe(probe); err != nil {
				refused++
			}
		}
		if refused < 120-50 {
			t.Errorf("only %d of red's connections were refused", refused)
		}
		labtest.WantReach(t, c.VM("blue1"), lab.UDP(c.VM("blue2"), 5001+round))
		labtest.Must(t, h.StartVswitchd())
	}
	waitAppctl(t, h, "dpctl/ct-get-limits", "zone=", 2)
	waitAppctl(t, h, "dpctl/ct-get-limits", "default limit=0", 1)

	h.StopAgent()
	h.Configure("limits: {connections_per_network: 0}")
	h.StartAgent()
	waitAppctl(t, h, "dpctl/ct-get-limits", "zone=", 0)
}

func fragmented(to *lab.VM, size int) lab.Probe {
	p := lab.UDP(to, 5000)
	p.Size = size
	return p
}

func TestSmallFragmentsPassAlsoAfterTheSwitchRestarts(t *testing.T) {
	c := startTwoTenants(t, "")
	for range 2 {
		labtest.WantReach(t, c.VM("blue1"), fragmented(c.VM("blue2"), 3000))
		labtest.Must(t, c.Hosts[0].StartVswitchd())
	}
}

func TestIncompleteDatagramsDoNotStopAnotherTenantsFragments(t *testing.T) {
	c := startTwoTenants(t, "")
	h, red1, red2 := c.Hosts[0], c.VM("red1"), c.VM("red2")
	if c.Lab.Datapath == lab.System {
		t.Skip("the kernel's pool of fragments is the whole machine's")
	}
	// Many times the pool, and none of it is held against a sender whose datagrams are whole.
	bulk := fragmented(red2, 20_000)
	for range 500 {
		labtest.WantReach(t, red1, bulk)
	}
	if strings.Contains(h.Agent.Log(), "incomplete datagrams") {
		t.Error("a correct guest was barred")
	}

	// The switch drops what it cannot read in time, so a round trip follows each part of the flood.
	sent := 0
	for _, total := range []int{1500, 15_000} {
		for sent < total {
			var frames []lab.Frame
			for range 50 {
				sent++
				part := lab.Fragment{ID: uint16(sent), More: true}
				frames = append(frames, lab.FragmentFrame(red1.MAC, red2.MAC, red1.IPv4(), red2.IPv4(), unix.IPPROTO_UDP, part, make([]byte, 1280)))
			}
			labtest.Must(t, red1.Send(frames...))
			labtest.WantReach(t, c.VM("blue1"), lab.UDP(c.VM("blue2"), 5000))
		}
		// Red's fragments expire after 15 s, so it would prove nothing to wait that long.
		labtest.WantReach(t, c.VM("blue1"), fragmented(c.VM("blue2"), 3000).Within(5*time.Second))
	}
	h.WaitLog("from 10.0.0.1 on local VLAN")
	labtest.WantReach(t, red1, lab.UDP(red2, 5000))
}

// Package trace_test holds the verdicts of `ovsagentd trace` across hosts against real packets.
package trace_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/trace/journey"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

// public is the external network, and farAway an address behind its gateway.
const (
	public  = "{id: public, type: flat, physical_network: physnet1, mtu: 1400, subnets: [{cidr: 203.0.113.0/24, gateway: 203.0.113.1}]}"
	farAway = "198.51.100.7"

	anything = "[{direction: egress}, {direction: egress, ethertype: IPv6}, {direction: ingress}, {direction: ingress, ethertype: IPv6}]"
)

// newSite returns three hosts, of which h3 lacks the provider network, and the external network's gateway.
func newSite(t *testing.T) (*cloudtest.Cloud, *lab.VM) {
	// A starved switch can be silent for longer than the default allows.
	const config = "gateway: {probe_interval: 500ms}"
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true, Config: config})
	c.AddHosts(cloudtest.Options{Config: config})
	return c, labtest.Get(c.Lab.AddProviderVM(lab.VMConfig{Name: "world", MTU: 1400, Addrs: lab.Prefixes("203.0.113.1/24", farAway+"/32")}))(t)
}

func addr(text string) netip.Addr { return netip.MustParseAddr(text) }

func pingOf(text string) lab.Probe { return lab.Probe{Protocol: lab.ProtocolICMP, Addr: addr(text)} }

// way returns the hosts of a report, such as "h1 h2 / h2 h1".
func way(r journey.Report) string {
	hosts := map[string][]string{}
	for _, hop := range r.Hops {
		hosts[hop.Direction] = append(hosts[hop.Direction], hop.Host)
	}
	return strings.TrimSpace(strings.Join(hosts[journey.Request], " ") + " / " + strings.Join(hosts[journey.Reply], " "))
}

// tell runs the command on a host. It returns an error unless "VERDICT [WAY] REASON" has each of parts.
func tell(h *cloudtest.Host, line string, parts ...string) (r journey.Report, err error) {
	out := h.CLI(strings.Fields("trace -o json " + line)...)
	if err := json.Unmarshal([]byte(out), &r); err != nil {
		return r, err
	}
	got := fmt.Sprintf("%s [%s] %s", r.Verdict, way(r), r.Reason)
	for _, part := range parts {
		if !strings.Contains(got, part) {
			return r, fmt.Errorf("trace %s: got %q, want %q in it:\n%s", line, got, part, h.CLI(strings.Fields("trace "+line)...))
		}
	}
	return r, nil
}

func wantTrace(t *testing.T, h *cloudtest.Host, line string, parts ...string) journey.Report {
	t.Helper()
	r, err := tell(h, line, parts...)
	if err != nil {
		t.Error(err)
	}
	return r
}

// waitTrace is wantTrace after a change that may not be in force yet.
func waitTrace(t *testing.T, h *cloudtest.Host, line string, parts ...string) {
	t.Helper()
	labtest.Eventually(t, func() error {
		_, err := tell(h, line, parts...)
		return err
	})
}

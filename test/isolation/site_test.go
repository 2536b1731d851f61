// Package isolation_test checks with real packets that no tenant reaches or starves another, and that a port which
// cannot work says why. Red and blue are two tenants. The tests assert order and conditions, and no duration.
package isolation_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

// Every network has the same subnets, and machine number n has the same addresses on each.
func mac(n int) transport.MAC { return transport.MAC{0xfa, 0x16, 0x3e, 0, byte(n >> 8), byte(n)} }
func ipv4(n int) netip.Addr   { return netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}) }
func ipv6(n int) netip.Addr   { return netip.AddrFrom16([16]byte{0xfd, 14: byte(n >> 8), byte(n)}) }

// The functions below return resources as YAML documents, which can be joined in any order.

func network(id string, vni int) string {
	return fmt.Sprintf("---\nnetworks: [{id: %s, type: vxlan, segmentation_id: %d, mtu: 1400, subnets: [{cidr: 10.0.0.0/16}, {cidr: 'fd00::/64'}]}]\n",
		id, vni)
}

func group(id string, rules ...string) string {
	return fmt.Sprintf("---\nsecurity_groups: [{id: %s, rules: [%s]}]\n", id, strings.Join(rules, ", "))
}

func addressGroup(id string, addresses ...string) string {
	return fmt.Sprintf("---\naddress_groups: [{id: %s, addresses: [%s]}]\n", id, strings.Join(addresses, ", "))
}

// port is machine number n on h1, with further fields.
func port(id, network string, n int, fields string) string {
	return portOn("h1", id, network, n, fields)
}

func portOn(host, id, network string, n int, fields string) string {
	return fmt.Sprintf("---\nports: [{id: %s, network: %s, host: %s, mac: '%s', ips: [%s, '%s'], %s}]\n",
		id, network, host, mac(n), ipv4(n), ipv6(n), fields)
}

// in is the field that puts a port in groups.
func in(groups ...string) string { return "security_groups: [" + strings.Join(groups, ", ") + "]" }

// udpIn is a rule that admits one UDP port, with further fields.
func udpIn(port int, fields string) string {
	return fmt.Sprintf("{direction: ingress, protocol: udp, port_range_min: %d, %s}", port, fields)
}

const (
	unsecured = "port_security: false"
	allOut    = "{direction: egress}, {direction: egress, ethertype: IPv6}"
	allIn     = "{direction: ingress}, {direction: ingress, ethertype: IPv6}"
)

// site is a cloud with the networks red and blue, and a group named open that allows everything.
type site struct {
	*cloudtest.Cloud
	t  *testing.T
	h1 *cloudtest.Host
}

func newSite(t *testing.T, o cloudtest.Options, resources ...string) *site {
	t.Helper()
	c := cloudtest.New(t, o)
	s := &site{Cloud: c, t: t, h1: c.Hosts[0]}
	s.store(append(resources, network("red", 1), network("blue", 2), group("open", allIn, allOut))...)
	return s
}

// store applies resources, all at once.
func (s *site) store(resources ...string) {
	s.t.Helper()
	s.Apply(strings.Join(resources, ""))
}

// boot plugs a VM into each port that has none, and waits until all are up.
func (s *site) boot(ports ...string) {
	s.t.Helper()
	for _, id := range ports {
		s.VM(id)
	}
	s.WaitUp(ports...)
}

func (s *site) vsctl(command string) string {
	s.t.Helper()
	return labtest.Get(s.h1.Vsctl(strings.Fields(command)...))(s.t)
}

func (s *site) restartAgent() {
	s.t.Helper()
	s.h1.StopAgent()
	s.h1.StartAgent()
}

// rewrite edits a value in the store as a control plane in another language could, with none of apply's checks. It
// returns a function that puts the old value back.
func (s *site) rewrite(key string, edit func(string) string) (restore func()) {
	s.t.Helper()
	conn := labtest.Get(nats.Connect(s.URL, nats.Timeout(lab.Patience)))(s.t)
	s.t.Cleanup(conn.Close)
	bucket := labtest.Get(labtest.Get(jetstream.New(conn))(s.t).KeyValue(s.t.Context(), "ovsagentd"))(s.t)
	old := string(labtest.Get(bucket.Get(s.t.Context(), key))(s.t).Value())
	if edit(old) == old {
		s.t.Fatalf("the edit does not change %s, which is %s", key, old)
	}
	labtest.Get(bucket.PutString(s.t.Context(), key, edit(old)))(s.t)
	return func() { labtest.Get(bucket.PutString(s.t.Context(), key, old))(s.t) }
}

func unreadable(string) string { return "{" }

func replacing(old, with string) func(string) string {
	return func(value string) string { return strings.Replace(value, old, with, 1) }
}

// waitPorts waits until `ovsagentd ports` on h1 lists a port of which accept is true. Wanted describes that port.
func (s *site) waitPorts(wanted string, accept func(reconcile.Port) bool) {
	s.t.Helper()
	labtest.Eventually(s.t, func() error {
		var ports []reconcile.Port
		r := s.h1.Try("ports", "-o", "json")
		if json.Unmarshal([]byte(r.Stdout), &ports) != nil || !slices.ContainsFunc(ports, accept) {
			return fmt.Errorf("want %s, and the ports are:\n%s", wanted, lab.Tail(s.h1.Try("ports").Stdout, 20)+r.Stderr)
		}
		return nil
	})
}

// waitReason waits until one of the ports gives a reason, in whatever state.
func (s *site) waitReason(ports ...string) {
	s.t.Helper()
	s.waitPorts(fmt.Sprint("a reason from ", ports), func(p reconcile.Port) bool { return slices.Contains(ports, p.ID) && p.Reason != "" })
}

// waitFlawless waits until each port is up with no reason.
func (s *site) waitFlawless(ports ...string) {
	s.t.Helper()
	for _, id := range ports {
		s.waitPorts(id+" up with no reason", func(p reconcile.Port) bool { return p.ID == id && p.State == transport.Up && p.Reason == "" })
	}
}

// waitOutput waits until what an ovsagentd command prints on h1 contains text.
func (s *site) waitOutput(text string, command ...string) {
	s.t.Helper()
	labtest.Eventually(s.t, func() error {
		if r := s.h1.Try(command...); !strings.Contains(r.Stdout, text) {
			return fmt.Errorf("ovsagentd %s does not say %q:\n%s%s", strings.Join(command, " "), text, r.Stdout, r.Stderr)
		}
		return nil
	})
}

// stateOf returns the state that `ovsagentd ports` on h1 gives a port.
func (s *site) stateOf(id string) (state transport.State) {
	s.t.Helper()
	s.waitPorts("port "+id, func(p reconcile.Port) bool {
		state = p.State
		return p.ID == id
	})
	return state
}

package firewall_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func (s *site) flows() []string { return labtest.Get(s.Hosts[0].Flows("br-int"))(s.t) }

// plugStubs plugs ports as patches that lead nowhere, which cost the switch far less than devices do.
func (s *site) plugStubs(first, last int) {
	s.t.Helper()
	var args, ids []string
	for n := first; n <= last; n++ {
		id := idOf(n)
		ids = append(ids, id)
		args = append(args, "--", "add-port", "br-int", id, "--", "set", "Interface", id, "type=patch", "options:peer=nowhere",
			"external_ids:iface-id="+id, fmt.Sprintf("external_ids:attached-mac=%q", macOf(n)))
	}
	labtest.Get(s.Hosts[0].Vsctl(args...))(s.t)
	s.WaitUp(ids...)
}

// cost returns how many flows a change adds or rewrites.
func (s *site) cost(change func()) int {
	before := s.flows()
	change()
	return len(slices.DeleteFunc(s.flows(), func(f string) bool {
		_, found := slices.BinarySearch(before, f)
		return found
	}))
}

func TestFlowsGrowAsASum(t *testing.T) {
	t.Parallel()
	const ports = 300
	var many []string
	for i := range 200 {
		many = append(many, ingress(fmt.Sprintf("protocol: tcp, port_range_min: %d, remote_group: default", 1000+i)))
	}
	resources := []string{group("default", allOut, ingress("remote_group: default")), group("large", many...)}
	for n := 1; n <= ports; n++ {
		resources = append(resources, port(n, "h1", in("default")))
	}
	s := newSite(t, cloudtest.Options{}, resources...)
	s.Apply(strings.ReplaceAll(network, "dhcp: false", "dhcp: true"))
	s.plugStubs(1, ports)
	within := func(what string, got, limit int) {
		t.Helper()
		t.Logf("%s: %d flows", what, got)
		if got == 0 || got > limit {
			t.Errorf("%s: %d flows, want 1 to %d", what, got, limit)
		}
	}
	within("300 ports in a default group", len(s.flows()), 17*ports+400)

	s.store(port(ports+1, "h1", in("default", "large")), port(ports+2, "h1", in("default", "large")))
	s.plugStubs(ports+1, ports+1)
	within("a plug", s.cost(func() { s.plugStubs(ports+2, ports+2) }), 8)
	within("a new member", s.cost(func() {
		s.store(port(999, "elsewhere", in("default")))
		labtest.Eventually(t, func() error {
			if all := strings.Join(s.flows(), "\n"); !strings.Contains(all, ipv4Of(999).String()) || !strings.Contains(all, ipv6Of(999).String()) {
				return errors.New("the member has no flows")
			}
			return nil
		})
	}), 2)
	within("a new rule", s.cost(func() {
		s.store(group("default", allOut, ingress("remote_group: default"), "{direction: ingress, protocol: 47, remote_group: default}"))
		s.WaitUp("p1")
	}), 1)
}

func TestWhatCannotBeCompiledClosesOnlyItsPorts(t *testing.T) {
	t.Parallel()
	s := newSite(t, cloudtest.Options{}, group("open", allIn, allOut), group("odd"),
		port(1, "h1", in("open")), port(2, "h1", in("open")), port(3, "h1", in("open")))
	s.boot(1, 2, 3)
	f, source := family(ipv4Of), uint16(1000)
	query := func(from, to int) lab.Frame {
		source++
		return udp(f.at(from, source), f.at(to, 53))
	}
	wantClosed := func(reason string) {
		t.Helper()
		s.WaitState("p3", transport.Failed, reason)
		labtest.WaitBlocked(t, s.vm(3), lab.Ping(s.vm(1)))
		labtest.WantBlocked(t, s.vm(1), lab.Ping(s.vm(3)))
		s.WaitUp("p1", "p2")
		s.wantPass("a query between the other ports", 1, 2, query(1, 2))
	}

	// apply would refuse this rule, but a control plane in another language writes the store itself.
	nc := labtest.Get(nats.Connect(s.URL))(t)
	defer nc.Close()
	bucket := labtest.Get(labtest.Get(jetstream.New(nc))(t).KeyValue(t.Context(), "ovsagentd"))(t)
	labtest.Get(bucket.PutString(t.Context(), "v1.security_group.odd",
		`{"id": "odd", "rules": [{"direction": "ingress", "protocol": "gre", "port_range_min": 80}]}`))(t)
	s.store(port(3, "h1", in("open", "odd"))) // The host has never seen a good value of the group.
	wantClosed("port_range_min")
	s.enforce(group("odd"))
	s.wantPass("a query once the rule is gone", 3, 1, query(3, 1))

	s.store(statelessGroup("odd"))
	wantClosed("security group odd is stateless")

	// One remote group too many, spread over groups that are each within the store's limit.
	rules, resources := make([][]string, 4), []string{group("out", allOut)}
	for i := range firewall.MaxSets {
		resources = append(resources, fmt.Sprintf("address_groups: [{id: set%d, addresses: 10.0.0.1}]", i))
		rules[i%4] = append(rules[i%4], fmt.Sprintf("{direction: ingress, protocol: udp, port_range_min: %d, remote_address_group: set%d}", i+1, i))
	}
	for i, some := range rules {
		resources = append(resources, group(fmt.Sprint("wide", i), some...))
	}
	s.enforce(append(resources, port(3, "h1", in("out", "wide0", "wide1", "wide2", "wide3")))...)
	s.wantPass("a query that one of 1,000 sets allows", 1, 3, query(1, 3))
	s.wantDrop("a query that none allows", 1, 3, udp(f.at(1, 1), f.at(3, firewall.MaxSets+1)))
	s.store(group("out", allOut, "{direction: ingress, remote_group: open}"))
	wantClosed("its ingress rules name 1001 remote groups, and the limit is 1000")
}

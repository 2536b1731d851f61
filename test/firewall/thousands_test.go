package firewall_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestThousandsOfGroupsCanShareARuleAndAnAddress(t *testing.T) {
	t.Parallel()
	const count, groupsPerPort, firstPort = 4200, 64, 10
	rule := "{direction: ingress, protocol: udp, port_range_min: 53, remote_address_group: shared}"
	resources := []string{"address_groups: [{id: shared, addresses: 10.0.0.2}]", port(2, "h1", unsecured), port(3, "h1", unsecured)}
	var groups []string
	for i := range count {
		groups = append(groups, fmt.Sprint("g", i))
		resources = append(resources, group(groups[i], rule))
	}
	last := firstPort - 1
	for some := range slices.Chunk(groups, groupsPerPort) {
		last++
		resources = append(resources, port(last, "h1", in(some...)))
	}
	s := newSite(t, cloudtest.Options{}, resources...)
	s.plugStubs(firstPort, last-1)
	s.boot(last, 2, 3)
	f := family(ipv4Of)
	check := func(n int) {
		t.Helper()
		s.wantPass("a query from the address", 2, n, udp(f.at(2, 1000), f.at(n, 53)))
		s.wantDrop("a query from another", 3, n, udp(f.at(3, 1000), f.at(n, 53)))
	}
	check(last)

	s.store(group("extra", rule), port(4, "h1", in("extra")))
	s.boot(4)
	check(4)
	check(last)
}

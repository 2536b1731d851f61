package natskv_test

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// routed has two routers on one external network. The network spare is on neither, and lone has only a floating IP.
const routed = `{
	'networks': [
		{'id': 'front', 'type': 'vxlan', 'domain': 'Front.Internal.', 'subnets': [
			{'cidr': '10.1.0.0/24', 'gateway': '10.1.0.1'}, {'cidr': 'fd00:1::/64', 'gateway': 'fd00:1::1', 'ipv6_mode': 'slaac'}]},
		{'id': 'back', 'type': 'vxlan', 'subnets': [{'cidr': '10.2.0.0/24', 'gateway': '10.2.0.1'}]},
		{'id': 'spare', 'type': 'vxlan', 'subnets': [{'cidr': '10.3.0.0/24', 'gateway': '10.3.0.1'}]},
		{'id': 'lone', 'type': 'vlan', 'physical_network': 'p', 'subnets': [{'cidr': '198.51.100.0/24', 'gateway': '198.51.100.1'}]},
		{'id': 'public', 'type': 'flat', 'physical_network': 'p', 'subnets': [{'cidr': '203.0.113.0/24', 'gateway': '203.0.113.1'}]}],
	'routers': [
		{'id': 'main', 'networks': ['front', 'back'], 'external': {'network': 'public', 'ip': '203.0.113.10', 'hosts': ['h1', 'gw']},
			'routes': [{'destination': '192.168.5.0/24', 'nexthop': '203.0.113.11'}, {'destination': '172.16.0.0/12', 'nexthop': '10.2.0.9'}]},
		{'id': 'other', 'external': {'network': 'public', 'ip': '203.0.113.11', 'hosts': ['gw']}}],
	'ports': [
		{'id': 'web', 'network': 'front', 'host': 'h1', 'mac': '02:00:00:00:00:01', 'ips': ['10.1.0.2'],
			'hostname': 'WWW', 'ssh_keys': ['ssh-ed25519 AAAA'], 'user_data': '#cloud-config\n'},
		{'id': 'db', 'network': 'back', 'host': 'h2', 'mac': '02:00:00:00:00:02', 'ips': ['10.2.0.2']},
		{'id': 'edge', 'network': 'public', 'ips': ['203.0.113.30']}],
	'floating_ips': [
		{'id': 'shop', 'network': 'public', 'ip': '203.0.113.20', 'port': 'web'}, {'id': 'kept', 'network': 'lone', 'ip': '198.51.100.20'}]}`

// These return one list of a file, for together.

func aNetwork(id, kind, cidr, gateway string) string {
	if kind != "vxlan" {
		kind += "', 'physical_network': 'p"
	}
	return fmt.Sprintf(`'networks': [{'id': '%s', 'type': '%s', 'subnets': [{'cidr': '%s', 'gateway': '%s'}]}]`, id, kind, cidr, gateway)
}

func aRouter(id string, fields ...string) string {
	return fmt.Sprintf(`'routers': [{'id': '%s', %s}]`, id, strings.Join(fields, ", "))
}

func aPort(id, network, ip string) string {
	return fmt.Sprintf(`'ports': [{'id': '%s', 'network': '%s', 'ips': ['%s']}]`, id, network, ip)
}

func aFloatingIP(id, ip, port string) string {
	return fmt.Sprintf(`'floating_ips': [{'id': '%s', 'network': 'public', 'ip': '%s', 'port': '%s'}]`, id, ip, port)
}

func together(lists ...string) string { return "{" + strings.Join(lists, ", ") + "}" }

func outsideAt(ip string) string {
	return `'external': {'network': 'public', 'ip': '` + ip + `', 'hosts': ['gw']}`
}

func via(destination, hop string) string {
	return fmt.Sprintf(`'routes': [{'destination': '%s', 'nexthop': '%s'}]`, destination, hop)
}

// wantRestorable ends the test unless a backup of c can be applied to an empty store.
func (c *cloud) wantRestorable(empty *cloud) {
	c.t.Helper()
	check(c.t, c.Verify(c.t.Context()))
	_, err := empty.Apply(c.t.Context(), must(c.List(c.t.Context())).Resources, natskv.ApplyOptions{DryRun: true})
	check(c.t, err)
}

func TestWhatDoesNotFitARouterIsRefused(t *testing.T) {
	t.Parallel()
	const onSpare = `'networks': ['spare']`
	for name, k := range map[string]struct{ before, refused, want string }{
		"overlap":                   {aNetwork("spare", "vxlan", "198.0.0.0/8", "198.0.0.1"), aRouter("r", `'networks': ['spare', 'lone']`), "overlaps 198.0.0.0/8 of network spare"},
		"overlap with outside":      {aNetwork("spare", "vxlan", "203.0.113.0/25", "203.0.113.1"), aRouter("r", onSpare, outsideAt("")), "overlaps"},
		"overlap later":             {"", aNetwork("back", "vxlan", "10.0.0.0/8", "10.2.0.1"), "does not fit router main"},
		"second router":             {"", aRouter("r", `'networks': ['back']`), "already used by router main"},
		"no gateway":                {aNetwork("spare", "vxlan", "10.3.0.0/24", ""), aRouter("r", onSpare), "no subnet with a gateway"},
		"gateway is the broadcast":  {aNetwork("spare", "vxlan", "10.3.0.0/24", "10.3.0.255"), aRouter("r", onSpare), "broadcast address"},
		"router after gateway":      {aPort("p", "spare", "10.3.0.1"), aRouter("r", onSpare), "already used by port p"},
		"gateway after router":      {"", aPort("p", "back", "10.2.0.1"), "which router main has"},
		"gateway onto port":         {"", aNetwork("back", "vxlan", "10.2.0.0/24", "10.2.0.2"), "already used by port db"},
		"gateway onto router":       {"", aNetwork("public", "flat", "203.0.113.0/24", "203.0.113.10"), "does not fit router main"},
		"gateway onto floating":     {"", aNetwork("public", "flat", "203.0.113.0/24", "203.0.113.20"), "floating IP shop"},
		"subnet leaves floating":    {"", aNetwork("lone", "vlan", "198.51.100.0/28", "198.51.100.1"), "floating IP kept"},
		"type leaves floating":      {"", aNetwork("lone", "vxlan", "198.51.100.0/24", "198.51.100.1"), "floating IP kept"},
		"floating after port":       {"", aFloatingIP("f", "203.0.113.30", ""), "already used by port edge"},
		"port after floating":       {"", aPort("p", "public", "203.0.113.20"), "already used by floating"},
		"namesake after floating":   {"", aPort("shop", "public", "203.0.113.20"), "already used by floating"},
		"floating after router":     {"", aFloatingIP("f", "203.0.113.10", ""), "already used by router main"},
		"router after floating":     {"", aRouter("r", outsideAt("203.0.113.20")), "already used by floating"},
		"floating on gateway":       {"", aFloatingIP("f", "203.0.113.1", ""), "gateway"},
		"second floating of a port": {"", aFloatingIP("f", "", "web"), "10.1.0.2 of port web is already used"},
		"floating without a router": {aPort("p", "spare", "10.3.0.2"), aFloatingIP("f", "", "p"), "on no router"},
		"port leaves its address":   {"", aPort("web", "front", "10.1.0.3"), "floating IP shop"},
		"port leaves the router":    {"", aPort("web", "spare", "10.1.0.2"), "floating IP shop"},
		"router leaves the port":    {"", aRouter("main", `'networks': ['back']`, outsideAt("")), "floating IP shop"},
		"router leaves the outside": {"", aRouter("main", `'networks': ['front']`), "floating IP shop"},
		"stray next hop":            {"", aRouter("r", onSpare, via("0.0.0.0/0", "10.2.0.9")), "none of the router's networks"},
		"next hop left behind":      {"", aNetwork("back", "vxlan", "10.2.0.0/29", "10.2.0.1"), "none of the router's networks"},
		"broadcast next hop":        {"", aRouter("r", onSpare, via("0.0.0.0/0", "10.3.0.255")), "broadcast address"},
		"loop to itself":            {"", aRouter("r", onSpare, via("0.0.0.0/0", "10.3.0.1")), "loop"},
		"loop of two":               {"", aRouter("other", outsideAt(""), via("192.168.5.0/24", "203.0.113.10")), "loop"},
		"loop by a narrower route":  {"", aRouter("other", outsideAt(""), via("192.168.5.0/28", "203.0.113.10")), "loop"},
		"loop by a wider route":     {"", aRouter("other", outsideAt(""), via("0.0.0.0/0", "203.0.113.10")), "loop"},
		"outside is inside":         {"", aRouter("r", `'networks': ['public']`), "loop"},
		"inside is outside":         {aRouter("r", `'networks': ['lone']`), aRouter("s", `'external': {'network': 'lone', 'hosts': ['gw']}`), "loop"},
		"outside is a tunnel":       {"", aRouter("r", `'external': {'network': 'spare', 'hosts': ['gw']}`), "vlan or flat"},
		"floating behind IPv6 only": {
			aNetwork("v6", "vlan", "2001:db8::/64", "") + "," + aPort("p", "spare", "10.3.0.2") + "," + aRouter("r", onSpare, `'external': {'network': 'v6', 'hosts': ['gw']}`),
			`'networks': [{'id': 'v6', 'type': 'vlan', 'physical_network': 'p', 'subnets': [{'cidr': '2001:db8::/64'}, {'cidr': '192.0.2.0/24'}]}],
			'floating_ips': [{'id': 'f', 'network': 'v6', 'port': 'p'}]`, "router r has no IPv4 address",
		},
		"bad host name": {"", `'ports': [{'id': 'p', 'network': 'spare', 'hostname': 'a.b'}]`, "no host name"},
		"bad domain":    {"", `'networks': [{'id': 'n', 'type': 'local', 'domain': 'a..b'}]`, "no DNS name"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t)
			c.apply(routed)
			c.apply(together(k.before))
			before := c.lastSeq()
			for _, dryRun := range []bool{true, false} {
				_, err := c.Apply(t.Context(), parse(together(k.refused)), natskv.ApplyOptions{DryRun: dryRun})
				if !errors.As(err, new(*natskv.ValidationError)) || !strings.Contains(err.Error(), k.want) {
					t.Fatalf("got %v, want %q", err, k.want)
				}
			}
			wantEqual(t, before, c.lastSeq())
		})
	}
}

func TestWhatFitsARouterIsStoredAndRestored(t *testing.T) {
	t.Parallel()
	empty := newCloud(t)
	for name, text := range map[string]string{
		"route to a router's subnet":   aRouter("other", outsideAt(""), via("10.0.0.0/8", "203.0.113.10")),
		"next hop is the first free":   aRouter("r", outsideAt(""), via("0.0.0.0/0", "203.0.113.2")),
		"same addresses elsewhere":     aNetwork("spare", "vxlan", "10.1.0.0/24", "10.1.0.1") + "," + aRouter("r", `'networks': ['spare']`),
		"floating follows its port":    aPort("web", "back", "10.2.0.7") + "," + aFloatingIP("shop", "", "web"),
		"floating to another port":     aFloatingIP("shop", "", "db"),
		"floating swaps with a port":   aFloatingIP("shop", "203.0.113.30", "web") + "," + aPort("edge", "public", "203.0.113.20"),
		"floating swaps with a router": aFloatingIP("shop", "203.0.113.11", "web") + "," + aRouter("other", outsideAt("203.0.113.20")),
		"network to another router": aFloatingIP("shop", "", "web") + `, 'routers': [
			{'id': 'other', 'networks': ['front'], ` + outsideAt("") + `}, {'id': 'main', 'networks': ['back']}]`,
	} {
		t.Run(name, func(t *testing.T) {
			c := newCloud(t)
			c.apply(routed)
			c.apply(together(text))
			before := c.lastSeq()
			c.apply(together(text))
			wantEqual(t, before, c.lastSeq())
			c.wantRestorable(empty)

			_, err := c.Delete(t.Context(), must(c.List(t.Context())).Refs(), natskv.DeleteOptions{})
			check(t, err)
			wantEqual(t, map[string]string{}, c.dump())
		})
	}
}

func TestWhatRoutingUsesCannotBeDeleted(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(routed)
	c.apply(together(aRouter("r", `'networks': ['spare']`)))
	for ref, user := range map[natskv.Ref]string{
		{Kind: natskv.KindNetwork, ID: "spare"}: "router r", {Kind: natskv.KindNetwork, ID: "lone"}: "kept",
		{Kind: natskv.KindPort, ID: "web"}: "shop", {Kind: natskv.KindRouter, ID: "main"}: "shop",
	} {
		_, err := c.Delete(t.Context(), []natskv.Ref{ref}, natskv.DeleteOptions{})
		if !errors.As(err, new(*natskv.InUseError)) || !strings.Contains(err.Error(), user) {
			t.Errorf("deleting %s: got %v, want it in use by %s", ref, err, user)
		}
	}
}

func TestOneOfTwoRacingWritersIsRefused(t *testing.T) {
	t.Parallel()
	const onSpare, rounds = `'networks': ['spare']`, 5
	c, empty := newCloud(t), newCloud(t)
	writers := []*cloud{cloudAt(t, c.url, 0), cloudAt(t, c.url, 0)}
	for _, pair := range [][2]string{
		{aRouter("r", onSpare), aRouter("s", onSpare)},
		{aRouter("r", onSpare), aPort("p", "spare", "10.3.0.1")},
		{aRouter("r", onSpare, outsideAt("")), aNetwork("spare", "vxlan", "203.0.113.0/25", "203.0.113.1")},
		{aRouter("r", `'networks': ['lone']`), aRouter("s", `'external': {'network': 'lone', 'hosts': ['gw']}`)},
		{aRouter("r", outsideAt("203.0.113.40"), via("0.0.0.0/0", "203.0.113.41")), aRouter("s", outsideAt("203.0.113.41"), via("1.0.0.0/8", "203.0.113.40"))},
		{aFloatingIP("f", "203.0.113.40", ""), aPort("p", "public", "203.0.113.40")},
		{aFloatingIP("f", "203.0.113.40", ""), aNetwork("public", "flat", "203.0.113.0/24", "203.0.113.40")},
		{aFloatingIP("f", "", "db"), aFloatingIP("g", "", "db")},
		{aFloatingIP("f", "", "db"), aRouter("main", `'networks': ['front']`, outsideAt(""))},
		{aFloatingIP("f", "", "db"), aPort("db", "back", "fd00::2")},
	} {
		for range rounds {
			c.apply(routed)
			var errs [2]error
			var wg sync.WaitGroup
			for i, w := range writers {
				wg.Go(func() { _, errs[i] = w.Apply(t.Context(), parse(together(pair[i])), natskv.ApplyOptions{}) })
			}
			wg.Wait()
			if (errs[0] == nil) == (errs[1] == nil) || !errors.As(errors.Join(errs[:]...), new(*natskv.ValidationError)) {
				t.Fatalf("%s\nbeside %s:\ngot %v", pair[0], pair[1], errs)
			}
			c.wantRestorable(empty)
			must(c.Delete(t.Context(), must(c.List(t.Context())).Refs(), natskv.DeleteOptions{}))
		}
	}
}

func TestRoutingReachesAHostWithTheDocumentedPermissions(t *testing.T) {
	t.Parallel()
	c, hostURL := restrictedCloud(t)
	c.apply(routed)
	c.host("h2", "192.0.2.2")
	c.host("gw", "192.0.2.9")
	h := startHost(t, hostURL, natskv.Options{Host: "h1", TunnelIP: netip.MustParseAddr("192.0.2.1"), PhysicalNetworks: []string{"phys.net"}})
	h.waitFresh()
	h.report()

	own := h.watch(transport.HostScope, "").want("binding/web gateway/main")
	h.watch(transport.OutletsScope, "phys.net").want("h1")
	peers := h.watch(transport.EndpointsScope, "front").want("peer/192.0.2.2 peer/192.0.2.9")
	floating := h.watch(transport.FloatingIPsScope, "main")
	wantEqual(t, "{shop 203.0.113.20 web 10.1.0.2}", fmt.Sprint(single[transport.FloatingIP](floating)))
	wantEqual(t, "[203.0.113.10]", fmt.Sprint(single[transport.Router](h.watch(transport.RouterScope, "main")).ExternalIPs))
	wantEqual(t, "www", single[transport.Station](h.watch(transport.StationsScope, "front")).Hostname)
	port, network := h.watch(transport.PortScope, "web"), h.watch(transport.NetworkScope, "front")
	wantEqual(t, transport.Guest{Hostname: "www", SSHKeys: []string{"ssh-ed25519 AAAA"}, UserData: "#cloud-config\n"}, single[transport.Port](port).Guest)
	n := single[transport.Network](network)
	wantEqual(t, "main front.internal slaac", fmt.Sprint(n.Router, " ", n.Domain, " ", n.Subnets[1].IPv6Mode))

	c.remove(natskv.KindFloatingIP, "shop")
	c.remove(natskv.KindRouter, "main")
	c.apply(`{'ports': [{'id': 'web', 'network': 'front', 'host': 'h1', 'ips': ['10.1.0.2']}]}`)
	own.want("binding/web")
	peers.want("")
	floating.want("")
	await(network, func(n transport.Network) bool { return n.Router == "" })
	await(port, func(p transport.Port) bool { return p.Guest.UserData == "" })
	check(t, h.nc.LastError())
}

func TestApplyNamesTheHostsThatCannotRoute(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(`{}`)
	status := must(c.js.KeyValue(t.Context(), "ovsagentd-status"))
	for _, host := range []string{"h2", "gw"} {
		must(status.PutString(t.Context(), "v1.agent."+host, `{"version":"v0.1.0"}`))
	}
	for _, text := range []string{routed, together(aRouter("main", `'networks': ['front', 'back']`, outsideAt("")))} {
		warnings := fmt.Sprint(c.submit(text).Warnings)
		if !strings.Contains(warnings, "host h2 is too old") || !strings.Contains(warnings, "host gw is too old") {
			t.Errorf("the warnings are %s", warnings)
		}
	}
	for network, want := range map[string]bool{"back": true, "spare": false} {
		warnings := fmt.Sprint(c.submit(`{'ports': [{'id': 'late', 'network': '` + network + `', 'host': 'h2'}]}`).Warnings)
		if strings.Contains(warnings, "host h2 is too old for the router of network "+network) != want {
			t.Errorf("the warnings for a port on %s are %s", network, warnings)
		}
	}
}

// A released writer deletes a resource without its extensions and notes.
func TestASuccessorInheritsNoNotes(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	const file = `{'networks': [{'id': 'n', 'type': 'local' %s}], 'ports': [{'id': 'p', 'network': 'n', 'host': 'h1', 'mac': '02:00:00:00:00:01' %s}]}`
	c.apply(fmt.Sprintf(file, `, 'domain': 'former.internal'`, `, 'user_data': 'former secret'`))
	for k := range c.dump() {
		if !strings.Contains(k, ".note.") && !strings.Contains(k, ".ext.") {
			check(t, c.kv().Delete(t.Context(), k))
		}
	}
	c.apply(fmt.Sprintf(file, "", ""))
	if left := fmt.Sprint(c.dump()); strings.Contains(left, "former") {
		t.Errorf("the store has %s", left)
	}
}

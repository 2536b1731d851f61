package natskv_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func wantEqual[T any](t testing.TB, want, got T, opts ...cmp.Option) {
	t.Helper()
	opts = append(opts, cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}))
	if diff := cmp.Diff(want, got, opts...); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// everything uses every field.
const everything = `{
	'networks': [
		{'id': 'blue', 'type': 'VXLAN', 'segmentation_id': 1001, 'mtu': 1450, 'qos_policy': 'small', 'subnets': [
			{'cidr': '10.0.0.7/24', 'gateway': '10.0.0.254', 'dns': ['10.0.0.2'], 'routes': [{'destination': '10.9.0.0/16', 'nexthop': '10.0.0.9'}]},
			{'cidr': 'fd00::/64', 'dhcp': false}]},
		{'id': 'public', 'type': 'vlan', 'physical_network': 'physnet1', 'segmentation_id': 100}],
	'address_groups': [{'id': 'office', 'addresses': ['198.51.100.0/24', '203.0.113.9']}],
	'security_groups': [{'id': 'web', 'stateful': false, 'rules': [
		{'id': 'ssh', 'direction': 'Ingress', 'protocol': 'TCP', 'port_range_min': 22, 'remote_address_group': 'office'},
		{'direction': 'ingress', 'protocol': 17, 'port_range_min': 80, 'port_range_max': 443, 'remote_ip_prefix': 'fd00::/8'},
		{'direction': 'egress', 'ethertype': 'ipv6', 'protocol': 'icmp', 'port_range_min': 128, 'port_range_max': 0, 'remote_group': 'web'}]}],
	'qos_policies': [{'id': 'small', 'egress_kbps': 100, 'egress_burst_kbits': 2, 'egress_pps': 3, 'egress_burst_packets': 4,
		'ingress_kbps': 5, 'ingress_burst_kbits': 6, 'ingress_pps': 7, 'ingress_burst_packets': 8, 'min_egress_kbps': 9, 'dscp': 0}],
	'hosts': [{'id': 'gw.example.org', 'tunnel_ip': '192.0.2.99', 'networks': ['blue']}],
	'ports': [
		{'id': 'a', 'network': 'blue', 'host': 'h1', 'mac': 'FA-16-3E-00-00-01', 'ips': ['10.0.0.1'], 'security_groups': ['web'],
			'allowed_address_pairs': [{'ip': '10.0.0.100', 'mac': '02:00:00:00:00:09'}, {'ip': '0.0.0.0/0'}], 'qos_policy': 'small'},
		{'id': 'sub', 'network': 'public', 'mac': 'fa:16:3e:00:00:02', 'port_security': false, 'admin_up': false}],
	'trunks': [{'id': 't1', 'port': 'a', 'subports': [{'port': 'sub', 'vlan': 100}]}]}`

func TestEveryFieldReachesTheHost(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(everything)
	h := c.host("h1", "192.0.2.1")
	addr, prefix := netip.MustParseAddr, netip.MustParsePrefix
	anyRevision := cmp.FilterPath(func(p cmp.Path) bool { return p.String() == "Revision" }, cmp.Ignore())
	macA, macSub := must(transport.ParseMAC("fa:16:3e:00:00:01")), must(transport.ParseMAC("fa:16:3e:00:00:02"))

	h.watch(transport.HostScope, "").want("binding/a binding/sub")
	wantEqual(t, transport.Port{
		ID: "a", Network: "blue", MAC: macA, IPs: []netip.Addr{addr("10.0.0.1")}, Groups: []string{"web"},
		AddressPairs: []transport.AddressPair{{MAC: transport.MAC{2, 0, 0, 0, 0, 9}, Prefix: prefix("10.0.0.100/32")}, {Prefix: prefix("0.0.0.0/0")}},
		PortSecurity: true, AdminUp: true, DHCP: true, QoSPolicy: "small",
	}, single[transport.Port](h.watch(transport.PortScope, "a")), anyRevision)
	wantEqual(t, transport.Port{ID: "sub", Network: "public", MAC: macSub, Parent: "a", DHCP: true},
		single[transport.Port](h.watch(transport.PortScope, "sub")), anyRevision)
	wantEqual(t, transport.Trunk{ID: "t1", Parent: "a", Subports: []transport.Subport{{Port: "sub", VLAN: 100, MAC: macSub}}},
		single[transport.Trunk](h.watch(transport.TrunkScope, "a")), anyRevision)
	wantEqual(t, transport.Network{
		ID: "blue", Segment: transport.Segment{Type: transport.VXLAN, ID: 1001}, MTU: 1450, QoSPolicy: "small",
		Subnets: []transport.Subnet{{
			CIDR: prefix("10.0.0.0/24"), Gateway: addr("10.0.0.254"), DHCP: true, DNS: []netip.Addr{addr("10.0.0.2")},
			Routes: []transport.Route{{Destination: prefix("10.9.0.0/16"), NextHop: addr("10.0.0.9")}},
		}, {CIDR: prefix("fd00::/64")}},
	}, single[transport.Network](h.watch(transport.NetworkScope, "blue")), anyRevision)
	wantEqual(t, transport.Group{ID: "web", Stateless: true, Rules: []transport.Rule{
		{ID: "ssh", Direction: transport.Ingress, Protocol: 6, PortMin: 22, PortMax: 22, RemoteAddressGroup: "office"},
		{Direction: transport.Ingress, IPv6: true, Protocol: 17, PortMin: 80, PortMax: 443, RemotePrefix: prefix("fd00::/8")},
		{Direction: transport.Egress, IPv6: true, Protocol: 58, ICMPType: new(uint8(128)), ICMPCode: new(uint8(0)), RemoteGroup: "web"},
	}}, single[transport.Group](h.watch(transport.GroupScope, "web")), anyRevision)
	wantEqual(t, transport.QoSPolicy{
		ID: "small", MinEgressKbps: 9, MarkDSCP: true,
		Egress:  transport.Limits{Kbps: 100, BurstKbits: 2, PacketsPerSecond: 3, BurstPackets: 4},
		Ingress: transport.Limits{Kbps: 5, BurstKbits: 6, PacketsPerSecond: 7, BurstPackets: 8},
	}, single[transport.QoSPolicy](h.watch(transport.QoSScope, "small")), anyRevision)
	h.watch(transport.MembersScope, "web").want("0.0.0.0/0 fa:16:3e:00:00:01 10.0.0.1/32 10.0.0.100/32")
	h.watch(transport.AddressGroupScope, "office").want("198.51.100.0/24 203.0.113.9/32")
	h.watch(transport.EndpointsScope, "blue").want("peer/192.0.2.99")
	h.watch(transport.EndpointsScope, "public").want("")

	for _, id := range []string{"nosuch", "*", "a.b", ">", "", "a b\n"} {
		for kind := transport.PortScope; kind <= transport.TrunkScope+1; kind++ {
			h.watch(kind, id).want("")
		}
	}
}

func TestPortMovesBetweenHosts(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	h1, h2 := c.host("h1", "192.0.2.1"), c.host("h2.example.org", "192.0.2.2")
	endpoints := h1.watch(transport.EndpointsScope, "blue").want("endpoint/fa:16:3e:00:00:03@192.0.2.2 peer/192.0.2.2")
	onH2 := h2.watch(transport.PortScope, "c").want("c")
	h1.watch(transport.PortScope, "c").want("")

	c.apply(`{'ports': [{'id': 'c', 'network': 'blue', 'host': 'h3', 'mac': 'fa:16:3e:00:00:03'}]}`)
	onH2.want("")
	endpoints.want("") // Nobody knows where h3 is yet.
	h3 := c.host("h3", "192.0.2.3")
	endpoints.want("endpoint/fa:16:3e:00:00:03@192.0.2.3 peer/192.0.2.3")

	port := single[transport.Port](h3.watch(transport.PortScope, "c"))
	h3.report(transport.PortStatus{ID: "c", State: transport.Up, Revision: port.Revision})
	h2.report(transport.PortStatus{ID: "c", State: transport.Down})
	check(t, c.Wait(t.Context(), "c"))
	h2.report(transport.PortStatus{ID: "c", State: transport.Down, Gone: true})
	check(t, c.Wait(t.Context(), "c"))

	h3.stop()
	h3 = c.host("h3", "192.0.2.33")
	endpoints.want("endpoint/fa:16:3e:00:00:03@192.0.2.33 peer/192.0.2.33")
	h3.stop()
	check(t, c.ForgetAgent(t.Context(), "h3"))
	endpoints.want("")
	c.apply(`{'hosts': [{'id': 'h3', 'tunnel_ip': '192.0.2.77'}]}`)
	endpoints.want("endpoint/fa:16:3e:00:00:03@192.0.2.77 peer/192.0.2.77")
}

func TestSharedAddressStaysUntilItsLastPortGoes(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	members := c.host("h1", "192.0.2.1").watch(transport.MembersScope, "web")
	c.apply(`{'ports': [{'id': 'vip', 'network': 'blue', 'mac': 'fa:16:3e:00:00:09', 'security_groups': ['web'],
		'allowed_address_pairs': [{'ip': '10.0.0.1'}, {'ip': '10.0.0.2'}, {'ip': '10.0.0.9'}]}]}`)
	members.want("10.0.0.1/32 10.0.0.2/32 10.0.0.3/32 10.0.0.9/32")
	c.remove(natskv.KindPort, "a")
	c.remove(natskv.KindPort, "vip")
	members.want("10.0.0.2/32 10.0.0.3/32")
}

func TestSubportFollowsItsParent(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	on1 := c.host("h1", "192.0.2.1").watch(transport.HostScope, "")
	h3 := c.host("h3", "192.0.2.3")
	on3, trunk, sub := h3.watch(transport.HostScope, ""), h3.watch(transport.TrunkScope, "a"), h3.watch(transport.PortScope, "b")

	c.apply(`{'trunks': [{'id': 't', 'port': 'a', 'subports': [{'port': 'b', 'vlan': 5}, {'port': 'c', 'vlan': 6}]}]}`)
	on1.want("binding/a binding/b binding/c")
	c.apply(`{'ports': [{'id': 'a', 'network': 'blue', 'host': 'h3', 'mac': 'fa:16:3e:00:00:01'}]}`)
	on1.want("")
	on3.want("binding/a binding/b binding/c")
	await(trunk, func(t transport.Trunk) bool { return len(t.Subports) == 2 })
	await(sub, func(p transport.Port) bool { return p.Parent == "a" })

	c.apply(`{'trunks': [{'id': 't', 'port': 'a', 'subports': [{'port': 'b', 'vlan': 5}]}]}`)
	on3.want("binding/a binding/b")
	c.remove(natskv.KindTrunk, "t")
	trunk.want("")
	on3.want("binding/a")
	on1.want("binding/b")
}

func TestManyScopesShareOneConsumer(t *testing.T) {
	t.Parallel()
	const ports, groups = 1100, 100 // More than a stream's default consumers, and than one direct read returns.
	c := newCloud(t)
	c.apply(base)
	r := manyPorts(0, ports, "h9")
	for i := range groups {
		r.SecurityGroups = append(r.SecurityGroups, natskv.SecurityGroup{ID: fmt.Sprint("g", i)})
	}
	c.applyAll(r)
	h := c.host("h9", "192.0.2.9")
	var all []*watched
	for _, p := range r.Ports {
		all = append(all, h.watch(transport.PortScope, p.ID))
	}
	for _, g := range r.SecurityGroups {
		all = append(all, h.watch(transport.GroupScope, g.ID))
	}
	h.watch(transport.MembersScope, "web").wantCount(ports + 3)
	for _, w := range all {
		w.wantCount(1)
	}
	c.remove(natskv.KindSecurityGroup, "g99")
	all[len(all)-1].want("")
	until(t, func() bool { return c.stream().CachedInfo().State.Consumers == 1 })
	wantEqual(t, ports+3, len(must(c.List(t.Context(), natskv.KindPort)).Ports))
}

func TestHostReceivesNothingOfOtherNetworks(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	c.apply(`{'networks': [{'id': 'red', 'type': 'local'}]}`)
	h := c.host("h9", "192.0.2.9")
	red := h.watch(transport.NetworkScope, "red").want("red")
	h.waitFresh()
	before := h.nc.Stats().InMsgs
	c.applyAll(manyPorts(0, 500, "h1"))
	c.remove(natskv.KindNetwork, "red")
	red.want("")
	if got := h.nc.Stats().InMsgs - before; got >= 250 {
		t.Errorf("the host received %d messages while 500 ports were applied elsewhere", got)
	}
}

func TestChangeRightAfterTheSnapshotIsNotMissed(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	h := c.host("h1", "192.0.2.1")
	for i := range 60 {
		id := fmt.Sprint("q", i%7)
		w := h.watch(transport.QoSScope, id)
		if i%2 == 0 {
			until(t, func() bool { return w.String() != "unknown" })
		}
		c.applyAll(natskv.Resources{QoSPolicies: []natskv.QoSPolicy{{ID: id, EgressKbps: int64(i + 1)}}})
		await(w, func(q transport.QoSPolicy) bool { return q.Egress.Kbps == uint64(i+1) })
		w.stop()
	}
}

func TestUndecodableRecordKeepsItsLastGoodValue(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	h := c.host("h1", "192.0.2.1")
	port, group, network := h.watch(transport.PortScope, "a"), h.watch(transport.GroupScope, "web"), h.watch(transport.NetworkScope, "blue")
	goodPort, goodGroup := single[transport.Port](port), single[transport.Group](group)
	network.want("blue")

	must(c.kv().PutString(t.Context(), "v1.bound.h1.port.a", "\x1b[2J"))
	must(c.kv().PutString(t.Context(), "v1.network.blue", `{"id":"blue","type":"vxlan","segmentation_id":0}`))
	must(c.kv().PutString(t.Context(), "v1.security_group.web", `{"id":"web","rules":[{"direction":"ingress","remote_ip_prefx":"10.0.0.0/8"}]}`))
	until(t, func() bool { return h.Health().Undecodable == 3 })
	wantEqual(t, goodPort, single[transport.Port](port))
	wantEqual(t, goodGroup, single[transport.Group](group))
	wantEqual(t, 2, len(must(c.List(t.Context())).Unreadable))

	h.stop()
	h = c.host("h1", "192.0.2.1")
	port, group, network = h.watch(transport.PortScope, "a"), h.watch(transport.GroupScope, "web"), h.watch(transport.NetworkScope, "blue")
	await(port, func(p transport.Port) bool { return p.Problem != "" })
	await(group, func(g transport.Group) bool { return strings.Contains(g.Problem, "remote_ip_prefx") && g.Rules == nil })
	until(t, func() bool { return h.Health().Undecodable == 3 })
	network.want("unknown")

	wantEqual(t, "web updated, blue updated, a updated, b unchanged, c unchanged", c.apply(base))
	network.want("blue")
	await(port, func(p transport.Port) bool { return p.Problem == "" })
	until(t, func() bool { return h.Health().Undecodable == 0 })
}

// wantNotUp waits until Wait gives the reason.
func (c *cloud) wantNotUp(id, reason string) {
	c.t.Helper()
	patience := 20 * time.Millisecond
	eventually(c.t, reason, func() string {
		ctx, cancel := context.WithTimeout(c.t.Context(), patience)
		defer cancel()
		patience += patience / 2
		err := c.Wait(ctx, id)
		if _, ok := errors.AsType[*natskv.NotUpError](err); ok && strings.Contains(err.Error(), reason) {
			return reason
		}
		return fmt.Sprint(err)
	})
}

func TestWaitNeedsTheCurrentRevisionOfEverything(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.wantNotUp("a", "does not exist")
	c.apply(base)
	c.wantNotUp("a", "no agent has reported from host h1")
	h := c.host("h1", "192.0.2.1")
	c.wantNotUp("a", "host h1 has not reported it yet")

	port, group := h.watch(transport.PortScope, "a"), h.watch(transport.GroupScope, "web")
	status := func(state transport.State, reason string) transport.PortStatus {
		return transport.PortStatus{
			ID: "a", State: state, Reason: reason, Revision: single[transport.Port](port).Revision,
			Uses: []transport.Version{{Scope: transport.Scope{Kind: transport.GroupScope, ID: "web"}, Revision: single[transport.Group](group).Revision}},
		}
	}
	h.report(status(transport.Failed, "no VLAN\x1b left"), transport.PortStatus{ID: "not a.port *"})
	c.wantNotUp("a", "port a is failed: no VLAN? left")
	h.report(status(transport.Up, ""))
	check(t, c.Wait(t.Context(), "a"))

	c.apply(`{'security_groups': [{'id': 'web'}]}`)
	c.wantNotUp("a", "has not applied the latest change to security_group web")
	await(group, func(g transport.Group) bool { return g.Rules == nil })
	h.report(status(transport.Up, ""))
	check(t, c.Wait(t.Context(), "a"))

	c.apply(`{'trunks': [{'id': 't', 'port': 'a', 'subports': [{'port': 'b', 'vlan': 1}]}]}`)
	trunk := single[transport.Trunk](h.watch(transport.TrunkScope, "a"))
	subport := await(h.watch(transport.PortScope, "b"), func(p transport.Port) bool { return p.Parent == "a" })
	h.report(transport.PortStatus{
		ID: "b", State: transport.Up, Revision: subport.Revision,
		Uses: []transport.Version{{Scope: transport.Scope{Kind: transport.TrunkScope, ID: "a"}, Revision: trunk.Revision}},
	})
	check(t, c.Wait(t.Context(), "a", "b"))
	c.apply(`{'trunks': [{'id': 't', 'port': 'a', 'subports': [{'port': 'b', 'vlan': 2}]}]}`)
	c.wantNotUp("b", "the trunk of port a")
	c.apply(`{'ports': [{'id': 'a', 'network': 'blue', 'host': 'h1', 'mac': 'fa:16:3e:00:00:01', 'admin_up': false}]}`)
	c.wantNotUp("a", "the latest change to port a")
	c.apply(`{'ports': [{'id': 'a', 'network': 'blue', 'mac': 'fa:16:3e:00:00:01'}]}`)
	c.wantNotUp("a", "not bound")

	wantEqual(t, 3, len(must(c.PortStates(t.Context()))))
	until(t, func() bool {
		agents := must(c.Agents(t.Context()))
		return len(agents) == 1 && agents[0].Host == "h1" && agents[0].Alive && agents[0].Fresh && agents[0].Synced
	})
}

func BenchmarkNewScope(b *testing.B) {
	c := newCloud(b)
	c.apply(base)
	h := c.host("h1", "192.0.2.1")
	h.waitFresh()
	for b.Loop() {
		ctx, cancel := context.WithCancel(b.Context())
		stop := h.Watch(transport.Scope{Kind: transport.MembersScope, ID: "web"}, func(transport.Update) { cancel() })
		<-ctx.Done()
		stop()
	}
}

func BenchmarkApplyToDelivery(b *testing.B) {
	for _, size := range []int{100, 1000, 10000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			c := newCloud(b)
			c.apply(base)
			c.applyAll(manyPorts(0, size, "h1"))
			h := c.host("h1", "192.0.2.1")
			h.watch(transport.MembersScope, "web").wantCount(size + 3)
			delivered := make(chan struct{}, 1)
			h.Watch(transport.Scope{Kind: transport.PortScope, ID: "p0"}, func(transport.Update) { delivered <- struct{}{} })
			<-delivered
			r := manyPorts(0, 1, "h1")
			for up := false; b.Loop(); up = !up {
				r.Ports[0].AdminUp = &up
				c.applyAll(r)
				<-delivered
			}
		})
	}
}

func TestAHostWithHundredsOfGroupsGetsTheChangesOfEach(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	var r natskv.Resources
	for i := range 300 {
		r.SecurityGroups = append(r.SecurityGroups, natskv.SecurityGroup{ID: fmt.Sprint("g", i)})
	}
	c.applyAll(r)
	h := c.host("h1", "192.0.2.1")
	var groups []*watched
	for _, g := range r.SecurityGroups {
		groups = append(groups, h.watch(transport.GroupScope, g.ID))
	}
	for i := range r.SecurityGroups {
		groups[i].wantCount(1)
		r.SecurityGroups[i].Rules = []natskv.Rule{{Direction: transport.Egress}}
	}
	c.applyAll(r)
	for _, w := range groups {
		await(w, func(g transport.Group) bool { return len(g.Rules) == 1 })
	}
}

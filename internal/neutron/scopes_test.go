package neutron

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestRecordedPort(t *testing.T) {
	w := newWorld(t, func(s *settings) { s.dhcp = true })
	w.save(like(resPort, steering("hash")))
	wantEqual(t, only[transport.Port](t, w.known(transport.PortScope, recordedPort)), transport.Port{
		ID: recordedPort, Revision: 6, Network: recordedNetwork, Segment: transport.Segment{Type: transport.VXLAN, ID: 1001},
		MAC: mac("fa:16:3e:c6:11:1f"), IPs: []netip.Addr{addr("10.1.0.11")},
		AddressPairs: []transport.AddressPair{{MAC: mac("fa:16:3e:c6:11:1f"), Prefix: prefix("10.1.0.200/32")}},
		PortSecurity: true, Groups: []string{"7cd88807-8ba2-4b19-9c94-37ff46b6b281", recordedGroup},
		AdminUp: true, QoSPolicy: recordedPolicy, DHCP: true, TxSteering: "hash",
	})
}

func TestWhichPortsMayBeWired(t *testing.T) {
	unbound := fields{"bindings": []wire{binding("h1", "ACTIVE", "binding_failed", "{}")}, "binding_levels": []wire{}}
	for name, c := range map[string]struct {
		port          wire
		wired, staged bool
	}{
		"bound here":          {vm("10", "h1"), true, true},
		"bound elsewhere":     {vm("10", "h2"), false, false},
		"binding failed":      {vm("10", "h1", unbound), false, false},
		"migrating here":      {vm("10", "h2", migrating("h2", "h1")), true, true},
		"migrating away":      {vm("10", "h1", migrating("h1", "h2")), true, true},
		"between two others":  {vm("10", "h2", migrating("h2", "h3")), false, false},
		"standby router":      {vm("10", "h2", fields{"device_owner": ownerHAInterface}), true, false},
		"SR-IOV":              {vm("10", "h1", fields{"bindings": []wire{binding("h1", "ACTIVE", "hw_veb", "{}")}}), true, false},
		"profile of any form": {vm("10", "h1", fields{"bindings": []wire{binding("h1", "ACTIVE", "ovs", `{"migrating_to": 7}`)}}), true, true},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.save(c.port, vm("11", "h1"))
			wantEqual(t, len(w.known(transport.PortScope, "p10").records) == 1, c.wired)
			wantEqual(t, w.known(transport.HostScope, "").records["binding/p10"] != nil, c.staged)
		})
	}
}

func TestUnknownHostMayWireNothing(t *testing.T) {
	for _, owner := range []string{ownerHAInterface, ownerSubport, "network:dhcp"} {
		w := newWorld(t)
		w.save(vm("10", "h2", fields{"device_owner": owner}))
		port := w.known(transport.PortScope, "p10")
		w.wantKeys(port)
		w.commit(vm("11", "h1"))
		w.wantKeys(port, "p10")
	}
}

func TestSegmentIsThisHostsDeepestLevel(t *testing.T) {
	w := newWorld(t)
	w.save(vm("10", "h2", migrating("h2", "h1"), fields{"binding_levels": []wire{
		bindingLevel("h1", 1, "vlan", 7), bindingLevel("h1", 0, "vxlan", 1001), bindingLevel("h2", 1, "vlan", 8),
	}}))
	wantEqual(t, only[transport.Port](t, w.known(transport.PortScope, "p10")).Segment, transport.Segment{Type: transport.VLAN, ID: 7})
}

func TestPortFollowsItsNetwork(t *testing.T) {
	vlan := func(id int) fields {
		return fields{"segments": []wire{wrap("NetworkSegment", fields{"network_type": "vlan", "segmentation_id": id})}}
	}
	w := newWorld(t)
	net, plain := like(resNetwork, vlan(100)), fields{"qos_policy_id": nil, "binding_levels": []wire{bindingLevel("h1", 0, "vlan", 100)}}
	w.save(net, vm("10", "h1", plain), vm("11", "h1", plain, fields{"device_owner": "network:dhcp"}))
	compute, dhcp := w.known(transport.PortScope, "p10"), w.known(transport.PortScope, "p11")
	w.commit(net.next(vlan(101), fields{"qos_policy_id": "small"}))

	p := only[transport.Port](t, compute)
	wantEqual(t, []any{p.Segment.ID, p.QoSPolicy, p.PortSecurity}, []any{uint32(101), "small", true})
	p = only[transport.Port](t, dhcp)
	wantEqual(t, []any{p.Segment.ID, p.QoSPolicy, p.PortSecurity}, []any{uint32(101), "", false})
}

func TestRebindingToTheSameHostKeepsThePortOpen(t *testing.T) {
	w := newWorld(t)
	p := vm("10", "h1")
	w.save(p)
	host, port := w.known(transport.HostScope, ""), w.known(transport.PortScope, "p10")
	without := func(vifType string) fields {
		return fields{"bindings": []wire{binding("h1", "ACTIVE", vifType, "{}")}, "binding_levels": []wire{}}
	}
	w.commit(p.next(without("unbound")))
	wantEqual(t, only[transport.Port](t, port).Segment.ID, 1001)
	w.wantKeys(host, "binding/p10")
	w.commit(p.next().next(without("binding_failed")))
	w.wantKeys(port)
}

func TestARangeThatOnlyIPTablesCanMatchOpensNothing(t *testing.T) {
	for likeIPTables, want := range map[bool]int{false: 1, true: 0} {
		w := newWorld(t, func(s *settings) { s.likeIPTables = likeIPTables })
		w.save(like(resGroup, fields{"rules": []wire{wrap("SecurityGroupRule", fields{
			"id": "r", "security_group_id": recordedGroup, "direction": "ingress", "ethertype": "IPv4",
			"protocol": "udplite", "port_range_min": 53, "port_range_max": 53,
		})}}))
		wantEqual(t, len(only[transport.Group](t, w.known(transport.GroupScope, recordedGroup)).Rules), want)
	}
}

func TestRules(t *testing.T) {
	type rule = transport.Rule
	for name, c := range map[string]struct {
		fields  fields
		want    []rule
		problem string
	}{
		"name":          {fields: fields{"protocol": "TCP", "port_range_min": 80, "port_range_max": 90}, want: []rule{{Protocol: 6, PortMin: 80, PortMax: 90}}},
		"number":        {fields: fields{"protocol": "112"}, want: []rule{{Protocol: 112}}},
		"ICMP on IPv6":  {fields: fields{"protocol": "icmp", "ethertype": "IPv6"}, want: []rule{{IPv6: true, Protocol: 58}}},
		"echo reply":    {fields: fields{"protocol": "icmp", "port_range_min": 0}, want: []rule{{Protocol: 1, ICMPType: new(uint8(0))}}},
		"host bits":     {fields: fields{"remote_ip_prefix": "10.1.2.3/8"}, want: []rule{{RemotePrefix: prefix("10.0.0.0/8")}}},
		"everywhere":    {fields: fields{"remote_ip_prefix": "0.0.0.0/0"}, want: []rule{{}}},
		"protocol zero": {fields: fields{"protocol": "hopopt"}},
		"unknown name":  {fields: fields{"protocol": "quic"}, problem: `"quic" is unknown`},
		"half a range":  {fields: fields{"protocol": "udp", "port_range_min": 53}, problem: "only one end"},
		"port zero":     {fields: fields{"protocol": "udp", "port_range_min": 0, "port_range_max": 0}, problem: "not a port range"},
		"other family":  {fields: fields{"remote_ip_prefix": "::/0"}, problem: "not an IPv4 prefix"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			r := wrap("SecurityGroupRule", fields{"id": "r", "security_group_id": recordedGroup, "direction": "ingress", "ethertype": "IPv4"})
			w.save(like(resGroup, fields{"stateful": false, "rules": []wire{r.with(c.fields)}}))
			got := only[transport.Group](t, w.known(transport.GroupScope, recordedGroup))
			for i := range c.want {
				c.want[i].ID, c.want[i].Direction = "r", transport.Ingress
			}
			wantEqual(t, got.Rules, c.want)
			if !got.Stateless || !strings.Contains(got.Problem, c.problem) || c.problem == "" && got.Problem != "" {
				t.Errorf("got %+v, want a stateless group with problem %q", got, c.problem)
			}
		})
	}
}

func TestSharedMemberStaysUntilItsLastPortGoes(t *testing.T) {
	pairs := func(ips ...string) fields {
		var list []wire
		for _, ip := range ips {
			list = append(list, wrap("AllowedAddressPair", fields{"ip_address": ip}))
		}
		return fields{"allowed_address_pairs": list}
	}
	w := newWorld(t)
	a, b := vm("10", "h2", pairs("10.1.0.99", "0.0.0.0/0")), vm("11", "h3", pairs("10.1.0.99/32"))
	w.save(a, b)
	members := w.known(transport.MembersScope, recordedGroup)
	w.wantKeys(members, "0.0.0.0/0 fa:16:3e:00:00:10", "10.1.0.10/32", "10.1.0.11/32", "10.1.0.99/32")

	w.commit(b.next(status("DOWN")))
	wantEqual(t, len(members.updates), 1)
	w.push("deleted", a)
	w.wantKeys(members, "10.1.0.11/32", "10.1.0.99/32")
	wantEqual(t, len(members.updates[1].Put), 0)
	w.commit(b.next().next(fields{"security_group_ids": []string{}}))
	w.wantKeys(members)
}

func TestRecordedPolicyAndAddressGroup(t *testing.T) {
	w := newWorld(t)
	policy := like(resQoS)
	w.save(policy, like(resAddressGroup, fields{"id": "office"}))
	w.wantKeys(w.known(transport.AddressGroupScope, "office"), "10.9.0.0/24", "10.9.1.1/32")
	m := w.known(transport.QoSScope, recordedPolicy)
	wantEqual(t, only[transport.QoSPolicy](t, m), transport.QoSPolicy{
		ID: recordedPolicy, Revision: 1, Egress: transport.Limits{Kbps: 10000, BurstKbits: 1000}, MarkDSCP: true, DSCP: 26,
	})
	// The server pushes a policy's new rules under its old revision.
	w.commit(policy.with(fields{"rules": []wire{
		wrap("QosPacketRateLimitRule", fields{"direction": "ingress", "max_kpps": 2, "max_burst_kpps": 1}),
		wrap("QosMinimumBandwidthRule", fields{"direction": "egress", "min_kbps": 500}),
		wrap("QosMinimumPacketRateRule", fields{"direction": "any", "min_kpps": 1}),
	}}))
	wantEqual(t, only[transport.QoSPolicy](t, m), transport.QoSPolicy{
		ID: recordedPolicy, Revision: 1, Ingress: transport.Limits{PacketsPerSecond: 2000, BurstPackets: 1000}, MinEgressKbps: 500,
	})
}

func TestHostScopeWaitsForPeersAndRouterMACs(t *testing.T) {
	w := newWorld(t, withoutL2pop, func(s *settings) { s.dvr = true })
	own := must(newRouterMACs(ownRouterMAC, []routerMACWire{{"h1", mac("fa:16:3f:d7:6c:fc")}}))
	everyone := must(newRouterMACs(allRouterMACs, []routerMACWire{{"h1", mac("fa:16:3f:d7:6c:fc")}, {"h2", mac("fa:16:3f:00:00:02")}}))
	w.db[own.ref] = []object{own, everyone}
	host := w.follow(transport.HostScope, "")
	w.hold()()
	var held *pull
	for _, p := range w.nextPulls(w.later()) {
		if p.kind == routerMACsOfCloud {
			held = p
			continue
		}
		w.pullSucceeded(p, w.read(p))
	}
	w.flush()
	wantEqual(t, host.known, false)
	w.pullSucceeded(held, w.read(held))
	w.flush()
	w.wantKeys(host, "peer/10.99.1.12", "peer/10.99.1.13", "router/fa:16:3f:00:00:02", "router/local")

	wantEqual(t, w.cast(decodeDVRUpdate, recorded("dvr_mac_address_update")), nil)
	wantEqual(t, w.cast(tunnelDecoder((*model).tunnelDown), recorded("tunnel_delete")), nil)
	w.wantKeys(host, "peer/10.99.1.12", "router/local")
	w.tunnelUp(transport.VXLAN, addr("10.99.1.13"))
	w.tunnelUp(transport.GRE, addr("10.99.1.14"))
	w.flush()
	w.wantKeys(host, "peer/10.99.1.12", "peer/10.99.1.13", "router/local")
}

func TestHeartbeatHasEveryFieldOfNeutronsAgent(t *testing.T) {
	var flags []config.Flag
	for key, value := range map[string]string{
		"host": "h1", "transport_url": "rabbit://", "ovs.local_ip": "10.99.1.11", "ovs.bridge_mappings": "physnet1:br-ex",
		"ovs.datapath_type": "netdev", "ovs.resource_provider_default_hypervisor": "vm", "agent.tunnel_types": "vxlan",
		"agent.l2_population": "true", "agent.arp_responder": "true", "agent.extensions": "qos",
	} {
		flags = append(flags, config.Flag{Name: key, Key: key, Value: value})
	}
	var want, got fields
	wantEqual(t, json.Unmarshal(recorded("report_state"), &want), nil)
	state := newAgentState(must(config.Load(config.Sources{Flags: flags})), transport.HostStatus{DatapathTypes: []string{"netdev"}})
	state.Start, state.UUID = true, want["uuid"].(string)
	wantEqual(t, json.Unmarshal(must(json.Marshal(state)), &got), nil)

	delete(want, "resource_versions")
	settings := want["configurations"].(fields)
	settings["implementation"], settings["ovs_capabilities"].(fields)["iface_types"] = "ovsagentd", []any{}
	wantEqual(t, got, want)
}

func TestVersionsFollowTheServer(t *testing.T) {
	pulled := func(version string) []object {
		p := like(resPort, fields{"field_of_the_future": 1})
		p["versioned_object.version"] = version
		return must(decodeObject(resPort, must(json.Marshal(p))))
	}
	vs := versions{}
	wantEqual(t, len(vs.oldest()), 0)
	wantEqual(t, vs.learn(pulled("1.14")), true)
	wantEqual(t, vs.learn(pulled("1.14")), false)
	wantEqual(t, vs.topics(resPort)[4:], []string{"neutron-vo-Port-1.11", "neutron-vo-Port-1.14"})
	vs.learn(pulled("1.9"))
	wantEqual(t, vs.oldest(), map[string]string{"Port": "1.9"})
}

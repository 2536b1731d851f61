//go:build neutron

package neutron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/oslo"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	nr "github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// agent is a running transport, with the test in the reconciler's place.
type agent struct {
	*Transport
	ctx  context.Context
	stop func()
	runs *sync.WaitGroup
}

func switchUp() transport.HostStatus {
	return transport.HostStatus{SwitchUp: true, Synced: true, DatapathTypes: []string{"system"}, InterfaceTypes: []string{"vxlan"}}
}

func agentConfig(t *testing.T, rig *nr.Rig, host, ip string, settings ...string) *config.Config {
	var flags []config.Flag
	for _, s := range slices.Concat([]string{
		"host=" + host, "transport_url=" + rig.TransportURL(), "ovs.local_ip=" + ip, "ovs.bridge_mappings=physnet1:br-ex",
		"ovs.resource_provider_bandwidths=br-ex:1000:1000", "agent.tunnel_types=vxlan", "agent.l2_population=true",
		"agent.extensions=qos,dhcp", "agent.enable_distributed_routing=true",
	}, rig.QueueSettings(host), settings) {
		key, value, _ := strings.Cut(s, "=")
		flags = append(flags, config.Flag{Name: key, Key: key, Value: value})
	}
	return labtest.Get(config.Load(config.Sources{Flags: flags}))(t)
}

func startAgent(t *testing.T, cfg *config.Config) *agent {
	log := zerolog.New(zerolog.NewTestWriter(t)).Level(zerolog.InfoLevel).With().Timestamp().Str("host", cfg.Host).Logger()
	ctx, cancel := context.WithCancel(context.Background())
	a := &agent{Transport: labtest.Get(New(cfg, log))(t), ctx: ctx, runs: &sync.WaitGroup{}}
	a.stop = func() { cancel(); a.runs.Wait() }
	t.Cleanup(a.stop)
	a.runs.Go(func() {
		if err := a.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	return a
}

// join starts an agent and waits until ports can be bound to it.
func join(t *testing.T, rig *nr.Rig, cfg *config.Config) *agent {
	a := startAgent(t, cfg)
	a.report(t)
	await[transport.RouterMAC](t, a.watch(transport.HostScope, ""), "router/local", nil)
	nr.Eventually(t, func() error {
		if len(nr.List[nr.Agent](t, rig, "host="+cfg.Host)) == 0 {
			return errors.New("no heartbeat yet")
		}
		return nil
	})
	return a
}

func (a *agent) report(t *testing.T, ports ...transport.PortStatus) {
	labtest.Get(a.Report(a.ctx, transport.Status{Host: switchUp(), Ports: ports}))(t)
}

func up(p nr.Port) transport.PortStatus {
	return transport.PortStatus{ID: p.ID, State: transport.Up, Plugged: true}
}

func down(p nr.Port) transport.PortStatus {
	return transport.PortStatus{ID: p.ID, State: transport.Down}
}

// settled waits until the transport has nothing left to tell the server about p.
func (a *agent) settled(t *testing.T, p nr.Port) {
	labtest.Eventually(t, func() error {
		a.mu.Lock()
		defer a.mu.Unlock()
		if _, dirty := a.model.reports.dirty[p.ID]; dirty {
			return errors.New("statuses are still being reported")
		}
		return nil
	})
}

type liveMirror struct {
	mu sync.Mutex
	mirror
}

func (a *agent) watch(kind transport.ScopeKind, id string) *liveMirror {
	m := &liveMirror{}
	a.Watch(transport.Scope{Kind: kind, ID: id}, func(u transport.Update) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.apply(u)
	})
	return m
}

func (m *liveMirror) until(t *testing.T, ok func() bool) {
	t.Helper()
	nr.Eventually(t, func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		if !m.known || !ok() {
			return fmt.Errorf("the scope (known: %v) has %+v", m.known, m.records)
		}
		return nil
	})
}

// await returns the record under key once there is one that ok, if set, accepts.
func await[R transport.Record](t *testing.T, m *liveMirror, key string, ok func(R) bool) (r R) {
	t.Helper()
	m.until(t, func() (found bool) {
		r, found = m.records[key].(R)
		return found && (ok == nil || ok(r))
	})
	return r
}

func (m *liveMirror) awaitKeys(t *testing.T, keys ...string) {
	t.Helper()
	slices.Sort(keys)
	m.until(t, func() bool { return slices.Equal(m.keys(), keys) })
}

// cloud is a rig with two hosts.
type cloud struct {
	*nr.Rig
	h1, h2 *agent
}

func (c cloud) bind(t *testing.T, host string, p nr.Port) nr.Port {
	p.Host, p.Owner, p.Device = host, "compute:nova", "vm"
	p = nr.Create(t, c.Rig, p)
	wantEqual(t, p.VIFType, "ovs")
	return p
}

func hostPrefix(p nr.Port) string { return p.FixedIPs[0].IP.String() + "/32" }

func TestRealServer(t *testing.T) {
	rig := nr.Start(t)
	c := cloud{rig, join(t, rig, agentConfig(t, rig, "h1", "192.0.2.1")), join(t, rig, agentConfig(t, rig, "h2", "192.0.2.2"))}
	t.Run("side by side", func(t *testing.T) {
		for name, test := range map[string]func(*testing.T){
			"port": c.testPort, "groups": c.testGroups, "migration": c.testMigration, "policy": c.testPolicy,
			"trunk": c.testTrunk, "distributed router": c.testRouter, "restart": c.testRestart, "bad messages": c.testBadMessages,
		} {
			t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
		}
	})
	t.Run("partition", c.testPartition)
	t.Run("agent deleted", c.testAgentDeleted)
	rig.MaxMessageBytes = 250_000
	t.Run("broker restart", c.testBrokerRestart)
	t.Run("more ports than fit in a message", c.testLargePull)
}

func (c cloud) testPort(t *testing.T) {
	c.h1.watch(transport.PortScope, "not-neutrons").awaitKeys(t)
	net := c.Network(t, transport.VLAN, "10.0.0.0/24")
	host := c.h1.watch(transport.HostScope, "")
	p := c.bind(t, "h1", nr.Port{Network: net.ID})
	await[transport.Binding](t, host, "binding/"+p.ID, nil)
	port := c.h1.watch(transport.PortScope, p.ID)
	got := await[transport.Port](t, port, p.ID, nil)
	wantEqual(t, got, transport.Port{
		ID: p.ID, Revision: got.Revision, Network: net.ID, MAC: p.MAC, IPs: []netip.Addr{p.FixedIPs[0].IP},
		Segment:      transport.Segment{Type: transport.VLAN, PhysicalNetwork: nr.PhysicalNetwork, ID: net.SegmentationID},
		PortSecurity: true, Groups: p.Groups, AdminUp: true, DHCP: true,
	})
	c.h2.watch(transport.PortScope, p.ID).awaitKeys(t)

	c.h1.report(t, up(p))
	c.WaitStatus(t, "ACTIVE", p.ID)
	before := nr.Show(t, c.Rig, p).Revision
	c.h1.report(t, down(p))
	c.h1.report(t, up(p))
	c.h1.settled(t, p)
	if after := nr.Show(t, c.Rig, p); after.Status != "ACTIVE" || after.Revision != before+2 {
		t.Errorf("a re-plug at revision %d left the port %s at %d", before, after.Status, after.Revision)
	}

	nr.Update(t, c.Rig, net, nr.Fields{"provider:segmentation_id": 199})
	await(t, port, p.ID, func(r transport.Port) bool { return r.Segment.ID == 199 })
	c.h1.report(t, down(p))
	c.WaitStatus(t, "DOWN", p.ID)
	c.Delete(t, p)
	port.awaitKeys(t)
}

func (c cloud) testGroups(t *testing.T) {
	net := c.Network(t, transport.VXLAN, "10.0.1.0/24")
	office := nr.Create(t, c.Rig, nr.AddressGroup{Name: "office", Addresses: []string{"198.51.100.0/24"}})
	g := c.Group(t)
	group, members := c.h1.watch(transport.GroupScope, g.ID), c.h1.watch(transport.MembersScope, g.ID)
	addresses := c.h1.watch(transport.AddressGroupScope, office.ID)
	members.awaitKeys(t)
	addresses.awaitKeys(t, "198.51.100.0/24")
	await(t, group, g.ID, func(r transport.Group) bool { return len(r.Rules) == 2 })

	rule := nr.Create(t, c.Rig, nr.Rule{
		Group: g.ID, Direction: transport.Ingress, Protocol: "tcp", Min: new(22), Max: new(23), RemoteAddressGroup: office.ID,
	})
	want := transport.Rule{ID: rule.ID, Direction: transport.Ingress, Protocol: 6, PortMin: 22, PortMax: 23, RemoteAddressGroup: office.ID}
	await(t, group, g.ID, func(r transport.Group) bool { return slices.Contains(r.Rules, want) })
	c.Act(t, office, "add_addresses", nr.Fields{"addresses": []string{"2001:db8::/64"}})
	addresses.awaitKeys(t, "198.51.100.0/24", "2001:db8::/64")
	p := nr.Create(t, c.Rig, nr.Port{Network: net.ID, Groups: []string{g.ID}, Pairs: []nr.AddressPair{{IP: "10.0.9.0/24"}}})
	members.awaitKeys(t, hostPrefix(p), "10.0.9.0/24")
	c.h2.watch(transport.MembersScope, g.ID).awaitKeys(t, hostPrefix(p), "10.0.9.0/24")

	c.Delete(t, rule, p)
	members.awaitKeys(t)
	await(t, group, g.ID, func(r transport.Group) bool { return len(r.Rules) == 2 })
}

func (c cloud) testMigration(t *testing.T) {
	net := c.Network(t, transport.VXLAN, "10.0.2.0/24")
	p := c.bind(t, "h1", nr.Port{Network: net.ID})
	source, target := c.h1.watch(transport.PortScope, p.ID), c.h2.watch(transport.PortScope, p.ID)
	seenBySource, seenByTarget := c.h1.watch(transport.EndpointsScope, net.ID), c.h2.watch(transport.EndpointsScope, net.ID)
	endpoint := "endpoint/" + p.MAC.String()
	source.awaitKeys(t, p.ID)
	c.h1.report(t, up(p))
	await(t, seenByTarget, endpoint, func(e transport.Endpoint) bool { return len(e.IPs) == 1 && e.Peer == addr("192.0.2.1") })

	c.BeginMigration(t, p.ID, "h2")
	target.awaitKeys(t, p.ID)
	seenBySource.awaitKeys(t, endpoint, "peer/192.0.2.2")
	c.h2.report(t, up(p))
	source.until(t, func() bool {
		if slices.ContainsFunc(source.updates, func(u transport.Update) bool { return len(u.Delete) > 0 }) {
			t.Error("the source lost the port before the VM had left")
		}
		return true
	})

	c.FinishMigration(t, p.ID, "h2")
	source.awaitKeys(t)
	c.h1.report(t, down(p))
	await(t, seenBySource, endpoint, func(e transport.Endpoint) bool { return len(e.IPs) == 1 && e.Peer == addr("192.0.2.2") })
	c.WaitStatus(t, "ACTIVE", p.ID)
	seenByTarget.awaitKeys(t)
}

func (c cloud) testPolicy(t *testing.T) {
	policy := nr.Create(t, c.Rig, nr.QoSPolicy{Name: "small"})
	net := c.Network(t, transport.VXLAN)
	p := c.bind(t, "h1", nr.Port{Network: net.ID})
	port, qos := c.h1.watch(transport.PortScope, p.ID), c.h1.watch(transport.QoSScope, policy.ID)
	qos.awaitKeys(t, policy.ID)
	nr.Update(t, c.Rig, net, nr.Fields{"qos_policy_id": policy.ID})
	await(t, port, p.ID, func(r transport.Port) bool { return r.QoSPolicy == policy.ID })

	limit := c.AddQoSRule(t, policy, "bandwidth_limit", nr.Fields{"direction": "ingress", "max_kbps": 5000, "max_burst_kbps": 400})
	c.AddQoSRule(t, policy, "packet_rate_limit", nr.Fields{"max_kpps": 3})
	await(t, qos, policy.ID, func(r transport.QoSPolicy) bool {
		return r.Ingress == transport.Limits{Kbps: 5000, BurstKbits: 400} && r.Egress == transport.Limits{PacketsPerSecond: 3000}
	})
	c.Do(t, "DELETE", limit, nil, nil)
	await(t, qos, policy.ID, func(r transport.QoSPolicy) bool { return r.Ingress == transport.Limits{} })
}

func (c cloud) testTrunk(t *testing.T) {
	net := c.Network(t, transport.VXLAN)
	parent, a, b := nr.Create(t, c.Rig, nr.Port{Network: net.ID}), nr.Create(t, c.Rig, nr.Port{Network: net.ID}), nr.Create(t, c.Rig, nr.Port{Network: net.ID})
	trunk := nr.Create(t, c.Rig, nr.Trunk{Parent: parent.ID, Subports: []nr.Subport{nr.Tagged(a, 10)}})
	nr.Update(t, c.Rig, parent, nr.Fields{"binding:host_id": "h1", "device_owner": "compute:nova"})
	scope := c.h1.watch(transport.TrunkScope, parent.ID)
	wantEqual(t, await[transport.Trunk](t, scope, parent.ID, nil).Subports, []transport.Subport{{Port: a.ID, VLAN: 10, MAC: a.MAC}})
	await(t, c.h1.watch(transport.PortScope, a.ID), a.ID, func(r transport.Port) bool { return r.Parent == parent.ID })
	labtest.Get(c.h1.Report(c.h1.ctx, transport.Status{Host: switchUp(), Trunks: []transport.TrunkStatus{{ID: trunk.ID, State: transport.Up}}}))(t)
	c.WaitTrunk(t, "ACTIVE", trunk)

	c.AddSubports(t, trunk, nr.Tagged(b, 11))
	c.h1.watch(transport.PortScope, b.ID).awaitKeys(t, b.ID)
	c.WaitTrunk(t, "ACTIVE", trunk)
	c.RemoveSubports(t, trunk, nr.Tagged(a, 10))
	await(t, scope, parent.ID, func(r transport.Trunk) bool { return len(r.Subports) == 1 && r.Subports[0].Port == b.ID })
	c.WaitTrunk(t, "ACTIVE", trunk)
}

func (c cloud) testRouter(t *testing.T) {
	net := c.Network(t, transport.VXLAN)
	network, endpoints := c.h1.watch(transport.NetworkScope, net.ID), c.h2.watch(transport.EndpointsScope, net.ID)
	network.awaitKeys(t, net.ID)
	endpoints.awaitKeys(t)
	route := nr.Route{Destination: prefix("10.9.0.0/16"), NextHop: addr("10.0.3.9")}
	dns := []netip.Addr{addr("10.0.3.53"), addr("10.0.3.5")}
	net.Subnets = []string{nr.Create(t, c.Rig, nr.Subnet{
		Network: net.ID, IPVersion: 4, CIDR: prefix("10.0.3.0/24"), DHCP: true, DNS: dns, Routes: []nr.Route{route},
	}).ID}
	router := nr.Create(t, c.Rig, nr.Router{Distributed: true})
	c.Connect(t, router, net)
	p := nr.List[nr.Port](t, c.Rig, "device_id="+router.ID)[0]
	want := []transport.Subnet{{
		CIDR: prefix("10.0.3.0/24"), Gateway: addr("10.0.3.1"), DHCP: true, DNS: dns, RouterMAC: p.MAC,
		Routes: []transport.Route{transport.Route(route)},
	}}
	routed := func(n transport.Network) bool { return len(n.Subnets) == 1 && !n.Subnets[0].RouterMAC.IsZero() }
	wantEqual(t, await(t, network, net.ID, routed).Subnets, want)
	wantEqual(t, await(t, c.h2.watch(transport.NetworkScope, net.ID), net.ID, routed).Subnets, want)

	// The server binds the interface to a host when that host's L3 agent asks for the router.
	port := c.h1.watch(transport.PortScope, p.ID)
	port.awaitKeys(t)
	labtest.Must(t, c.h1.server.call(t.Context(), topicReports, "1.2", "report_state", kwargs{
		"time": "2999-01-01T00:00:00.000000", "agent_state": kwargs{"agent_state": kwargs{
			"agent_type": nr.L3AgentType, "binary": "neutron-l3-agent", "host": "h1", "topic": "l3_agent",
			"configurations": kwargs{"agent_mode": "dvr_snat"},
		}},
	}, nil))
	labtest.Must(t, c.h1.server.call(t.Context(), "q-l3-plugin", "1.0", "get_router_ids", kwargs{"host": "h1"}, nil))
	labtest.Must(t, c.h1.server.call(t.Context(), "q-l3-plugin", "1.0", "sync_routers", kwargs{"host": "h1", "router_ids": []string{router.ID}}, nil))
	await(t, port, p.ID, func(r transport.Port) bool {
		return r.DistributedRouter && !r.PortSecurity && r.Segment.ID == net.SegmentationID
	})
	c.h1.report(t, up(p))
	c.WaitStatus(t, "ACTIVE", p.ID)
	endpoints.awaitKeys(t, "peer/192.0.2.1")
}

func (c cloud) testRestart(t *testing.T) {
	cfg := agentConfig(t, c.Rig, "h3", "192.0.2.3")
	first := join(t, c.Rig, cfg)
	net := c.Network(t, transport.VXLAN, "10.0.4.0/24")
	local, remote := c.bind(t, "h3", nr.Port{Network: net.ID}), c.bind(t, "h2", nr.Port{Network: net.ID})
	first.report(t, up(local))
	c.WaitStatus(t, "ACTIVE", local.ID)
	first.stop()

	found := labtest.Get(Probe(t.Context(), cfg))(t)
	wantEqual(t, []any{found.ServerAlive, found.Ports, len(found.Versions), found.Warnings}, []any{true, 1, 5, []string{}})
	c.h2.watch(transport.EndpointsScope, net.ID).awaitKeys(t, "endpoint/"+local.MAC.String(), "peer/192.0.2.3")

	second := startAgent(t, cfg)
	endpoints := second.watch(transport.EndpointsScope, net.ID)
	endpoints.awaitKeys(t, "endpoint/"+remote.MAC.String(), "peer/192.0.2.2")
	await[transport.Binding](t, second.watch(transport.HostScope, ""), "binding/"+local.ID, nil)
	second.report(t, up(local))
	labtest.Eventually(t, func() error {
		second.mu.Lock()
		defer second.mu.Unlock()
		if !second.model.fdbs[net.ID].complete {
			return errors.New("the marker has not come back")
		}
		return nil
	})
	endpoints.until(t, func() bool { return len(endpoints.updates) == 1 })
}

func (c cloud) testBadMessages(t *testing.T) {
	topic := oslo.Target{Topic: "neutron-vo-Port-1.11", Server: "h2", Version: "1.1"}
	before := c.h2.Health().Skipped
	labtest.Must(t, c.h1.client.Cast(t.Context(), topic, "push", kwargs{"event_type": "updated", "resource_list": []int{1}}))
	labtest.Eventually(t, func() error {
		if h := c.h2.Health(); h.Skipped != before+1 || !h.Fresh {
			return fmt.Errorf("health is %+v", h)
		}
		return nil
	})
	err := c.h1.client.Call(t.Context(), oslo.Target{Topic: topicTunnelUpdate, Server: "h2"}, "pod_health_probe", nil, nil)
	if !oslo.IsRemote(err, oslo.NoSuchMethod) {
		t.Errorf("a probe got %v", err)
	}

	wrong := agentConfig(t, c.Rig, "h9", "192.0.2.9", "transport_url="+strings.Replace(c.TransportURL(), ":neutron@", ":s3cret@", 1), "rpc_response_timeout=2")
	if _, err := Probe(t.Context(), wrong); err == nil || !strings.Contains(err.Error(), "transport_url") || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("a wrong password gave %v", err)
	}
}

// testPartition removes a rule and a member while the broker has no queue to keep the news in.
func (c cloud) testPartition(t *testing.T) {
	link := startRelay(t, strings.TrimSuffix(strings.SplitN(c.TransportURL(), "@", 2)[1], "/"))
	a := startAgent(t, agentConfig(t, c.Rig, "h4", "192.0.2.4",
		"transport_url=rabbit://neutron:neutron@"+link.Addr().String()+"/", "oslo_messaging_rabbit.rabbit_transient_queues_ttl=1"))
	g := c.Group(t, nr.Rule{Direction: transport.Ingress})
	p := nr.Create(t, c.Rig, nr.Port{Network: c.Network(t, transport.VXLAN, "10.0.5.0/24").ID, Groups: []string{g.ID}})
	group, members := a.watch(transport.GroupScope, g.ID), a.watch(transport.MembersScope, g.ID)
	members.awaitKeys(t, hostPrefix(p))
	await(t, group, g.ID, func(r transport.Group) bool { return len(r.Rules) == 3 })
	health := func(fresh bool) {
		t.Helper()
		labtest.Eventually(t, func() error {
			if h := a.Health(); h.Fresh != fresh || (h.Reason == "") != fresh {
				return fmt.Errorf("health is %+v", h)
			}
			return nil
		})
	}
	health(true)

	link.setOpen(false)
	health(false)
	nr.Eventually(t, func() error {
		for line := range strings.Lines(c.Rabbitctl(t, "list_queues", "name", "arguments")) {
			if strings.Contains(line, `"x-expires",1000}`) {
				return errors.New("a queue has not expired: " + line)
			}
		}
		return nil
	})
	witness := c.h1.watch(transport.MembersScope, g.ID)
	witness.awaitKeys(t, hostPrefix(p))
	c.Delete(t, g.Rules[2], p)
	witness.awaitKeys(t)
	members.awaitKeys(t, hostPrefix(p))

	link.setOpen(true)
	members.awaitKeys(t)
	await(t, group, g.ID, func(r transport.Group) bool { return len(r.Rules) == 2 })
	health(true)
	wantEqual(t, len(nr.List[nr.Agent](t, c.Rig, "host=h4")), 0) // Its switch was never up.
}

// testAgentDeleted has an operator delete the agent, which takes its DVR MAC with it.
func (c cloud) testAgentDeleted(t *testing.T) {
	a := join(t, c.Rig, agentConfig(t, c.Rig, "h5", "192.0.2.5", "agent.report_interval=1"))
	host := a.watch(transport.HostScope, "")
	old := await[transport.RouterMAC](t, host, "router/local", nil)
	record := nr.List[nr.Agent](t, c.Rig, "host=h5")[0]
	wantEqual(t, record.Configurations["tunneling_ip"], any("192.0.2.5"))
	c.Delete(t, record)
	now := await(t, host, "router/local", func(r transport.RouterMAC) bool { return r != old })
	await[transport.RouterMAC](t, c.h1.watch(transport.HostScope, ""), "router/"+now.MAC.String(), nil)
}

// testBrokerRestart loses every queue, with a report and a pull waiting in them.
func (c cloud) testBrokerRestart(t *testing.T) {
	net := c.Network(t, transport.VXLAN)
	p := c.bind(t, "h1", nr.Port{Network: net.ID})
	port := c.h1.watch(transport.PortScope, p.ID)
	port.awaitKeys(t, p.ID)
	resume := c.PauseServer(t)
	c.h1.report(t, up(p))
	network := c.h2.watch(transport.NetworkScope, net.ID)
	c.StopBroker()
	c.StartBroker(t)
	resume()

	network.awaitKeys(t, net.ID)
	c.WaitStatus(t, "ACTIVE", p.ID)
	nr.Update(t, c.Rig, p, nr.Fields{"admin_state_up": false})
	await(t, port, p.ID, func(r transport.Port) bool { return !r.AdminUp })
	port.until(t, func() bool {
		return !slices.ContainsFunc(port.updates, func(u transport.Update) bool { return len(u.Delete) > 0 })
	})
}

func (c cloud) testLargePull(t *testing.T) {
	const count = 200
	net := c.Network(t, transport.VXLAN)
	ports := slices.Repeat([]nr.Port{{Network: net.ID, PortSecurity: new(false)}}, count)
	var made struct{ Ports []nr.Port }
	c.Do(t, "POST", "/ports", nr.Fields{"ports": ports}, &made)
	var one json.RawMessage
	labtest.Must(t, c.h1.server.rawPull(t.Context(), resPort, kwargs{"id": made.Ports[0].ID}, &one))
	if count*len(one) < c.MaxMessageBytes {
		t.Fatalf("%d ports of %d bytes fit in one message", count, len(one))
	}

	c.h1.watch(transport.EndpointsScope, net.ID).awaitKeys(t)
	c.h1.mu.Lock()
	defer c.h1.mu.Unlock()
	wantEqual(t, len(c.h1.model.cache.answers[query{portsOfNetwork, net.ID}].objects), count)
}

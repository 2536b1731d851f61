package reconcile

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// desk runs the engine's deciding half, which needs no switch: facts go in, and changes of flows come out.
type desk struct {
	*engine
	records  map[transport.Scope][]transport.Record
	watchers map[transport.Scope]func(transport.Update)
}

func scope(kind transport.ScopeKind, id string) transport.Scope {
	return transport.Scope{Kind: kind, ID: id}
}

func nthAddr(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

func nthMember(n int) transport.Member {
	return transport.Member{Prefix: netip.PrefixFrom(nthAddr(n), 32)}
}

func nthPort(n int) transport.Port {
	return transport.Port{
		ID: fmt.Sprint("p", n), Network: "net", MAC: transport.MAC{2, 0, 0, byte(n >> 16), byte(n >> 8), byte(n)},
		IPs: []netip.Addr{nthAddr(n)}, PortSecurity: true, AdminUp: true, Groups: []string{"default", "edited"},
	}
}

func tcpRule(port int) transport.Rule {
	return transport.Rule{Direction: transport.Ingress, Protocol: 6, PortMin: uint16(port), PortMax: uint16(port)}
}

// newDesk returns a host with n plugged ports, n rules in their default group and n members of it. One more port is
// bound but not plugged.
func newDesk(n int) *desk {
	d := &desk{
		engine:  newEngine(Config{Host: "h", ControlPlane: "test"}.withDefaults(), nil),
		records: map[transport.Scope][]transport.Record{}, watchers: map[transport.Scope]func(transport.Update){},
	}
	d.scopes.subscribe = func(s transport.Scope, deliver func(transport.Update)) func() {
		d.watchers[s] = deliver
		deliver(transport.Update{Snapshot: true, Put: d.records[s]})
		return func() { delete(d.watchers, s) }
	}
	add := func(s transport.Scope, r transport.Record) { d.records[s] = append(d.records[s], r) }
	group := transport.Group{ID: "default", Rules: []transport.Rule{
		{Direction: transport.Egress}, {Direction: transport.Ingress, RemoteGroup: "default"},
	}}
	for i := 1; i <= n+1; i++ {
		p := nthPort(i)
		add(hostScope(), transport.Binding{Port: p.ID})
		add(scope(transport.PortScope, p.ID), p)
		add(scope(transport.MembersScope, "default"), nthMember(i))
		group.Rules = append(group.Rules, tcpRule(i))
	}
	add(scope(transport.GroupScope, "default"), group)
	add(scope(transport.GroupScope, "edited"), transport.Group{ID: "edited"})
	add(scope(transport.NetworkScope, "net"), transport.Network{ID: "net", Segment: transport.Segment{Type: transport.Local}})
	d.links.set(d.integration, linkState{ours: true, up: true})
	d.startPorts()
	for i := 1; i <= n; i++ {
		d.plug(i)
	}
	d.decide()
	return d
}

func (d *desk) plug(n int) {
	name := fmt.Sprint("tap", n)
	d.inventory.applyRows(events.Delta[string, monitor.Interface]{Put: map[string]monitor.Interface{name: {
		UUID: name, Name: name, Bridge: "br-int", ExternalIDs: map[string]string{"iface-id": nthPort(n).ID},
	}}}, time.Time{})
	d.inventory.applyPorts("br-int", events.Delta[flows.OFPort, openPort]{Put: map[flows.OFPort]openPort{flows.OFPort(n): {name, 1}}}, time.Time{})
}

func (d *desk) unplug(n int) {
	d.inventory.applyRows(events.Delta[string, monitor.Interface]{Delete: []string{fmt.Sprint("tap", n)}}, time.Time{})
	d.inventory.applyPorts("br-int", events.Delta[flows.OFPort, openPort]{Delete: []flows.OFPort{flows.OFPort(n)}}, time.Time{})
}

// decide settles the owners, takes the switch's acknowledgement for granted, and returns how many flows changed.
func (d *desk) decide() int {
	for d.settle(); len(d.wake) > 0; d.settle() {
		<-d.wake
		d.scopes.receive()
	}
	d.gather()
	d.publish(d.next, time.Time{})
	d.next = outcome{}
	c := d.integration.flows.Changes()
	return len(c.Add) + len(c.Delete)
}

// change is something that happens to a host of n ports, and is undone when do is false.
type change struct {
	name  string
	apply func(d *desk, n int, do bool)
}

func changes() []change {
	return []change{
		{"plug", func(d *desk, n int, do bool) {
			if do {
				d.plug(n + 1)
			} else {
				d.unplug(n + 1)
			}
		}},
		{"member", func(d *desk, n int, do bool) {
			u := transport.Update{Delete: []string{nthMember(n + 2).Key()}}
			if do {
				u.Put = []transport.Record{nthMember(n + 2)}
			}
			d.watchers[scope(transport.MembersScope, "default")](u)
		}},
		{"rule", func(d *desk, _ int, do bool) {
			g := transport.Group{ID: "edited"}
			if do {
				g.Revision, g.Rules = 1, []transport.Rule{tcpRule(65000)}
			}
			d.watchers[scope(transport.GroupScope, g.ID)](transport.Update{Put: []transport.Record{g}})
		}},
		{"address", func(d *desk, n int, do bool) {
			p := nthPort(1)
			if do {
				p.Revision, p.IPs = 1, append(p.IPs, nthAddr(n+2))
			}
			d.watchers[scope(transport.PortScope, p.ID)](transport.Update{Put: []transport.Record{p}})
		}},
	}
}

func TestAChangeCostsTheSameOnAFullHost(t *testing.T) {
	type cost struct {
		runs  uint64
		flows int
	}
	measure := func(n int, c change) cost {
		d := newDesk(n)
		before := d.runs
		c.apply(d, n, true)
		changed := d.decide()
		return cost{d.runs - before, changed}
	}
	for _, c := range changes() {
		if small, large := measure(10, c), measure(500, c); small != large || small.flows == 0 || small.flows > 5 {
			t.Errorf("%s: %+v with 10 ports, %+v with 500", c.name, small, large)
		}
	}
}

func TestNothingOutlivesItsPorts(t *testing.T) {
	const n = 40
	d := newDesk(n)
	if got := d.states[transport.Up]; got != n {
		t.Fatalf("%d ports are up, want %d", got, n)
	}
	for i := 1; i <= n; i++ {
		d.unplug(i)
	}
	d.watchers[hostScope()](transport.Update{Snapshot: true})
	d.decide()
	for what, left := range map[string]int{
		"flows": d.integration.flows.Len(), "watches": len(d.watchers) - 1, "ports": len(d.ledger),
		"local VLANs": len(d.vlans.byKey), "conjunctions": len(d.conjunctions.byKey),
		"owners": len(d.ports.nodes) + len(d.stages.nodes) + len(d.groups.nodes) + len(d.sets.nodes) + len(d.segments.nodes),
		"cells":  d.plugs.cells.Len() + d.devices.cells.Len(), "offers": len(d.plugs.values) + len(d.reports.values),
	} {
		if left != 0 {
			t.Errorf("%d %s are left", left, what)
		}
	}
}

func TestAProfileOutlastsItsLastPortUntilTheLatestReminder(t *testing.T) {
	d := newDesk(0)
	port := nthPort(1)
	stage := &d.stages.nodes[port.ID].owner
	regroup := func(groups ...string) (reminder uint32) {
		port.Groups = groups
		d.watchers[scope(transport.PortScope, port.ID)](transport.Update{Put: []transport.Record{port}})
		d.decide()
		return stage.reminder
	}
	first, second := regroup("default"), regroup("edited")
	for _, step := range []struct {
		reminder uint32
		profiles int
	}{{first, 2}, {second, 1}} {
		d.wakeReminded(map[*owner]uint32{stage: step.reminder})
		if d.decide(); len(d.profiles.nodes) != step.profiles {
			t.Errorf("after reminder %d there are %d profiles, want %d", step.reminder, len(d.profiles.nodes), step.profiles)
		}
	}
}

// BenchmarkChange times the agent's own work for one change, on a host with n ports, n rules and n members.
func BenchmarkChange(b *testing.B) {
	for _, c := range changes() {
		for _, n := range []int{100, 1000, 10000} {
			b.Run(fmt.Sprintf("%s/%d", c.name, n), func(b *testing.B) {
				d := newDesk(n)
				b.ReportAllocs()
				for do := true; b.Loop(); do = !do {
					c.apply(d, n, do)
					d.decide()
				}
			})
		}
	}
}

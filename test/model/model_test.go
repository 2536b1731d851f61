// Package model_test plays random histories against an agent on a real switch. After every step no frame may cross
// between networks, and missing data may delay only the ports that need it. Once the agent has been told everything,
// its switch must equal that of an agent which starts afresh on the same state, and must treat real packets as an
// independent evaluator says.
//
// By default it plays a few histories from a fixed seed. `./task test:model` plays many from a random one, and a
// failure names the seed that repeats it.
package model_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestMain(m *testing.M) {
	// The command line is parsed later, and overrides these.
	for name, value := range map[string]string{"checks": "10", "steps": "40", "seed": "1", "nofailfile": "true"} {
		if err := flag.Set("rapid."+name, value); err != nil {
			panic(err)
		}
	}
	labtest.Main(m)
}

// rig is what the histories share.
type rig struct {
	// subject lives through each history, and twin is started afresh for each comparison.
	subject, twin *lab.Host
	peers         []netip.Addr
	// requests counts the connections that were tried, so that each has a source port of its own.
	requests int
	tally    struct {
		steps, deliveries, comparisons, renumbered, portsUp int
		// These count real packets. An inheritance is a reply on a connection whose address has a new owner.
		allowed, denied, fragments, inheritances, routed, unrouted int
	}
}

func TestAnyHistoryEndsLikeAFreshStartAndKeepsNetworksApart(t *testing.T) {
	play(t, false)
}

func TestRoutersJoinTheirOwnNetworksAfterAnyHistory(t *testing.T) {
	if r := play(t, true); r.tally.routed == 0 || r.tally.unrouted == 0 {
		t.Error("no history had routers that matter")
	}
}

func play(t *testing.T, withRouters bool) *rig {
	t.Helper()
	labtest.Require(t)
	l := labtest.Get(lab.New(lab.Options{Datapath: lab.Dummy}))(t)
	t.Cleanup(func() { labtest.Must(t, l.Close()) })
	r := &rig{subject: labtest.Host(t, l, lab.HostConfig{Name: "subject"}), twin: labtest.Host(t, l, lab.HostConfig{Name: "twin"})}
	for _, name := range []string{"peer1", "peer2"} {
		r.peers = append(r.peers, labtest.Get(l.AddNode(name))(t).IPv4)
	}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, r, withRouters)
		t.Repeat(w.actions())
		w.settle()
	})
	t.Logf("%+v", r.tally)
	if r.tally.deliveries == 0 || r.tally.allowed == 0 || r.tally.denied == 0 {
		t.Error("no history had working ports with rules that matter")
	}
	return r
}

// newWorld starts an agent on a cloud that has some of everything.
func newWorld(t *rapid.T, r *rig, withRouters bool) *world {
	w := &world{
		rig: r, t: t, plane: newPlane(), names: []string{"blue", "red", "green"},
		networks: map[string]transport.Network{}, ports: map[int]transport.Port{}, subports: map[uint16]int{}, plugged: map[string]int{},
		everUsed: map[transport.Segment]bool{}, vlans: map[uint64][]string{},
	}
	w.host = newHost(t, r.subject, w.plane)
	if w.flip("the networks want one local VLAN") {
		w.names = rivalNetworks()
	}
	w.toggle(scope(transport.HostScope, ""), transport.Peer{Addr: w.peers[0]})
	for n := range ports {
		w.macs[n], w.ips[n] = n%addresses, n%addresses
	}
	w.plane.put(scope(transport.HostScope, ""), transport.RouterMAC{MAC: mac(0xd0), Local: true})
	if withRouters {
		w.routerOf = map[string]string{}
		w.startRouting()
	}
	for i, id := range w.names {
		w.editNetwork(id, segments()[i])
		w.editEndpoint(id)
	}
	for i := range groups() {
		w.editGroup(groups()[i])
		w.editPolicy(policies()[i])
		w.editMember()
	}
	w.editTrunk()
	var plugs strings.Builder
	for n := range ports {
		w.editPort(n)
		if n < firstSubport {
			w.plugged[devices()[n]] = n
			plugs.WriteString(w.host.plugCommand(devices()[n], portID(n)))
		}
	}
	w.host.vsctl(plugs.String())
	w.forget()
	w.settle()
	return w
}

func (w *world) wantSynced() error {
	if !w.host.synced() {
		return errors.New("the agent is not in sync:\n" + w.host.log())
	}
	return nil
}

func (w *world) actions() map[string]func(*rapid.T) {
	port := func() int { return w.below("port", ports) }
	network := func() string { return pick(w, "network", w.names...) }
	onScope := func(do func(transport.Scope)) func() { return func() { do(w.anyScope()) } }
	type action struct {
		weight int
		do     func()
	}
	all := map[string]action{
		"plug":           {3, w.plug},
		"unplug":         {1, w.unplug},
		"rename":         {1, w.rename},
		"reuse ofport":   {2, w.reuseOFPort},
		"reuse address":  {3, w.reuseAddress},
		"readdress":      {1, w.readdress},
		"reuse segment":  {1, w.reuseSegment},
		"edit port":      {4, func() { w.editPort(port()) }},
		"delete port":    {1, func() { w.unbindPort(port()) }},
		"migrate":        {1, func() { w.migrate(port()) }},
		"edit network":   {3, func() { w.editNetwork(network(), pick(w, "segment", segments()...)) }},
		"edit group":     {2, func() { w.editGroup(pick(w, "group", groups()...)) }},
		"edit member":    {1, w.editMember},
		"edit endpoint":  {1, func() { w.editEndpoint(network()) }},
		"edit host":      {1, w.editHost},
		"edit policy":    {2, func() { w.editPolicy(pick(w, "policy", policies()...)) }},
		"edit trunk":     {1, w.editTrunk},
		"withhold":       {3, onScope(w.plane.withhold)},
		"damage":         {1, onScope(w.plane.damage)},
		"trickle":        {1, onScope(w.plane.trickle)},
		"release":        {1, onScope(w.plane.release)},
		"repeat":         {1, onScope(w.plane.repeat)},
		"snapshot":       {1, onScope(w.plane.resnapshot)},
		"disconnect":     {1, w.plane.disconnect},
		"reconnect":      {2, w.plane.reconnect},
		"stop agent":     {1, w.host.stopAgent},
		"start agent":    {2, w.host.startAgent},
		"restart agent":  {1, func() { w.host.stopAgent(); w.host.startAgent() }},
		"erase flows":    {1, w.erase},
		"kill switch":    {1, func() { w.host.must(w.host.StartVswitchd()) }},
		"compare midway": {2, w.settle},
	}
	if w.routerOf != nil {
		all["join router"] = action{5, func() { w.join(network(), pick(w, "router", "r0", "r0", "r1", "")) }}
		all["edit router"] = action{3, func() { w.editRouter(pick(w, "router", routers()...)) }}
		all["edit floating IP"] = action{4, func() { w.editFloatingIP(port()) }}
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		names = append(names, slices.Repeat([]string{name}, all[name].weight)...)
	}
	return map[string]func(*rapid.T){
		"step": func(*rapid.T) {
			all[pick(w, "action", names...)].do()
			w.remember()
			w.tally.steps++
		},
		"": func(*rapid.T) { w.wantProgress() },
	}
}

// plug replaces any device of that name in the same transaction. The port may have another device too.
func (w *world) plug() {
	device, n := pick(w, "device", devices()...), w.below("port", firstSubport)
	w.host.vsctl(w.host.plugCommand(device, portID(n)))
	w.plugged[device] = n
}

// unplug ends a device's past, since the next of its name gets another ofport.
func (w *world) unplug() {
	device := pick(w, "device", devices()...)
	w.host.vsctl("--if-exists del-port " + device)
	delete(w.plugged, device)
	delete(w.past.devicePorts, device)
}

// rename gives a device to another port, and leaves its row and its ofport.
func (w *world) rename() {
	device, n := pick(w, "device", devices()...), w.below("port", firstSubport)
	if _, ok := w.plugged[device]; ok {
		w.host.vsctl("set Interface " + device + " external_ids:iface-id=" + portID(n))
		w.plugged[device] = n
	}
}

func (w *world) erase() {
	switch what := pick(w, "erase", append(bridges(), "meters", "registry")...); what {
	case "meters":
		w.host.checked(w.host.Ofctl("del-meters", "br-int"))
	case "registry":
		w.host.checked(w.host.Ofctl("del-flows", "br-int", "table=200"))
	default:
		w.host.checked(w.host.Ofctl("del-flows", what))
	}
}

// settle ends every outage, and waits until the host equals a fresh start.
func (w *world) settle() {
	w.plane.catchUp()
	w.host.startAgent()
	var twin *host
	var numbering string
	var got outcome
	err := lab.Until(lab.Patience, func() error {
		if err := w.wantSynced(); err != nil {
			return err
		}
		// Where hashes have collided the numbers depend on who came first, so the twin is told them, and nothing else.
		if now := w.numberingToCopy(); twin == nil || now != numbering {
			if twin != nil {
				twin.stopAgent()
			}
			twin, numbering = w.freshStart(now), now
		}
		if !twin.synced() {
			return errors.New("the fresh start is not in sync:\n" + twin.log())
		}
		want, err := twin.outcome()
		if err != nil {
			return err
		}
		if got, err = w.host.outcome(); err != nil {
			return err
		}
		if !cmp.Equal(want, got) {
			return fmt.Errorf("the history shows (-fresh start +after it):\n%s\n%s", cmp.Diff(want, got), w.host.log())
		}
		return nil
	})
	if err != nil {
		w.t.Fatal(err)
	}
	twin.stopAgent()
	if w.tally.comparisons++; numbering != "" {
		w.tally.renumbered++
	}
	w.forget()
	w.wantIsolation()
	places := w.wantConnectivity(got.Ports)
	w.wantVerdicts(places)
	if w.routerOf != nil {
		w.wantRoutes(places)
	}
}

func (w *world) numberingToCopy() string {
	if !w.collided() {
		return ""
	}
	return w.host.numbering()
}

// freshStart gives the twin the same devices under the same numbers, and a new agent.
func (w *world) freshStart(numbering string) *host {
	twin, numbers := newHost(w.t, w.twin, w.plane.copy()), w.host.ports()
	var plugs strings.Builder
	for _, device := range slices.Sorted(maps.Keys(w.plugged)) {
		plugs.WriteString(twin.plugCommand(device, portID(w.plugged[device])) + " ofport_request=" + numbers[device].ofport)
	}
	if plugs.Len() > 0 {
		twin.vsctl(plugs.String())
	}
	if numbering != "" {
		twin.adoptNumbering(numbering)
	}
	twin.startAgent()
	return twin
}

package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Explanation is why a port is in its state, and what the switch holds for it.
type Explanation struct {
	Port
	// Segment, Security and Guard are in words, and empty while they are not known.
	Segment  string `json:"segment,omitempty"`
	Security string `json:"security,omitempty"`
	Guard    string `json:"guard,omitempty"`
	// Parent and Tag are set for a subport that uses its parent's device.
	Parent string `json:"parent,omitempty"`
	Tag    uint16 `json:"tag,omitempty"`
	// Peers are the hosts that get the floods of its tunnel network.
	Peers     []netip.Addr `json:"peers"`
	DependsOn []Dependency `json:"depends_on"`
	// Counters has "sent", "sent_from_unowned_address" and "addressed_to_it" from the switch, and "guard_passed",
	// "guard_dropped_foreign_mac" and "guard_dropped_over_rate" from the guard of its device, as far as they apply.
	Counters map[string]uint64 `json:"counters"`
	// CounterProblem says why the switch's counters could not be read.
	CounterProblem string   `json:"counter_problem,omitempty"`
	Flows          []Origin `json:"flows"`
}

// Dependency is something that a port needs to know from the control plane.
type Dependency struct {
	// Kind and ID are those of a transport.Scope.
	Kind string `json:"kind"`
	ID   string `json:"id"`
	// Known says that the control plane has answered, and Records with how many records.
	Known   bool `json:"known"`
	Records int  `json:"records"`
	// Rules are those in force of a security group, in words.
	Rules []string `json:"rules,omitempty"`
}

// Origin is one reason for flows on a bridge. Other ports may share it, and other origins its flows.
type Origin struct {
	Origin string `json:"origin"`
	Bridge string `json:"bridge"`
	// Flows are as ovs-ofctl reads them. Their form is not promised.
	Flows []string `json:"flows"`
	// Omitted counts the further members or endpoints, whose flows are like these.
	Omitted int `json:"omitted,omitempty"`
}

// findings is what Explain takes from the engine. Nothing in it changes afterwards.
type findings struct {
	Explanation
	stage   stage
	plug    pipeline.Plug
	shares  []share
	rules   map[int][]transport.Rule // By index in DependsOn.
	shield  *shield
	counted flows.Bridge
}

// Explain returns all that the agent knows about a port that is bound or plugged here.
func (a *Agent) Explain(ctx context.Context, id string) (Explanation, error) {
	f, err := askAbout(ctx, a, id, func(e *engine, p *entry) (findings, error) { return e.investigate(p), nil })
	if err != nil {
		return Explanation{}, err
	}
	x := &f.Explanation
	x.Segment, x.Security, x.Flows = describeSegment(f.stage.key.wire), describeSecurity(f.stage.wire), originsOf(f.shares)
	for i, rules := range f.rules {
		for _, r := range rules {
			x.DependsOn[i].Rules = append(x.DependsOn[i].Rules, pipeline.DescribeRule(r))
		}
	}
	slices.SortFunc(x.DependsOn, func(a, b Dependency) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	slices.SortFunc(x.Peers, netip.Addr.Compare)
	f.countGuarded()
	f.countSwitched(ctx)
	return *x, nil
}

func (e *engine) investigate(p *entry) findings {
	id := p.status.ID
	f := findings{
		Explanation: Explanation{Port: e.describe(p), Peers: []netip.Addr{}, DependsOn: []Dependency{}, Counters: map[string]uint64{}},
		stage:       e.stageOf(id), plug: e.plugOf(p), shield: e.shield, rules: map[int][]transport.Rule{},
		counted: flows.Bridge{Socket: filepath.Join(e.cfg.RunDir, e.integration.name+".mgmt"), Timeout: e.cfg.OVSDB.Timeout},
	}
	if f.Tag = f.plug.Tag; f.Tag != 0 {
		f.Parent = f.stage.record.Parent
	}
	w := walk{read: map[*cell]bool{}}
	if n := e.ports.nodes[id]; n != nil {
		w.visit(&n.owner)
	}
	f.shares = w.shares
	for scope, watch := range e.scopes.watches {
		if !w.read[&watch.cell] {
			continue
		}
		if g := e.groups.nodes[scope.ID]; g != nil && scope.Kind == transport.GroupScope {
			f.rules[len(f.DependsOn)] = g.value.record.Rules
		}
		f.DependsOn = append(f.DependsOn, Dependency{
			Kind: scope.Kind.String(), ID: scope.ID, Known: watch.known, Records: len(watch.records.values),
		})
		if scope.Kind != transport.EndpointsScope {
			continue
		}
		for _, record := range watch.records.values {
			if peer, ok := record.(transport.Peer); ok && e.reaches(peer.Addr) {
				f.Peers = append(f.Peers, peer.Addr)
			}
		}
	}
	return f
}

func (e *engine) stageOf(id string) stage {
	if n := e.stages.nodes[id]; n != nil {
		return n.value
	}
	return stage{}
}

// plugOf returns where a port meets the switch, which for a subport is its parent's device under a tag.
func (e *engine) plugOf(p *entry) pipeline.Plug {
	plug := pipeline.Plug{OFPort: p.plug.ofport}
	parent := e.devices.values[p.device].portID()
	if w := e.scopes.watches[transport.Scope{Kind: transport.TrunkScope, ID: parent}]; w != nil && parent != p.status.ID {
		trunk, _ := w.records.values[parent].(transport.Trunk)
		if i := slices.IndexFunc(trunk.Subports, func(s transport.Subport) bool { return s.Port == p.status.ID }); i >= 0 {
			plug.Tag = trunk.Subports[i].VLAN
		}
	}
	return plug
}

func (f *findings) countGuarded() {
	if f.Device == "" {
		return
	}
	if f.Guard = f.shield.state; f.shield.guard == nil {
		return
	}
	switch stats, wanted := f.shield.guard.Stats(f.Device); {
	case !wanted:
		f.Guard = "not on this device"
	case !stats.Active:
		f.Guard = cmp.Or(stats.Problem, "not attached yet")
	default:
		f.Counters["guard_passed"] = stats.Passed
		f.Counters["guard_dropped_foreign_mac"], f.Counters["guard_dropped_over_rate"] = stats.DroppedForeign, stats.DroppedRate
	}
}

// countSwitched reads the flows on a connection of its own, so that no bind waits behind it.
func (f *findings) countSwitched(ctx context.Context) {
	if f.plug.OFPort == 0 || !f.stage.isUp() {
		return
	}
	ctx, done := context.WithCancel(ctx)
	defer done()
	counted := false
	f.counted.Ready = func(sw *flows.Switch) {
		defer done()
		installed, err := sw.Dump()
		if counted = err == nil; !counted {
			return
		}
		t := pipeline.TrafficOf(f.stage.wire, f.plug, installed)
		f.Counters["sent"], f.Counters["addressed_to_it"] = t.Sent, t.Addressed
		if f.stage.wire.Secured {
			f.Counters["sent_from_unowned_address"] = t.Unowned
		}
	}
	if err := f.counted.Run(ctx); !counted {
		f.CounterProblem = err.Error()
	}
}

func describeSegment(s transport.Segment) string {
	text := string(s.Type)
	if s.ID != 0 {
		text += fmt.Sprintf(" %d", s.ID)
	}
	if s.PhysicalNetwork != "" {
		text += " on " + s.PhysicalNetwork
	}
	return text
}

func describeSecurity(p pipeline.Port) string {
	switch {
	case p.Key == 0:
		return ""
	case !p.Secured:
		return "port security is off"
	case !p.Filtered:
		return "anti-spoofing; the firewall is off on this host"
	case p.Stateless:
		return "anti-spoofing and a stateless firewall"
	}
	return "anti-spoofing and a stateful firewall"
}

// askAbout is ask for a question about one port. If there is no such port, the error says what may have been meant.
func askAbout[T any](ctx context.Context, a *Agent, id string, read func(*engine, *entry) (T, error)) (T, error) {
	var (
		others          []Port
		host            string
		failure         error
		known, starting bool
	)
	answer, err := ask(ctx, a, func(e *engine) (answer T) {
		var p *entry
		if p, known = e.ledger[id]; known {
			answer, failure = read(e, p)
			return answer
		}
		host, starting = e.cfg.Host, !e.inSync
		for other, p := range e.ledger {
			others = append(others, Port{ID: other, Device: p.device})
		}
		return answer
	})
	if err == nil && !known && starting {
		failure = fmt.Errorf("port %q is not known yet, as the daemon is still starting; see 'ovsagentd status'", id)
	} else if err == nil && !known {
		failure = fmt.Errorf("port %q is neither bound to host %s nor plugged here; %s", id, host, suggestPort(id, others))
	}
	return answer, cmp.Or(err, failure)
}

func suggestPort(typed string, ports []Port) string {
	const maxSuggestions, maxEdits = 3, 2
	var near []string
	for _, p := range ports {
		similar := len(typed) <= len(p.ID)+maxEdits && levenshtein.ComputeDistance(typed, p.ID) <= min(maxEdits, len(typed)/3)
		if typed != "" && (similar || p.Device == typed || strings.HasPrefix(p.ID, typed)) {
			near = append(near, p.ID)
		}
	}
	if len(near) == 0 {
		return "'ovsagentd ports' lists those that are, and a port bound to another host is asked about there"
	}
	slices.Sort(near)
	return "did you mean " + strings.Join(near[:min(len(near), maxSuggestions)], " or ") + "?"
}

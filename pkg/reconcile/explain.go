package reconcile

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/antispoof"
	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/feature/l2"
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/service"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Explanation is why a port is in its state, and what the switch holds for it.
type Explanation struct {
	Port
	Surroundings
	// Segment, Security and Guard are in words, and empty while they are not known.
	Segment  string `json:"segment,omitempty"`
	Security string `json:"security,omitempty"`
	Guard    string `json:"guard,omitempty"`
	// FirewallLog says in words which verdicts are recorded, if any.
	FirewallLog string `json:"firewall_log,omitempty"`
	// Parent and Tag are set for a subport that uses its parent's device.
	Parent string `json:"parent,omitempty"`
	Tag    uint16 `json:"tag,omitempty"`
	// Peers are the hosts that get the floods of its tunnel network.
	Peers     []netip.Addr `json:"peers"`
	DependsOn []Dependency `json:"depends_on"`
	// Counters has "sent", "sent_from_unowned_address" and "addressed_to_it" from the switch, and "guard_passed",
	// "guard_dropped_foreign_mac" and "guard_dropped_over_rate" from the guard of its device, as far as they apply.
	// With Config.CountPorts it has "passed_out", "passed_in", and "dropped_" followed by each cause, too.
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

// findings is what Explain takes from the driver. Nothing in it changes afterwards.
type findings struct {
	Explanation
	prepared wish.Port
	plug     pipeline.Plug
	shares   []share
	rules    map[int][]transport.Rule // By index in DependsOn.
	guard    service.Guard
	counted  flows.Bridge
}

// Explain returns all that the agent knows about a port that is bound or plugged here.
func (a *Agent) Explain(ctx context.Context, id string) (Explanation, error) {
	var f findings
	err := a.askAbout(ctx, id, func(p *drive.PortState) error {
		f = a.investigate(p)
		return nil
	})
	if err != nil {
		return Explanation{}, err
	}
	x := &f.Explanation
	x.Segment, x.Security = describeSegment(f.prepared.Segment.Segment), firewall.DescribeSecurity(f.prepared.Wire)
	x.Flows = originsOf(f.shares)
	for i, rules := range f.rules {
		for _, r := range rules {
			x.DependsOn[i].Rules = append(x.DependsOn[i].Rules, firewall.DescribeRule(r))
		}
	}
	slices.SortFunc(x.DependsOn, func(a, b Dependency) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	slices.SortFunc(x.Peers, netip.Addr.Compare)
	f.countGuarded()
	f.countSwitched(ctx)
	a.lookAround(ctx, x, f.prepared)
	return *x, nil
}

func (a *Agent) investigate(p *drive.PortState) findings {
	id := p.Status.ID
	f := findings{
		Explanation: Explanation{Port: a.describe(p), Peers: []netip.Addr{}, DependsOn: []Dependency{}, Counters: map[string]uint64{}},
		prepared:    a.host.Prepared.Peek(id), plug: p.Plug(), guard: *a.guard, rules: map[int][]transport.Rule{},
		counted: flows.Bridge{Socket: a.cfg.driver().Socket(a.cfg.IntegrationBridge), Timeout: a.cfg.OVSDB.Timeout},
	}
	f.FirewallLog = a.features.FirewallLog.Describe(id)
	f.Surroundings = a.surroundingsOf(p, f.prepared)
	if p.Tag != 0 {
		f.Tag, f.Parent = p.Tag, f.prepared.Record.Parent
	}
	rests := graph.DependenciesOf(a.features.L2.Owner(id))
	f.shares = sharesOf(rests.Owners, a.host.Bridges())
	for scope, watch := range a.host.Scopes.Peek() {
		if !rests.Cells[&watch.Cell] {
			continue
		}
		if scope.Kind == transport.GroupScope {
			f.rules[len(f.DependsOn)] = a.features.Firewall.RulesOf(scope.ID)
		}
		records := watch.Records.Peek()
		f.DependsOn = append(f.DependsOn, Dependency{Kind: scope.Kind.String(), ID: scope.ID, Known: watch.Known, Records: len(records)})
		if scope != wish.EndpointsScope(f.Network) { // A routed port rests on the other networks of its router too.
			continue
		}
		for _, record := range records {
			if peer, ok := record.(transport.Peer); ok && a.features.Tunnel.Reaches(peer.Addr) {
				f.Peers = append(f.Peers, peer.Addr)
			}
		}
	}
	return f
}

func (f *findings) countGuarded() {
	if f.Device == "" {
		return
	}
	f.Guard = f.guard.State
	if f.guard.Program == nil {
		return
	}
	switch stats, wanted := f.guard.Program.Stats(f.Device); {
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
	if f.plug.OFPort == 0 || !f.prepared.IsUp() {
		return
	}
	ctx, done := context.WithCancel(ctx)
	defer done()
	counted := false
	f.counted.Ready = func(sw *flows.Switch) {
		defer done()
		installed, err := sw.Dump()
		if err != nil {
			return
		}
		counted = true
		t := l2.TrafficOf(f.prepared.Wire, f.plug, installed)
		f.Counters["sent"], f.Counters["addressed_to_it"] = t.Sent, t.Addressed
		if f.prepared.Wire.Secured {
			f.Counters["sent_from_unowned_address"] = antispoof.SentUnowned(f.prepared.Wire, installed)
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

// askAbout runs read on the driver's goroutine, for a question about one port. If there is no such port, the error says
// what may have been meant.
func (a *Agent) askAbout(ctx context.Context, id string, read func(*drive.PortState) error) error {
	var (
		others          []Port
		failure         error
		known, starting bool
	)
	err := a.driver.Ask(ctx, func() {
		var p *drive.PortState
		if p, known = a.driver.Ports()[id]; known {
			failure = read(p)
			return
		}
		starting = !a.driver.InSync()
		for other, p := range a.driver.Ports() {
			others = append(others, Port{ID: other, Device: p.Device})
		}
	})
	switch {
	case err != nil || known:
		return cmp.Or(err, failure)
	case starting:
		return fmt.Errorf("port %q is not known yet, as the daemon is still starting; see 'ovsagentd status'", id)
	}
	return fmt.Errorf("port %q is neither bound to host %s nor plugged here; %s", id, a.cfg.Host, suggestPort(id, others))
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

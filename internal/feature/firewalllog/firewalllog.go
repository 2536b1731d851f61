// Package firewalllog has the switch send the agent a copy of the packets whose verdicts are to be recorded.
//
//	port --> log of its denied packets
//	     \-> log of its allowed connections --> question to each group that logs
//
// Each of the two has a meter of its own, which limits the copies and never the packets. A port can do without either.
package firewalllog

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options limit the copies of one port and one verdict.
type Options struct{ PerSecond, Burst uint32 }

// Firewall is what this feature needs of that one.
type Firewall struct {
	// Question returns how to ask one group about a packet.
	Question func(v *wish.View, group string) pipeline.Question
	// Openings are the packets that begin a tracked connection.
	Openings []match.Packet
}

const (
	// fullRatePorts is how many ports of one network get the whole rate. More share what those would have, so that a
	// tenant's many ports cannot fill the switch's connection to the agent.
	fullRatePorts = 16
	// maxLookups bounds the tables that logging adds to a packet's way, of the 4,096 that the switch allows.
	maxLookups = 500
)

// Stream names the copies of one port and one verdict, by what the switch tells of them.
type Stream = wish.Request

// Source is what the copies of a Stream stand for.
type Source struct {
	Port string
	// Verdict is LogDenied or LogAllowed.
	Verdict transport.Log
	// Groups are those of the port that ask for this verdict, sorted.
	Groups []string
	Meter  flows.Meter
	// Inherited says that the meter may be older than this run of the agent.
	Inherited bool
}

// Feature is the registered feature.
type Feature struct {
	*wish.Host
	// Sources has each stream that is wanted.
	Sources *graph.Offers[Stream, Source]

	options  Options
	firewall Firewall
	choices  *graph.Derived[string, transport.Log]
	logs     *graph.Derived[portLog, wish.Condition]
	// logging has an offer, under its network, from each port that logs.
	logging *graph.Offers[string, struct{}]
	rates   *graph.Derived[string, uint32]
}

// Register adds the feature to h, which must have the firewall.
func Register(h *wish.Host, o Options, firewall Firewall) *Feature {
	f := &Feature{
		Host: h, options: o, firewall: firewall,
		Sources: graph.NewOffers[Stream, Source](h.Graph).Tracked(), logging: graph.NewOffers[string, struct{}](h.Graph),
	}
	f.choices = graph.NewDerived(h.Graph, "log setting of security group", f.reconcileChoice)
	f.logs = graph.NewDerived(h.Graph, "firewall log of port", f.reconcileLog).Optional()
	f.rates = graph.NewDerived(h.Graph, "log rate of network", f.reconcileRate)
	h.Integration.Layout.Declare(tables()...)
	h.Hooks.Serve = append(h.Hooks.Serve, f.serve)
	return f
}

// reconcileChoice keeps the rest of a group's record from its ports, so that editing a rule does not run them.
func (f *Feature) reconcileChoice(v *wish.View, id string, _ transport.Log) transport.Log {
	group, _ := wish.Lookup[transport.Group](v, f.Host, transport.GroupScope, id)
	return group.Log
}

// askers returns the groups of a port that ask for a verdict. An empty id stands for the port's having none.
func (f *Feature) askers(v *wish.View, p wish.Port, verdict transport.Log) (groups []string) {
	if !p.Wire.Filtered {
		return nil
	}
	covers := func(l transport.Log) bool { return l == verdict || l == transport.LogAll }
	for _, id := range p.Groups {
		if covers(f.choices.Keep(v, id)) {
			groups = append(groups, id)
		}
	}
	for _, l := range p.Record.Logs {
		if covers(l.Log) && (slices.Contains(p.Groups, l.Group) || l.Group == "" && verdict == transport.LogDenied) {
			groups = append(groups, l.Group)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

func (f *Feature) serve(v *wish.View, p wish.Port) wish.Service {
	state, logs := wish.Up(), false
	for _, verdict := range [...]transport.Log{transport.LogDenied, transport.LogAllowed} {
		if len(f.askers(v, p, verdict)) > 0 {
			state, logs = wish.Worst(state, f.logs.Get(v, portLog{p.Record.ID, verdict})), true
		}
	}
	if logs {
		f.logging.Offer(v, p.Record.Network, struct{}{})
	}
	return wish.Service{Condition: state}
}

// reconcileRate halves the rate each time that the ports double, so that a new port seldom changes the others' meters.
func (f *Feature) reconcileRate(v *wish.View, network string, _ uint32) uint32 {
	others := uint(max(f.logging.Count(v, network)-1, 0))
	return max(f.options.PerSecond>>bits.Len(others/fullRatePorts), 1)
}

// portLog is one verdict of one port.
type portLog struct {
	port    string
	verdict transport.Log
}

func (l portLog) String() string { return l.port + " (" + string(l.verdict) + ")" }

func (l portLog) stream() Stream {
	if l.verdict == transport.LogAllowed {
		return Stream{Table: AllowedTable, Port: pipeline.PortKey(l.port)}
	}
	return Stream{Table: DeniedTable, Port: pipeline.PortKey(l.port)}
}

func (f *Feature) reconcileLog(v *wish.View, l portLog, _ wish.Condition) wish.Condition {
	p, stream, state := f.Prepared.Keep(v, l.port), l.stream(), wish.Up()
	groups := f.askers(v, p, l.verdict)
	if len(groups) == 0 {
		return state
	}
	meter := flows.Meter{Packets: true, Rate: f.rates.Keep(v, p.Record.Network), Burst: f.options.Burst}
	var ok bool
	if meter.ID, ok = f.Meter(v, stream.Port, stream.Table, meter); !ok {
		return wish.UpWithout("what is " + string(l.verdict) + " is not logged: " + wish.NoMeters)
	}
	if l.verdict == transport.LogDenied {
		f.Integration.Install(v, deniedFlows(p.Wire, meter.ID)...)
	} else {
		asked := f.questionsTo(v, p, groups)
		if len(asked) < len(groups) {
			state = wish.UpWithout(fmt.Sprintf("what group %s and %d more allow is not logged: too many of the port's groups log",
				groups[len(asked)], len(groups)-len(asked)-1))
		}
		groups = groups[:len(asked)]
		f.Integration.Install(v, allowedFlows(p.Wire, meter.ID, f.firewall.Openings, asked)...)
	}
	f.Sources.Offer(v, stream, Source{Port: l.port, Verdict: l.verdict, Groups: groups, Meter: meter, Inherited: f.Found.Ports[stream.Port]})
	return state
}

// questionsTo returns the questions to the first of groups, as many as fit in maxLookups.
func (f *Feature) questionsTo(v *wish.View, p wish.Port, groups []string) (all []groupQuestion) {
	if len(p.Groups) == 1 { // Whatever is allowed, that group has allowed.
		return []groupQuestion{{group: pipeline.GroupKey(groups[0])}}
	}
	lookups := 0
	for _, id := range groups {
		q := f.firewall.Question(v, id)
		if lookups += q.Lookups + 1; lookups > maxLookups {
			break
		}
		all = append(all, groupQuestion{pipeline.GroupKey(id), &q})
	}
	return all
}

// Describe returns in words what is logged for a port, or nothing.
func (f *Feature) Describe(port string) string {
	var parts []string
	for _, verdict := range [...]transport.Log{transport.LogDenied, transport.LogAllowed} {
		s, logged := f.Sources.One(portLog{port, verdict}.stream())
		if !logged {
			continue
		}
		text := string(verdict)
		if groups := strings.Join(s.Groups, ", "); groups != "" {
			text += " (" + groups + ")"
		}
		parts = append(parts, fmt.Sprintf("%s, up to %d records a second", text, s.Meter.Rate))
	}
	return strings.Join(parts, "; ")
}

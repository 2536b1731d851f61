package client

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/holders"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// allHosts stands for the hosts on a provider segment: a wire has no peers that could be left out one by one.
const allHosts = "*"

// gate keeps a watched network apart from the hosts that still have its segment for another network. On a tunnel
// network such a host is left out of the peers and endpoints. A provider network is withheld while there is any.
type gate struct {
	// network has no Revision while the record is unknown, absent or unreadable.
	network holders.Network
	// record is the feed of the network, and claim that of its claim on the segment.
	record, claim *feed
	// verdicts has the stale hosts that were found for each host, or for allHosts. An empty one admits.
	verdicts map[string]holders.Stale
	// due has the hosts to ask about, whether or not they have a verdict.
	due map[string]bool
	// generation is that of the view when network was read.
	generation int
}

func gatedScopes(network string) [2]transport.Scope {
	return [2]transport.Scope{{Kind: transport.NetworkScope, ID: network}, {Kind: transport.EndpointsScope, ID: network}}
}

func (v *view) openGate(id string) *gate {
	g := v.gates[id]
	if g == nil {
		g = &gate{network: holders.Network{ID: id}, verdicts: map[string]holders.Stale{}, due: map[string]bool{}}
		g.record = v.feedOfGate(g, schema.RecordKey(schema.Ref{Kind: schema.KindNetwork, ID: id}))
		v.gates[id], v.dirtyGates[g] = g, true
	}
	return g
}

func (v *view) feedOfGate(g *gate, name string) *feed {
	if name == "" {
		return nil
	}
	f := v.feed(desiredSide, name)
	f.gates = append(f.gates, g)
	return f
}

func (v *view) releaseFromGate(g *gate, f *feed) {
	if f != nil {
		f.gates = slices.DeleteFunc(f.gates, func(other *gate) bool { return other == g })
		v.dropIfUnused(f)
	}
}

// closeGate drops the gate once neither of the network's scopes is watched.
func (v *view) closeGate(g *gate) {
	for _, s := range gatedScopes(g.network.ID) {
		if v.scopes[s] != nil {
			return
		}
	}
	v.releaseFromGate(g, g.record)
	v.releaseFromGate(g, g.claim)
	delete(v.gates, g.network.ID)
	delete(v.dirtyGates, g)
	kv.Signal(v.troubled)
	v.usage.delivered(g.network.ID, wiring{})
}

// refresh takes in a change of the network's record. Another segment, or the same one taken anew, voids all verdicts.
// After any other change they stay in force while they are confirmed, so that an edit costs no packet.
func (v *view) refresh(g *gate) {
	old, now := g.network, holders.Network{ID: g.network.ID}
	if val := g.record.values[g.record.name]; val.good {
		now = holders.NetworkOf(val.Record, val.revision)
	}
	var claim value
	if g.claim != nil && g.generation == v.generation {
		claim = g.claim.values[g.claim.name]
	}
	g.network, g.generation = now, v.generation
	// A claim is written before its record, so one that is younger than the old record belongs to a new network.
	claimed := claim.owner == now.ID && claim.revision <= now.Revision
	switch {
	case now.Segment != old.Segment || claimed && claim.revision > old.Revision && now != old:
		clear(g.verdicts)
		kv.Signal(v.troubled)
		clear(g.due)
		if old.Revision != 0 {
			v.peers.forgetNetwork(now.ID)
		}
		v.markGated(g, allHosts)
	case !claimed && now != old:
		for host := range g.verdicts {
			v.ask(g, host)
		}
	case old.Revision == 0:
		v.markGated(g, allHosts)
	}
	if now.ClaimKey != old.ClaimKey {
		v.releaseFromGate(g, g.claim)
		g.claim = v.feedOfGate(g, now.ClaimKey)
	}
}

// markGated recomputes what depends on the verdict about a host.
func (v *view) markGated(g *gate, host string) {
	for _, s := range gatedScopes(g.network.ID) {
		sc := v.scopes[s]
		switch {
		case sc == nil:
			continue
		case host == allHosts:
			v.markAll(sc, sc.main)
			if sc.tunnels != nil {
				v.markAll(sc, v.static)
				sc.markRouterHosts()
			}
		case sc.tunnels != nil:
			v.markHost(sc, host)
		}
		v.dirty[sc] = true
	}
}

func (v *view) ask(g *gate, host string) {
	g.due[host] = true
	kv.Signal(v.asked)
}

// verdict returns the stale hosts among host, or false if that has yet to be found out.
func (v *view) verdict(g *gate, host string) (holders.Stale, bool) {
	stale, known := g.verdicts[host]
	if !known {
		v.ask(g, host)
	}
	return stale, known
}

// describeStale says what keeps a network from some hosts, and how to end that. It is empty if nothing does.
func describeStale(network string, stale holders.Stale) string {
	if len(stale) == 0 {
		return ""
	}
	host := slices.Min(slices.Collect(maps.Keys(stale)))
	other := "network " + schema.Printable(stale[host])
	if stale[host] == network {
		other = "an earlier " + other
	}
	host = schema.Printable(host)
	text := fmt.Sprintf("host %s may still have the segment of network %s for %s", host, network, other)
	if len(stale) > 1 {
		text += fmt.Sprintf(", as may %d more", len(stale)-1)
	}
	return text + "; start its agent, or run 'ovsagentd delete agent " + host + "' if the host is gone for good"
}

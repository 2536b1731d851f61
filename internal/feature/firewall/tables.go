package firewall

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The tables that only this feature knows.
const (
	egressMembers pipeline.Table = 112
	egressRules   pipeline.Table = 113
	egressVerdict pipeline.Table = 114
	egressResume  pipeline.Table = 115
	egressGroups  pipeline.Table = 118

	ingressState   pipeline.Table = 141
	ingressMembers pipeline.Table = 143
	ingressRules   pipeline.Table = 144
	ingressVerdict pipeline.Table = 145
	ingressResume  pipeline.Table = 146
	ends           pipeline.Table = 147
	ingressGroups  pipeline.Table = 149
)

// side is one direction of the firewall.
type side struct {
	direction                                                      transport.Direction
	start, state, profile, members, groups, rules, verdict, resume pipeline.Table
	accepted                                                       pipeline.Hook
	// remoteMAC is the field with the other end's MAC.
	remoteMAC flows.Field
	// checked is raised once the frame from conntrack is known to be the port's.
	checked pipeline.Flag
	// denied is run for each packet that is dropped, and runs drops.
	denied, drops pipeline.Table
}

func sideOf(d transport.Direction) side {
	if d == transport.Egress {
		return side{
			d, pipeline.Owned, pipeline.EgressState, pipeline.EgressProfile, egressMembers, egressGroups, egressRules, egressVerdict,
			egressResume, pipeline.Accepted, flows.EthDst, pipeline.EgressChecked, pipeline.EgressDenied, pipeline.EgressDrops,
		}
	}
	return side{
		d, pipeline.Ingress, ingressState, pipeline.IngressProfile, ingressMembers, ingressGroups, ingressRules, ingressVerdict,
		ingressResume, pipeline.Admitted, flows.EthSrc, pipeline.IngressChecked, pipeline.IngressDenied, pipeline.IngressDrops,
	}
}

// remote returns the field with the other end's IP address.
func (s side) remote(f match.Family) flows.Field {
	if s.direction == transport.Egress {
		return f.Dst
	}
	return f.Src
}

func tables() []pipeline.Declaration {
	out, in := sideOf(transport.Egress), sideOf(transport.Ingress)
	return slices.Concat(out.tables("Egress", "sender", in), in.tables("Ingress", "receiver", out), []pipeline.Declaration{{
		Table: pipeline.Ingress, Name: "Ingress", Does: "Has what a port always receives, and starts the ingress firewall",
		Default: pipeline.Drop(), Next: []pipeline.Table{pipeline.BeforeTracking, in.state, in.profile, in.accepted.Table()},
		Dropped: "the receiver accepts no packet of this kind",
	}, {
		Table: ends, Name: "Ends", Does: "Notes that the connection's label names the port", Default: pipeline.Return(),
	}, {
		Table: pipeline.Commit, Name: "Commit", Does: "Records a connection once every filter on this host has allowed it",
		Default: pipeline.Return(),
	}, {
		Table: pipeline.LogDenied, Name: "Log denied", Does: "Sends the agent a copy, through a meter, if the port logs what is denied",
		Default: pipeline.Return(),
	}, {
		Table: pipeline.LogAllowed, Name: "Log allowed", Does: "Picks out the first packet of a connection, if the port logs what is allowed",
		Default: pipeline.Return(),
	}})
}

func (s side) tables(name, port string, opposite side) []pipeline.Declaration {
	type next = []pipeline.Table
	accepted := s.accepted.Table()
	afterVerdict, deny := next{accepted, s.denied, pipeline.LogAllowed}, pipeline.Otherwise("Dropped", s.denied.Run())
	if s.direction == transport.Ingress {
		afterVerdict = append(afterVerdict, pipeline.Flood)
	}
	return []pipeline.Declaration{{
		Table: s.state, Name: name + " state", Does: "Drops what is not the " + port + "'s or is invalid, and passes the replies and related packets of its connections",
		Default: pipeline.Otherwise("Judged by the rules", s.profile.Goto()), Next: next{s.state, ends, s.profile, opposite.profile, s.resume, accepted, s.denied},
		Dropped: "connection tracking refuses it",
	}, {
		Table: s.profile, Name: name + " profile", Does: "Consults the " + port + "'s groups, and each address set that they name",
		Default: pipeline.Drop(), Next: next{s.profile, s.members, s.groups, s.verdict},
		Dropped: "the " + port + "'s security groups are not on the switch",
	}, {
		Table: s.members, Name: name + " members", Does: "Consults the groups again if the remote address is in the set",
		Default: pipeline.Return(), Next: next{s.groups},
	}, {
		Table: s.groups, Name: name + " groups", Does: "Runs the rules of each of the " + port + "'s groups that names the set, or no set",
		Default: pipeline.Return(), Next: next{s.rules},
	}, {
		Table: s.rules, Name: name + " rules", Does: "Notes that a rule matches", Default: pipeline.Return(),
	}, {
		Table: s.verdict, Name: name + " verdict", Does: "Passes what was allowed, and ends the connections of what was not",
		Default: deny, Next: afterVerdict, Dropped: "no " + string(s.direction) + " rule allows it",
	}, {
		Table: s.resume, Name: name + " resume", Does: "Passes a reply of an ended connection that the rules allow again",
		Default: deny, Next: next{accepted, s.denied},
	}, {
		Table: s.denied, Name: name + " denied", Does: "Sees what the " + port + "'s firewall drops",
		Default: pipeline.Otherwise("Counted and logged", s.drops.Run(), pipeline.Watch(pipeline.LogDenied, s.direction)),
		Next:    next{s.drops, pipeline.LogDenied},
	}, {
		Table: s.drops, Name: name + " drops", Does: "Counts that, for the ports whose drops are counted", Default: pipeline.Return(),
	}}
}

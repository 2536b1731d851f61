package firewall

import (
	"cmp"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// addressSet is the members of a group, as the rules of one direction consult them.
type addressSet struct {
	scope     transport.Scope
	direction transport.Direction
}

func (a addressSet) String() string { return a.scope.String() + " (" + string(a.direction) + ")" }

// isNone reports whether a stands for the rules that name no set.
func (a addressSet) isNone() bool { return a.scope.Kind == 0 }

// key returns the value of RegSet while the set is consulted.
func (a addressSet) key() pipeline.Key {
	if a.isNone() {
		return 0
	}
	return pipeline.KeyOf(a.scope.Kind.String(), a.scope.ID, string(a.direction))
}

func (a addressSet) compare(b addressSet) int {
	return cmp.Or(cmp.Compare(a.direction, b.direction), cmp.Compare(a.scope.Kind, b.scope.Kind), cmp.Compare(a.scope.ID, b.scope.ID))
}

// setOf returns the address set that a rule names, if any.
func setOf(r transport.Rule) (addressSet, bool) {
	switch {
	case r.RemoteGroup != "":
		return addressSet{transport.Scope{Kind: transport.MembersScope, ID: r.RemoteGroup}, r.Direction}, true
	case r.RemoteAddressGroup != "":
		return addressSet{transport.Scope{Kind: transport.AddressGroupScope, ID: r.RemoteAddressGroup}, r.Direction}, true
	}
	return addressSet{}, false
}

// members is an address set on the switch.
type members struct {
	// Condition is Up once the members are known and have their flows.
	wish.Condition
	// lane is nil until they are known.
	lane *graph.Lane
}

// reconcileSet gives each member its flow.
func (f *Feature) reconcileSet(v *wish.View, set addressSet, _ members) members {
	w := f.Scopes.Read(v, set.scope)
	if !w.Known {
		return members{Condition: f.Scopes.Lack(v, set.scope)}
	}
	key := set.key()
	lane := w.Records.Gradually(v, set.String()+":", func(v *wish.View, record transport.Record) {
		if member, ok := record.(transport.Member); ok && member.Prefix.IsValid() {
			f.Integration.Install(v, memberFlow(sideOf(set.direction), key, member))
		}
	}, func(record transport.Record) bool {
		member, ok := record.(transport.Member)
		return ok && member.Prefix.IsValid() && f.Integration.Lacked(memberFlow(sideOf(set.direction), key, member))
	})
	if !f.isAffordable(v, key) {
		lane.Pause(v)
	}
	if !lane.Filled(v) {
		return members{wish.Writing(set.scope.String()), lane}
	}
	f.Integration.Define(v, key)
	return members{wish.Up(), lane}
}

// memberFlow returns the one flow of an address in a set. It is the same however many rules, groups and networks name
// the set.
func memberFlow(s side, set pipeline.Key, m transport.Member) flows.Flow {
	f := match.FamilyOf(m.Prefix.Addr())
	from := match.Packet{set.In(pipeline.RegSet), f.Is(), flows.InPrefix(s.remote(f), m.Prefix)}
	if !m.MAC.IsZero() {
		from = from.And(flows.EqBytes(s.remoteMAC, m.MAC[:]))
	}
	return s.members.Flow(pipeline.Normal, from...).Do(s.groups.Run())
}

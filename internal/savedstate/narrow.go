package savedstate

import (
	"reflect"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/small"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// liveRecords are the control plane's records of one scope, by key.
type liveRecords = small.Map[string, transport.Record]

// grantsAccess reports whether records of a kind have a say in who may talk to whom. The others only place and pace
// the traffic, so their old and new values can be mixed.
func grantsAccess(kind transport.ScopeKind) bool {
	return !slices.Contains([]transport.ScopeKind{
		transport.HostScope, transport.EndpointsScope, transport.QoSScope, transport.StationsScope, transport.OutletsScope,
	}, kind)
}

// narrow returns the saved records of a scope less what its live records no longer allow. It adds no permission, so
// the result can stand beside the other saved scopes.
func narrow(kind transport.ScopeKind, saved []transport.Record, live liveRecords) (after []transport.Record, changed bool) {
	switch {
	case kind == transport.HostScope: // It may be answered before the host's bindings are known.
		return saved, false
	case !grantsAccess(kind):
		return live.Values(), !sameRecords(saved, live)
	}
	for _, old := range saved {
		if now, stays := live.Get(old.Key()); stays {
			after = append(after, narrowRecord(old, now))
		}
	}
	return after, len(saved) > 0 && !reflect.DeepEqual(saved, after)
}

func narrowRecord(saved, live transport.Record) transport.Record {
	switch old := saved.(type) {
	case transport.Port:
		if now, ok := live.(transport.Port); ok {
			return narrowPort(old, now)
		}
	case transport.Group:
		if now, ok := live.(transport.Group); ok {
			return narrowGroup(old, now)
		}
	case transport.Router, transport.FloatingIP:
		return live // They say where a packet goes, and the receiver's groups still judge it.
	}
	return saved
}

func narrowPort(saved, live transport.Port) transport.Port {
	if !live.AdminUp || live.Problem != "" {
		return live
	}
	if live.PortSecurity {
		saved.Groups = common(saved.Groups, live.Groups)
	}
	return saved
}

func narrowGroup(saved, live transport.Group) transport.Group {
	saved.Rules = common(saved.Rules, live.Rules)
	if live.Problem != "" || saved.Stateless == live.Stateless && len(common(live.Rules, saved.Rules)) == len(live.Rules) {
		return live
	}
	return saved
}

// common returns the elements of a that b has too. It changes neither.
func common[T any](a, b []T) []T {
	if reflect.DeepEqual(a, b) {
		return a
	}
	return slices.DeleteFunc(slices.Clone(a), func(x T) bool {
		return !slices.ContainsFunc(b, func(y T) bool { return reflect.DeepEqual(x, y) })
	})
}

func sameRecords(saved []transport.Record, live liveRecords) bool {
	return len(saved) == live.Len() &&
		!slices.ContainsFunc(saved, func(r transport.Record) bool { return !reflect.DeepEqual(r, live.At(r.Key())) })
}

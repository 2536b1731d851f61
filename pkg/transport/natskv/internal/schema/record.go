package schema

import (
	"cmp"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

// MaxRecordBytes bounds a stored value.
const MaxRecordBytes = 512 << 10

// Item is a resource with its place in the list that it came from.
type Item struct {
	Resource
	Index int
}

// Placement is where a follower, or a resource that it carries along, is bound. See Binding.
type Placement struct {
	// Parent is the id of the leader. It is set on carried resources only, such as a trunk's subports.
	Parent     string `json:"parent,omitempty"`
	ParentHost string `json:"parent_host,omitempty"`
}

// Record is a resource as it is stored. It alone decides which other keys exist for the resource.
type Record struct {
	Resource
	Placement
	// ParentTarget is the host that the leader is migrating to, for what follows it or is carried along.
	ParentTarget string
}

func (r Record) goesWithLeader() bool {
	_, follows := r.Leader()
	return follows || r.Parent != ""
}

// Host returns the host that the resource is bound to, or "".
func (r Record) Host() string {
	if r.Resource == nil {
		return ""
	}
	if r.goesWithLeader() {
		return r.ParentHost
	}
	return r.OwnHost()
}

// Encode returns the value of the record's key.
func (r Record) Encode() []byte { return r.encode(r.Placement) }

// Keys returns every key that exists for r, with its value: claims, uses, extensions, notes, the hosts' copies, and
// last the record.
func (r Record) Keys() []kv.Write {
	ref, host, value := r.Ref(), r.Host(), r.Encode()
	leader, _ := r.Leader()
	var all []kv.Write
	for _, c := range r.Claims() {
		all = append(all, kv.Write{Key: c.Key, Value: kv.Encode(ownerOf(c.Key, ref))})
	}
	seen := map[Ref]bool{}
	for _, u := range r.References() {
		if seen[u.To] || u.To.Kind == leader.Kind { // A follower's claims already say what it uses of that kind.
			continue
		}
		seen[u.To] = true
		all = append(all, kv.Write{Key: UseKey(u.To, ref), Value: r.useValue(u.To.Kind, host)})
	}
	hosts := slices.DeleteFunc([]string{host, r.Target()}, func(h string) bool { return h == "" })
	all = slices.Concat(all, r.extensions(), r.notes(hosts))
	if host != "" {
		copyID := cmp.Or(leader.ID, ref.ID)
		all = append(append(all, r.moveKeys(copyID, value)...), kv.Write{Key: BoundKey(host, ref.Kind, copyID), Value: value})
	}
	return append(all, kv.Write{Key: RecordKey(ref), Value: value})
}

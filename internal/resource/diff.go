package resource

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// Difference is one field in which two versions of a resource differ.
type Difference struct {
	// Field is the path from the resource, such as "rules[2].protocol".
	Field string `json:"field"`
	// From and To are nil where the field is absent.
	From json.RawMessage `json:"from,omitempty"`
	To   json.RawMessage `json:"to,omitempty"`
}

// Fields holds the JSON of each field of a resource, by name.
type Fields map[string]json.RawMessage

// FieldsOf returns the fields of each resource of r.
func FieldsOf(r natskv.Resources) (map[natskv.Ref]Fields, error) {
	var lists map[string][]Fields
	data, err := json.Marshal(r)
	if err == nil {
		err = json.Unmarshal(data, &lists)
	}
	all := map[natskv.Ref]Fields{}
	for _, ref := range r.Refs() { // They are in the order of their lists.
		if list := lists[ref.Kind.Plural()]; len(list) > 0 {
			all[ref], lists[ref.Kind.Plural()] = list[0], list[1:]
		}
	}
	return all, err
}

// Diff compares two versions of a resource, either of which may be nil.
func Diff(from, to Fields) []Difference {
	return slices.DeleteFunc(diffFields("", from, to), func(d Difference) bool { return d.Field == "id" })
}

func diffFields(parent string, from, to Fields) (all []Difference) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(from)), maps.Keys(to))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		all = append(all, diffValues(yamldoc.Field(parent, name), from[name], to[name])...)
	}
	return all
}

func diffValues(field string, from, to json.RawMessage) []Difference {
	if bytes.Equal(from, to) {
		return nil
	}
	if a, b, ok := bothAs[Fields](from, to); ok {
		return diffFields(field, a, b)
	}
	if a, b, ok := bothAs[[]json.RawMessage](from, to); ok {
		return diffLists(field, a, b)
	}
	return []Difference{{field, from, to}}
}

func bothAs[T any](from, to json.RawMessage) (a, b T, ok bool) {
	ok = json.Unmarshal(from, &a) == nil && json.Unmarshal(to, &b) == nil
	return a, b, ok
}

// diffLists leaves out the entries that both lists have, so that one new rule does not make all after it look changed.
// Two others at the same place are compared with each other.
func diffLists(field string, from, to []json.RawMessage) (all []Difference) {
	removed, added := without(from, to), without(to, from)
	if len(removed)+len(added) == 0 { // Only the order differs.
		removed, added = without(from, nil), without(to, nil)
	}
	for i := range max(len(from), len(to)) {
		all = append(all, diffValues(yamldoc.Index(field, i), removed[i], added[i])...)
	}
	return all
}

// without returns, by their places, the entries of list that others has no match for.
func without(list, others []json.RawMessage) map[int]json.RawMessage {
	matches, rest := map[string]int{}, map[int]json.RawMessage{}
	for _, entry := range others {
		matches[string(entry)]++
	}
	for i, entry := range list {
		if matches[string(entry)]--; matches[string(entry)] < 0 {
			rest[i] = entry
		}
	}
	return rest
}

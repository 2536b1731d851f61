package api

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// What get shows besides resources.
const (
	KindPortState natskv.Kind = "port_state"
	KindAgent     natskv.Kind = "agent"
	KindTunnel    natskv.Kind = "tunnel"
)

// GettableKinds lists what a GetRequest can name.
func GettableKinds() []natskv.Kind {
	return append(natskv.Kinds(), KindPortState, KindAgent, KindTunnel)
}

// DeletableKinds lists what a DeleteRequest can name.
func DeletableKinds() []natskv.Kind { return append(natskv.Kinds(), KindAgent) }

// ParseKind finds word among kinds, in the singular or the plural, with dashes, underscores or neither.
func ParseKind(word string, kinds []natskv.Kind) (natskv.Kind, error) {
	squeeze := strings.NewReplacer("-", "", "_", "", " ", "")
	plain := squeeze.Replace(strings.ToLower(word))
	for _, kind := range kinds {
		if plain == squeeze.Replace(string(kind)) || plain == squeeze.Replace(kind.Plural()) {
			return kind, nil
		}
	}
	names := KindNames(kinds)
	spellings := slices.Clone(names)
	for _, kind := range kinds {
		spellings = append(spellings, strings.ReplaceAll(string(kind), "_", "-"))
	}
	if near, ok := resource.Closest(strings.ToLower(word), spellings); ok {
		return "", fmt.Errorf("unknown kind %.64q; did you mean %s?", word, near)
	}
	return "", fmt.Errorf("unknown kind %.64q; use one of %s", word, strings.Join(names, ", "))
}

// KindNames returns KindName of each kind.
func KindNames(kinds []natskv.Kind) []string {
	names := make([]string, len(kinds))
	for i, kind := range kinds {
		names[i] = KindName(kind)
	}
	return names
}

// KindName is the spelling of a kind in help and advice.
func KindName(kind natskv.Kind) string { return strings.ReplaceAll(kind.Plural(), "_", "-") }

// distinct returns a list without repeats, in its order.
func distinct[T comparable](list []T) (once []T) {
	seen := map[T]bool{}
	for _, entry := range list {
		if !seen[entry] {
			once, seen[entry] = append(once, entry), true
		}
	}
	return once
}

func refsOf(kind natskv.Kind, ids []string) []natskv.Ref {
	refs := make([]natskv.Ref, len(ids))
	for i, id := range ids {
		refs[i] = natskv.Ref{Kind: kind, ID: id}
	}
	return refs
}

package api

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func TestDependentsAffectTheSamePortsAsTheWholeStore(t *testing.T) {
	t.Parallel()
	s, _ := newSite(t, 0)
	s.ask("apply", `{'resources': {'qos_policies': [{'id': 'q'}, {'id': 'other'}], 'security_groups': [{'id': 'g'}],
		'networks': [{'id': 'n', 'type': 'local', 'qos_policy': 'q'}, {'id': 'm', 'type': 'local'}],
		'ports': [{'id': 'a', 'network': 'n', 'host': 'h', 'security_groups': ['g']}, {'id': 'b', 'network': 'n', 'host': 'h', 'qos_policy': 'other'},
			{'id': 'off', 'network': 'n', 'host': 'h', 'admin_up': false}, {'id': 'sub', 'network': 'm'}, {'id': 'orphan', 'network': 'm', 'host': 'h'}],
		'trunks': [{'id': 't', 'port': 'a', 'subports': [{'port': 'sub', 'vlan': 1}]}, {'id': 'u', 'port': 'off', 'subports': [{'port': 'orphan', 'vlan': 1}]}]}}`)
	p := natskv.NewPublisher(s.nc, natskv.PublisherOptions{})
	whole, err := p.List(t.Context())
	check(t, err)
	affected := func(r natskv.Resources, ref natskv.Ref) string {
		named, users := resource.Affected(r, []natskv.Ref{ref})
		return fmt.Sprint(named, slices.Sorted(slices.Values(users)))
	}
	for _, ref := range whole.Refs() {
		part, err := p.Dependents(t.Context(), ref)
		check(t, err)
		if got, want := affected(part.Resources, ref), affected(whole.Resources, ref); got != want {
			t.Errorf("%s: got %s, want %s", ref, got, want)
		}
		if ref.ID == "b" && len(part.Refs()) != 1 {
			t.Errorf("a lone port has the dependents %v", part.Refs())
		}
	}
}

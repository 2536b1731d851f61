package flows_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

func texts(all []flows.Flow) []string {
	var lines []string
	for _, f := range all {
		lines = append(lines, f.String())
	}
	slices.Sort(lines)
	return lines
}

func TestSetSharesUnitesAndLeavesOutClashes(t *testing.T) {
	var s flows.Set[string]
	entry := flows.New(1, 5, flows.Eq(flows.Reg0, 7))
	out := flows.Output
	const head = "table=1,priority=5,reg0=0x7 actions="
	for _, step := range []struct {
		name, owner          string
		wish                 []flows.Flow
		add                  []string
		deleted, clashes, in int
	}{
		{"first owner", "a", []flows.Flow{entry.Do(out(1))}, []string{head + "output:1"}, 0, 0, 1},
		{"equal flow", "b", []flows.Flow{entry.Do(out(1))}, nil, 0, 0, 1},
		{"first owner leaves", "a", nil, nil, 0, 0, 1},
		{"disagreement", "a", []flows.Flow{entry.Do(out(2))}, nil, 1, 1, 0},
		{"part against whole", "a", []flows.Flow{entry.Also(out(2))}, nil, 0, 1, 0},
		{"two parts", "b", []flows.Flow{entry.Also(out(1))}, []string{head + "output:1,output:2"}, 0, 0, 1},
		{"one part leaves", "b", nil, []string{head + "output:2"}, 0, 0, 1},
		{"last owner leaves", "a", nil, nil, 1, 0, 0},
	} {
		s.Replace(step.owner, step.wish)
		c := s.Changes()
		if !slices.Equal(texts(c.Add), step.add) || len(c.Delete) != step.deleted || len(c.Clashes) != step.clashes || s.Len() != step.in {
			t.Fatalf("%s: got %+v with %d flows", step.name, c, s.Len())
		}
	}
}

func TestSetLeavesOutAFlowThatOutgrowsAMessage(t *testing.T) {
	var s flows.Set[uint32]
	for id := range uint32(5000) {
		s.Replace(id, []flows.Flow{flows.New(1, 1).Also(flows.Conjunction(id, 1, 2))})
	}
	if c := s.Changes(); len(c.Add) != 0 || len(c.Clashes) != 1 {
		t.Errorf("got %d flows and %d clashes, want only a clash", len(c.Add), len(c.Clashes))
	}
}

func TestChangesLeadToTheFlowsOfAFreshSet(t *testing.T) {
	flow := rapid.Custom(func(t *rapid.T) flows.Flow {
		f, action := flows.New(0, rapid.Uint16Range(0, 3).Draw(t, "priority")), flows.Output(flows.OFPort(rapid.IntRange(1, 3).Draw(t, "port")))
		if rapid.Bool().Draw(t, "part") {
			return f.Also(action)
		}
		return f.Do(action)
	})
	rapid.Check(t, func(t *rapid.T) {
		var s flows.Set[int]
		wishes, bridge := map[int][]flows.Flow{}, map[uint16]flows.Flow{}
		t.Repeat(map[string]func(*rapid.T){
			"replace": func(t *rapid.T) {
				owner := rapid.IntRange(0, 3).Draw(t, "owner")
				wishes[owner] = rapid.SliceOfN(flow, 0, 3).Draw(t, "wish")
				s.Replace(owner, wishes[owner])
			},
			"write": func(t *rapid.T) {
				c := s.Changes()
				for _, f := range c.Delete {
					delete(bridge, f.Priority())
				}
				for _, f := range c.Add {
					bridge[f.Priority()] = f
				}
				var fresh flows.Set[int]
				for owner, wish := range wishes {
					fresh.Replace(owner, wish)
				}
				want := texts(fresh.Changes().Add)
				if diff := cmp.Diff(want, texts(slices.Collect(maps.Values(bridge)))) + cmp.Diff(want, texts(s.All())); diff != "" {
					t.Fatal(diff)
				}
			},
		})
	})
}

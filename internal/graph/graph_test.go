package graph_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/graph"
)

func TestOnlyTheReadersOfAChangedFactRun(t *testing.T) {
	var g graph.Graph
	facts, runs := graph.NewTable[string, int](&g), map[string]int{}
	for _, key := range []string{"a", "b"} {
		g.Start("reader", key, func(v *graph.View) { facts.Get(v, key); runs[key]++ })
	}
	for _, value := range []int{1, 1, 2} {
		g.Settle()
		facts.Set("a", value)
	}
	g.Settle()
	if runs["a"] != 3 || runs["b"] != 1 {
		t.Errorf("the readers ran %v times, want a 3 and b 1", runs)
	}
}

func TestAProblemReachesWhoeverRestsOnIt(t *testing.T) {
	for _, c := range []struct {
		name            string
		optional, child bool
		want            graph.Problem
	}{
		{"essential", false, false, graph.Problem{Reason: "part x: no", Fatal: true}},
		{"optional", true, false, graph.Problem{Reason: "part x: no"}},
		{"child", false, true, graph.Problem{Reason: "child 1: no"}},
	} {
		var (
			g      graph.Graph
			got    graph.Problem
			wanted []int
		)
		sink := &graph.Sink[int]{Refusable: true, Replace: func(_ *graph.Owner, items []int) { wanted = items }}
		members := graph.NewTable[int, int](&g)
		members.Set(1, 1)
		parts := graph.NewDerived(&g, "part", func(v *graph.View, _ string, _ bool) bool {
			if c.child {
				members.ForEach(v, "child", func(v *graph.View, n int) { sink.Add(v, n) })
			} else {
				sink.Add(v, 1)
			}
			return true
		})
		if c.optional {
			parts.Optional()
		}
		middle := graph.NewDerived(&g, "middle", func(v *graph.View, key string, _ bool) bool { return parts.Get(v, key) })
		g.Start("port", "", func(v *graph.View) { middle.Get(v, "x"); got = v.Problem() })
		g.Settle()
		culprit := parts.Owner("x")
		if children, _ := culprit.Children(1); c.child {
			culprit = children[0]
		}
		g.Refuse(culprit, "no")
		g.Settle()
		if got != c.want || wanted != nil {
			t.Errorf("%s: the port has %+v and the sink %v, want %+v and nothing", c.name, got, wanted, c.want)
		}
		g.Retry(culprit)
		g.Settle()
		if got != (graph.Problem{}) || wanted == nil {
			t.Errorf("%s: after a retry the port has %+v and the sink %v", c.name, got, wanted)
		}
	}
}

func TestANumberIsNotReusedBeforeItIsFreed(t *testing.T) {
	var g graph.Graph
	p := graph.NewPool[uint64](&g, 1, 2, 2)
	numbers := map[uint64]uint32{}
	take := func(key uint64) *graph.Owner {
		defer g.Settle()
		return g.Start("user", "", func(v *graph.View) {
			if n := p.Take(v, key); n != nil {
				numbers[key] = n.Value
			}
		})
	}
	free := func(returned []*graph.Number[uint64]) {
		for _, n := range returned {
			n.Free()
		}
		g.Settle()
	}
	p.Inherit(10, 2)
	first := take(11) // It would prefer the inherited number.
	take(10)
	take(12)
	if numbers[10] != 2 || numbers[11] != 1 || numbers[12] != 0 {
		t.Fatalf("got %v", numbers)
	}

	// It leaves, comes back and leaves again while the first removal is in flight.
	g.Retire(first)
	_, inFlight := p.TakeChanges()
	g.Retire(take(11))
	free(inFlight)
	if numbers[12] != 0 {
		t.Fatal("the number was reused while its flows may be on the switch")
	}
	_, returned := p.TakeChanges()
	free(returned)
	if numbers[12] != 1 {
		t.Errorf("the waiting owner got %d, want 1", numbers[12])
	}
}

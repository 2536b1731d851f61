package graph_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/graph"
)

// lanes has tables whose children note in events when they start and retire.
type lanes struct {
	graph.Graph
	events []string
}

func (ls *lanes) follow(name string, size int) (*graph.Table[int, int], *graph.Owner, **graph.Lane) {
	table, lane := graph.NewTable[int, int](&ls.Graph), new(*graph.Lane)
	for i := range size {
		table.Set(i, i)
	}
	owner := ls.Start(name, "", func(v *graph.View) {
		*lane = table.Gradually(v, name, func(v *graph.View, n int) {
			sink := &graph.Sink[int]{Replace: func(_ *graph.Owner, wanted []int) {
				ls.events = append(ls.events, fmt.Sprint(name, map[bool]string{true: "+", false: "-"}[wanted != nil], n))
			}}
			sink.Add(v, n)
		}, nil)
	})
	ls.Settle()
	return table, owner, lane
}

// advance takes steps until there have been that many events, and returns them.
func (ls *lanes) advance(events int) []string {
	ls.Settle()
	ls.events = nil
	ls.Advance(func(bool) bool { return len(ls.events) >= events })
	return ls.events
}

func TestAShortLaneGoesFirstAndIsNotSplit(t *testing.T) {
	var ls lanes
	ls.follow("long", 1000)
	ls.follow("short", 3)
	if got := slices.Sorted(slices.Values(ls.advance(1))); !slices.Equal(got, []string{"short+0", "short+1", "short+2"}) {
		t.Errorf("got %v", got)
	}
	if got := ls.advance(10); len(got) != 10 || ls.Backlog() != 990 {
		t.Errorf("got %v, and %d are left", got, ls.Backlog())
	}
}

func TestTheLatestChangeGoesFirstAndAddsBeforeItRemoves(t *testing.T) {
	var ls lanes
	table, _, _ := ls.follow("t", 2)
	ls.advance(2)
	for i := range 500 {
		table.Set(100+i, 100+i)
	}
	ls.advance(1)
	table.Remove(0)
	table.Set(7, 7)
	if got := ls.advance(2); !slices.Equal(got, []string{"t+7", "t-0"}) {
		t.Errorf("got %v", got)
	}
}

func TestAPauseHoldsBackOnlyAdditions(t *testing.T) {
	var ls lanes
	table, _, lane := ls.follow("t", 1)
	pauser := ls.Start("pauser", "", func(v *graph.View) { (*lane).Pause(v) })
	ls.advance(9)
	table.Remove(0)
	table.Set(1, 1)
	if got := ls.advance(9); !slices.Equal(got, []string{"t-0"}) {
		t.Errorf("while paused: %v", got)
	}
	ls.Retire(pauser)
	if got := ls.advance(9); !slices.Equal(got, []string{"t+1"}) {
		t.Errorf("afterwards: %v", got)
	}
}

func TestChildrenThatAreLeftPassToTheNextOwner(t *testing.T) {
	var ls lanes
	_, owner, _ := ls.follow("t", 3)
	ls.advance(9)
	ls.Retire(owner)
	_, owner, lane := ls.follow("t", 2)
	if !(*lane).IsRemoving() {
		t.Error("the lane does not say that it has a child too many")
	}
	if got := ls.advance(9); !slices.Equal(got, []string{"t-2"}) {
		t.Errorf("got %v", got)
	}
	ls.Retire(owner)
	if got := ls.advance(9); len(got) != 2 || ls.Gradual() != 0 {
		t.Errorf("got %v, and %d children are left", got, ls.Gradual())
	}
}

func TestManyShortLanesOfOnePartyGoAfterASmallPartysLongerOne(t *testing.T) {
	var ls lanes
	serve := func(party, name string, size int) {
		_, _, lane := ls.follow(name, size)
		ls.Start("demand", "", func(v *graph.View) { (*lane).Serve(v, party) })
	}
	for i := range 200 {
		serve("red", fmt.Sprint("red", i), 2)
	}
	serve("blue", "blue", 3)
	if got := slices.Sorted(slices.Values(ls.advance(1))); !slices.Equal(got, []string{"blue+0", "blue+1", "blue+2"}) {
		t.Errorf("got %v", got)
	}
}

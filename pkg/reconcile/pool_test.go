package reconcile

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
)

func TestANumberIsNotReusedBeforeItsFlowsAreGone(t *testing.T) {
	var g graph
	p := newPool(&g, 1, 2, 2)
	numbers := map[pipeline.Key]uint32{}
	take := func(key pipeline.Key) *owner {
		defer g.settle()
		return g.start("user", "", func(v *view) {
			if l := p.take(v, key); l != nil {
				numbers[key] = l.number
			}
		})
	}
	acknowledge := func(leases []*lease) {
		for _, l := range leases {
			l.left()
		}
		g.settle()
	}
	p.inherit(10, 2)
	first := take(11) // It would prefer the inherited number.
	take(10)
	take(12)
	if numbers[10] != 2 || numbers[11] != 1 || numbers[12] != 0 {
		t.Fatalf("got %v", numbers)
	}

	// It leaves, comes back and leaves again while the first removal is in flight.
	g.retire(first)
	inFlight := p.leaving
	p.leaving = nil
	g.retire(take(11))
	if acknowledge(inFlight); numbers[12] != 0 {
		t.Fatal("the number was reused while its flows may be on the switch")
	}
	if acknowledge(p.leaving); numbers[12] != 1 {
		t.Errorf("the waiting owner got %d, want 1", numbers[12])
	}
}

func TestPatchPortsHaveNeutronsNames(t *testing.T) {
	for bridge, want := range map[string]string{"br-ex": "int-br-ex", "br-provider-flat-01": "int-br-pr3a1d08"} {
		if got := patchName("int-", bridge); got != want {
			t.Errorf("%s: got %s, want %s", bridge, got, want)
		}
	}
}

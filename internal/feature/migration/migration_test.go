package migration_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

func TestArrivalCountsOnlyForItsOwnMove(t *testing.T) {
	h := drivetest.New(t, `
networks: [{id: red, segment: {type: local}}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", adminup: true, replicated: true, arriving: 7}]
plugs: {a: 1}`)
	want := func(when string, arrived uint64, listening int) {
		t.Helper()
		if got, flows := h.Ports()["a"].Status.Arrived, h.Count("table=127", "controller"); got != arrived || flows != listening {
			t.Errorf("%s: it has arrived in move %d, and %d flows listen for it; want %d and %d", when, got, flows, arrived, listening)
		}
	}
	want("at first", 0, 1)
	h.Together(func() { h.Wishes.Arrivals.Set("a", 7) })
	want("after a frame", 7, 0)
	h.ChangePort("a", func(p *transport.Port) { p.Arriving = 8 })
	want("in the next move", 0, 1)
	h.ChangePort("a", func(p *transport.Port) { p.Arriving, p.Replicated = 0, false })
	want("after the move", 0, 0)
}

package provider_test

import (
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/feature/provider"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

const oneNetwork = `
settings: {provider: true}
networks: [{id: red, segment: {type: vlan, physicalnetwork: physnet1, id: 100}}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", adminup: true}]
plugs: {a: 1}`

func TestAPortFailsWithItsBridgeAndStaysOpenToItsNeighbours(t *testing.T) {
	h := drivetest.New(t, oneNetwork)
	h.Want("a", transport.Up, "")
	h.SetDatabase(monitor.Update{Bridges: events.Delta[string, monitor.Bridge]{Delete: []string{"br-ex"}}}, time.Time{})
	h.Wait(0)
	h.Want("a", transport.Failed, "bridge br-ex does not exist")
	if !h.IsOpen(1) {
		t.Error("the port was closed")
	}
}

func TestPatchPortsHaveNeutronsNames(t *testing.T) {
	for bridge, want := range map[string]string{"br-ex": "int-br-ex", "br-provider-flat-01": "int-br-pr3a1d08"} {
		h := wish.NewHost("br-int")
		provider.Register(h, provider.Options{Mappings: map[string]string{"physnet1": bridge}})
		if got := h.PhysicalBridge("physnet1").Near; got != want {
			t.Errorf("%s: got %s, want %s", bridge, got, want)
		}
	}
}

func TestAWithheldNetworkStaysOffTheWire(t *testing.T) {
	h := drivetest.New(t, oneNetwork)
	red := drivetest.Parse(t, oneNetwork).Networks[0]
	for _, step := range []struct {
		withheld string
		state    transport.State
		uplinks  int
	}{{"h2 has it", transport.Waiting, 0}, {"", transport.Up, 1}} {
		red.Withheld = step.withheld
		h.Put(drivetest.Scope(transport.NetworkScope, "red"), red)
		h.Want("a", step.state, step.withheld)
		if in, out := h.Count("br-int", "in_port=60002"), h.Count("br-int", "output:60002"); in != step.uplinks || out != step.uplinks || !h.IsOpen(1) {
			t.Errorf("withheld for %q: %d flows lead from the wire and %d to it, and the port is open: %t", step.withheld, in, out, h.IsOpen(1))
		}
	}
}

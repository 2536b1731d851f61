package drive_test

import (
	"slices"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestARestartWithoutAControlPlaneChangesNothing(t *testing.T) {
	h := drivetest.New(t, twoTenants)
	h.Silence(transport.Scope{})
	h.Start()
	h.Wait(time.Hour)
	h.Want("r1", transport.Waiting, "port r1")
	if len(h.Writes) > 0 || h.InSync() || !slices.Contains(h.Awaited(), "port r1") {
		t.Errorf("wrote %q; in sync: %t; awaits %q", h.Writes, h.InSync(), h.Awaited())
	}
	h.Answer(transport.Scope{})
	h.Want("r1", transport.Up, "")
	if len(h.Writes) > 0 || !h.InSync() {
		t.Errorf("wrote %q; in sync: %t", h.Writes, h.InSync())
	}
}

// underNeutron returns a host on which Neutron's agent has opened r1 and b1, on local VLANs 1 and 2.
func underNeutron(t *testing.T) *drivetest.Host {
	h := drivetest.Prepare(t, drivetest.Parse(t, twoTenants))
	for i, p := range []struct {
		id, network string
		ofport      int
	}{{"r1", "red", 1}, {"b1", "blue", 3}} {
		d := drivetest.Device(p.id, p.ofport)
		d.Port.Tag = i + 1
		d.Port.OtherConfig = stored.SegmentOf(p.network, transport.Segment{Type: transport.VXLAN, ID: uint32(i + 1)}).PortConfig(pipeline.VLAN(i + 1))
		h.Plug(d)
		h.AddForeign("br-int", flows.New(82, uint16(i)).Do(flows.Output(flows.OFPort(p.ofport))))
	}
	h.AddForeign("br-int", flows.New(0, 0).Do(flows.Goto(60)))
	h.AddForeign("br-tun", flows.New(0, 1))
	return h
}

func TestATakeoverWaitsForItsDataAndTakesBrIntFirst(t *testing.T) {
	h := underNeutron(t)
	group, endpoints := drivetest.Scope(transport.GroupScope, "red"), wish.EndpointsScope("red")
	h.Silence(group)
	h.Silence(endpoints)
	h.Start()
	if len(h.Writes)+len(h.Edits) > 0 {
		t.Fatalf("before the group was known it wrote %q and %v", h.Writes, h.Edits)
	}
	h.Answer(group)
	if h.Count("br-int") == 0 || h.Count("br-tun") > 0 || !slices.Equal(h.Awaited(), []string{endpoints.String()}) {
		t.Fatalf("before the endpoints were known it wrote %q, and awaits %q", h.Writes, h.Awaited())
	}
	h.Want("r1", transport.Up, "")
	if got := h.Wishes.Prepared.Peek("b1").Segment.VLAN; got != 2 {
		t.Errorf("blue has local VLAN %d, want Neutron's", got)
	}
	h.Answer(endpoints)
	inner := func() bool {
		installed, _ := h.Bridges["br-int"].Dump()
		return slices.ContainsFunc(installed, stored.InNeutronsInnerTables)
	}
	if !h.InSync() || !inner() {
		t.Errorf("in sync: %t; Neutron's inner tables are there: %t", h.InSync(), inner())
	}
	h.Wait(2 * time.Second)
	if inner() {
		t.Error("Neutron's inner tables were not removed")
	}
}

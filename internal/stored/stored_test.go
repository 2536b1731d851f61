package stored_test

import (
	"reflect"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestTheNextRunReadsWhatThePipelineLeaves(t *testing.T) {
	h := drivetest.New(t, `
settings: {qos: true, provider: true}
networks: [{id: red, qospolicy: q, segment: {type: vlan, physicalnetwork: physnet1, id: 100}}]
policies: [{id: q, egress: {kbps: 1000}, minegresskbps: 500}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", adminup: true}]
plugs: {a: 7}`)
	installed, _ := h.Bridges["br-int"].Dump()
	got := stored.ReadFlows(installed)
	// The keys and numbers are those that release 330b958 writes for this host.
	want := map[stored.Pool]map[pipeline.Key]uint32{
		stored.VLANs: {0xc6663bd65dc51e77: 0x66e}, stored.Queues: {0x25e94a653aab81cb: 0x9fd5}, stored.Meters: {0x25e94a653aab8243: 0x8243},
	}
	if !got.Ours || len(got.Open[7]) != 1 || !reflect.DeepEqual(got.Numbers, want) {
		t.Errorf("got %#v, want port 7 open and %#v", got, want)
	}
}

func TestAPortRowReadsBackAsItsSegment(t *testing.T) {
	for _, s := range []transport.Segment{
		{Type: transport.VXLAN, ID: 7}, {Type: transport.Flat, PhysicalNetwork: "p"}, {Type: transport.Local},
		{Type: transport.VLAN, PhysicalNetwork: "p", ID: 100},
	} {
		want := stored.SegmentOf("red", s)
		if got, open := stored.ReadPort(monitor.Port{Tag: 5, OtherConfig: want.PortConfig(5)}); got != want || !open {
			t.Errorf("got %+v, %t, want %+v", got, open, want)
		}
		if _, open := stored.ReadPort(monitor.Port{Tag: stored.DeadVLAN, OtherConfig: want.PortConfig(5)}); open {
			t.Error("a port on the dead VLAN reads as open")
		}
	}
}

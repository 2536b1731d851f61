package l2

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Traffic is what br-int's flows have counted for one port.
type Traffic struct {
	// Sent counts the frames that were admitted from the port, before any check.
	Sent uint64
	// Addressed counts the unicast frames for its MAC, before its ingress rules.
	Addressed uint64
}

// TrafficOf adds up a port's counters among the flows of br-int.
func TrafficOf(p pipeline.Port, at pipeline.Plug, installed []flows.Installed) Traffic {
	var (
		t        Traffic
		mac, tag uint64
	)
	for _, b := range p.MAC {
		mac = mac<<8 | uint64(b)
	}
	if at.Tag != 0 {
		tag = match.TagPresent | uint64(at.Tag)
	}
	for _, i := range installed {
		switch f, table := i.Flow, pipeline.Table(i.Flow.Table()); {
		case !i.Own():
		case table == pipeline.Classify && f.Value(flows.InPort) == uint64(at.OFPort) && f.Value(flows.VLANVID) == tag:
			t.Sent += i.Packets
		case table == pipeline.Forward && f.Value(pipeline.RegVLAN) == uint64(p.VLAN) && f.Value(flows.EthDst) == mac:
			t.Addressed += i.Packets
		}
	}
	return t
}

package qos

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// A flow has room for one meter, so each limit has a table. Floods bypass the receivers' limits, because a meter that
// drops one copy drops those after it too.
const (
	egressBandwidth                 = pipeline.EgressBandwidth
	egressPackets                   = pipeline.EgressPackets
	egressDSCP       pipeline.Table = 122
	egressQueue      pipeline.Table = 123
	ingressBandwidth                = pipeline.IngressBandwidth
	ingressPackets                  = pipeline.IngressPackets
)

func tables() []pipeline.Declaration {
	return []pipeline.Declaration{
		{Table: egressBandwidth, Name: "Egress bandwidth", Does: "Limits the sender's bandwidth", Default: pipeline.Pass()},
		{Table: egressPackets, Name: "Egress packets", Does: "Limits the sender's packet rate", Default: pipeline.Pass()},
		{Table: egressDSCP, Name: "Egress DSCP", Does: "Marks the sender's IP packets", Default: pipeline.Pass()},
		{Table: egressQueue, Name: "Egress queue", Does: "Chooses the queue of the sender's minimum bandwidth", Default: pipeline.Pass()},
		{Table: ingressBandwidth, Name: "Ingress bandwidth", Does: "Limits the receiver's bandwidth", Default: pipeline.Pass()},
		{Table: ingressPackets, Name: "Ingress packets", Does: "Limits the receiver's packet rate", Default: pipeline.Pass()},
	}
}

// step returns the flow of t that applies an action to a port's frames, and passes them on.
func (f *feature) step(t pipeline.Table, port pipeline.Key, only flows.Match, action flows.Action) flows.Flow {
	return t.Flow(pipeline.Normal, port.In(pipeline.RegPort), only).Do(append([]flows.Action{action}, f.Integration.Layout.Onward(t)...)...)
}

// limit applies a meter to a port in one of the four tables of bandwidth and packet rates.
func (f *feature) limit(t pipeline.Table, port pipeline.Key, meter uint32) flows.Flow {
	return f.step(t, port, pipeline.Always(), flows.Limit(meter))
}

// markDSCP marks the IP packets that a port sends.
func (f *feature) markDSCP(port pipeline.Key, dscp uint8) []flows.Flow {
	mark := flows.Load(flows.IPDSCP, uint64(dscp))
	return []flows.Flow{f.step(egressDSCP, port, match.IPv4().Is(), mark), f.step(egressDSCP, port, match.IPv6().Is(), mark)}
}

// enqueue puts what a port sends in a queue of the physical network's devices.
func (f *feature) enqueue(port pipeline.Key, queue uint32) flows.Flow {
	return f.step(egressQueue, port, pipeline.Always(), flows.SetQueue(queue))
}

package pipeline

import "github.com/ovsagentd/ovsagentd/pkg/flows"

// A flow has room for one meter, so each limit has a table. Floods bypass the receivers' limits, because a meter
// that drops one copy drops those after it too.
func qos() []flows.Flow {
	var all []flows.Flow
	for _, t := range []Table{EgressBandwidth, EgressPackets, EgressDSCP, EgressQueue, IngressBandwidth, IngressPackets} {
		all = append(all, t.otherwise(t.afterQoS()...))
	}
	return all
}

func (t Table) afterQoS() []flows.Action {
	if t == IngressPackets {
		return []flows.Action{Commit.run(), Output.next()}
	}
	return []flows.Action{(t + 1).next()}
}

// Limit applies a meter to a port in t, which is one of the four tables of bandwidth and packet rates.
func Limit(t Table, port Key, meter uint32) []flows.Flow {
	return []flows.Flow{t.flow(prioNormal, port.in(regPort)).Do(append(t.afterQoS(), flows.Limit(meter))...)}
}

// MarkDSCP marks the IP packets that a port sends.
func MarkDSCP(port Key, dscp uint8) []flows.Flow {
	return EgressDSCP.each(prioNormal, []packet{{ipv4().is()}, {ipv6().is()}}, port.in(regPort),
		flows.Load(flows.IPDSCP, uint64(dscp)), EgressQueue.next())
}

// Enqueue puts what a port sends in a queue of the physical network's devices.
func Enqueue(port Key, queue uint32) []flows.Flow {
	return []flows.Flow{EgressQueue.flow(prioNormal, port.in(regPort)).Do(flows.SetQueue(queue), Learn.next())}
}

package reconcile

import (
	"cmp"
	"fmt"
	"math"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// policy is the QoS of one port. A policy that cannot be applied never closes the port.
type policy struct {
	// condition is Waiting until the port's first policy is known, and Up from then on.
	condition
	// applied is in force, and before was until the last change.
	applied, before transport.QoSPolicy
	// note says what is not in force, and why.
	note string
	uses []transport.Version
}

func (r *reconciler) reconcilePolicy(v *view, id string, last policy) policy {
	port, network, ok := r.portNetwork(v, id)
	name := cmp.Or(port.QoSPolicy, network.QoSPolicy)
	if name != "" && !r.cfg.QoS {
		return policy{condition: up(), note: fmt.Sprintf("QoS policy %s is not in force: qos is not in agent.extensions", name)}
	}
	p := policy{condition: up(), applied: last.applied, before: last.before}
	var record transport.QoSPolicy
	found := present
	if !ok {
		found = unknown
	} else if name != "" {
		record, found = lookup[transport.QoSPolicy](v, r.scopes, transport.QoSScope, name)
	}
	if found == present && name != "" {
		p.uses = []transport.Version{version(transport.QoSScope, name, record.Revision)}
	}
	problem := cmp.Or(policyProblem(record), v.fault)
	switch {
	case found == unknown && !last.isUp():
		return policy{condition: waiting("QoS policy " + name)}
	case found == unknown:
		p.note = "waiting for QoS policy " + name
	case found == absent:
		p.applied, p.note = record, fmt.Sprintf("QoS policy %s does not exist", name)
	case problem != "":
		p.note = fmt.Sprintf("QoS policy %s is not in force: %s", name, problem)
	case record != last.applied:
		p.applied, p.before = record, last.applied
	}
	if v.fault != "" {
		v.fellBack = true
		if p.applied = p.before; v.strikes > 1 {
			p.applied = transport.QoSPolicy{}
		}
	}
	if problem := r.applyPolicy(v, id, p.applied, cmp.Or(port.Segment, network.Segment)); problem != "" && p.note == "" {
		p.note = fmt.Sprintf("QoS policy %s is in force only in part: %s", name, problem)
	}
	return p
}

func policyProblem(p transport.QoSPolicy) string {
	const maxDSCP = 63
	for _, l := range []transport.Limits{p.Egress, p.Ingress} {
		if most := max(l.Kbps, l.BurstKbits, l.PacketsPerSecond, l.BurstPackets); most > math.MaxUint32 {
			return fmt.Sprintf("%d is more than a meter can count", most)
		}
	}
	if p.DSCP > maxDSCP {
		return fmt.Sprintf("DSCP %d is above %d", p.DSCP, maxDSCP)
	}
	return ""
}

// meterFor returns the meter of one limit. The default burst is 80% of a second, as in Neutron, and at least a few
// full-sized frames.
func meterFor(rate, burst uint64, packets bool) flows.Meter {
	least := uint64(40)
	if packets {
		least = 1
	}
	return flows.Meter{Packets: packets, Rate: uint32(rate), Burst: uint32(cmp.Or(burst, max(rate*8/10, least)))}
}

// applyPolicy uses meters for every limit, because they work on every datapath and the switch says when they do not.
// It returns what it had to leave out.
func (r *reconciler) applyPolicy(v *view, id string, p transport.QoSPolicy, wire transport.Segment) (problem string) {
	if p == (transport.QoSPolicy{}) {
		return ""
	}
	key := portKey(id)
	for table, m := range map[pipeline.Table]flows.Meter{
		pipeline.EgressBandwidth:  meterFor(p.Egress.Kbps, p.Egress.BurstKbits, false),
		pipeline.EgressPackets:    meterFor(p.Egress.PacketsPerSecond, p.Egress.BurstPackets, true),
		pipeline.IngressBandwidth: meterFor(p.Ingress.Kbps, p.Ingress.BurstKbits, false),
		pipeline.IngressPackets:   meterFor(p.Ingress.PacketsPerSecond, p.Ingress.BurstPackets, true),
	} {
		if m.Rate == 0 {
			continue
		}
		if number, ok := r.meter(v, id, table, m); ok {
			v.install(r.integration, pipeline.Limit(table, key, number)...)
		} else {
			problem = noMeters
		}
	}
	if p.MarkDSCP {
		v.install(r.integration, pipeline.MarkDSCP(key, p.DSCP)...)
	}
	if p.MinEgressKbps == 0 {
		return problem
	}
	side := r.physical[wire.PhysicalNetwork]
	if side == nil {
		return "a minimum bandwidth needs a VLAN or flat network"
	}
	queue := r.queueIDs.take(v, key)
	if queue == nil {
		return "all queues are in use"
	}
	v.install(r.integration, pipeline.Register(pipeline.Queues, key, queue.number))
	v.install(r.integration, pipeline.Enqueue(key, queue.number)...)
	r.guarantees.offer(v, side, guarantee{queue: int(queue.number), kbps: p.MinEgressKbps})
	return cmp.Or(problem, r.shapers.get(v, side))
}

const noMeters = "all meters are in use"

// meter asks for a port's meter in a table, and returns its number.
func (r *reconciler) meter(v *view, port string, table pipeline.Table, m flows.Meter) (uint32, bool) {
	l := r.meterIDs.take(v, pipeline.MeterKey(portKey(port), table))
	if l == nil {
		return 0, false
	}
	m.ID = l.number
	r.meters.offer(v, m.ID, m)
	return m.ID, true
}

package qos

import (
	"cmp"
	"fmt"
	"math"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// policy is the QoS of one port. A policy that cannot be applied never closes the port.
type policy struct {
	// Service is Waiting until the port's first policy is known, and Up from then on.
	wish.Service
	// applied is in force, and before was until the last change.
	applied, before transport.QoSPolicy
}

func (f *feature) reconcilePolicy(v *wish.View, id string, last policy) policy {
	port, network, ok := f.PortAndNetwork(v, id)
	name := cmp.Or(port.QoSPolicy, network.QoSPolicy)
	if name != "" && !f.options.Enabled {
		return policy{Service: wish.Service{
			Condition: wish.UpWithout(fmt.Sprintf("QoS policy %s is not in force: qos is not in agent.extensions", name)),
		}}
	}
	p := policy{Service: wish.Service{Condition: wish.Up()}, applied: last.applied, before: last.before}
	var record transport.QoSPolicy
	found, lack := wish.Present, wish.Waiting("the records that name its QoS policy")
	if !ok {
		found = wish.Unknown
	} else if name != "" {
		record, found = wish.Lookup[transport.QoSPolicy](v, f.Host, transport.QoSScope, name)
		lack = f.Scopes.Lack(v, transport.Scope{Kind: transport.QoSScope, ID: name})
	}
	if found == wish.Present && name != "" {
		p.Uses = []transport.Version{wish.Version(transport.QoSScope, name, record.Revision)}
	}
	problem := cmp.Or(policyProblem(record), v.Refusal())
	switch {
	case found == wish.Unknown && !last.IsUp():
		return policy{Service: wish.Service{Condition: lack}}
	case found == wish.Unknown:
		p.Reason = lack.Reason
	case found == wish.Absent:
		p.applied, p.Reason = record, fmt.Sprintf("QoS policy %s does not exist", name)
	case problem != "":
		p.Reason = fmt.Sprintf("QoS policy %s is not in force: %s", name, problem)
	case record != last.applied:
		p.applied, p.before = record, last.applied
	}
	if v.Refusal() != "" {
		// Go back to what the switch accepted before, and if it refuses that too, do without.
		p.applied = p.before
		if refusals := v.Recover(); refusals > 1 {
			p.applied = transport.QoSPolicy{}
		}
	}
	if problem := f.applyPolicy(v, id, p.applied, cmp.Or(port.Segment, network.Segment), network.MTU); problem != "" && p.Reason == "" {
		p.Reason = fmt.Sprintf("QoS policy %s is in force only in part: %s", name, problem)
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

// applyPolicy uses meters for every limit, because they work on every datapath and the switch says when they do not.
// It returns what it had to leave out.
func (f *feature) applyPolicy(v *wish.View, id string, p transport.QoSPolicy, wire transport.Segment, mtu uint16) (problem string) {
	if p == (transport.QoSPolicy{}) {
		return ""
	}
	key, frame := pipeline.PortKey(id), f.largestFrameKbits(v, mtu)
	for table, m := range map[pipeline.Table]flows.Meter{
		egressBandwidth:  bandwidthMeter(p.Egress, frame),
		egressPackets:    packetMeter(p.Egress),
		ingressBandwidth: bandwidthMeter(p.Ingress, frame),
		ingressPackets:   packetMeter(p.Ingress),
	} {
		if m.Rate == 0 {
			continue
		}
		if number, ok := f.Meter(v, key, table, m); ok {
			f.Integration.Install(v, f.limit(table, key, number))
		} else {
			problem = wish.NoMeters
		}
	}
	if p.MarkDSCP {
		f.Integration.Install(v, f.markDSCP(key, p.DSCP)...)
	}
	if p.MinEgressKbps == 0 {
		return problem
	}
	side := f.PhysicalBridge(wire.PhysicalNetwork)
	if side == nil {
		return "a minimum bandwidth needs a VLAN or flat network"
	}
	queue := f.queueIDs.Take(v, key)
	if queue == nil {
		return "all queues are in use"
	}
	f.Integration.Install(v, stored.Record(stored.Queues, key, queue.Value))
	f.Integration.Install(v, f.enqueue(key, queue.Value))
	f.guarantees.Offer(v, side, guarantee{queue: int(queue.Value), kbps: p.MinEgressKbps})
	return cmp.Or(problem, f.shapers.Get(v, side))
}

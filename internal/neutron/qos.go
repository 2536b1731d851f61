package neutron

import "github.com/ovsagentd/ovsagentd/pkg/transport"

type policyWire struct {
	identity
	Rules []versioned[struct {
		Direction    transport.Direction `json:"direction"`
		MaxKbps      uint64              `json:"max_kbps"`
		MaxBurstKbps uint64              `json:"max_burst_kbps"`
		MaxKpps      uint32              `json:"max_kpps"`
		MaxBurstKpps uint32              `json:"max_burst_kpps"`
		MinKbps      uint64              `json:"min_kbps"`
		DSCP         uint8               `json:"dscp_mark"`
	}] `json:"rules"`
}

type policy struct {
	meta
	record transport.QoSPolicy
}

// newPolicy passes over minimum packet rates and minimum ingress bandwidth, which only the scheduler acts on.
func newPolicy(w *versioned[policyWire]) (*policy, error) {
	const maxDSCP, kilo = 63, 1000
	m, err := newMeta(resQoS, w.Name, w.Version, w.Data.identity)
	if err != nil {
		return nil, err
	}
	p := &policy{meta: m, record: transport.QoSPolicy{ID: m.id, Revision: m.revision}}
	for _, r := range w.Data.Rules {
		d, limits := r.Data, &p.record.Egress
		if d.Direction == transport.Ingress {
			limits = &p.record.Ingress
		}
		switch r.Name {
		case "QosBandwidthLimitRule":
			limits.Kbps, limits.BurstKbits = d.MaxKbps, d.MaxBurstKbps
		case "QosPacketRateLimitRule":
			limits.PacketsPerSecond, limits.BurstPackets = uint64(d.MaxKpps)*kilo, uint64(d.MaxBurstKpps)*kilo
		case "QosMinimumBandwidthRule":
			if d.Direction != transport.Ingress {
				p.record.MinEgressKbps = d.MinKbps
			}
		case "QosDscpMarkingRule":
			if d.DSCP > maxDSCP {
				p.setProblem("%d is not a DSCP mark", d.DSCP)
				continue
			}
			p.record.MarkDSCP, p.record.DSCP = true, d.DSCP
		}
	}
	return p, nil
}

func (p *policy) queries(string) []query { return []query{{policyByID, p.id}} }

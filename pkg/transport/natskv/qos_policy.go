package natskv

import (
	"math"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// QoSPolicy limits and marks a port's traffic. Directions are seen from the VM. A zero rate is no limit, and a zero
// burst is the default.
type QoSPolicy struct {
	ID                  string `json:"id"`
	EgressKbps          int64  `json:"egress_kbps,omitempty"`
	EgressBurstKbits    int64  `json:"egress_burst_kbits,omitempty"`
	EgressPPS           int64  `json:"egress_pps,omitempty"`
	EgressBurstPackets  int64  `json:"egress_burst_packets,omitempty"`
	IngressKbps         int64  `json:"ingress_kbps,omitempty"`
	IngressBurstKbits   int64  `json:"ingress_burst_kbits,omitempty"`
	IngressPPS          int64  `json:"ingress_pps,omitempty"`
	IngressBurstPackets int64  `json:"ingress_burst_packets,omitempty"`
	// MinEgressKbps is the bandwidth that a port is guaranteed on a physical network.
	MinEgressKbps int64 `json:"min_egress_kbps,omitempty"`
	// DSCP marks egress IP packets. Nil leaves them as they are.
	DSCP *int64 `json:"dscp,omitempty"`
	Metadata
}

const maxDSCP = 63

func qosPolicyKind() kind {
	return &descriptor[QoSPolicy]{
		Descriptor: schema.Descriptor[QoSPolicy]{
			Kind:       schema.Kind(KindQoSPolicy),
			ID:         func(q QoSPolicy) string { return q.ID },
			Check:      checkQoSPolicy,
			Extensions: []schema.Extension[QoSPolicy]{metadataExtension[QoSPolicy]()},
			Scope:      transport.QoSScope,
			Records:    single(toQoSPolicy),
		},
		list:    func(r *Resources) *[]QoSPolicy { return &r.QoSPolicies },
		columns: []string{"QOS POLICY", "EGRESS", "INGRESS", "MIN EGRESS", "DSCP"},
		row:     qosPolicyRow,
		shapes:  qosPolicyShapes,
	}
}

func checkQoSPolicy(c *schema.Checker, q QoSPolicy) QoSPolicy {
	limit := func(rateField string, rate int64, burstField string, burst int64) {
		c.Between(rateField, rate, 0, math.MaxInt32)
		c.Between(burstField, burst, 0, math.MaxInt32)
		if burst > 0 && rate == 0 {
			c.Fail(burstField, "needs %s", rateField)
		}
	}
	limit("egress_kbps", q.EgressKbps, "egress_burst_kbits", q.EgressBurstKbits)
	limit("egress_pps", q.EgressPPS, "egress_burst_packets", q.EgressBurstPackets)
	limit("ingress_kbps", q.IngressKbps, "ingress_burst_kbits", q.IngressBurstKbits)
	limit("ingress_pps", q.IngressPPS, "ingress_burst_packets", q.IngressBurstPackets)
	c.Between("min_egress_kbps", q.MinEgressKbps, 0, math.MaxInt32)
	if q.EgressKbps > 0 && q.MinEgressKbps > q.EgressKbps {
		c.Fail("min_egress_kbps", "%d is above egress_kbps, %d", q.MinEgressKbps, q.EgressKbps)
	}
	if q.DSCP != nil {
		c.Between("dscp", *q.DSCP, 0, maxDSCP)
	}
	return q
}

func toQoSPolicy(q QoSPolicy, at schema.Delivery) transport.QoSPolicy {
	n := narrow[uint64]
	out := transport.QoSPolicy{
		ID: q.ID, Revision: at.Revision, MinEgressKbps: n(q.MinEgressKbps),
		Egress: transport.Limits{
			Kbps: n(q.EgressKbps), BurstKbits: n(q.EgressBurstKbits),
			PacketsPerSecond: n(q.EgressPPS), BurstPackets: n(q.EgressBurstPackets),
		},
		Ingress: transport.Limits{
			Kbps: n(q.IngressKbps), BurstKbits: n(q.IngressBurstKbits),
			PacketsPerSecond: n(q.IngressPPS), BurstPackets: n(q.IngressBurstPackets),
		},
	}
	if q.DSCP != nil {
		out.MarkDSCP, out.DSCP = true, narrow[uint8](*q.DSCP)
	}
	return out
}

func qosPolicyRow(q QoSPolicy) []string {
	rates := func(kbps, pps int64) string {
		return strings.TrimSpace(cell.Amount(kbps, " kbps") + " " + cell.Amount(pps, " pps"))
	}
	return []string{
		q.ID, rates(q.EgressKbps, q.EgressPPS), rates(q.IngressKbps, q.IngressPPS),
		cell.Amount(q.MinEgressKbps, " kbps"), cell.Optional(q.DSCP),
	}
}

func qosPolicyShapes() []shape.Def {
	amount := shape.Range(0, math.MaxInt32)
	return []shape.Def{
		shape.Of[QoSPolicy]("qos_policy", "Limits and marks a port's traffic. Directions are seen from the VM; zero is no limit.", shape.Fields{
			"egress_kbps": amount, "egress_burst_kbits": amount, "egress_pps": amount, "egress_burst_packets": amount,
			"ingress_kbps": amount, "ingress_burst_kbits": amount, "ingress_pps": amount, "ingress_burst_packets": amount,
			"min_egress_kbps": amount, "dscp": shape.Range(0, maxDSCP),
		}),
	}
}

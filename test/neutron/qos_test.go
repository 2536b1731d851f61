//go:build neutron

package neutron_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// offeredKbps is what wantKbps sends: 1000 frames a second, of 1042 bytes each.
const offeredKbps = 8336

// wantRate measures UDP from one VM to another until it is within 15% of want. A busy machine can spoil a measurement,
// and a policy may not have arrived yet.
func wantRate(t *testing.T, from *lab.VM, p lab.Probe, packetsPerSecond int, of func(lab.Rate) float64, want float64) {
	t.Helper()
	load := lab.Load{PacketsPerSecond: packetsPerSecond, Duration: time.Second}
	labtest.Eventually(t, func() error {
		p.Port++ // What is left of one measurement must not count in the next.
		if got := of(labtest.Get(from.MeasureRate(p, load))(t)); got < 0.85*want || got > 1.15*want {
			return fmt.Errorf("%s from %s has a rate of %.0f, want %.0f", p, from.Name, got, want)
		}
		return nil
	})
}

func wantKbps(t *testing.T, from, to *lab.VM, kbps float64) {
	t.Helper()
	wantRate(t, from, lab.UDP(to, 7000), 1000, func(r lab.Rate) float64 { return r.Kbps }, kbps)
}

// wantDSCP waits until one VM's packets reach another with this mark.
func wantDSCP(t *testing.T, from, to *lab.VM, want byte) {
	t.Helper()
	const ipv4 = 0x0800
	labtest.Eventually(t, func() error {
		c := labtest.Get(to.Capture(func(f lab.Frame) bool { return f.Src() == from.MAC && f.EtherType() == ipv4 }))(t)
		defer c.Stop()
		labtest.WantReach(t, from, lab.Ping(to))
		if got := labtest.Get(c.Await(1, lab.Patience))(t)[0].Payload()[1] >> 2; got != want {
			return fmt.Errorf("%s sends DSCP %d, want %d", from.Name, got, want)
		}
		return nil
	})
}

// limit adds a bandwidth limit to a policy, and returns its path in the API.
func (c *cloud) limit(t *testing.T, policy neutronrig.QoSPolicy, direction string, kbps int) string {
	t.Helper()
	return c.AddQoSRule(t, policy, "bandwidth_limit",
		neutronrig.Fields{"direction": direction, "max_kbps": kbps, "max_burst_kbps": kbps / 4})
}

func testQoS(t *testing.T, p *pair) {
	n := p.Network(t, transport.VXLAN, "10.0.0.0/24")
	ofNetwork := neutronrig.Create(t, p.Rig, neutronrig.QoSPolicy{Name: "network"})
	ofPort := neutronrig.Create(t, p.Rig, neutronrig.QoSPolicy{Name: "port"})
	p.AddQoSRule(t, ofNetwork, "dscp_marking", neutronrig.Fields{"dscp_mark": 26})
	egress := p.limit(t, ofPort, "egress", 2000)
	p.limit(t, ofPort, "ingress", 3000)
	vm, peer := p.bootBoth(t, p.openPort(n))
	wantTalk(t, vm, peer)

	neutronrig.Update(t, p.Rig, n, neutronrig.Fields{"qos_policy_id": ofNetwork.ID})
	wantDSCP(t, vm, peer, 26)

	p.updatePort(t, vm, neutronrig.Fields{"qos_policy_id": ofPort.ID})
	wantDSCP(t, vm, peer, 0)
	wantKbps(t, vm, peer, 2000)
	wantKbps(t, peer, vm, 3000)

	p.Do(t, http.MethodPut, egress, neutronrig.Fields{"bandwidth_limit_rule": neutronrig.Fields{"max_kbps": 4000}}, nil)
	wantKbps(t, vm, peer, 4000)

	p.Do(t, http.MethodDelete, egress, nil, nil)
	p.AddQoSRule(t, ofPort, "packet_rate_limit", neutronrig.Fields{"direction": "egress", "max_kpps": 1, "max_burst_kpps": 0})
	small := lab.UDP(peer, 7100)
	small.Size = 32
	wantRate(t, vm, small, 3000, func(r lab.Rate) float64 { return r.PacketsPerSecond }, 1000)

	p.updatePort(t, vm, neutronrig.Fields{"qos_policy_id": nil})
	wantDSCP(t, vm, peer, 26)
	wantKbps(t, peer, vm, offeredKbps)
}

package main

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const (
	neighbourNetwork = "neighbour"
	// membersPerPort is the most that one address group holds. Each member is one flow.
	membersPerPort = 10_000
)

// hugeNeighbour returns a tenant whose groups cost that many flows: the groups, and apart from them its ports.
func hugeNeighbour(flows int) (groups, bindings natskv.Resources, ports []port) {
	groups.Networks = []natskv.Network{{
		ID: neighbourNetwork, Type: transport.VXLAN, SegmentationID: 1002, Subnets: []natskv.Subnet{{CIDR: prefix(subnet)}},
	}}
	members := make([]natskv.Prefix, flows)
	for i := range members {
		// Only even addresses, so that no two make a prefix.
		members[i].Prefix = netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(1 + i>>15), byte(i >> 7), byte(i << 1)}), 32)
	}
	for some := range slices.Chunk(members, membersPerPort) {
		p := numbered(100+len(ports), 1)[0]
		groups.AddressGroups = append(groups.AddressGroups, natskv.AddressGroup{ID: p.id, Addresses: some})
		groups.SecurityGroups = append(groups.SecurityGroups, natskv.SecurityGroup{
			ID: p.id, Rules: []natskv.Rule{{Direction: transport.Ingress, RemoteAddressGroup: p.id}},
		})
		binding := p.resource(hostName, p.id)
		binding.Network = neighbourNetwork
		ports, bindings.Ports = append(ports, p), append(bindings.Ports, binding)
	}
	return groups, bindings, ports
}

// besideNeighbour times a small tenant's plugs and closes, by turns, for as long as a huge one's flows are being
// written.
func besideNeighbour(t *step, s subject) {
	own := numbered(0, 4)
	plugged, closed := own[2], own[3]
	b := startAgent(t, resourcesOf(own), "")
	conn := labtest.Get(nats.Connect(b.cloud.URL, nats.Timeout(lab.Patience)))(t)
	t.Cleanup(conn.Close)
	publisher := natskv.NewPublisher(conn, natskv.PublisherOptions{})
	apply := func(r natskv.Resources) { labtest.Get(publisher.Apply(t.Context(), r, natskv.ApplyOptions{}))(t) }

	groups, bindings, theirs := hugeNeighbour(t.neighbourFlows)
	apply(groups)
	sender, receiver, victim := b.addVM(t, own[0]), b.addVM(t, own[1]), b.addVM(t, closed)
	b.addDevices(t, append(theirs, plugged))
	b.begin(t, lab.IntegrationBridge, theirs...).await(t, "")
	b.fill(t, own[0], own[1], closed)
	labtest.Must(t, sender.SetNeighbour(victim.IPv4(), victim.MAC))
	labtest.WantReach(t, sender, lab.Ping(receiver), lab.Ping(victim))
	c := newCloser(t, sender, receiver, victim, func(up bool) {
		record := closed.resource(hostName, defaultGroup)
		record.AdminUp = &up
		apply(natskv.Resources{Ports: []natskv.Port{record}})
	})

	var plugs, closes []float64
	start, begun := time.Now(), b.openFlowMessages(t)+min(t.neighbourFlows, 100)
	apply(bindings)
	labtest.Eventually(t, func() error {
		if b.openFlowMessages(t) < begun {
			return errors.New("the agent has not begun to write the neighbour's flows")
		}
		return nil
	})
	for writing := true; writing; writing = !b.allInstalled(t, theirs) {
		if time.Since(start) > 10*lab.Patience {
			t.Fatal("the neighbour's ports do not come up")
		}
		plugs = append(plugs, millis(b.install(t, plugged)))
		b.unplug(t, lab.IntegrationBridge, plugged)
		closes = append(closes, millis(c.sample(t)))
	}
	took, lost := time.Since(start), c.witness.Stop().Lost()
	if flows := b.countFlows(t); flows < float64(t.neighbourFlows) {
		t.Fatalf("the switch has only %.0f flows", flows)
	}
	t.record(neighbourPlug, t.neighbourFlows, s, plugs...)
	t.record(neighbourClose, t.neighbourFlows, s, closes...)
	t.record(neighbourLoss, t.neighbourFlows, s, float64(lost))
	t.record(neighbourWrite, t.neighbourFlows, s, millis(took))
}

// openFlowMessages counts those that the switch has read.
func (b *bed) openFlowMessages(t *step) int {
	return labtest.Get(strconv.Atoi(labtest.Get(b.host.Appctl("coverage/read-counter", "vconn_received"))(t)))(t)
}

func (b *bed) allInstalled(t *step, ports []port) bool {
	installed := strings.Fields(labtest.Get(b.host.Vsctl("--bare", "--columns=name", "find", "Interface",
		fmt.Sprintf("external_ids:%s=true", b.marker)))(t))
	return !slices.ContainsFunc(ports, func(p port) bool { return !slices.Contains(installed, p.device) })
}

// closer times how long a port goes on receiving after it is disabled.
type closer struct {
	setAdminUp func(bool)
	// stream goes to that port. witness goes to another, and tells a closed port from a stalled switch.
	stream, witness *lab.Stream
	lastArrival     atomic.Pointer[time.Time]
}

func newCloser(t *step, sender, receiver, victim *lab.VM, setAdminUp func(bool)) *closer {
	c := &closer{setAdminUp: setAdminUp}
	labtest.Get(victim.Capture(func(f lab.Frame) bool {
		if f.Dst() == victim.MAC {
			c.lastArrival.Store(new(time.Now()))
		}
		return false
	}))(t)
	c.stream = labtest.Get(sender.Stream(lab.UDP(victim, 5000), 0))(t)
	c.witness = labtest.Get(sender.Stream(lab.UDP(receiver, 5000), 0))(t)
	labtest.Must(t, c.stream.Await(2, lab.Patience))
	return c
}

// sample leaves the port open again.
func (c *closer) sample(t *step) time.Duration {
	start := time.Now()
	c.setAdminUp(false)
	labtest.Must(t, lab.Until(3*lab.Patience, func() error {
		before := c.stream.Counts().Received
		if err := c.witness.Await(10, 3*lab.Patience); err != nil || c.stream.Counts().Received == before {
			return err
		}
		return errors.New("the disabled port still receives")
	}))
	took := max(0, c.lastArrival.Load().Sub(start))
	c.setAdminUp(true)
	labtest.Must(t, c.stream.Await(2, 3*lab.Patience))
	return took
}

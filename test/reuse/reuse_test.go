// Package reuse_test checks with real frames what hosts do about a host whose agent is stopped: when its segment is given
// to another network, and when the store loses its address.
package reuse_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

func network(id, segment string) string {
	return fmt.Sprintf("networks: [{id: %s, %s, subnets: [{cidr: 10.0.0.0/24}]}]\n", id, segment)
}

// port is on host hN, without port security, so that only the network keeps frames from it.
func port(id, network string, host, address int) string {
	return fmt.Sprintf(`ports: [{id: %s, network: %s, host: h%d, mac: "fa:16:3e:00:00:%02x", ips: [10.0.0.%[4]d], port_security: false}]`,
		id, network, host, address)
}

func TestReusedSegmentCarriesNothingOfAStoppedHost(t *testing.T) {
	t.Parallel()
	reuseSegments(t, "")
}

// reuseSegments gives each kind of segment to a new network while h2, which runs oldBinary if that is set, still has it.
func reuseSegments(t *testing.T, oldBinary string) {
	c := cloudtest.New(t, cloudtest.Options{Hosts: 3, Provider: true, NoAgents: true})
	h2 := c.Host("h2")
	if oldBinary != "" {
		h2.Binary = oldBinary
	}
	for _, h := range c.Hosts {
		h.StartAgent()
	}
	reuses := []struct {
		old, new, segment string
		tunnel            bool
	}{
		{"red", "blue", "type: vxlan, segmentation_id: 7", true},
		{"same", "same", "type: gre, segmentation_id: 7", true},
		{"oldtag", "newtag", "type: vlan, physical_network: physnet1, segmentation_id: 7", false},
		{"oldflat", "newflat", "type: flat, physical_network: physnet1", false},
	}
	// This network keeps h2 a peer of h1 throughout.
	c.Apply(network("shared", "type: vxlan, segmentation_id: 8") + port("shared-1", "shared", 1, 1) + "\n---\n" + port("shared-2", "shared", 2, 2))
	shared := c.UpVM("shared-1")
	labtest.WantReach(t, shared, lab.Ping(c.UpVM("shared-2")))
	for _, r := range reuses {
		// With a port on h1, h2 accepts that host's tunnelled frames.
		c.Apply(network(r.old, r.segment) + port(r.old+"-old", r.old, 2, 2))
		c.Apply(port(r.old+"-peer", r.old, 1, 9))
		labtest.WantReach(t, c.UpVM(r.old+"-old"), lab.Ping(c.UpVM(r.old+"-peer")))
	}
	h2.KillAgent()

	for _, r := range reuses {
		c.Delete(natskv.KindPort, r.old+"-old", r.old+"-peer")
		c.Delete(natskv.KindNetwork, r.old)
		c.Apply(network(r.new, r.segment) + port(r.new+"-2", r.new, 2, 4))
		c.Apply(port(r.new+"-1", r.new, 1, 1))
		c.Apply(port(r.new+"-3", r.new, 3, 3))
		old, vm, far := c.VM(r.old+"-old"), c.VM(r.new+"-1"), c.VM(r.new+"-3")
		heardByNew, heardByOld := labtest.Listen(t, vm, "from the old"), labtest.Listen(t, old, "from the new")
		stopOld, stopNew := labtest.Repeat(t, old, labtest.Shout(old, "from the old")), labtest.Repeat(t, vm, labtest.Shout(vm, "from the new"))
		if r.tunnel {
			c.WaitUp(r.new+"-1", r.new+"-3")
			labtest.WantReach(t, vm, lab.Ping(far))
		} else {
			c.WaitState(r.new+"-1", transport.Waiting, "delete agent h2")
		}
		labtest.WantBlocked(t, old, lab.Ping(vm))
		stopOld()
		stopNew()
		labtest.WantSilence(t, r.new+" heard the old network", heardByNew)
		labtest.WantSilence(t, "the old network heard "+r.new, heardByOld)
	}
	labtest.WantReach(t, shared, lab.Ping(c.VM("shared-2")))

	h2.StartAgent()
	for _, r := range reuses {
		c.WaitUp(r.new+"-1", r.new+"-3")
		back := c.UpVM(r.new + "-2")
		labtest.WantReach(t, c.VM(r.new+"-1"), lab.Ping(back))
		labtest.WantBlocked(t, c.VM(r.old+"-old"), lab.Ping(c.VM(r.new+"-1")))
	}
}

func TestProviderSegmentOfAForgottenHostIsFree(t *testing.T) {
	t.Parallel()
	const segment = "type: vlan, physical_network: physnet1, segmentation_id: 7"
	c := cloudtest.New(t, cloudtest.Options{Hosts: 3, Provider: true})
	c.Apply(network("red", segment) + port("old", "red", 2, 2))
	c.UpVM("old")
	c.Host("h2").KillAgent()
	c.Delete(natskv.KindPort, "old")
	c.Delete(natskv.KindNetwork, "red")
	c.Apply(network("blue", segment) + port("new", "blue", 1, 1) + "\n---\n" + port("far", "blue", 3, 3))
	vm, far := c.VM("new"), c.VM("far")
	c.WaitState("new", transport.Waiting, "host h2 may still have the segment of network blue for network red")
	labtest.WantBlocked(t, vm, lab.Ping(far))

	c.Publish(func(ctx context.Context, p *natskv.Publisher) error { return p.ForgetAgent(ctx, "h2") })
	c.WaitUp("new", "far")
	labtest.WantReach(t, vm, lab.Ping(far))
}

func TestStoppedPeerOutlivesALostStoreAndARestart(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	h1 := c.Host("h1")
	resources := network("blue", "type: vxlan, segmentation_id: 7") + port("a", "blue", 1, 1) + "\n---\n" + port("b", "blue", 2, 2)
	c.Apply(resources)
	a, b := c.UpVM("a"), c.UpVM("b")
	labtest.WantReach(t, a, lab.Ping(b))
	c.Host("h2").KillAgent()

	c.WipeNATS()
	c.Apply(resources)
	c.WaitUp("a")
	h1.StopAgent()
	h1.StartAgent()
	h1.WaitHealth("ok")
	labtest.WantReach(t, a, lab.Ping(b))
}

func TestLearnedMACDoesNotLeadToAHostThatLeftTheNetwork(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	c.Apply(network("blue", "type: vxlan, segmentation_id: 7") + port("a", "blue", 1, 1) + "\n---\n" + port("b", "blue", 2, 2))
	a, b := c.UpVM("a"), c.UpVM("b")
	labtest.WantReach(t, b, lab.Ping(a))
	c.Host("h2").KillAgent()
	c.Delete(natskv.KindPort, "b")
	labtest.WaitBlocked(t, b, lab.Ping(a))

	heard := labtest.Listen(t, b, "for the deleted port")
	stop := labtest.Repeat(t, a, lab.EthernetFrame(a.MAC, b.MAC, 0x88b5, []byte("for the deleted port")))
	labtest.WantBlocked(t, a, lab.Ping(b))
	stop()
	labtest.WantSilence(t, "the deleted port's VM", heard)
}

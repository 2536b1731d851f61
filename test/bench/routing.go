package main

import (
	"fmt"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// routingChanges times new floating IPs and new routers, from the call that stores each to its first packet.
func routingChanges(t *step, who subject) {
	s, g := newSite(t, who), newGuest(0, hostName)
	s.add(t, behindEdge(g))
	vm := s.addVM(t, g)
	s.plug(t, g)
	labtest.WantReach(t, vm, lab.Ping(s.world))

	var floating, routers []float64
	for n := range t.samples {
		f := floatingIP(n, g)
		change := natskv.Resources{FloatingIPs: []natskv.FloatingIP{f}}
		floating = append(floating, s.firstPacket(t, change, datagramsVia(t, s.world, s.floatingMAC(f), f.IP, vm)))
		s.remove(t, change)
	}
	t.record(floatingTime, len(s.beds), who, floating...)
	for n := range t.samples {
		routers = append(routers, s.timeRouter(t, n))
	}
	t.record(routerTime, len(s.beds), who, routers...)
}

// timeRouter joins two new networks, so that neither host can remember the other's from an earlier sample.
func (s *site) timeRouter(t *step, n int) (ms float64) {
	near, far := newGuest(2*n+1, hostName), newGuest(2*n+2, gatewayHost)
	all := networksOf(near, far)
	s.add(t, all)
	from, to := s.addVM(t, near), s.addVM(t, far)
	s.plug(t, near, far)

	router := routerOf(fmt.Sprint("router-", n), near, far)
	all.Routers = []natskv.Router{router}
	ms = s.firstPacket(t, natskv.Resources{Routers: all.Routers}, datagramsVia(t, from, routerMAC(router.ID), far.ip, to))
	for _, g := range []guest{near, far} {
		s.beds[g.host].unplug(t, lab.IntegrationBridge, g.port)
	}
	s.remove(t, all)
	return ms
}

func (s *site) firstPacket(t *step, change natskv.Resources, frames *probe) (ms float64) {
	s.settle(t)
	start, arrived := frames.acrossChange(t, s.prepare(t, change))
	return millis(arrived.Sub(start))
}

// datagramsVia go one way to an address, through the next hop that has the MAC. ARP is left out, as in pings.
func datagramsVia(t *step, from *lab.VM, hop transport.MAC, target netip.Addr, to *lab.VM) *probe {
	p := newProbe(t, from, to)
	p.frame = func(n uint16) lab.Frame {
		return lab.UDPFrame(from.MAC, hop, netip.AddrPortFrom(from.IPv4(), n|0x8000), netip.AddrPortFrom(target, 9), p.token)
	}
	return p
}

// routerFlowCounts gives each size a site of its own.
func routerFlowCounts(t *step, who subject) {
	for _, size := range t.routerSizes {
		t.run(fmt.Sprint(size), func(t *step) { t.record(routerFlows, size, who, routerFlowCount(t, who, size)) })
	}
}

// routerFlowCount counts the flows of a host that has a port on each of a router's networks.
func routerFlowCount(t *step, who subject, networks int) float64 {
	s, guests := newSite(t, who), make([]guest, networks)
	for n := range guests {
		guests[n] = newGuest(n, hostName)
	}
	s.add(t, behindEdge(guests...))
	vm := s.addVM(t, guests[networks-1])
	for _, g := range guests[:networks-1] {
		s.beds[hostName].addDevices(t, []port{g.port})
	}
	s.plug(t, guests...)
	// A port's marker does not vouch for its router.
	labtest.WantReach(t, vm, lab.Ping(s.world))
	total := s.countFlows(t)
	labtest.Eventually(t, func() error {
		s.settle(t)
		before := total
		if total = s.countFlows(t); total != before {
			return fmt.Errorf("the flows went from %v to %v", before, total)
		}
		return nil
	})
	return total
}

// routingThroughput runs TCP through a router, its SNAT and a floating IP. The subjects take turns, as in compare.
func routingThroughput(t *step) {
	rates := []measureID{routedRate, snatRate, floatingRate}
	paths := map[subject]map[measureID]*tcpPath{}
	for _, who := range t.among(ovsagentd, ovn) {
		paths[who] = newSite(t, who).tcpPaths(t)
	}
	for range t.routingTCPSamples {
		for _, rate := range rates {
			for _, of := range paths {
				of[rate].sample(t)
			}
		}
	}
	for _, rate := range rates {
		for who, of := range paths {
			t.record(rate, len(of[rate].hosts), who, of[rate].megabits...)
		}
	}
}

func (s *site) tcpPaths(t *step) map[measureID]*tcpPath {
	client, server, exposed := newGuest(0, hostName), newGuest(1, gatewayHost), newGuest(2, hostName)
	r, f := behindEdge(client, server, exposed), floatingIP(0, exposed)
	r.FloatingIPs = []natskv.FloatingIP{f}
	s.add(t, r)
	clientVM, serverVM, exposedVM := s.addVM(t, client), s.addVM(t, server), s.addVM(t, exposed)
	s.plug(t, client, server, exposed)

	path := func(from, to *lab.VM, target netip.Addr) *tcpPath {
		// This also resolves the neighbours, off the clock.
		labtest.WantReach(t, from, lab.Ping(to).At(target))
		p := newTCPPath(t, from, to)
		p.target, p.hosts = target, []*lab.Host{clientVM.Host, serverVM.Host}
		return p
	}
	return map[measureID]*tcpPath{
		routedRate:   path(clientVM, serverVM, server.ip),
		snatRate:     path(clientVM, s.world, s.world.IPv4()),
		floatingRate: path(s.world, exposedVM, f.IP),
	}
}

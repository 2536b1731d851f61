package drive_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func nthAddr(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

func nthMember(n int) transport.Member {
	return transport.Member{Prefix: netip.PrefixFrom(nthAddr(n), 32)}
}

func nthPort(n int) transport.Port {
	return transport.Port{
		ID: fmt.Sprint("p", n), Network: "net", MAC: transport.MAC{2, 0, 0, byte(n >> 16), byte(n >> 8), byte(n)},
		IPs: []netip.Addr{nthAddr(n)}, PortSecurity: true, AdminUp: true, Groups: []string{"default", "edited"},
	}
}

func tcpRule(port int) transport.Rule {
	return transport.Rule{Direction: transport.Ingress, Protocol: 6, PortMin: uint16(port), PortMax: uint16(port)}
}

// fullHost returns a host with n plugged ports, n rules in their default group and n members of it. One more port is
// bound but not plugged.
func fullHost(t testing.TB, n int) *drivetest.Host {
	group := transport.Group{ID: "default", Rules: []transport.Rule{
		{Direction: transport.Egress}, {Direction: transport.Ingress, RemoteGroup: "default"},
	}}
	s := drivetest.Scenario{
		Networks: []transport.Network{{ID: "net", Segment: transport.Segment{Type: transport.Local}}},
		Members:  map[string][]transport.Member{}, Plugs: map[string]int{},
	}
	for i := 1; i <= n+1; i++ {
		s.Ports, s.Members["default"] = append(s.Ports, nthPort(i)), append(s.Members["default"], nthMember(i))
		group.Rules = append(group.Rules, tcpRule(i))
		if i <= n {
			s.Plugs[nthPort(i).ID] = i
		}
	}
	s.Groups = []transport.Group{group, {ID: "edited"}}
	h := drivetest.Prepare(t, s)
	h.Start()
	return h
}

func nthDevice(n int) monitor.Interface { return drivetest.Device(nthPort(n).ID, n) }

// change is something that happens to a host of n ports, and is undone when do is false.
type change struct {
	name  string
	apply func(h *drivetest.Host, n int, do bool)
}

func changes() []change {
	return []change{
		{"plug", func(h *drivetest.Host, n int, do bool) {
			if do {
				h.Plug(nthDevice(n + 1))
			} else {
				h.Unplug(nthDevice(n + 1))
			}
		}},
		{"member", func(h *drivetest.Host, n int, do bool) {
			if members := drivetest.Scope(transport.MembersScope, "default"); do {
				h.Put(members, nthMember(n+2))
			} else {
				h.Delete(members, nthMember(n+2).Key())
			}
		}},
		{"rule", func(h *drivetest.Host, _ int, do bool) {
			g := transport.Group{ID: "edited"}
			if do {
				g.Revision, g.Rules = 1, []transport.Rule{tcpRule(65000)}
			}
			h.Put(drivetest.Scope(transport.GroupScope, g.ID), g)
		}},
		{"address", func(h *drivetest.Host, n int, do bool) {
			p := nthPort(1)
			if do {
				p.Revision, p.IPs = 1, append(p.IPs, nthAddr(n+2))
			}
			h.Put(drivetest.Scope(transport.PortScope, p.ID), p)
		}},
	}
}

func TestAChangeCostsTheSameOnAFullHost(t *testing.T) {
	type cost struct {
		runs  uint64
		flows int
	}
	measure := func(n int, c change) cost {
		h := fullHost(t, n)
		runs, changes := h.Wishes.Graph.Runs(), h.FlowChanges
		c.apply(h, n, true)
		return cost{h.Wishes.Graph.Runs() - runs, h.FlowChanges - changes}
	}
	for _, c := range changes() {
		if small, large := measure(10, c), measure(500, c); small != large || small.flows == 0 || small.flows > 5 {
			t.Errorf("%s: %+v with 10 ports, %+v with 500", c.name, small, large)
		}
	}
}

func TestNothingOutlivesItsPorts(t *testing.T) {
	const n = 40
	h := fullHost(t, n)
	if got := h.PortCounts()[transport.Up]; got != n {
		t.Fatalf("%d ports are up, want %d", got, n)
	}
	for i := 1; i <= n+1; i++ {
		h.Unplug(nthDevice(i))
		h.DeletePort(nthPort(i).ID)
	}
	for what, left := range map[string]int{
		"flows": h.Count() - drivetest.New(t, "{}").Count(), "watches": h.Watched() - 1, "ports": len(h.Ports()),
		"local VLANs": h.Wishes.VLANs.Len(), "cells": h.Wishes.Devices.Watched(), "offers": h.Wishes.Plugs.Len() + h.Wishes.PortReports.Len(),
	} {
		if left != 0 {
			t.Errorf("%d %s are left", left, what)
		}
	}
}

// BenchmarkChange times the agent's own work for one change, on a host with n ports, n rules and n members.
func BenchmarkChange(b *testing.B) {
	for _, c := range changes() {
		for _, n := range []int{100, 1000, 10000} {
			b.Run(fmt.Sprintf("%s/%d", c.name, n), func(b *testing.B) {
				h := fullHost(b, n)
				b.ReportAllocs()
				for do := true; b.Loop(); do = !do {
					c.apply(h, n, do)
				}
			})
		}
	}
}

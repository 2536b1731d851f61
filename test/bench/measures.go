package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// subject is what is measured.
type subject string

const (
	ovsagentd subject = "ovsagentd"
	ovn       subject = "ovn"
	python    subject = "python"
	// floor is the switch with no agent in the way.
	floor subject = "floor"
	// unguarded is ovsagentd with guard.enabled=false.
	unguarded subject = "unguarded"
	// copyingGuard is the guard on XDP.
	copyingGuard subject = "xdp"
	// oneWriter is ovsagentd with a single publisher.
	oneWriter subject = "one-writer"
	// emptyPool is ovsagentd with no warm device, so that an attach makes and plugs one.
	emptyPool subject = "empty-pool"
	// warmOVN is OVN with a device that is on the bridge already.
	warmOVN subject = "ovn-warm"
	// switchDaemons are ovs-vswitchd and ovsdb-server, while they serve ovsagentd.
	switchDaemons subject = "switch"
)

func subjects() []subject {
	return []subject{ovsagentd, floor, ovn, python, unguarded, copyingGuard, oneWriter, warmOVN, emptyPool, switchDaemons}
}

func (s subject) title() string {
	return map[subject]string{
		ovsagentd: "ovsagentd", floor: "floor", ovn: "OVN", python: "Python agent", unguarded: "guard off", oneWriter: "one writer",
		emptyPool: "empty pool", warmOVN: "OVN on a warm device", copyingGuard: "guard on XDP", switchDaemons: "the switch",
	}[s]
}

type measureID string

const (
	plugTime               measureID = "plug"
	frameTime              measureID = "first-frame"
	burstTime              measureID = "burst"
	attachTime             measureID = "attach"
	attachRate             measureID = "attach-rate"
	attachTail             measureID = "attach-p99"
	attachReconfigurations measureID = "attach-reconfigurations"
	residentMemory         measureID = "rss"
	attachCPU              measureID = "attach-cpu"
	ownMemory              measureID = "anonymous-memory"
	peakMemory             measureID = "peak-rss"
	idleCPU                measureID = "idle-cpu"
	flowTotal              measureID = "flows"
	ruleTime               measureID = "rule"
	memberTime             measureID = "member"
	applyTime              measureID = "apply"
	applyRate              measureID = "apply-rate"
	allocateRate           measureID = "allocate-rate"
	neighbourPlug          measureID = "neighbour-plug"
	neighbourClose         measureID = "neighbour-close"
	neighbourLoss          measureID = "neighbour-loss"
	neighbourWrite         measureID = "neighbour-write"
	tcpRate                measureID = "tcp"
	datapathFlows          measureID = "datapath-flows"
	floodCPU               measureID = "flood-cpu"
	tapCPU                 measureID = "tap-cpu"
	arpCPU                 measureID = "arp-cpu"
	routerTime             measureID = "router"
	floatingTime           measureID = "floating-ip"
	routedRate             measureID = "routed-tcp"
	snatRate               measureID = "snat-tcp"
	floatingRate           measureID = "floating-ip-tcp"
	routerFlows            measureID = "router-flows"
	neutronPing            measureID = "neutron-ping"
	neutronActive          measureID = "neutron-active"
	neutronServer          measureID = "neutron-server-cpu"
	neutronRule            measureID = "neutron-rule"
	neutronRuleByAPI       measureID = "neutron-rule-from-request"
	neutronRestart         measureID = "neutron-restart"
	neutronRSS             measureID = "neutron-rss"
	neutronPSS             measureID = "neutron-pss"
	neutronIdleCPU         measureID = "neutron-idle-cpu"
	neutronFlows           measureID = "neutron-flows"
	neutronTCPRate         measureID = "neutron-tcp"
	neutronDatapath        measureID = "neutron-datapath-flows"
)

// measure is a kind of row in the table.
type measure struct {
	id measureID
	// title has # where the size goes.
	title, unit string
	charted     bool
	targets     []target
}

// measures returns the rows in the table's order.
func measures() []measure {
	idle := []target{{bound: under, limit: 0.1}}
	asFastAsOVN := []target{{bound: atLeast, limit: 1, peer: ovn}}
	return []measure{
		{plugTime, "Plug to installed marker, # ports present", "ms", true, []target{
			{bound: atMost, limit: 2, peer: floor, below: 100},
			{bound: atMost, limit: 1.5, peer: floor, from: 100},
			{bound: better, limit: 4, peer: ovn, from: 100, below: 500},
			{bound: better, limit: 3, peer: ovn, from: 500},
		}},
		{frameTime, "Plug to first forwarded frame, # ports present", "ms", true, []target{{bound: atMost, limit: 1.3, peer: floor}}},
		{burstTime, "Burst of # ports, to the last marker", "ms", true, []target{{bound: better, limit: 3, peer: ovn}}},
		{attachTime, "New port, request to first frame, # ports present", "ms", false, []target{
			{bound: better, limit: 8, peer: ovn, below: 1000},
			{bound: better, limit: 10, peer: ovn, from: 1000},
			{bound: better, limit: 10, peer: emptyPool, from: 1000},
		}},
		{attachRate, "# new ports, by 8 clients at once", "a second", false, []target{{bound: atLeast, limit: 10, peer: ovn}}},
		{attachTail, "The 99th percentile of those #", "ms", false, nil},
		{attachCPU, "CPU time for each of those #, of the agent and the pool", "ms", false, nil},
		{attachReconfigurations, "Reconfigurations for an attach and its release, # ports present", "count", false, []target{{bound: atMost, limit: 0}}},
		{residentMemory, "Resident memory, # ports", "MB", false, []target{{bound: atMost, limit: 0.8, peer: ovn}}},
		{ownMemory, "Of that, what is not a mapped file, # ports", "MB", false, nil},
		{peakMemory, "Peak resident memory on the way to # ports", "MB", false, nil},
		{idleCPU, "Idle CPU, # ports", "% of a core", false, idle},
		{flowTotal, "Flows on br-int, # ports", "flows", false, []target{{bound: atMost, limit: 4000, below: 301}}},
		{ruleTime, "Rule added to enforced, # remote members", "ms", false, []target{{bound: under, limit: 50}}},
		{memberTime, "Member added to enforced, # remote members", "ms", false, []target{{bound: under, limit: 50}}},
		{applyTime, "The publisher's call within those two, # remote members", "ms", false, nil},
		{applyRate, "Applies of one port, by # writers", "a second", false, []target{{bound: atLeast, limit: 1, peer: oneWriter}}},
		{allocateRate, "The same with allocated addresses, by # writers on one network", "a second", false, []target{{bound: atLeast, limit: 1, peer: oneWriter}}},
		{neighbourPlug, "Plug to installed marker, while a neighbour's # flows are written", "ms", false, []target{{bound: under, limit: 250}}},
		{neighbourClose, "Port disabled to its last frame, while a neighbour's # flows are written", "ms", false, []target{{bound: under, limit: 250}}},
		{neighbourLoss, "Lost from a stream, while a neighbour's # flows are written", "datagrams", false, []target{{bound: atMost, limit: 0}}},
		{neighbourWrite, "That neighbour's ports bound to installed, # flows", "ms", false, nil},
		{tcpRate, "TCP between two ports", "Mbit/s", false, nil},
		{datapathFlows, "Datapath flows for that TCP", "flows", false, nil},
		{floodCPU, "ovs-vswitchd CPU for # frames from foreign MACs", "ms", false, []target{{bound: better, limit: 10, peer: unguarded}}},
		{tapCPU, "CPU for # MB through a tap, with the kernel datapath's guard", "ms", false, []target{{bound: atMost, limit: 1.03, peer: unguarded}}},
		{arpCPU, "ovs-vswitchd CPU for an ARP request for a local port, # present", "µs", false, []target{{bound: atMost, limit: 1, peer: ovn}}},
		{routerTime, "Router applied to its first routed packet", "ms", false, []target{{bound: better, limit: 3, peer: ovn}}},
		{floatingTime, "Floating IP applied to its first packet from outside", "ms", false, []target{{bound: better, limit: 3, peer: ovn}}},
		{routedRate, "Routed TCP between two hosts", "Mbit/s", false, asFastAsOVN},
		{snatRate, "TCP to the outside, by SNAT on another host", "Mbit/s", false, asFastAsOVN},
		{floatingRate, "TCP from the outside to a floating IP", "Mbit/s", false, asFastAsOVN},
		{routerFlows, "Flows on a host, networks on one router: #", "flows", false, nil},
		{neutronPing, "Neutron: plug to first ping", "ms", true, []target{{bound: better, limit: 100, peer: python}}},
		{neutronActive, "Neutron: # ports to ACTIVE", "ms", true, []target{{bound: better, limit: 1.5, peer: python}}},
		{neutronServer, "Neutron: the server's CPU time within that, # ports", "ms", false, nil},
		{neutronRule, "Neutron: rule pushed to enforced, # ports", "ms", true, []target{{bound: better, limit: 100, peer: python}}},
		{neutronRuleByAPI, "Neutron: rule requested to enforced, # ports", "ms", false, nil},
		{neutronRestart, "Neutron: restart to in sync, # ports", "ms", true, []target{{bound: better, limit: 15, peer: python}}},
		{neutronRSS, "Neutron: resident memory, # ports", "MB", true, []target{{bound: better, limit: 7, peer: python}}},
		{neutronPSS, "Neutron: proportional memory (PSS), # ports", "MB", false, nil},
		{neutronIdleCPU, "Neutron: idle CPU, # ports", "% of a core", false, idle},
		{neutronFlows, "Neutron: flows on br-int, # ports", "flows", false, nil},
		// Samples of iperf3 differ by more than a twentieth, so a smaller cost cannot be told from none.
		{neutronTCPRate, "Neutron: TCP between two ports", "Mbit/s", false, []target{{bound: atLeast, limit: 0.95, peer: python}}},
		{neutronDatapath, "Neutron: datapath flows for that TCP", "flows", false, []target{{bound: atMost, limit: 1, peer: python}}},
	}
}

// rank is the measure's place in the table, or -1.
func (id measureID) rank() int {
	return slices.IndexFunc(measures(), func(m measure) bool { return m.id == id })
}

func (id measureID) describe() measure { return measures()[id.rank()] }

func (m measure) heading(size int) string {
	return strings.Replace(m.title, "#", strconv.Itoa(size), 1) + " (" + m.unit + ")"
}

type bound string

const (
	atMost  bound = "at most"
	atLeast bound = "at least"
	under   bound = "under"
	// better is a lower bound on the peer's figure over ours.
	better bound = "better"
)

// target bounds ovsagentd's median, or with a peer its ratio to the peer's.
type target struct {
	bound bound
	limit float64
	peer  subject
	// It holds for sizes from from, and below below unless that is zero.
	from, below int
}

func (g target) holdsAt(size int) bool { return size >= g.from && (g.below == 0 || size < g.below) }

func (g target) String() string {
	switch {
	case g.peer == "":
		return fmt.Sprintf("%s %g", g.bound, g.limit)
	case g.bound == better:
		return fmt.Sprintf("at least %gx below %s", g.limit, g.peer.title())
	default:
		return fmt.Sprintf("%s %gx %s", g.bound, g.limit, g.peer.title())
	}
}

// verdict is a target beside what was measured.
type verdict struct {
	Target string `json:"target"`
	// Outcome is "met", "missed" or "not measured".
	Outcome string `json:"outcome"`
	// Ratio is what the target's limit was compared with, if it has a peer.
	Ratio float64 `json:"ratio,omitempty"`
}

func (g target) judge(r row) verdict {
	v := verdict{Target: g.String(), Outcome: "not measured"}
	ours, measured := r.series[ovsagentd]
	value, theirs := ours.Median, r.series[g.peer].Median
	switch {
	case !measured, g.peer != "" && theirs <= 0:
		return v
	case g.peer == "":
	case g.bound != better:
		value /= theirs
		v.Ratio = value
	case value > 0:
		value = theirs / value
		v.Ratio = value
	default: // Ours was too small to be resolved.
		value = math.Inf(1)
	}
	v.Outcome = "missed"
	if g.admits(value) {
		v.Outcome = "met"
	}
	return v
}

func (g target) admits(value float64) bool {
	switch g.bound {
	case atMost:
		return value <= g.limit
	case under:
		return value < g.limit
	default:
		return value >= g.limit
	}
}

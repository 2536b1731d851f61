// Package tally counts each port's frames and drops, on a host that asks for it.
//
// Its flows have no actions. They are either in tables that are only consulted, or just above a flow that drops the
// same frames, so none can change a verdict. They match a port's key and not its ofport, so that no count passes to the
// next port on a device.
package tally

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Options are the host's choices.
type Options struct{ Enabled bool }

// The tables that only this feature knows.
const (
	sent     pipeline.Table = 230
	received pipeline.Table = 231
)

// Cause is why a frame was dropped.
type Cause string

// The causes. The guard counts some of SpoofedMAC, and all of GuardRate.
const (
	SpoofedMAC     Cause = "spoofed_mac"
	SpoofedAddress Cause = "spoofed_address"
	GuardRate      Cause = "guard_rate"
	EgressRules    Cause = "egress_rules"
	IngressRules   Cause = "ingress_rules"
	EgressInvalid  Cause = "egress_invalid"
	IngressInvalid Cause = "ingress_invalid"
	EgressQoS      Cause = "egress_qos"
	IngressQoS     Cause = "ingress_qos"
)

// Register adds the feature to h.
func Register(h *wish.Host, o Options) {
	layout := &h.Integration.Layout
	layout.Declare(pipeline.Declaration{
		Table: sent, Name: "Sent", Does: "With `metrics.per_port`, counts what a port may send", Default: pipeline.NoDefault(),
	}, pipeline.Declaration{
		Table: received, Name: "Received", Does: "With `metrics.per_port`, counts the unicast that a port may have", Default: pipeline.NoDefault(),
	})
	if !o.Enabled {
		return
	}
	layout.Tap(pipeline.Accepted, sent)
	layout.Tap(pipeline.Admitted, received)
	h.Integration.Fixed = append(h.Integration.Fixed, sent.Flow(pipeline.Lowest), received.Flow(pipeline.Lowest))
	// A port can do without being counted.
	ports := graph.NewDerived(h.Graph, "counters of port", func(v *wish.View, k portKey, _ struct{}) struct{} {
		for _, c := range counters() {
			if c.needs == 0 || k.flags&c.needs != 0 {
				h.Integration.Install(v, c.table.Each(c.priority, c.packets, pipeline.PortKey(k.id).In(pipeline.RegPort))...)
			}
		}
		return struct{}{}
	}).Optional()
	h.Hooks.Serve = append(h.Hooks.Serve, func(v *wish.View, p wish.Port) wish.Service {
		ports.Get(v, portKey{p.Record.ID, p.Wire.Flags()})
		return wish.Service{Condition: wish.Up()}
	})
}

// portKey is a port with its pipeline.Port.Flags.
type portKey struct {
	id    string
	flags uint64
}

func (k portKey) String() string { return k.id }

// counter is flows that each port has, if it has the flag that they need.
type counter struct {
	table    pipeline.Table
	priority uint16
	packets  []match.Packet
	needs    uint64
	// cause is empty for frames that pass.
	cause Cause
}

func counters() []counter {
	const trackedAndInvalid = 0x30
	all, invalid := []match.Packet{{}}, []match.Packet{{flows.Masked(flows.CTState, trackedAndInvalid, trackedAndInvalid)}}
	secured, filtered := pipeline.Secured.Bit(), pipeline.Filtered.Bit()
	return []counter{
		{sent, pipeline.Normal, all, 0, ""},
		{received, pipeline.Normal, all, 0, ""},
		{pipeline.Source, pipeline.Lowest + 1, all, secured, SpoofedMAC},
		{pipeline.Unowned, pipeline.Normal + 1, append(match.IP(), match.Packet{match.Ethertype(match.EthARP)}), secured, SpoofedAddress},
		{pipeline.Claims, pipeline.Lowest + 1, all, secured, SpoofedAddress},
		{pipeline.EgressDrops, pipeline.Normal, all, filtered, EgressRules},
		{pipeline.IngressDrops, pipeline.Normal, all, filtered, IngressRules},
		{pipeline.EgressDrops, pipeline.High, invalid, filtered, EgressInvalid},
		{pipeline.IngressDrops, pipeline.High, invalid, filtered, IngressInvalid},
	}
}

// limits has the cause of what the meters of each table drop.
func limits() map[pipeline.Table]Cause {
	return map[pipeline.Table]Cause{
		pipeline.EgressBandwidth: EgressQoS, pipeline.EgressPackets: EgressQoS,
		pipeline.IngressBandwidth: IngressQoS, pipeline.IngressPackets: IngressQoS,
	}
}

// Tables returns those of br-int that Read needs. None grows with rules or members.
func Tables() (all []uint8) {
	for _, c := range counters() {
		all = append(all, uint8(c.table))
	}
	for t := range limits() {
		all = append(all, uint8(t))
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Traffic is an amount of frames.
type Traffic struct {
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
}

// Counts is what has been counted for a port. Its directions are the guest's.
type Counts struct {
	Sent     Traffic `json:"sent"`
	Received Traffic `json:"received"`
	// Dropped has the causes that apply to the port.
	Dropped map[Cause]uint64 `json:"dropped"`
}

// Read adds up the counters of br-int by port.
func Read(read flows.Counters) map[pipeline.Key]*Counts {
	all, counting, limiting := map[pipeline.Key]*Counts{}, counters(), limits()
	for _, i := range read.Flows {
		port, table := pipeline.Key(i.Flow.Value(pipeline.RegPort)), pipeline.Table(i.Flow.Table())
		if !i.Own() || !port.IsHash() {
			continue
		}
		if all[port] == nil {
			all[port] = &Counts{Dropped: map[Cause]uint64{}}
		}
		counts := all[port]
		switch which := slices.IndexFunc(counting, func(c counter) bool { return c.table == table && c.priority == i.Flow.Priority() }); {
		case table == sent:
			counts.Sent = Traffic{i.Packets, i.Bytes}
		case table == received:
			counts.Received = Traffic{i.Packets, i.Bytes}
		case which >= 0:
			counts.Dropped[counting[which].cause] += i.Packets
		case limiting[table] != "":
			counts.Dropped[limiting[table]] += read.MeterDrops[i.Flow.Meter()]
		}
	}
	return all
}

package router

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// The tables that only this feature knows, all on br-int.
const (
	inside    pipeline.Table = 182
	asked     pipeline.Table = 184
	found     pipeline.Table = 199
	known     pipeline.Table = 201
	face      pipeline.Table = 205
	movable   pipeline.Table = 208
	fresh     pipeline.Table = 209
	learned   pipeline.Table = 210
	teach     pipeline.Table = 211
	advertise pipeline.Table = 212
)

func tables() []pipeline.Declaration {
	type next = []pipeline.Table
	forward, punt, leaving := pipeline.Forward, routing.Punt, pipeline.Leaving.Table()
	passOn := pipeline.Otherwise("Forwarded as usual", routing.PassOn())
	const noRoute = "the router has no route to the destination"
	return []pipeline.Declaration{{
		Table: inside, Name: "Inside", Does: "Checks that the frame's network is on the router", Default: passOn,
		From: next{forward}, Next: next{forward, routing.Owner, routing.Sort},
	}, {
		Table: routing.Sort, Name: "Sort", Does: "Learns from ARP and neighbour advertisements, and tells questions from packets to route",
		Default: passOn, From: next{forward},
		Next: next{forward, asked, routing.Addressed, routing.Own, routing.Recorded, movable, learned, teach, punt},
	}, {
		Table: asked, Name: "Asked", Does: "Answers ARP and neighbour solicitations for the addresses that this host has", Default: passOn,
		Next: next{forward, advertise, punt},
	}, {
		Table: routing.Addressed, Name: "Addressed", Does: "Finds the router of a packet from an external network",
		Default: pipeline.Otherwise("Passes on", routing.Accept.Goto()), Next: next{routing.Accept},
	}, {
		Table: routing.Accept, Name: "Accept", Does: "Takes the packets that this host is to route, and records the sender's connection",
		Default: pipeline.Drop(), Next: next{pipeline.Commit, routing.Input}, Dropped: "this host is not the router's gateway",
	}, {
		Table: routing.Input, Name: "Input", Does: "Picks out the packets for the router itself, and those that must go no further",
		Default: pipeline.Otherwise("Routed", routing.Routes.Goto()), Next: next{routing.Self, routing.Routes, punt},
		Dropped: "a router does not forward from or to this address",
	}, {
		Table: routing.Self, Name: "Self", Does: "Answers a ping of the router", Default: pipeline.Drop(), Next: next{forward, punt},
		Dropped: "the router itself answers only pings",
	}, {
		Table: routing.Routes, Name: "Routes", Does: "Chooses the next hop and its network, by the longest prefix",
		Default: pipeline.Otherwise("Unreachable", routing.Unroutable.Punt()), Next: next{routing.Fits, leaving, punt}, Dropped: noRoute,
	}, {
		Table: routing.Fits, Name: "Fits", Does: "Stops a packet that exceeds that network's MTU, and counts the hop",
		Default: pipeline.Drop(), Next: next{routing.Neighbour, punt}, Dropped: noRoute,
	}, {
		Table: routing.Neighbour, Name: "Neighbour", Does: "Looks the next hop up in the records",
		Default: pipeline.Otherwise("Does that", flows.LoadBytes(flows.EthDst, make([]byte, 6)), lookUpRecord(), found.Goto()),
		Next:    next{routing.Recorded, movable, found},
	}, {
		Table: found, Name: "Found", Does: "Looks a next hop that can move up among the learned ones",
		Default: pipeline.Otherwise("Forwarded", routing.Send()), Next: next{forward, fresh, learned, known},
	}, {
		Table: known, Name: "Known", Does: "Has the agent ask for a next hop that is unknown, or was not heard of lately",
		Default: pipeline.Otherwise("Forwarded", routing.Send()), Next: next{forward, punt},
	}, {
		Table: punt, Name: "Punt", Does: "Sends a local port's frame to the agent, through the port's meter",
		Default: pipeline.Otherwise("Uses the router's meter", flows.Move(pipeline.RegRouter, pipeline.RegPort), routing.PuntShared.Goto()),
		Next:    next{routing.PuntShared},
	}, {
		Table: routing.PuntShared, Name: "Punt shared", Does: "Sends any other frame to the agent, through its router's meter", Default: pipeline.Return(),
	}, {
		Table: routing.Own, Name: "Own", Does: "Loads the MAC of an address that this host answers for", Default: pipeline.Return(), Next: next{face},
	}, {
		Table: face, Name: "Face", Does: "Chooses the MAC of a subnet's gateway by who asks", Default: pipeline.Return(),
	}, {
		Table: routing.Owner, Name: "Owner", Does: "Loads which gateway host has the router's external addresses", Default: pipeline.Return(),
	}, {
		Table: routing.Recorded, Name: "Recorded", Does: "Loads the MAC of the port whose record has an address", Default: pipeline.Return(),
	}, {
		Table: movable, Name: "Movable", Does: "Notes that the address is in some port's address pair", Default: pipeline.Return(),
	}, {
		Table: fresh, Name: "Fresh", Does: "Notes that the address was heard of in the last 30 s", Default: pipeline.Return(),
	}, {
		Table: learned, Name: "Learned neighbour", Does: "Loads the MAC that last claimed the address", Default: pipeline.Return(),
	}, {
		Table: teach, Name: "Teach", Does: "Learns the MAC of an address that can move, if a router uses it or asked for it", Default: pipeline.Return(),
	}, {
		Table: advertise, Name: "Advertise", Does: "Finishes a neighbour advertisement", Default: pipeline.Drop(), Next: next{forward},
	}}
}

package trace

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
)

// The switch's trace neither reads nor writes conntrack, so what that would hold is kept here, and goes with the
// questions. A reply then meets just the entries that its request has left, in the zones and on the hosts where it did.

// Connection is an entry of one host's conntrack.
type Connection struct {
	Zone uint16 `json:"zone"`
	// Request is the packet that made it.
	Request Header `json:"request"`
	// Masquerade is the source that Request was given, if any.
	Masquerade netip.Addr `json:"masquerade,omitzero"`
	// Label has the lower half first.
	Label [2]uint64 `json:"label"`
}

func (c Connection) validate() error {
	if a := c.Masquerade; a.IsValid() && (!a.Is4() || !c.Request.Source.Is4()) {
		return errors.New("only IPv4 is masqueraded")
	}
	return c.Request.validate()
}

// sameFlow reports whether conntrack takes two packets for the same direction of one connection.
func sameFlow(a, b Header) bool {
	return a.Source == b.Source && a.Destination == b.Destination && a.Protocol == b.Protocol &&
		a.SourcePort == b.SourcePort && a.Port == b.Port && (a.Protocol != ICMP || a.Reply == b.Reply)
}

func (c Connection) isAnsweredBy(h Header) bool {
	reply := c.Request.Turned()
	if c.Masquerade.IsValid() {
		reply.Destination = c.Masquerade
	}
	return sameFlow(reply, h)
}

// The values of ct_state.
const (
	stateNew     = "new|trk"
	stateReply   = "est|rpl|trk"
	stateInvalid = "inv|trk"
)

type connections []Connection

// track does what a ct action does to a packet. It returns the packet, and the fields that conntrack gives it.
func (all *connections) track(t tracking, h Header) (Header, string) {
	state := stateNew
	i := slices.IndexFunc(*all, func(c Connection) bool {
		return c.Zone == t.zone && (sameFlow(c.Request, h) || c.isAnsweredBy(h))
	})
	c := &Connection{Zone: t.zone, Request: h, Masquerade: t.masquerade}
	switch {
	case i >= 0:
		if c = &(*all)[i]; c.isAnsweredBy(h) {
			state = stateReply
		}
	case h.Reply && h.Protocol != UDP:
		// Neither a SYN-ACK nor an echo reply can open a connection.
		return h, fmt.Sprintf("ct_state=%s,ct_zone=%d", stateInvalid, t.zone)
	case t.commits:
		*all = append(*all, *c)
		c = &(*all)[len(*all)-1]
	}
	for half, value := range t.label {
		c.Label[half] = value
	}
	if t.translates && c.Masquerade.IsValid() {
		if state == stateReply {
			h.Destination = c.Request.Source
		} else {
			h.Source = c.Masquerade
		}
	}
	return h, fmt.Sprintf("ct_state=%s,ct_zone=%d,ct_label=0x%016x%016x", state, t.zone, c.Label[1], c.Label[0])
}

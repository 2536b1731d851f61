// Package connections picks one port's connections out of its network's, and names their other ends. It does no I/O.
//
// Addresses pass from port to port, and an entry of conntrack outlives its port. So an entry is a port's only if its
// label names the port. The same goes for the other end: its name is confirmed by the label, be it here or on that port's host.
package connections

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/conntrack"
	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/ipproto"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// These bound a List. The longest fits NATS's default max_payload.
const (
	DefaultLimit = 200
	MaxLimit     = 1000
)

// Query asks for a port's connections.
type Query struct {
	Port string `json:"port"`
	// Remote, if valid, keeps those whose other end is in it.
	Remote netip.Prefix `json:"remote,omitzero"`
	// Limit is DefaultLimit if zero.
	Limit int `json:"limit,omitempty"`
}

// Check returns what is wrong with q.
func (q Query) Check() error {
	if q.Limit < 0 || q.Limit > MaxLimit {
		return fmt.Errorf("limit: %d is not from 1 to %d", q.Limit, MaxLimit)
	}
	return nil
}

// List is the answer to a Query.
type List struct {
	Port        string       `json:"port"`
	Host        string       `json:"host"`
	Network     string       `json:"network,omitempty"`
	Connections []Connection `json:"connections"`
	// Total counts those that were found. Cut says that the port has, or may have, more than are listed.
	Total int  `json:"total"`
	Cut   bool `json:"cut"`
	// Untracked says why the port has no tracked connections, if it cannot have any.
	Untracked string `json:"untracked,omitempty"`
	// Notes say what else is missing.
	Notes []string `json:"notes,omitempty"`
}

// The directions of a Connection.
const (
	Out = "out"
	In  = "in"
)

// Connection is a tracked connection as its port sees it.
type Connection struct {
	Protocol string `json:"protocol"`
	// Direction is Out if the port began it.
	Direction     string     `json:"direction"`
	LocalAddress  netip.Addr `json:"local_address"`
	LocalPort     uint16     `json:"local_port,omitempty"`
	RemoteAddress netip.Addr `json:"remote_address"`
	RemotePort    uint16     `json:"remote_port,omitempty"`
	ICMPID        uint16     `json:"icmp_id,omitempty"`
	// State is TCP's.
	State string `json:"state,omitempty"`
	// Denied says that a rule which allowed it has gone.
	Denied         bool   `json:"denied,omitempty"`
	ExpiresSeconds uint32 `json:"expires_seconds"`
	Peer           Peer   `json:"peer"`
	// Candidates are the ports that may be the other end, until their hosts have been asked.
	Candidates []Peer `json:"candidates,omitempty"`

	// otherHalf is the half of the label that is not the port's.
	otherHalf pipeline.Key
}

// Untracked returns why a port can have no tracked connections, or nothing.
func Untracked(p pipeline.Port) string {
	switch {
	case !p.Secured:
		return "its port security is off, so no firewall tracks its connections"
	case !p.Filtered:
		return "the firewall is off on its host, so nothing tracks its connections"
	case p.Stateless:
		return "its security groups are stateless, so nothing tracks its connections"
	}
	return ""
}

func owns(p pipeline.Port, addr netip.Addr) bool {
	return slices.ContainsFunc(p.Sources, func(s transport.AddressPair) bool { return s.Prefix.Contains(addr) }) ||
		addr.IsLinkLocalUnicast() && slices.ContainsFunc(p.MACs(), func(mac transport.MAC) bool { return pipeline.LinkLocal(mac) == addr })
}

// Selection gathers a port's connections from the entries of its zone, in memory that the query's limit bounds.
type Selection struct {
	port       pipeline.Port
	end        pipeline.Key
	query      Query
	kept       []Connection
	total      int
	unlabelled int
}

// Select returns an empty Selection.
func Select(p pipeline.Port, q Query) *Selection {
	q.Limit = cmp.Or(q.Limit, DefaultLimit)
	return &Selection{port: p, end: firewall.EndOf(p.Key, p.MAC), query: q, kept: []Connection{}}
}

// Add takes in an entry, if it is the port's.
func (s *Selection) Add(e conntrack.Entry) {
	unlabelled := e.Label == [2]pipeline.Key{}
	if !unlabelled && e.Label[0] != s.end && e.Label[1] != s.end {
		return
	}
	// A port that routes may own both addresses. The half that names it then tells whether it was the sender.
	out, in := owns(s.port, e.From.Addr()), owns(s.port, e.To.Addr())
	c := connectionOf(e, out && (!in || e.Label[0] == s.end))
	switch {
	case !out && !in, s.query.Remote.IsValid() && !s.query.Remote.Contains(c.RemoteAddress):
		return
	case unlabelled:
		s.unlabelled++
		return
	}
	if c.otherHalf = e.Label[0]; c.otherHalf == s.end {
		c.otherHalf = e.Label[1]
	}
	s.total++
	if s.kept = append(s.kept, c); len(s.kept) >= 2*s.query.Limit {
		s.trim()
	}
}

func connectionOf(e conntrack.Entry, out bool) Connection {
	c := Connection{
		Protocol: ipproto.Name(e.Protocol), Direction: Out, State: e.State, Denied: firewall.IsDenied(e.Mark), ExpiresSeconds: e.ExpiresSeconds,
	}
	local, remote := e.From, e.To
	if !out {
		c.Direction, local, remote = In, remote, local
	}
	c.LocalAddress, c.RemoteAddress = local.Addr(), remote.Addr()
	if e.Protocol == ipproto.ICMP || e.Protocol == ipproto.ICMPv6 {
		c.ICMPID = e.From.Port()
	} else {
		c.LocalPort, c.RemotePort = local.Port(), remote.Port()
	}
	return c
}

// trim keeps the first connections in order, in which those that are closing come last.
func (s *Selection) trim() {
	closing := func(c Connection) int {
		switch c.State {
		case "", "established", "syn_sent", "syn_recv":
			return 0
		}
		return 1
	}
	slices.SortFunc(s.kept, func(a, b Connection) int {
		return cmp.Or(closing(a)-closing(b), a.RemoteAddress.Compare(b.RemoteAddress), cmp.Compare(a.Protocol, b.Protocol),
			cmp.Compare(a.RemotePort, b.RemotePort), cmp.Compare(a.LocalPort, b.LocalPort), cmp.Compare(a.ICMPID, b.ICMPID))
	})
	s.kept = s.kept[:min(len(s.kept), s.query.Limit)]
}

// Fill puts what was gathered in l.
func (s *Selection) Fill(l *List) {
	s.trim()
	l.Connections, l.Total, l.Cut = s.kept, s.total, l.Cut || s.total > len(s.kept)
	if s.unlabelled > 0 {
		l.Notes = append(l.Notes, fmt.Sprintf(
			"%d connections of its addresses were recorded by an earlier agent, and are listed after their next packet", s.unlabelled))
	}
}

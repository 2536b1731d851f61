// Package journey follows a packet and its reply across the cloud. Each host says what its switch would do, and the
// store says which host is next.
package journey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/trace"
)

// Unknown is the verdict, besides those of package trace, for a way of which a part could not be judged.
const Unknown = "unknown"

// The values of Hop.Direction.
const (
	Request = "request"
	Reply   = "reply"
)

// Query is what to trace.
type Query struct {
	trace.Packet
	// ToPort stands for the packet's destination address. IPv6 chooses the family.
	ToPort  string
	IPv6    bool
	Verbose bool
}

// Report is the output of `ovsagentd trace`. Its Verdict is "delivered" only if the reply gets back too. The other
// fields of its Result tell of the request, over all hosts.
type Report struct {
	trace.Result
	// Request and Reply are the two directions. There is no Reply to what does not arrive, or goes to a group address.
	Request Outcome  `json:"request"`
	Reply   *Outcome `json:"reply,omitempty"`
	Hops    []Hop    `json:"hops"`
	// LeavesCloud says that the request goes to a machine that is no port. Its reply is taken to come back the same way.
	LeavesCloud bool `json:"leaves_cloud,omitempty"`
}

// Outcome is the fate of one direction.
type Outcome struct {
	Verdict string `json:"verdict"`
	Reason  string `json:"reason"`
}

// Hop is what one host does with the request or the reply. Its Verdict is "delivered" if it passes the packet on.
type Hop struct {
	Host      string `json:"host"`
	Direction string `json:"direction"`
	Outcome
	// Packet is as the host gets it.
	Packet    trace.Header    `json:"packet,omitzero"`
	Egress    *trace.Decision `json:"egress,omitempty"`
	Ingress   *trace.Decision `json:"ingress,omitempty"`
	Receivers []string        `json:"receivers"`
	Exits     []trace.Exit    `json:"exits"`

	account string
}

// Trace follows a packet and its reply. It fails only for a query that is wrong, or that the sender's host refuses.
func Trace(ctx context.Context, s Sources, q Query) (Report, error) {
	t := newTracer(s, q)
	sender, err := t.locate(ctx, q.From)
	if err != nil {
		return Report{}, err
	}
	var goal *port
	if q.ToPort != "" {
		if goal, err = t.locateGoal(ctx, q.ToPort); err != nil {
			return Report{}, err
		}
		if q.To, err = t.addressOf(ctx, goal, sender, q); err != nil {
			return Report{}, err
		}
	}
	r := Report{Result: trace.Result{Packet: q.Packet}}
	if sender.host == "" {
		r.conclude(ended(trace.Dropped, "port %s is bound to no host", sender.id), nil)
		return r, nil
	}
	question := trace.Question{Send: &q.Packet}
	first := t.visit(ctx, sender.host, question)
	if first.err != nil && !isUnanswered(first.err) {
		return Report{}, first.err
	} else if first.err == nil {
		r.Packet, r.NextHop = first.Packet, first.NextHop
	}
	request := t.check(ctx, t.onward(ctx, leg{direction: Request}, first), goal)
	var reply *way
	if request.Verdict == trace.Delivered {
		reply = t.back(ctx, request, sender, first.Header)
	}
	r.conclude(request, reply)
	return r, ctx.Err()
}

// addressOf returns the address at which the sender would look for a port: its own, or else its floating IP.
func (t *tracer) addressOf(ctx context.Context, goal, sender *port, q Query) (netip.Addr, error) {
	has4 := func(p *port) bool { return slices.ContainsFunc(p.ips, netip.Addr.Is4) }
	has6 := func(p *port) bool { return slices.ContainsFunc(p.ips, netip.Addr.Is6) }
	v6 := q.IPv6 || has6(goal) && (!has4(goal) || !has4(sender) && has6(sender))
	if q.SourceIP.IsValid() {
		v6 = q.SourceIP.Unmap().Is6()
	}
	i := slices.IndexFunc(goal.ips, func(ip netip.Addr) bool { return ip.Is6() == v6 })
	if i < 0 {
		return netip.Addr{}, fmt.Errorf("port %s has no %s address; give --to the address that its guest uses",
			goal.id, map[bool]string{false: "IPv4", true: "IPv6"}[v6])
	}
	if v6 || t.areJoined(ctx, goal.network, sender.network) {
		return goal.ips[i], nil
	}
	return cmp.Or(t.floatingIPOf(ctx, goal.id), goal.ips[i]), nil
}

// check turns an arrival anywhere but at the goal into what that means for the goal.
func (t *tracer) check(ctx context.Context, w way, goal *port) way {
	d := w.delivery
	switch {
	case goal != nil && goal.host == "" && !t.isLentOut(ctx, goal):
		w.Outcome = Outcome{trace.Dropped, fmt.Sprintf("port %s is bound to no host", goal.id)}
	case w.Verdict != trace.Delivered && w.outside == nil, goal != nil && d != nil && (d.Port == goal.id || goal.host == ""):
	case d != nil && !d.Final && !t.givenMAC:
		w.Reason += fmt.Sprintf(", its next hop; what that guest does with a packet for %s was not judged", d.Header.Destination)
		if goal != nil || t.Store == nil || t.isInCloud(ctx, d.Header.Destination) {
			w.Verdict = Unknown
		}
	case goal == nil:
	case w.outside != nil && t.isOpenToOutside(ctx, goal.network, w.outside.Header.Destination):
		w.Outcome = Outcome{Unknown, fmt.Sprintf("%s, so it gets to port %s only if the outside routes it back", w.Reason, goal.id)}
	default:
		w.Outcome = Outcome{trace.Dropped, fmt.Sprintf("it does not get to port %s on network %s: %s", goal.id, goal.network, w.Reason)}
	}
	return w
}

// back follows the reply to a request that has arrived. It returns nil if there is none to follow.
func (t *tracer) back(ctx context.Context, request way, sender *port, sent trace.Header) *way {
	var start visit
	switch d := request.delivery; {
	case request.echo != nil:
		start = *request.echo
	case request.outside != nil:
		reply := *request.outside
		reply.Header = reply.Header.Turned()
		start = t.visit(ctx, request.host, trace.Question{Arrive: &reply})
	case d != nil:
		h := d.Header.Turned()
		start = t.visit(ctx, request.host, trace.Question{Reply: true, Send: &trace.Packet{
			From: d.Port, To: h.Destination, SourceIP: h.Source, Protocol: h.Protocol, Port: h.Port, SourcePort: h.SourcePort,
		}})
	default:
		return nil
	}
	w := t.check(ctx, t.onward(ctx, leg{direction: Reply}, start), sender)
	if d := w.delivery; w.Verdict == trace.Delivered && d != nil && d.Header.Source != sent.Destination {
		w.Outcome = Outcome{trace.Dropped, fmt.Sprintf("it reaches port %s from %s and not from %s, so the guest takes it for no reply",
			d.Port, d.Header.Source, sent.Destination)}
	}
	return &w
}

// conclude gives the verdict on both directions together.
func (r *Report) conclude(request way, reply *way) {
	r.Request, r.Hops, r.LeavesCloud = request.Outcome, append([]Hop{}, request.hops...), request.outside != nil
	r.Verdict, r.Reason, r.Receivers, r.Exits = request.Verdict, request.Reason, []string{}, []trace.Exit{}
	for _, hop := range request.hops {
		r.Egress, r.Exits = cmp.Or(r.Egress, hop.Egress), append(r.Exits, hop.Exits...)
		r.Ingress, r.Receivers = cmp.Or(hop.Ingress, r.Ingress), append(r.Receivers, hop.Receivers...)
	}
	slices.Sort(r.Receivers)
	r.Receivers = slices.Compact(r.Receivers)
	if reply != nil {
		r.Verdict, r.Reply, r.Hops = reply.Verdict, &reply.Outcome, append(r.Hops, reply.hops...)
		switch reply.Verdict {
		case trace.Dropped:
			r.Reason = fmt.Sprintf("the reply is dropped: %s (the request passes: %s)", reply.Reason, request.Reason)
		case Unknown:
			r.Reason = fmt.Sprintf("the reply's fate is unknown: %s (the request passes: %s)", reply.Reason, request.Reason)
		}
	}
	var accounts strings.Builder
	for _, hop := range r.Hops {
		if hop.account != "" {
			fmt.Fprintf(&accounts, "# The %s on host %s\n%s", hop.Direction, hop.Host, hop.account)
		}
	}
	r.Switch = accounts.String()
}

// locateGoal is locate for --to, which may be a mistyped address.
func (t *tracer) locateGoal(ctx context.Context, id string) (*port, error) {
	p, err := t.locate(ctx, id)
	switch {
	case err == nil:
		return p, nil
	case errors.As(err, new(noSuchPortError)) && t.Store == nil:
		return nil, fmt.Errorf("%w; only this host's ports are known, because %s; give --to the address", err, t.WhyAlone)
	}
	return nil, fmt.Errorf("%w; --to takes a port, or an IPv4 or IPv6 address", err)
}

package journey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/ask"
	"github.com/ovsagentd/ovsagentd/internal/trace"
)

const (
	// maxHops is well above the four hosts that two routers with gateways of their own take.
	maxHops = 12
	// maxFanOut bounds the hosts that are asked about one flooded frame, and atOnce those that are asked together.
	maxFanOut, atOnce = 64, 32
	// maxNextHops bounds the MACs that are looked up for one host.
	maxNextHops = 4
)

// tracer is the state of one trace.
type tracer struct {
	*hosts
	records
	verbose bool
	// givenMAC says that the user vouches for the receiver, whose record need not have the address.
	givenMAC bool
	// connections has what the packet has left in the conntrack of each host.
	connections map[string][]trace.Connection
}

func newTracer(s Sources, q Query) *tracer {
	return &tracer{
		hosts: newHosts(s), records: records{store: s.Store, views: map[[2]string]api.View{}},
		verbose: q.Verbose, givenMAC: !q.DestinationMAC.IsZero(), connections: map[string][]trace.Connection{},
	}
}

// visit is a question to a host, and what came of it.
type visit struct {
	host     string
	question trace.Question
	trace.Answer
	err error
	// echo says that Answer is the Echo of the question's.
	echo bool
}

// visit asks a host about the packet. It changes nothing in t, so several may run at once.
func (t *tracer) visit(ctx context.Context, host string, q trace.Question) visit {
	q.Connections, q.Verbose = t.connections[host], t.verbose
	v := visit{host: host, question: q}
	v.Answer, v.err = t.ask(ctx, host, q)
	return v
}

// again repeats a visit with one more MAC.
func (t *tracer) again(ctx context.Context, v visit, n trace.Neighbour) visit {
	v.question.Neighbours = append(slices.Clip(v.question.Neighbours), n)
	if v.Answer, v.err = t.ask(ctx, v.host, v.question); v.echo {
		return v.echoed()
	}
	return v
}

// echoed returns the part of v that tells of a router's answer.
func (v visit) echoed() visit {
	if connections := v.Connections; v.Echo != nil {
		v.Answer = *v.Echo
		v.Connections = connections
	}
	v.echo = true
	return v
}

// leg is how far a packet has come.
type leg struct {
	direction string
	hops      int
	// doubt is set once the packet goes on only if a machine that is no port answers for an address.
	doubt string
}

// way is the rest of a packet's way.
type way struct {
	Outcome
	hops []Hop
	// For a packet that arrives, host is the last one. At most one of the next three says who would reply.
	host     string
	delivery *trace.Delivery
	echo     *visit
	outside  *trace.Crossing
}

func ended(verdict, format string, args ...any) way {
	return way{Outcome: Outcome{verdict, fmt.Sprintf(format, args...)}}
}

func (w way) after(hop Hop) way {
	w.hops = append([]Hop{hop}, w.hops...)
	return w
}

// unjudged is the way from a host that gives no verdict.
func unjudged(l leg, host string, err error) way {
	w := ended(Unknown, "%v", err)
	if errors.Is(err, errNotAsked) {
		w.Reason = "the rest was not judged: " + w.Reason
	}
	return w.after(Hop{Host: host, Direction: l.direction, Outcome: w.Outcome, Receivers: []string{}, Exits: []trace.Exit{}})
}

// onward follows a packet from a host that has been asked about it.
func (t *tracer) onward(ctx context.Context, l leg, v visit) way {
	v, doubt, undecided := t.settle(ctx, v)
	if v.err != nil {
		return unjudged(l, v.host, v.err)
	}
	t.connections[v.host] = v.Connections
	l.hops, l.doubt = l.hops+1, cmp.Or(l.doubt, doubt)
	hop := Hop{
		Host: v.host, Direction: l.direction, Outcome: Outcome{v.Verdict, v.Reason}, Packet: v.Header,
		Egress: v.Egress, Ingress: v.Ingress, Receivers: append([]string{}, v.Receivers...), Exits: append([]trace.Exit{}, v.Exits...),
		account: v.Switch,
	}
	var w way
	switch {
	case undecided != nil:
		w = ended(Unknown, "%v", undecided)
		hop.Outcome = w.Outcome
	case v.Verdict != trace.Delivered:
		w = ended(trace.Dropped, "on host %s, %s", v.host, v.Reason)
	case v.Echo != nil:
		w = ended(trace.Delivered, "%s, on host %s", v.Reason, v.host)
		w.echo = new(v.echoed())
	case v.Served, len(v.Receivers)+len(v.Exits) == 0:
		w = ended(trace.Delivered, "%s, on host %s", v.Reason, v.host)
	case l.hops >= maxHops:
		w = ended(trace.Dropped, "it goes round in circles, and is at host %s after %d hosts", v.host, l.hops)
	case v.Header.DestinationMAC.IsMulticast():
		w = t.spread(ctx, l, v)
	default:
		w = t.pass(ctx, l, v, &hop)
	}
	return w.after(hop)
}

// settle gives a host the MACs that it lacks. Where only a machine that is no port could answer, it lets the packet go
// on, and returns that doubt. The error says that the next hop cannot be told.
func (t *tracer) settle(ctx context.Context, v visit) (_ visit, doubt string, _ error) {
	for range maxNextHops {
		s := v.Unresolved
		if v.err != nil || s == nil {
			break
		}
		mac, err := t.resolve(ctx, *s)
		if err != nil {
			return v, "", err
		}
		if mac.IsZero() {
			if !s.Link.IsWire() && !t.hasForeignHost(ctx, s.Network) && len(v.Exits) == 0 {
				break
			}
			// A guest's gateway on the wire is the outside itself. A router would know the MAC of one that it had ever reached.
			if s.ByRouter {
				doubt = fmt.Sprintf("the router on host %s has not learned the MAC of its next hop %s, and sends it only if something there answers", v.host, s.IP)
			} else if s.IP == v.Header.Destination || !s.Link.IsWire() {
				doubt = fmt.Sprintf("no record has %s, and a trace cannot tell whether anything there has %[1]s", s.IP)
			}
			if mac = trace.StandIn(); !s.ByRouter {
				break
			}
		}
		v = t.again(ctx, v, trace.Neighbour{Network: s.Network, IP: s.IP, MAC: mac})
	}
	return v, doubt, nil //nolint:nilerr // A host's own failure stays in its visit.
}

// pass follows a unicast frame that a host has delivered or sent on. It has several copies only while it is flooded,
// or while its port migrates.
func (t *tracer) pass(ctx context.Context, l leg, v visit, hop *Hop) way {
	bystanders := len(v.Receivers) > len(v.Deliveries)
	hop.Receivers = []string{}
	var ways []way
	for _, d := range v.Deliveries {
		w := ended(trace.Delivered, "it reaches port %s on host %s", d.Port, v.host)
		w.host, w.delivery = v.host, &d
		ways, hop.Receivers = append(ways, w), append(hop.Receivers, d.Port)
	}
	if len(v.Departures) > 0 {
		ways = append(ways, t.cross(ctx, l, v))
	}
	switch {
	case len(ways) > 0:
		return t.best(ctx, ways)
	case bystanders && v.Addressed:
		return ended(trace.Dropped, "on host %s, the port that has its MAC does not get it", v.host)
	}
	hop.Receivers = v.Receivers
	return ended(Unknown, "on host %s, no port is known to have its MAC, so it is flooded to those without port security", v.host)
}

// spread follows a broadcast or a multicast, which has no one reply.
func (t *tracer) spread(ctx context.Context, l leg, v visit) way {
	w := ended(trace.Dropped, "no port gets it")
	if len(v.Departures) > 0 {
		w = t.cross(ctx, l, v)
	}
	receivers := len(v.Receivers)
	for _, hop := range w.hops {
		receivers += len(hop.Receivers)
	}
	if receivers > 0 && w.Verdict != Unknown {
		w.Outcome = Outcome{trace.Delivered, fmt.Sprintf("it goes to a group address, and reaches %d of the cloud's ports", receivers)}
	}
	w.outside = nil
	return w
}

// best returns the way of the copy that gets furthest, with the hops of all.
func (t *tracer) best(ctx context.Context, ways []way) way {
	rank := func(w way) int {
		rank := slices.Index([]string{trace.Delivered, Unknown, trace.Dropped}, w.Verdict) * 2
		if w.delivery == nil || len(ways) > 1 && !t.runsOn(ctx, w.delivery.Port, w.host) {
			rank++
		}
		return rank
	}
	best := slices.MinFunc(ways, func(a, b way) int { return rank(a) - rank(b) })
	best.hops = nil
	for _, w := range ways {
		best.hops = append(best.hops, w.hops...)
	}
	return best
}

// runsOn tells the live end of a migration from the other.
func (t *tracer) runsOn(ctx context.Context, id, host string) bool {
	if t.Store == nil {
		return true
	}
	v, err := t.Store.Get(ctx, portRequest(id))
	return err != nil || len(v.PortStates) != 1 || hostsOf(v.PortStates[0])[0] == host
}

// target is a host that a frame goes to. The host is empty if the store does not know the tunnel's other end.
type target struct {
	host string
	trace.Crossing
}

// cross follows the copies of a frame that leave a host.
func (t *tracer) cross(ctx context.Context, l leg, v visit) way {
	c := v.Departures[0]
	if t.Store == nil {
		return t.alone(ctx, l, v)
	}
	targets, owners := t.targetsOf(ctx, v)
	switch {
	case t.failure != nil:
		return ended(Unknown, "the rest was not judged: %v", t.failure)
	case len(targets) > maxFanOut:
		return ended(Unknown, "the rest was not judged: it is flooded to %d hosts, and a trace asks at most %d", len(targets), maxFanOut)
	case len(targets) == 0 && len(owners) > 0 && !c.Header.DestinationMAC.IsMulticast():
		return ended(trace.Dropped, "host %s sends it to no host that has its MAC %s, which belongs on host %s", v.host, c.Header.DestinationMAC, owners[0])
	case len(targets) == 0:
		w := ended(trace.Delivered, "it leaves the cloud on host %s by %s, from %s; the outside was not judged", v.host, v.Exits[0], c.Header.Source)
		if w.host, w.outside = v.host, &c; l.doubt != "" {
			w.Verdict, w.Reason = Unknown, w.Reason+"; "+l.doubt
		}
		return w
	}
	visits, cuts := make([]visit, len(targets)), make([]string, len(targets))
	var asking errgroup.Group
	asking.SetLimit(atOnce)
	for i, to := range targets {
		asking.Go(func() error {
			visits[i] = visit{host: to.To.String(), err: fmt.Errorf("the host at %s %w: no agent has that tunnel address", to.To, ask.ErrSilent)}
			if to.host != "" {
				visits[i] = t.visit(ctx, to.host, trace.Question{Arrive: &to.Crossing})
			}
			cuts[i] = t.probe(ctx, v.host, visits[i].host, to.Crossing)
			return nil
		})
	}
	_ = asking.Wait() // Each visit has its own error.
	return t.arrive(ctx, l, c, visits, cuts)
}

// targetsOf returns the hosts to ask about what leaves one, and those that may have its MAC.
func (t *tracer) targetsOf(ctx context.Context, v visit) (targets []target, owners []string) {
	c := v.Departures[0]
	if c.Link.IsWire() || len(v.Departures) > 1 && !c.Header.DestinationMAC.IsMulticast() {
		owners = t.hostsWith(ctx, c.Network, c.Header.DestinationMAC)
	}
	if c.Link.IsWire() {
		for _, host := range owners {
			if host != v.host {
				targets = append(targets, target{host, c})
			}
		}
		return targets, owners
	}
	for _, c := range v.Departures {
		if host := t.hostAt(ctx, c.To); len(owners) == 0 || slices.Contains(owners, host) {
			targets = append(targets, target{host, c})
		}
	}
	return targets, owners
}

// arrive follows a frame from the hosts that it was sent to. cuts says why the tunnel to each is down, if it is.
func (t *tracer) arrive(ctx context.Context, l leg, c trace.Crossing, visits []visit, cuts []string) way {
	// A router that takes the frame is the gateway, and a host that has its MAC is where it belongs. The others only
	// get copies, whether or not they answer.
	routed := slices.ContainsFunc(visits, func(v visit) bool { return v.err == nil && v.Routed })
	addressed := slices.ContainsFunc(visits, func(v visit) bool { return v.err == nil && v.Addressed })
	var ways []way
	for i, v := range visits {
		switch {
		case routed && !v.Routed, addressed && v.err == nil && !v.Addressed:
		case cuts[i] != "" && errors.Is(v.err, ask.ErrSilent):
			ways = append(ways, unjudged(l, v.host, fmt.Errorf("%w; and %s", v.err, cuts[i])))
		case cuts[i] != "":
			ways = append(ways, ended(trace.Dropped, "%s", cuts[i]))
		default:
			ways = append(ways, t.onward(ctx, l, v))
		}
	}
	w := t.best(ctx, ways)
	if i := slices.IndexFunc(ways, func(w way) bool { return w.Verdict == Unknown }); i >= 0 && c.Header.DestinationMAC.IsMulticast() {
		w.Outcome = ways[i].Outcome
	}
	if w.Verdict == Unknown && l.doubt != "" {
		w.Reason += "; " + l.doubt
	}
	return w
}

// alone ends a way at the edge of the one host that can be asked.
func (t *tracer) alone(ctx context.Context, l leg, v visit) way {
	if c := v.Departures[0]; len(v.Departures) == 1 {
		if cut := t.probe(ctx, v.host, c.To.String(), c); cut != "" {
			return ended(trace.Dropped, "%s", cut)
		}
	}
	w := ended(Unknown, "on host %s, %s; the rest was not judged, because %s", v.host, v.Reason, t.WhyAlone)
	if l.doubt != "" {
		w.Reason += "; " + l.doubt
	}
	return w
}

// probe returns why a tunnel carries nothing, if that is known to be so.
func (t *tracer) probe(ctx context.Context, from, to string, c trace.Crossing) string {
	if !c.Link.Type.IsTunnel() {
		return ""
	}
	a, err := t.ask(ctx, from, trace.Question{Probe: &c})
	if err != nil || a.TunnelDown == "" {
		return ""
	}
	if to != c.To.String() {
		to = fmt.Sprintf("host %s at %s", to, c.To)
	}
	return fmt.Sprintf("the tunnel from host %s to %s is down: %s", from, to, a.TunnelDown)
}

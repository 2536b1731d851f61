package flows

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/openflow"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

// window is how many messages ovs-vswitchd reads from a connection before it turns to its other work.
const window = 50

// Bridge says how to reach a bridge and what to do with its news. The functions must return at once, and any may
// be nil.
type Bridge struct {
	// Socket is the path of the management socket, such as /run/openvswitch/br-int.mgmt.
	Socket string
	// Timeout bounds how long a request may go without progress. The default is a minute.
	Timeout time.Duration
	// Probe is the interval at which the connection is tested. Three of silence end it. Zero means never.
	Probe time.Duration
	// MatchFragments lets flows see the transport ports of first fragments.
	MatchFragments bool

	// Ports receives the bridge's port names, cut to 15 bytes: a snapshot before Ready, then each change.
	Ports func(events.Delta[OFPort, string])
	// Ready receives the Switch, which works until Run returns.
	Ready func(*Switch)
	// Disturbed is called when anything but this connection or a Learn action changes a flow or a meter.
	Disturbed func()
	// PacketIn receives frames sent to the Controller port.
	PacketIn func(PacketIn)
}

// PacketIn is a frame that a flow sent to the Controller port.
type PacketIn struct {
	Frame []byte
	// Table has the flow that sent it.
	Table uint8
	match string
}

// Value returns the input port or a register, as it was when the frame was sent.
func (p PacketIn) Value(f Field) uint64 { return lookup(p.match, f) }

// Run serves one connection, and returns the error that ended it or ctx.
func (b Bridge) Run(ctx context.Context) error {
	socket, err := new(net.Dialer).DialContext(ctx, "unix", b.Socket)
	if err != nil {
		return fmt.Errorf("connect to the bridge: %w", err)
	}
	touched := &meterSet{}
	conn := openflow.NewConn(socket, cmp.Or(b.Timeout, time.Minute), b.handlers(touched))
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return conn.Read(ctx) })
	g.Go(func() error {
		if err := conn.Start(b.MatchFragments); err != nil {
			return err
		}
		if b.Ready != nil {
			b.Ready(&Switch{conn, touched})
		}
		return conn.KeepAlive(ctx, b.Probe)
	})
	return g.Wait()
}

func (b Bridge) handlers(touched *meterSet) openflow.Handlers {
	ports := func(d events.Delta[OFPort, string]) {
		if b.Ports != nil {
			b.Ports(d)
		}
	}
	return openflow.Handlers{
		Ports: func(all []openflow.Port) {
			names := make(map[OFPort]string, len(all))
			for _, p := range all {
				names[OFPort(p.Number)] = p.Name
			}
			ports(events.Delta[OFPort, string]{Snapshot: true, Put: names})
		},
		Port: func(p openflow.Port, deleted bool) {
			if deleted {
				ports(events.Delta[OFPort, string]{Delete: []OFPort{OFPort(p.Number)}})
			} else {
				ports(events.Delta[OFPort, string]{Put: map[OFPort]string{OFPort(p.Number): p.Name}})
			}
		},
		FlowChanged: func(cookie uint64) {
			if cookie&markerMask != learnedMarker && b.Disturbed != nil {
				b.Disturbed()
			}
		},
		MeterChanged: func(id uint32) {
			touched.add(id)
			if b.Disturbed != nil {
				b.Disturbed()
			}
		},
		PacketIn: func(p openflow.PacketIn) {
			if b.PacketIn != nil {
				b.PacketIn(PacketIn{Frame: p.Frame, Table: p.Table, match: p.Match})
			}
		},
	}
}

// Switch is a connected bridge. One goroutine at a time may change it. After any error but a *RejectionError the
// connection is closed and the outcome unknown.
type Switch struct {
	conn *openflow.Conn
	// touched holds the meters that others have changed since Meters was last called.
	touched *meterSet
}

// RejectionError is the error of a change that the switch refused, in whole or in part.
type RejectionError struct {
	// Flows and Meters are those that the switch named. Both are empty if it named none.
	Flows  []Flow
	Meters []Meter
	Cause  error
}

func (r *RejectionError) Error() string { return "the switch refused a change: " + r.Cause.Error() }

// Closed reports whether the connection has ended.
func (s *Switch) Closed() bool { return s.conn.Closed() }

// Dump returns the bridge's flows, except the learned ones.
func (s *Switch) Dump() ([]Installed, error) {
	all, err := s.conn.Flows()
	return installedOf(all), err
}

func installedOf(all []openflow.Flow) []Installed {
	installed := make([]Installed, 0, len(all))
	for _, f := range all {
		if f.Cookie&markerMask != learnedMarker {
			flow := Flow{key: key{f.Table, f.Priority, f.Match}, program: f.Instructions}
			installed = append(installed, Installed{Flow: flow, Cookie: f.Cookie, Packets: f.Packets, Bytes: f.Bytes, expires: f.Expires})
		}
	}
	return installed
}

// Apply commits c as one atomic bundle, and returns when the switch has acknowledged it.
//
// The switch leaves a flow that it rejects on arrival out of the bundle and would commit the others, so Apply asks
// before it commits. A change small enough to be read in one pass skips that round trip, which would put it behind
// the switch's housekeeping; only such a change can be left partly applied by a RejectionError.
func (s *Switch) Apply(c Change) error { return s.ApplyWithMeters(nil, c) }

// ApplyWithMeters adds meters that the flows of c may name, and then is Apply. The switch gets both in one pass.
func (s *Switch) ApplyWithMeters(meters []Meter, c Change) error {
	if len(c.Add)+len(c.Delete) == 0 {
		return s.ChangeMeters(meters, nil, nil)
	}
	messages := make([]openflow.Message, 0, len(meters)+len(c.Delete)+len(c.Add)+1)
	for _, m := range meters {
		messages = append(messages, openflow.MeterMod(openflow.AddMeter, m.wire()))
	}
	for _, f := range c.Delete {
		messages = append(messages, openflow.DeleteFlow(openflow.Flow{Table: f.table, Priority: f.priority, Match: f.match}))
	}
	for _, f := range c.Add {
		messages = append(messages, openflow.AddFlow(f.wire()))
	}
	refused, err := s.conn.Bundle(messages, len(messages) >= window)
	if err != nil || len(refused) == 0 {
		return err
	}
	r := &RejectionError{}
	for _, i := range slices.Sorted(maps.Keys(refused)) {
		r.Cause = cmp.Or[error](r.Cause, refused[i])
		if i < len(meters) {
			r.Meters = append(r.Meters, meters[i])
		} else if i -= len(meters) + len(c.Delete); i >= 0 && i < len(c.Add) && len(r.Meters) == 0 {
			// After a meter has been refused, a flow may be refused only for naming it.
			r.Flows = append(r.Flows, c.Add[i])
		}
	}
	return r
}

// FlushZones forgets the connections tracked in zones.
func (s *Switch) FlushZones(zones []uint16) error {
	if len(zones) == 0 {
		return nil
	}
	// One flush can take seconds, so each has a reply that shows that the switch is at work.
	var messages []openflow.Message
	for _, zone := range zones {
		messages = append(messages, openflow.FlushZone(zone), openflow.Barrier())
	}
	// A datapath without connection tracking refuses, and has nothing to forget.
	_, err := s.conn.Exchange(messages...)
	return err
}

// Send applies actions to a frame of the caller's making.
func (s *Switch) Send(frame []byte, actions ...Action) error {
	wire := Sequence(actions...).wire
	if len(frame)+len(wire) > openflow.MaxFlowSize {
		return errors.New("frame too large for an OpenFlow message")
	}
	return s.conn.Send(openflow.PacketOut(wire, frame))
}

// Teach applies an action that learns a flow to a frame of the caller's making. Unlike after Send, the switch then looks
// again at the traffic that it has cached.
func (s *Switch) Teach(frame []byte, learn Action) error {
	return s.conn.SendAlone(openflow.PacketOut(learn.wire, frame))
}

// Meters returns the bridge's meters by id. One that this package could not have made, or that somebody else has
// changed since the last call, has only its ID set.
func (s *Switch) Meters() (map[uint32]Meter, error) {
	touched := s.touched.take()
	all, err := s.conn.Meters()
	meters := make(map[uint32]Meter, len(all))
	for _, w := range all {
		m := Meter{ID: w.ID, Packets: w.Flags&openflow.MeterPackets != 0, Rate: w.Rate, Burst: w.Burst}
		if m.wire() != w || touched[m.ID] {
			m = Meter{ID: w.ID}
		}
		meters[m.ID] = m
	}
	return meters, err
}

// MeterDrops returns how many packets a meter has dropped since it was added or changed. Any goroutine may call it.
func (s *Switch) MeterDrops(id uint32) (uint64, error) { return s.conn.MeterDrops(id) }

// ChangeMeters adds, modifies and deletes meters, each on its own. Deleting one deletes the flows that name it in Limit.
func (s *Switch) ChangeMeters(add, modify, remove []Meter) error {
	var messages []openflow.Message
	for command, meters := range [...][]Meter{openflow.AddMeter: add, openflow.ModifyMeter: modify, openflow.DeleteMeter: remove} {
		for _, m := range meters {
			messages = append(messages, openflow.MeterMod(openflow.MeterCommand(command), m.wire()))
		}
	}
	if len(messages) == 0 {
		return nil
	}
	refused, err := s.conn.Exchange(append(messages, openflow.Barrier())...)
	if err != nil || len(refused) == 0 {
		return err
	}
	r := &RejectionError{}
	for i, m := range slices.Concat(add, modify, remove) {
		if cause, ok := refused[i]; ok {
			r.Meters, r.Cause = append(r.Meters, m), cause
		}
	}
	r.Cause = cmp.Or(r.Cause, errors.New("barrier refused"))
	return r
}

package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// countDelay keeps the heartbeats that only count ports from doubling the writes of a burst.
const countDelay = 250 * time.Millisecond

// reporter keeps this host's keys in the status bucket equal to what the agent last said.
type reporter struct {
	client *Client
	bucket kv.Bucket
	// wake asks for a heartbeat if it would differ from the last.
	wake chan struct{}
	// needsRepair says that the bucket may have lost or missed a write, and must be compared with ports.
	needsRepair atomic.Bool
	// complete says that the switch has nothing left of an earlier run, so that the agent watches all that it uses.
	complete atomic.Bool
	// earlier is set once the keys of the last run have been read, which is before any is written.
	earlier atomic.Pointer[earlierRun]
	// tunnels is the latest report of the probes, until it is among ports.
	tunnels atomic.Pointer[[]transport.Tunnel]

	// turn guards the rest, and keeps writes to one key in order.
	turn chan struct{}
	host transport.HostStatus
	// ports holds the values of the ports' and the groups' keys, and of those about probes.
	ports map[string][]byte
	// segments holds the values of the segments' keys, as they were last written.
	segments map[string][]byte
	// dropped says that segments has none of the last run any more.
	dropped bool
	// soon is set while the count of ports up is waiting for a heartbeat.
	soon *alarm
	// beat is the last heartbeat, which is stored at beatSeq.
	beat    []byte
	beatSeq uint64
	// syncedBeat says that it told of a switch in sync.
	syncedBeat bool
	// settled says that the agent has had time to report every port, so that any other key is from an earlier run.
	settled bool
}

func newReporter(c *Client, b kv.Bucket) *reporter {
	r := &reporter{client: c, bucket: b, wake: make(chan struct{}, 1), turn: make(chan struct{}, 1), ports: map[string][]byte{}}
	// One lost request must not hold up the heartbeat until the host counts as dead.
	r.bucket.Timeout, r.bucket.LongestTimeout = 2*minTimeout, 2*schema.HeartbeatInterval
	r.soon = newAlarm()
	r.needsRepair.Store(true)
	return r
}

func (r *reporter) verify() {
	r.needsRepair.Store(true)
	kv.Signal(r.wake)
}

func (r *reporter) inTurn(ctx context.Context, op func() error) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
		return op()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (r *reporter) report(ctx context.Context, s transport.Status) error {
	return r.inTurn(ctx, func() error {
		if s.Host.SwitchUp != r.host.SwitchUp || s.Host.Synced != r.host.Synced || !slices.Equal(s.Host.Awaited, r.host.Awaited) {
			kv.Signal(r.wake)
		} else if s.Host.PortsUp != r.host.PortsUp {
			r.soon.within(countDelay)
		}
		r.host = s.Host
		r.client.view.usage.reported(s)
		if s.Host.Synced && len(s.Host.Awaited) == 0 && !r.complete.Swap(true) {
			kv.Signal(r.wake)
		}
		if s.Host.Blank && !r.client.blank.Swap(true) {
			kv.Signal(r.client.mayCreate)
		}
		var writes []kv.Write
		set := func(w kv.Write) {
			if writes, r.ports[w.Key] = append(writes, w), w.Value; w.Value == nil {
				delete(r.ports, w.Key)
			}
		}
		for _, g := range s.Groups {
			w := kv.Write{Key: schema.GroupStatusKey(r.client.opts.Host, g.Scope.ID)}
			if g.Revision != 0 {
				w.Value = kv.Encode(schema.GroupReport{Revision: g.Revision})
			}
			if schema.IsID(g.Scope.ID) {
				set(w)
			}
		}
		for _, p := range s.Ports {
			if !schema.IsID(p.ID) { // An Interface can have any iface-id, but no port can have this one.
				continue
			}
			w := kv.Write{Key: schema.PortStatusKey(r.client.opts.Host, p.ID)}
			if !p.Gone {
				w.Value = kv.Encode(newPortReport(r.client.view.catalog, p))
			}
			set(w)
		}
		if err := r.put(ctx, writes); err != nil {
			r.verify()
			return fmt.Errorf("report to NATS: %w", err)
		}
		return nil
	})
}

func (r *reporter) run(ctx context.Context) {
	tick := time.NewTicker(schema.HeartbeatInterval)
	defer tick.Stop()
	var logged string
	for due := false; ; {
		err := r.inTurn(ctx, func() error { return r.sync(ctx, due) })
		var again <-chan time.Time
		if err != nil {
			r.needsRepair.Store(true)
			again = time.After(maxPause)
			// The mirrors say when NATS or the bucket is away.
			if ctx.Err() == nil && !kv.IsTransient(err) && !errors.Is(err, kv.ErrNoStore) && err.Error() != logged {
				logged = err.Error()
				r.client.opts.Log.Warn().Err(err).Msg("cannot write this host's status to NATS")
			}
		}
		if errors.Is(err, kv.ErrRaced) {
			again = time.After(maxPause / 10)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			due = true
			r.checkMarker(ctx)
		case <-r.wake:
			due = false
		case <-r.client.view.troubled:
			due = false
		case <-r.client.view.usage.changed:
			due = false
		case <-r.soon.timer.C:
			due = false
		case <-again:
		}
	}
}

// checkMarker notices a purged bucket, which tells its consumers nothing.
func (r *reporter) checkMarker(ctx context.Context) {
	m := r.client.mirrors[desiredSide]
	if r.client.Health().Fresh {
		b := m.bucket
		b.Timeout, b.Pace = minTimeout, nil
		if _, err := b.Read(ctx, []string{schema.MarkerKey}, 0); errors.Is(err, kv.ErrNoStore) {
			kv.Signal(m.restart)
		}
	}
}

// sync repairs the bucket if it may differ, and writes a heartbeat if one is due or has news.
func (r *reporter) sync(ctx context.Context, due bool) error {
	r.soon.at = time.Time{}
	if !r.client.nc.IsConnected() {
		return kv.ErrNoAnswer
	}
	if due && r.host.Synced && r.syncedBeat && !r.settled {
		r.settled = true
		r.needsRepair.Store(true)
	}
	if r.needsRepair.Swap(false) {
		if err := r.repair(ctx); err != nil {
			return err
		}
	}
	if err := r.put(ctx, r.takeTunnels()); err != nil {
		return err
	}
	beat := kv.Encode(r.heartbeat())
	if bytes.Equal(beat, r.beat) && !due {
		return nil
	}
	// The condition fails if the bucket was purged or the key deleted, which leads to a repair.
	seq, err := r.bucket.Replace(ctx, kv.Write{Key: r.bucket.Anchor, Value: beat}, r.beatSeq)
	if err != nil {
		return err
	}
	r.beat, r.beatSeq, r.syncedBeat = beat, seq, r.host.Synced
	if r.client.waitsForHeartbeat() {
		kv.Signal(r.client.mirrors[statusSide].retry)
	}
	return nil
}

// repair writes the keys that differ from what the host knows.
func (r *reporter) repair(ctx context.Context) error {
	host := r.client.opts.Host
	s, err := r.readOwn(ctx)
	if err != nil {
		return err
	}
	r.takeUp(s)
	var writes []kv.Write
	set := func(k string, value []byte) {
		if e := s.Entries[k]; e.Live() != (value != nil) || e.Live() && !bytes.Equal(e.Value, value) {
			writes = append(writes, schema.StatusWrite(k, value))
		}
		delete(s.Entries, k)
	}
	var address []byte
	if ip := r.client.opts.TunnelIP; ip.IsValid() {
		address = kv.Encode(schema.Tunnel{IP: ip})
	}
	set(schema.TunnelKey(host), address)
	for k, value := range r.ports {
		set(k, value)
	}
	for k, value := range r.segments {
		set(k, value)
	}
	if e := s.Entries[r.bucket.Anchor]; e.Seq != r.beatSeq || e.Seq == 0 {
		if other := schema.DecodeHeartbeat(e.Value).TunnelIP; r.beatSeq != 0 && other.IsValid() && other != r.client.opts.TunnelIP {
			r.client.opts.Log.Error().Stringer("its_tunnel_ip", other).Msg("another agent uses this host's name; give each its own host")
		}
		r.beat, r.beatSeq = nil, e.Seq
	}
	delete(s.Entries, r.bucket.Anchor)
	for k := range s.Entries {
		if r.settled {
			set(k, nil)
		}
	}
	return r.bucket.PutAll(ctx, writes)
}

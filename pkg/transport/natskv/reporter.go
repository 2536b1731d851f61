package natskv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// countDelay keeps the heartbeats that only count ports from doubling the writes of a burst.
const countDelay = 250 * time.Millisecond

// reporter keeps this host's keys in the status bucket equal to what the agent last said.
type reporter struct {
	t      *Transport
	bucket bucket
	// wake asks for a heartbeat if it would differ from the last.
	wake chan struct{}
	// doubt says that the bucket may have lost or missed a write, and must be compared with ports.
	doubt atomic.Bool

	// turn guards the rest, and keeps writes to one key in order.
	turn chan struct{}
	host transport.HostStatus
	// ports holds the values of the ports' and the groups' keys.
	ports map[string][]byte
	// soon is set while the count of ports up is waiting for a heartbeat.
	soon *alarm
	// beat is the last heartbeat, which is stored at beatSeq.
	beat    heartbeat
	beatSeq uint64
	// settled says that the agent has had time to report every port, so that any other key is from an earlier run.
	settled bool
}

func newReporter(t *Transport, b bucket) *reporter {
	r := &reporter{t: t, bucket: b, wake: make(chan struct{}, 1), turn: make(chan struct{}, 1), ports: map[string][]byte{}}
	r.bucket.patience = 2 * minPatience
	r.soon = newAlarm()
	r.doubt.Store(true)
	return r
}

func (r *reporter) verify() {
	r.doubt.Store(true)
	signal(r.wake)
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
		if s.Host.SwitchUp != r.host.SwitchUp || s.Host.Synced != r.host.Synced {
			signal(r.wake)
		} else if s.Host.PortsUp != r.host.PortsUp {
			r.soon.within(countDelay)
		}
		r.host = s.Host
		if s.Host.Blank && !r.t.blank.Swap(true) {
			signal(r.t.mayFound)
		}
		var writes []write
		set := func(w write) {
			if writes, r.ports[w.key] = append(writes, w), w.value; w.value == nil {
				delete(r.ports, w.key)
			}
		}
		for _, g := range s.Groups {
			w := write{key: groupStatusKey(r.t.opts.Host, g.Scope.ID)}
			if g.Revision != 0 {
				w.value = encode(groupReport{g.Revision})
			}
			if isID(g.Scope.ID) {
				set(w)
			}
		}
		for _, p := range s.Ports {
			if !isID(p.ID) { // An Interface can have any iface-id, but no port can have this one.
				continue
			}
			w := write{key: portStatusKey(r.t.opts.Host, p.ID)}
			if !p.Gone {
				w.value = encode(newPortReport(p))
			}
			set(w)
		}
		if err := r.bucket.putAll(ctx, writes); err != nil {
			r.verify()
			return fmt.Errorf("report to NATS: %w", err)
		}
		return nil
	})
}

func (r *reporter) run(ctx context.Context) {
	tick := time.NewTicker(heartbeatInterval)
	defer tick.Stop()
	var logged string
	for due := false; ; {
		err := r.inTurn(ctx, func() error { return r.sync(ctx, due) })
		var again <-chan time.Time
		if err != nil {
			r.doubt.Store(true)
			again = time.After(maxPause)
			// The mirrors say when NATS or the bucket is away.
			if ctx.Err() == nil && !isTransient(err) && !errors.Is(err, ErrNoStore) && err.Error() != logged {
				logged = err.Error()
				r.t.opts.Log.Warn().Err(err).Msg("cannot write this host's status to NATS")
			}
		}
		if errors.Is(err, errRaced) {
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
		case <-r.soon.timer.C:
			due = false
		case <-again:
		}
	}
}

// checkMarker notices a purged bucket, which tells its consumers nothing.
func (r *reporter) checkMarker(ctx context.Context) {
	m := r.t.mirrors[desiredSide]
	if r.t.Health().Fresh {
		b := m.bucket
		b.patience = minPatience
		if _, err := b.read(ctx, []string{markerKey}, 0); errors.Is(err, ErrNoStore) {
			signal(m.restart)
		}
	}
}

// sync repairs the bucket if it is in doubt, and writes a heartbeat if one is due or has news.
func (r *reporter) sync(ctx context.Context, due bool) error {
	r.soon.at = time.Time{}
	if !r.t.nc.IsConnected() {
		return errSilent
	}
	if due && r.host.Synced && r.beat.Synced && !r.settled {
		r.settled = true
		r.doubt.Store(true)
	}
	if r.doubt.Swap(false) {
		if err := r.repair(ctx); err != nil {
			return err
		}
	}
	h, opts := r.t.Health(), r.t.opts
	beat := heartbeat{
		Version: opts.Version, TunnelIP: opts.TunnelIP, Fresh: h.Fresh, Problem: h.Reason, Store: h.Store,
		SwitchUp: r.host.SwitchUp, Synced: r.host.Synced, PortsUp: r.host.PortsUp,
	}
	if beat == r.beat && !due {
		return nil
	}
	// The condition fails if the bucket was purged or the key deleted, which leads to a repair.
	seq, err := r.bucket.replace(ctx, write{r.bucket.anchor, encode(beat)}, r.beatSeq)
	if err != nil {
		return err
	}
	r.beat, r.beatSeq = beat, seq
	if r.t.waitsForHeartbeat() {
		signal(r.t.mirrors[statusSide].restart)
	}
	return nil
}

// repair writes the keys that differ from what the host knows.
func (r *reporter) repair(ctx context.Context) error {
	host := r.t.opts.Host
	info, err := r.bucket.info(ctx, "", 0)
	if err != nil {
		return err
	}
	s, err := r.bucket.read(ctx, []string{tunnelKey(host), portStatusKey(host, "*"), groupStatusKey(host, "*")}, info.State.LastSeq)
	if err = ignoreNoStore(err); err != nil {
		return err
	}
	var writes []write
	set := func(k string, value []byte) {
		if e := s.entries[k]; e.live() != (value != nil) || e.live() && !bytes.Equal(e.value, value) {
			writes = append(writes, write{k, value})
		}
		delete(s.entries, k)
	}
	var address []byte
	if ip := r.t.opts.TunnelIP; ip.IsValid() {
		address = encode(tunnel{ip})
	}
	set(tunnelKey(host), address)
	for k, value := range r.ports {
		set(k, value)
	}
	if e := s.entries[r.bucket.anchor]; e.seq != r.beatSeq || e.seq == 0 {
		if other := decodeAgent(e, info.TimeStamp).TunnelIP; r.beatSeq != 0 && other.IsValid() && other != r.t.opts.TunnelIP {
			r.t.opts.Log.Error().Stringer("its_tunnel_ip", other).Msg("another agent uses this host's name; give each its own host")
		}
		r.beat, r.beatSeq = heartbeat{}, e.seq
	}
	delete(s.entries, r.bucket.anchor)
	for k := range s.entries {
		if r.settled {
			set(k, nil)
		}
	}
	return r.bucket.putAll(ctx, writes)
}

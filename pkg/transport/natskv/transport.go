package natskv

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

var (
	errStarting = errors.New("starting")
	errForeign  = errors.New("the store on NATS is not the one that this host follows, so ports stay as they are; " +
		"apply all resources again with --takeover, or restart this agent with --takeover")
)

// Options configures a Transport.
type Options struct {
	// Host is the name that ports are bound to. It may have dots.
	Host string
	// TunnelIP is where other hosts send this host's tunnelled frames. It is invalid if the host has no tunnels.
	TunnelIP netip.Addr
	// StateDir is where the host remembers which store it follows. If empty, it remembers only while it runs.
	StateDir string
	// AdoptStore makes the host follow the first store that it finds, even if it followed another before.
	AdoptStore bool
	// Replicas is as in PublisherOptions, for a host that finds no store and creates it.
	Replicas int
	// Version is the agent's, for its heartbeats.
	Version string
	// Log receives changes of health and undecodable records. Its zero value discards them.
	Log zerolog.Logger
}

// Health says how far a Transport's records can be trusted.
type Health struct {
	Connected bool
	// Fresh says that the host has read the store and is receiving its changes.
	Fresh bool
	// Since is when Fresh last changed.
	Since time.Time
	// Reason says why the host is not fresh.
	Reason string
	// Store is the id of the store that the host follows, or empty before it has found one.
	Store string
	// Undecodable counts the watched records whose latest value cannot be used.
	Undecodable int
}

// Transport is one host's connection to the store. It delivers nothing until Run is called.
type Transport struct {
	nc       *nats.Conn
	opts     Options
	view     *view
	mirrors  [2]*mirror
	reporter *reporter
	// blank is HostStatus.Blank, and mayFound is signalled when the conditions for found may have changed.
	blank    atomic.Bool
	mayFound chan struct{}

	mu sync.Mutex
	// faults says why each mirror is not current.
	faults   [2]error
	since    time.Time
	store    string
	wasFresh bool
	// adopt is Options.AdoptStore until it has been used.
	adopt bool
}

var _ transport.Transport = (*Transport)(nil)

// New returns a Transport that uses nc, which need not be connected yet and should reconnect for ever.
func New(nc *nats.Conn, opts Options) (*Transport, error) {
	if !isHostName(opts.Host) {
		return nil, fmt.Errorf("host %s cannot be used on NATS; use up to %d letters, digits, '-', '_' and '.'",
			printable(opts.Host), maxHostNameLength)
	}
	opts.TunnelIP = opts.TunnelIP.Unmap().WithZone("")
	t := &Transport{
		nc: nc, opts: opts, view: newView(self{opts.Host, opts.TunnelIP}, opts.Log),
		faults: [2]error{errStarting, errStarting}, since: time.Now(), adopt: opts.AdoptStore, mayFound: make(chan struct{}, 1),
	}
	if opts.StateDir != "" {
		var err error
		if t.store, err = readIdentity(opts.StateDir); err != nil && !opts.AdoptStore {
			return nil, err
		}
	}
	status := bucket{nc: nc, name: statusBucket, anchor: agentKey(opts.Host), patience: maxPatience}
	t.mirrors = [2]*mirror{
		desiredSide: {
			bucket: bucket{nc: nc, name: desiredBucket, anchor: markerKey, patience: maxPatience}, pulse: time.Second,
			admit: t.admitDesired,
		},
		statusSide: {bucket: status, pulse: 2 * time.Second, fixed: tunnelKey("*"), admit: t.admitStatus},
	}
	for i, m := range t.mirrors {
		m.view, m.side, m.restart = t.view, side(i), make(chan struct{}, 1)
		m.report = func(err error) { t.setFault(m.side, err) }
	}
	t.reporter = newReporter(t, status)
	return t, nil
}

// Run follows the store and sends heartbeats until ctx ends, and then returns nil. No failure of NATS ends it.
func (t *Transport) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	for _, m := range t.mirrors {
		wg.Go(func() { m.run(ctx) })
	}
	wg.Go(func() { t.found(ctx) })
	t.reporter.run(ctx)
	wg.Wait()
	return nil
}

// found creates the store if there is none and this host has nothing to lose by an empty one, so that a new cloud is
// healthy before its first apply. It tries once, since a host need not have the permission.
func (t *Transport) found(ctx context.Context) {
	for missing := false; !missing; {
		select {
		case <-ctx.Done():
			return
		case <-t.mayFound:
		}
		t.mu.Lock()
		missing = t.store == "" && errors.Is(t.faults[desiredSide], ErrNoStore) && t.blank.Load()
		t.mu.Unlock()
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := NewPublisher(t.nc, PublisherOptions{Replicas: t.opts.Replicas}).Init(ctx); err != nil {
		t.opts.Log.Debug().Err(err).Msg("could not create the store; the first apply will")
		return
	}
	for _, m := range t.mirrors {
		signal(m.restart)
	}
}

// Watch implements transport.Transport.
func (t *Transport) Watch(s transport.Scope, deliver func(transport.Update)) (stop func()) {
	return t.view.watch(s, deliver)
}

// Report implements transport.Transport. It never asks for a retry of some ports only. The state of a trunk is that
// of its ports, so Status.Trunks is not stored.
func (t *Transport) Report(ctx context.Context, s transport.Status) (retry []string, err error) {
	return nil, t.reporter.report(ctx, s)
}

// Health returns the Transport's condition. It contacts nothing.
func (t *Transport) Health() Health {
	h := Health{Connected: t.nc.IsConnected(), Undecodable: t.view.undecodableCount()}
	t.mu.Lock()
	defer t.mu.Unlock()
	h.Since, h.Store = t.since, t.store
	switch fault := t.fault(); {
	case fault != nil:
		h.Reason = fault.Error()
	case !h.Connected:
		h.Reason = errDisconnected.Error()
	default:
		h.Fresh = true
	}
	return h
}

func (t *Transport) fault() error {
	if t.faults[desiredSide] != nil || t.faults[statusSide] == nil {
		return t.faults[desiredSide]
	}
	if errors.Is(t.faults[statusSide], ErrNoStore) {
		return fmt.Errorf("bucket %s is missing or does not have this host yet; any apply creates it", statusBucket)
	}
	return t.faults[statusSide]
}

func (t *Transport) setFault(s side, err error) {
	if s == desiredSide && err != nil {
		t.view.setCurrent(false)
	}
	t.mu.Lock()
	before := t.fault()
	t.faults[s] = err
	after := t.fault()
	t.wasFresh = t.wasFresh || after == nil
	// A new cloud has no store for a moment, and then no heartbeat of this host.
	early := errors.Is(err, ErrNoStore) && !t.wasFresh && (t.store == "" || s == statusSide)
	if (before == nil) != (after == nil) {
		t.since = time.Now()
	}
	t.mu.Unlock()
	signal(t.mayFound)

	if s == statusSide && (err == nil || errors.Is(err, ErrNoStore)) {
		t.reporter.verify()
	}
	if fmt.Sprint(before) == fmt.Sprint(after) {
		return
	}
	signal(t.reporter.wake)
	switch {
	case after == nil:
		t.opts.Log.Info().Msg("following the store on NATS")
	case errors.Is(after, errForeign):
		t.opts.Log.Error().Msg(after.Error())
	case errors.Is(after, errStarting), errors.Is(after, errRestart), before != nil && s == statusSide && errors.Is(err, ErrNoStore):
		t.opts.Log.Debug().Err(after).Msg("not following the store on NATS")
	case early:
		t.opts.Log.Info().Msg("waiting for the store on NATS to be set up")
	default:
		t.opts.Log.Warn().Err(after).Msg("not following the store on NATS; the switch stays as it is")
	}
}

func (t *Transport) waitsForHeartbeat() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return errors.Is(t.faults[statusSide], ErrNoStore)
}

// admitDesired lets through only the store that the host follows, or one that it may switch to.
func (t *Transport) admitDesired(s snapshot, full bool) error {
	m, err := decodeMarker(s.entries[markerKey])
	if err != nil {
		return err
	}
	t.mu.Lock()
	following, adopt := t.store, t.adopt
	t.mu.Unlock()
	switch {
	case m.ID == following:
	case !full:
		return errRestart
	case following != "" && !adopt && !slices.Contains(m.Replaces, following) && !t.view.coveredBy(s.entries):
		return errForeign
	default:
		if t.opts.StateDir != "" {
			if err := writeIdentity(t.opts.StateDir, m.ID); err != nil {
				return fmt.Errorf("remember the store: %w", err)
			}
		}
		if following != "" {
			t.opts.Log.Warn().Str("old", following).Str("new", m.ID).Msg("switching to a new store")
		}
	}
	t.mu.Lock()
	t.store, t.adopt = m.ID, false
	t.mu.Unlock()
	if m.ID != following {
		t.reporter.verify()
	}
	return nil
}

// admitStatus waits for the host's own heartbeat: without it the bucket is new, and other hosts are missing too.
func (t *Transport) admitStatus(s snapshot, _ bool) error {
	if !s.entries[agentKey(t.opts.Host)].live() {
		return ErrNoStore
	}
	return nil
}

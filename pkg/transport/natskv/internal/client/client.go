// Package client is a host's side of the store: it delivers the scopes that the agent watches, and writes its status.
//
// Two mirrors, one for each bucket, keep a view current. The view holds feeds, which are sets of keys, and derives the
// records of each scope from them. A reporter writes the host's keys in the status bucket.
package client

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
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

var (
	errStarting   = errors.New("starting")
	errLost       = fmt.Errorf("%w. It had one, so ports stay as they are; %s", kv.ErrNoStore, kv.RecoveryAdvice)
	errOtherStore = errors.New("the store on NATS is not the one that this host follows, so ports stay as they are; " +
		"apply all resources again with --takeover, or restart this agent with --takeover")
)

// Options is natskv.Options, which documents it.
type Options struct {
	Host       string
	TunnelIP   netip.Addr
	StateDir   string
	AdoptStore bool
	Replicas   int
	Version    string
	Log        zerolog.Logger

	PhysicalNetworks []string
}

// Health is natskv.Health, which documents it.
type Health struct {
	Connected   bool
	Fresh       bool
	Since       time.Time
	Reason      string
	Store       string
	Undecodable int
}

// Client is one host's connection to the store. It delivers nothing until Run is called.
type Client struct {
	nc       *nats.Conn
	opts     Options
	view     *view
	mirrors  [2]*mirror
	reporter *reporter
	// blank is HostStatus.Blank, and mayCreate is signalled when the conditions for createStoreIfMissing may have changed.
	blank     atomic.Bool
	mayCreate chan struct{}

	mu sync.Mutex
	// faults says why each mirror is not current.
	faults   [2]error
	since    time.Time
	store    string
	wasFresh bool
	// adopt is Options.AdoptStore until it has been used.
	adopt bool
}

var _ transport.Transport = (*Client)(nil)

// New returns a Client that uses nc, which need not be connected yet and should reconnect for ever.
func New(nc *nats.Conn, catalog schema.Catalog, opts Options) (*Client, error) {
	if !schema.IsName(opts.Host) {
		return nil, fmt.Errorf("host %s cannot be used on NATS; use up to %d letters, digits, '-', '_' and '.'",
			schema.Printable(opts.Host), schema.MaxNameLength)
	}
	opts.TunnelIP = opts.TunnelIP.Unmap().WithZone("")
	c := &Client{
		nc: nc, opts: opts, view: newView(catalog, self{opts.Host, opts.TunnelIP}, opts.Log),
		faults: [2]error{errStarting, errStarting}, since: time.Now(), adopt: opts.AdoptStore, mayCreate: make(chan struct{}, 1),
	}
	if opts.StateDir != "" {
		var err error
		if c.store, err = readIdentity(opts.StateDir); err != nil && !opts.AdoptStore {
			return nil, err
		}
		c.recall()
	}
	desired := kv.Bucket{Conn: nc, Name: schema.DesiredBucket, Anchor: schema.MarkerKey, Timeout: maxTimeout, Pace: new(kv.Pace)}
	status := desired
	status.Name, status.Anchor = schema.StatusBucket, schema.AgentKey(opts.Host)
	deposit := status
	deposit.Anchor = schema.CopyKey(opts.Host)
	c.mirrors = [2]*mirror{
		desiredSide: {bucket: desired, idleHeartbeat: time.Second, admit: c.admitDesired, book: openCopyBook(opts.StateDir, deposit, opts.Log)},
		statusSide:  {bucket: status, idleHeartbeat: 2 * time.Second, fixed: schema.TunnelKey("*"), admit: c.admitStatus, book: &copyBook{}},
	}
	for i, m := range c.mirrors {
		m.view, m.side = c.view, side(i)
		m.start, m.restart, m.retry = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
		m.report = func(err error) { c.setFault(m.side, err) }
	}
	c.reporter = newReporter(c, status)
	return c, nil
}

// Run follows the store and sends heartbeats until ctx ends, and then returns nil. No failure of NATS ends it.
func (c *Client) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	savedStore := c.Health().Store
	wg.Go(func() { c.remember(ctx, savedStore) })
	wg.Go(func() { c.mirrors[desiredSide].book.run(ctx, func() bool { return c.Health().Fresh }) })
	wg.Go(func() { c.checkSegments(ctx) })
	for _, m := range c.mirrors {
		wg.Go(func() { m.run(ctx) })
	}
	wg.Go(func() { c.createStoreIfMissing(ctx) })
	c.reporter.run(ctx)
	wg.Wait()
	return nil
}

// createStoreIfMissing creates the store if there is none and this host has nothing to lose by an empty one, so that
// a new cloud is healthy before its first apply. It tries once, since a host need not have the permission.
func (c *Client) createStoreIfMissing(ctx context.Context) {
	for missing := false; !missing; {
		select {
		case <-ctx.Done():
			return
		case <-c.mayCreate:
		}
		c.mu.Lock()
		missing = c.store == "" && errors.Is(c.faults[desiredSide], kv.ErrNoStore) && c.blank.Load()
		c.mu.Unlock()
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := store.New(c.nc, c.view.catalog, c.opts.Replicas).Init(ctx); err != nil {
		c.opts.Log.Debug().Err(err).Msg("could not create the store; the first apply will")
		return
	}
	for _, m := range c.mirrors {
		kv.Signal(m.retry)
	}
}

// Watch implements transport.Transport.
func (c *Client) Watch(s transport.Scope, deliver func(transport.Update)) (stop func()) {
	return c.view.watch(s, deliver)
}

// Report implements transport.Transport.
func (c *Client) Report(ctx context.Context, s transport.Status) (retry []string, err error) {
	return nil, c.reporter.report(ctx, s)
}

// Health returns the Client's condition. It contacts nothing.
func (c *Client) Health() Health {
	h := Health{Connected: c.nc.IsConnected(), Undecodable: c.view.undecodableCount()}
	c.mu.Lock()
	defer c.mu.Unlock()
	h.Since, h.Store = c.since, c.store
	switch fault := c.fault(); {
	case fault != nil:
		h.Reason = fault.Error()
	case !h.Connected:
		h.Reason = errDisconnected.Error()
	default:
		h.Fresh = true
	}
	return h
}

func (c *Client) fault() error {
	if errors.Is(c.faults[desiredSide], kv.ErrNoStore) && c.store != "" {
		return errLost
	}
	if c.faults[desiredSide] != nil || c.faults[statusSide] == nil {
		return c.faults[desiredSide]
	}
	if errors.Is(c.faults[statusSide], kv.ErrNoStore) {
		return fmt.Errorf("bucket %s is missing or does not have this host yet; any apply creates it", schema.StatusBucket)
	}
	return c.faults[statusSide]
}

func (c *Client) setFault(s side, err error) {
	if s == desiredSide && err != nil {
		c.view.setCurrent(false)
	}
	if s == desiredSide && errors.Is(err, kv.ErrDamaged) {
		c.view.markDamaged()
	}
	c.mu.Lock()
	before, statusBefore := c.fault(), c.faults[statusSide]
	c.faults[s] = err
	after := c.fault()
	c.wasFresh = c.wasFresh || after == nil
	// A new cloud has no store for a moment, and then no heartbeat of this host.
	early := !c.wasFresh && (errors.Is(c.faults[desiredSide], kv.ErrNoStore) && c.store == "" ||
		c.faults[desiredSide] == nil && errors.Is(c.faults[statusSide], kv.ErrNoStore))
	if (before == nil) != (after == nil) {
		c.since = time.Now()
	}
	c.mu.Unlock()
	kv.Signal(c.mayCreate)

	switch {
	case s == desiredSide && err == nil:
		kv.Signal(c.mirrors[statusSide].start) // It has waited for feeds, and there may be none.
	case s == desiredSide:
	case errors.Is(err, kv.ErrNoStore), err == nil && !errors.Is(statusBefore, errStarting) && !errors.Is(statusBefore, errSlow):
		c.reporter.verify() // The bucket may have lost keys while it was not followed.
	}
	if fmt.Sprint(before) == fmt.Sprint(after) {
		return
	}
	kv.Signal(c.reporter.wake)
	switch {
	case after == nil:
		c.opts.Log.Info().Msg("following the store on NATS")
	case errors.Is(after, errOtherStore), errors.Is(after, kv.ErrDamaged):
		c.opts.Log.Error().Msg(after.Error())
	case errors.Is(after, errStarting), errors.Is(after, errRestart), before != nil && s == statusSide && errors.Is(err, kv.ErrNoStore):
		c.opts.Log.Debug().Err(after).Msg("not following the store on NATS")
	case early:
		c.opts.Log.Info().Msg("waiting for the store on NATS to be set up")
	default:
		c.opts.Log.Warn().Err(after).Msg("not following the store on NATS; the switch stays as it is")
	}
}

func (c *Client) waitsForHeartbeat() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Is(c.faults[statusSide], kv.ErrNoStore)
}

// admitDesired lets through only the store that the host follows, if it is intact, or one that the host may switch to.
func (c *Client) admitDesired(ctx context.Context, feeds []string, s kv.Snapshot, full bool) error {
	m, err := schema.DecodeMarker(s.Entries[schema.MarkerKey])
	if err != nil {
		return err
	}
	c.mu.Lock()
	following, adopt := c.store, c.adopt
	c.mu.Unlock()
	switch {
	case !full && !c.view.hasMarker(s.Entries[schema.MarkerKey]):
		return errRestart
	case m.ID == following:
		if err := c.checkIntact(ctx, feeds, s); err != nil {
			return err
		}
	case following == "":
	case !adopt && !slices.Contains(m.Replaces, following) && !c.view.coveredBy(s.Entries):
		return errOtherStore
	default:
		c.opts.Log.Warn().Str("old", following).Str("new", m.ID).Msg("switching to a new store")
	}
	c.mu.Lock()
	c.store, c.adopt = m.ID, false
	c.mu.Unlock()
	if m.ID != following {
		c.reporter.verify()
	}
	return nil
}

// admitStatus waits for the host's own heartbeat: without it the bucket is new, and other hosts are missing too.
func (c *Client) admitStatus(_ context.Context, _ []string, s kv.Snapshot, _ bool) error {
	if !s.Entries[schema.AgentKey(c.opts.Host)].Live() {
		return kv.ErrNoStore
	}
	return nil
}

func (c *Client) foundDamage() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Is(c.faults[desiredSide], kv.ErrDamaged)
}

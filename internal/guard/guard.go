// Package guard keeps an eBPF program on each VM device that drops frames from foreign MACs, and optionally those
// above a packet rate, before they cost the switch an upcall. It is a shield and a gauge: OpenFlow alone decides
// what a port may send, so whenever the guard is unsure it passes the frame.
package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// defaultLease outlasts a restart, and is the longest that a guard goes on dropping after the daemon has stopped.
const defaultLease = 30 * time.Second

// Config holds the settings of a Guard.
type Config struct {
	// PinPath is a directory on a bpffs, created if need be, that lets the guard outlive the process. If it is
	// empty or cannot be used, the guard ends with Run.
	PinPath string
	// MaxPacketsPerSecond limits each device. Zero means no limit.
	MaxPacketsPerSecond uint64
	// KernelDatapath lets the program use tcx. NeverCopy then does without a guard where the kernel has only XDP.
	KernelDatapath, NeverCopy bool
	// OnFirstPacket, if set, is called from Run with the first frame that the guard passes after each plug.
	OnFirstPacket func(device string, at time.Time)

	// lease replaces defaultLease in tests.
	lease time.Duration
}

// Source is what a device may send under one VLAN tag.
type Source struct {
	// VLAN is zero for untagged frames.
	VLAN uint16
	MAC  transport.MAC
	// AnyMAC allows every source address, as for a port without port security.
	AnyMAC bool
}

// Guard holds the program and its attachments in the process's network namespace. Its methods may be called
// concurrently, also before and after Run.
type Guard struct {
	cfg     Config
	log     zerolog.Logger
	objects xdpObjects
	hook    Hook
	pins    pins
	wake    chan struct{}

	// mu is held across map updates, which take microseconds, and never while a program is attached or detached.
	mu      sync.Mutex
	wanted  map[string]wish
	devices map[string]*attachment
	// problems says why wanted devices are not attached.
	problems map[string]string
	// dirty holds the devices whose attachment may have to change.
	dirty  map[string]struct{}
	closed bool

	// tallyMu is taken before mu. It makes moving a device's counts to retired one step for Totals.
	tallyMu sync.Mutex
	retired Counts
}

// wish is what Set last said about a device.
type wish struct {
	plug    uint64
	sources []Source
}

// New loads the program and adopts what an earlier process pinned. An error means that this host or process cannot
// have a guard. Only one Guard may use a PinPath in a network namespace, and Run must be called to release it.
func New(cfg Config, log zerolog.Logger) (*Guard, error) {
	cfg.lease = cmp.Or(cfg.lease, defaultLease)
	g := &Guard{
		cfg:      cfg,
		log:      log,
		wake:     make(chan struct{}, 1),
		wanted:   map[string]wish{},
		devices:  map[string]*attachment{},
		problems: map[string]string{},
		dirty:    map[string]struct{}{},
	}
	err := g.load()
	if errors.Is(err, os.ErrPermission) {
		return nil, fmt.Errorf("loading the guard needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN: %w", os.ErrPermission)
	}
	if err != nil {
		return nil, fmt.Errorf("loading the guard: %w", err)
	}
	if g.hook, err = g.chooseHook(); err != nil {
		g.close()
		return nil, errors.Join(err, g.pins.remove())
	}
	return g, nil
}

// Run attaches and detaches programs, renews their leases and reports first packets until ctx ends. What is pinned
// stays in force after that, until its lease ends.
func (g *Guard) Run(ctx context.Context) error {
	defer g.close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return g.readStamps(ctx) })
	group.Go(func() error { g.renewLeases(ctx); return nil })
	group.Go(func() error { g.followWishes(ctx); return nil })
	return group.Wait()
}

// Set guards a device, or changes what it may send. plug is any text that changes when the device is plugged anew.
// Set does not wait for the program to be attached, but if it already is, sources are in force when Set returns:
// call it before the flows that allow a new source are sent.
//
// The device must be one that the switch reads as a system port. On a tap that the switch itself opens, such as an
// internal port of the userspace datapath, the program would judge the frames going to the port.
func (g *Guard) Set(device, plug string, sources []Source) {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(plug)) // A hash takes every write.
	w := wish{plug: hash.Sum64() | 1, sources: slices.Clone(sources)}

	g.mu.Lock()
	defer g.mu.Unlock()
	old := g.wanted[device]
	if g.closed || (old.plug == w.plug && slices.Equal(old.sources, w.sources)) {
		return
	}
	g.wanted[device] = w
	if a := g.devices[device]; a != nil {
		g.enforce(device, a, w)
	}
	if old.plug != w.plug {
		g.markDirty(device)
	}
}

// Remove stops guarding a device. Every frame passes once it returns; the program is detached later.
func (g *Guard) Remove(device string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.release(device)
}

// Sweep removes the guards that an earlier process left on devices that have not been Set. Call it after the first
// sync. Until then they stay in force for what remains of their lease.
func (g *Guard) Sweep() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for device := range g.devices {
		if _, ok := g.wanted[device]; !ok {
			g.release(device)
		}
	}
}

// release needs mu.
func (g *Guard) release(device string) {
	delete(g.wanted, device)
	delete(g.problems, device)
	if a := g.devices[device]; a != nil {
		a.released = true
		g.revoke(a)
		g.markDirty(device)
	}
}

// markDirty needs mu.
func (g *Guard) markDirty(device string) {
	g.dirty[device] = struct{}{}
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

func (g *Guard) close() {
	g.tallyMu.Lock()
	defer g.tallyMu.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	var errs []error
	for _, a := range g.devices {
		g.retired.add(g.counts(a.ifindex))
		errs = append(errs, a.link.Close())
	}
	clear(g.devices)
	clear(g.wanted)
	if err := errors.Join(append(errs, g.objects.Close())...); err != nil {
		g.log.Warn().Err(err).Msg("cannot close the guard")
	}
}

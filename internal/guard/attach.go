package guard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
)

// attachment is the program on one device. Only followWishes adds and removes attachments once Run has started.
type attachment struct {
	link    link.Link
	ifindex uint32
	tap     bool

	// keys are the device's entries in the sources map. They are guarded by mu, as is plug.
	keys map[xdpSource]struct{}
	// plug is that of the lease which this process renews, or zero.
	plug uint64
	// released says that the counts are of an earlier use of the device. It is guarded by mu too.
	released bool
}

func newAttachment(l link.Link, dev netlink.Link) *attachment {
	return &attachment{link: l, ifindex: uint32(dev.Attrs().Index), tap: isTap(dev), keys: map[xdpSource]struct{}{}}
}

func isTap(dev netlink.Link) bool { return dev.Type() == "tuntap" && dev.Attrs().EncapType == "ether" }

// followWishes does the slow work, one device at a time.
func (g *Guard) followWishes(ctx context.Context) {
	for ctx.Err() == nil {
		if device, ok := g.nextDirty(); ok {
			if g.hook == TCX || g.nextIsFirst() {
				g.awaitQuiet()
			}
			g.reconcile(device)
			continue
		}
		select {
		case <-ctx.Done():
		case <-g.wake:
		}
	}
}

// awaitQuiet keeps a slow attach out of the binding of ports. The kernel holds its lock on network devices, which
// ovs-vswitchd needs, for some 15 ms: with XDP for a host's first program, and with tcx for each.
func (g *Guard) awaitQuiet() {
	const quiet, longest = 20 * time.Millisecond, time.Second
	for range longest / quiet {
		time.Sleep(quiet)
		select {
		case <-g.wake:
			if g.hook == TCX {
				continue
			}
		default:
		}
		return
	}
}

func (g *Guard) nextIsFirst() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.devices) == 0
}

func (g *Guard) nextDirty() (string, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for device := range g.dirty {
		delete(g.dirty, device)
		return device, true
	}
	return "", false
}

// reconcile leaves the program on the device that has this name now if it is wanted, and on no other that had it.
func (g *Guard) reconcile(device string) {
	g.mu.Lock()
	_, wanted := g.wanted[device]
	a := g.devices[device]
	g.mu.Unlock()

	var (
		dev netlink.Link
		err error
	)
	if wanted {
		dev, err = netlink.LinkByName(device)
	}
	if a != nil && (dev == nil || placeOf(a.link) != place{g.hook, uint32(dev.Attrs().Index)}) {
		g.detach(device, a)
		a = nil
	}
	switch {
	case dev == nil:
	case a == nil:
		a, err = g.attach(dev)
	default:
		// An adopted link still runs the earlier process's program, whose ring buffer nobody reads.
		err = errors.Join(a.link.Update(g.program()), g.recount(a))
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	if a != nil {
		g.devices[device] = a
	}
	w, wanted := g.wanted[device] // Set and Remove may have been called meanwhile.
	switch {
	case !wanted:
		g.release(device)
	case err != nil:
		g.giveUp(device, err)
	case a != nil:
		g.enforce(device, a, w)
	}
}

// recount starts the counts afresh if the device was removed and set again before the program could be detached.
func (g *Guard) recount(a *attachment) error {
	g.tallyMu.Lock()
	defer g.tallyMu.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	if !a.released {
		return nil
	}
	a.released = false
	var tally xdpTally
	if err := g.objects.Tallies.Lookup(a.ifindex, &tally); err != nil {
		return err
	}
	g.retired.add(g.counts(a.ifindex))
	return g.objects.Tallies.Put(a.ifindex, xdpTally{Stamped: tally.Stamped})
}

// attach puts the program on a device, where it passes everything until the device has a lease.
func (g *Guard) attach(dev netlink.Link) (*attachment, error) {
	if !isTap(dev) && dev.Type() != "veth" {
		return nil, fmt.Errorf("it is neither a tap nor a veth (type %s)", dev.Type())
	}
	g.evict(uint32(dev.Attrs().Index))
	l, err := g.link(g.hook, dev.Attrs().Index)
	if err != nil {
		return nil, err
	}
	a := newAttachment(l, dev)
	if err := g.objects.Tallies.Put(a.ifindex, xdpTally{}); err != nil {
		return nil, errors.Join(fmt.Errorf("adding its counters: %w", err), l.Close())
	}
	if err := g.pins.pin(l, a.ifindex); err != nil {
		g.log.Warn().Err(err).Str("device", dev.Attrs().Name).Msg("the guard of this device will not outlive the daemon")
	}
	return a, nil
}

// evict detaches what holds an ifindex under another name: a device since renamed, or one whose index was reused.
func (g *Guard) evict(ifindex uint32) {
	g.mu.Lock()
	device, a := g.byIndex(ifindex)
	g.mu.Unlock()
	if a != nil {
		g.detach(device, a)
	}
}

// byIndex needs mu.
func (g *Guard) byIndex(ifindex uint32) (string, *attachment) {
	for device, a := range g.devices {
		if a.ifindex == ifindex {
			return device, a
		}
	}
	return "", nil
}

func (g *Guard) detach(device string, a *attachment) {
	g.tallyMu.Lock()
	g.mu.Lock()
	g.revoke(a)
	delete(g.devices, device)
	g.mu.Unlock()
	g.retired.add(g.counts(a.ifindex))
	g.forget(g.objects.Tallies.Delete(a.ifindex))
	g.tallyMu.Unlock()

	if err := dropLink(a.link); err != nil {
		g.log.Warn().Err(err).Str("device", device).Msg("cannot detach the guard")
	}
}

// dropLink detaches explicitly, because the kernel releases an unpinned link only some time later.
func dropLink(l link.Link) error { return errors.Join(l.Detach(), l.Unpin(), l.Close()) }

// giveUp records why a device has no guard, and says so once. It needs mu.
func (g *Guard) giveUp(device string, err error) {
	problem := err.Error()
	level := g.log.Info
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		// This is routine: routers and DHCP servers move their devices to other namespaces.
		problem, level = "there is no such device in the daemon's network namespace", g.log.Debug
	}
	if g.problems[device] != problem {
		g.problems[device] = problem
		level().Str("device", device).Str("reason", problem).Msg("device is left to OpenFlow, without the guard")
	}
}

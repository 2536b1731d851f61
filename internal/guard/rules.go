package guard

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// renewalsPerLease lets two renewals in a row be late without a lease running out.
const renewalsPerLease = 3

// sourceKeys returns the entries of the sources map that pass all that sources allow.
//
// A MAC passes under any tag. On a veth the outer tag may travel beside the frame, where XDP cannot see it, so
// there a VLAN that is open to every MAC opens the whole device. So does an open untagged port, which may send tags.
func sourceKeys(ifindex uint32, tagsVisible bool, sources []Source) map[xdpSource]struct{} {
	keys := make(map[xdpSource]struct{}, len(sources))
	for _, s := range sources {
		key := xdpSource{Ifindex: ifindex}
		switch {
		case !s.AnyMAC:
			key.Mac = s.MAC
		case tagsVisible:
			key.Vlan = s.VLAN
		}
		keys[key] = struct{}{}
	}
	return keys
}

// enforce brings an attached device's entries in line with w. If it cannot, the device passes everything. It needs mu.
func (g *Guard) enforce(device string, a *attachment, w wish) {
	err := g.writeSources(a, sourceKeys(a.ifindex, a.tap, w.sources))
	if err == nil {
		err = g.objects.Leases.Put(a.ifindex, g.newLease(w.plug))
	}
	if err != nil {
		g.revoke(a)
		g.giveUp(device, err)
		return
	}
	a.plug = w.plug
	delete(g.problems, device)
}

// writeSources adds before it deletes, so that a frame allowed both before and after is never dropped.
func (g *Guard) writeSources(a *attachment, keys map[xdpSource]struct{}) error {
	for key := range keys {
		if _, ok := a.keys[key]; ok {
			continue
		}
		if err := g.objects.Sources.Put(key, uint8(1)); errors.Is(err, unix.E2BIG) {
			return fmt.Errorf("the guard holds at most %d source addresses on a host", g.objects.Sources.MaxEntries())
		} else if err != nil {
			return fmt.Errorf("adding a source address: %w", err)
		}
		a.keys[key] = struct{}{}
	}
	for key := range a.keys {
		if _, ok := keys[key]; !ok {
			g.forget(g.objects.Sources.Delete(key))
			delete(a.keys, key)
		}
	}
	return nil
}

// revoke makes a device pass everything, and frees its sources. It needs mu.
func (g *Guard) revoke(a *attachment) {
	a.plug = 0
	g.forget(g.objects.Leases.Delete(a.ifindex))
	for key := range a.keys {
		g.forget(g.objects.Sources.Delete(key))
	}
	clear(a.keys)
}

// forget takes the result of deleting a map entry that may not exist.
func (g *Guard) forget(err error) {
	if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		g.log.Warn().Err(err).Msg("cannot delete an entry of the guard")
	}
}

func (g *Guard) newLease(plug uint64) xdpLease {
	lease := xdpLease{ExpiresNs: uint64(monotonic() + g.cfg.lease), Plug: plug}
	if g.cfg.MaxPacketsPerSecond != 0 {
		lease.IntervalNs = uint64(time.Second) / g.cfg.MaxPacketsPerSecond
	}
	return lease
}

// renewLeases extends the leases that this process granted, in one system call. Inherited ones run out unless their
// device is Set, since another agent may have changed the port in between.
func (g *Guard) renewLeases(ctx context.Context) {
	ticker := time.NewTicker(g.cfg.lease / renewalsPerLease)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			g.renew() // The next process gets a whole lease to start in.
			return
		case <-ticker.C:
			g.renew()
		}
	}
}

func (g *Guard) renew() {
	g.mu.Lock()
	defer g.mu.Unlock()
	var (
		indexes []uint32
		leases  []xdpLease
	)
	lease := g.newLease(0)
	for _, a := range g.devices {
		if lease.Plug = a.plug; a.plug != 0 {
			indexes, leases = append(indexes, a.ifindex), append(leases, lease)
		}
	}
	if len(indexes) == 0 {
		return
	}
	if _, err := g.objects.Leases.BatchUpdate(indexes, leases, nil); err != nil {
		g.log.Warn().Err(err).Msg("cannot renew the guard's leases; it passes every frame once they end")
	}
}

// monotonic reads the clock that the program reads.
func monotonic() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It fails only for a clock that does not exist.
	return time.Duration(now.Nano())
}

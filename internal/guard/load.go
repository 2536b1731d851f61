package guard

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
)

//go:generate ../../bin/bpf2go -target bpfel,bpfeb -type stamp xdp guard.c -- -Wall -Werror -mcpu=v1 -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu

// load prefers the pinned maps, then fresh pinned ones, then maps that end with the process.
func (g *Guard) load() error {
	var pinErr error
	if g.cfg.PinPath != "" {
		if g.pins, pinErr = openPins(g.cfg.PinPath); pinErr == nil {
			pinErr = g.loadPinned()
		}
		if pinErr == nil {
			return nil
		}
		// A guard that stayed pinned without being adopted would miss every change until its lease ended.
		pinErr = errors.Join(pinErr, g.pins.remove())
		g.pins = pins{}
	}
	if err := g.loadObjects(); err != nil {
		return err
	}
	if pinErr != nil {
		g.log.Info().Str("reason", pinErr.Error()).Msg("the guard is not pinned, so it will not outlive the daemon")
	}
	return nil
}

func (g *Guard) loadPinned() error {
	// Links without all of their maps run on maps that this process cannot reach.
	err := ebpf.ErrMapIncompatible
	if g.pins.has(xdpMapLeases, xdpMapSources, xdpMapTallies) {
		err = g.loadObjects()
	}
	if errors.Is(err, ebpf.ErrMapIncompatible) {
		if err = errors.Join(g.pins.remove(), g.pins.create()); err == nil {
			err = g.loadObjects()
		}
	}
	if err != nil {
		return err
	}
	if err := g.adopt(); err != nil {
		g.close()
		g.closed = false
		return fmt.Errorf("adopting the pinned guards: %w", err)
	}
	return nil
}

func (g *Guard) loadObjects() error {
	spec, err := loadXdp()
	if err != nil {
		return err
	}
	for _, m := range spec.Maps {
		if g.pins.dir != "" && m.Type != ebpf.RingBuf {
			m.Pinning = ebpf.PinByName
		}
	}
	return spec.LoadAndAssign(&g.objects, &ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: g.pins.dir}})
}

// adopt takes over the pinned links whose devices still exist, and deletes what the others left in the maps.
func (g *Guard) adopt() error {
	adopted := map[uint32]*attachment{}
	err := eachLink(g.pins.dir, func(l link.Link) error {
		dev, err := netlink.LinkByIndex(int(placeOf(l).ifindex))
		if err != nil {
			return dropLink(l)
		}
		a := newAttachment(l, dev)
		adopted[a.ifindex], g.devices[dev.Attrs().Name] = a, a
		return nil
	})
	if err != nil {
		return err
	}

	sources, err := mapKeys[xdpSource](g.objects.Sources)
	if err != nil {
		return err
	}
	for _, key := range sources {
		if a := adopted[key.Ifindex]; a != nil {
			a.keys[key] = struct{}{}
		} else {
			g.forget(g.objects.Sources.Delete(key))
		}
	}
	for _, m := range []*ebpf.Map{g.objects.Leases, g.objects.Tallies} {
		indexes, err := mapKeys[uint32](m)
		if err != nil {
			return err
		}
		for _, ifindex := range indexes {
			if adopted[ifindex] == nil {
				g.forget(m.Delete(ifindex))
			}
		}
	}
	return nil
}

func mapKeys[K comparable](m *ebpf.Map) ([]K, error) {
	var (
		keys  []K
		key   K
		value []byte
	)
	entries := m.Iterate()
	for entries.Next(&key, &value) {
		keys = append(keys, key)
	}
	return keys, entries.Err()
}

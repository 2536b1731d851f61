package service

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/rs/zerolog"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/fdb"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

// fdbRefresh is how often the entries are written again, since a NIC loses them when its driver is reloaded.
const fdbRefresh = 10 * time.Second

// FDB keeps the forwarding tables of the NICs that have SR-IOV ports.
type FDB struct {
	Log     zerolog.Logger
	Feature *fdb.Feature

	changes *events.Bus[fdb.Entry, bool]
}

// Start implements drive.Service.
func (s *FDB) Start(*drive.Driver) func(context.Context) {
	wake := make(chan struct{}, 1)
	s.changes = events.NewBus[fdb.Entry, bool](wake)
	return func(ctx context.Context) {
		// entries has those that are wanted, and with false those that have yet to be removed.
		entries, failing := map[fdb.Entry]bool{}, map[fdb.Entry]bool{}
		for refresh := time.Tick(fdbRefresh); ; {
			due := entries
			select {
			case <-ctx.Done():
				return
			case <-wake:
				due = s.changes.Take().Put
				maps.Copy(entries, due)
			case <-refresh:
			}
			for e, wanted := range due {
				err := writeFDB(e, wanted)
				switch {
				case err == nil && !wanted:
					delete(entries, e)
					delete(failing, e)
				case err == nil:
					delete(failing, e)
				case !failing[e]:
					failing[e] = true
					s.Log.Warn().Err(err).Str("device", e.Device).Stringer("mac", e.MAC).
						Msg("cannot update the NIC's forwarding table; its SR-IOV ports may not reach this MAC")
				}
			}
		}
	}
}

// Update implements drive.Service.
func (s *FDB) Update() {
	if changes := s.Feature.TakeChanges(); changes != nil {
		s.changes.Publish(events.Delta[fdb.Entry, bool]{Put: changes})
	}
}

// InSync implements drive.Service.
func (*FDB) InSync() {}

// writeFDB does what `bridge fdb add` or `bridge fdb del` does, and is content if there was nothing to do.
func writeFDB(e fdb.Entry, wanted bool) error {
	link, err := netlink.LinkByName(e.Device)
	if errors.As(err, new(netlink.LinkNotFoundError)) && !wanted {
		return nil
	} else if err != nil {
		return err
	}
	entry := &netlink.Neigh{
		LinkIndex: link.Attrs().Index, Family: unix.AF_BRIDGE, State: netlink.NUD_PERMANENT | netlink.NUD_NOARP,
		Flags: netlink.NTF_SELF, HardwareAddr: e.MAC[:],
	}
	write, idle := netlink.NeighDel, unix.ENOENT
	if wanted {
		write, idle = netlink.NeighAdd, unix.EEXIST
	}
	if err := write(entry); !errors.Is(err, idle) {
		return err
	}
	return nil
}

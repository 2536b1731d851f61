package service

import (
	"cmp"
	"context"
	"errors"
	"os/exec"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/hybrid"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// hybridRetry follows a failure of iptables, and hybridReview is how often ended connections give up their flows.
const hybridRetry, hybridReview = 5 * time.Second, time.Minute

// connections has the inherited connections of each device.
type connections = map[string][]firewall.Connection

// Hybrid takes over from Neutron's iptables_hybrid firewall, and does nothing on a host without its devices.
type Hybrid struct {
	// likeIPTables keeps the kernel ready for that firewall's return.
	likeIPTables bool
	log          zerolog.Logger
	firewall     *firewall.Feature
	// devices has the port id of each hybrid port's device.
	devices *graph.Offers[string, string]

	// found is set by Admit, before the service starts.
	found connections

	// failure is that of the last attempt to retire the rules.
	failure atomic.Pointer[error]

	driver *drive.Driver
	// filtering says that OpenFlow has come to filter every port.
	filtering bool
	plugged   *events.Bus[struct{}, hybrid.Plugs]
}

// NewHybrid returns the service, and has h tell it of the hybrid ports' devices.
func NewHybrid(h *wish.Host, f *firewall.Feature, likeIPTables bool, log zerolog.Logger) *Hybrid {
	s := &Hybrid{likeIPTables: likeIPTables, log: log, firewall: f, devices: graph.NewOffers[string, string](h.Graph).Tracked()}
	h.Hooks.Device = append(h.Hooks.Device, func(v *wish.View, d wish.Device) (taken bool) {
		if hybrid.IsDevice(d.Name) {
			s.devices.Offer(v, d.Name, d.ExternalIDs["iface-id"])
		}
		return false
	})
	return s
}

// Admit reads the connections that must be in the very first flows.
func (s *Hybrid) Admit(ctx context.Context, db monitor.Update) {
	for _, i := range db.Interfaces.Put {
		if hybrid.IsDevice(i.Name) {
			var err error
			if s.found, err = readConnections(ctx); err != nil {
				s.log.Warn().Err(err).Msg("cannot read the hybrid ports' connections; one whose server speaks first may stall")
			}
			return
		}
	}
}

// Start implements drive.Service.
func (s *Hybrid) Start(d *drive.Driver) func(context.Context) {
	wake := make(chan struct{}, 1)
	s.driver, s.plugged = d, events.NewBus[struct{}, hybrid.Plugs](wake)
	s.inherit(s.found)
	return func(ctx context.Context) {
		var devices hybrid.Plugs
		var retry, review <-chan time.Time
		for first := true; ; {
			select {
			case <-ctx.Done():
				return
			case <-review:
				review = s.review(ctx, false)
				continue
			case <-wake:
				if now, changed := s.plugged.Take().Put[struct{}{}]; changed {
					devices = now
				}
			case <-retry:
			}
			if first && s.found != nil {
				review = s.review(ctx, true) // More connections began while the bridge was held.
			}
			first, retry = false, nil
			if err := s.retire(ctx, devices); errors.Is(err, exec.ErrNotFound) {
				s.log.Warn().Err(err).Msg("without iptables, any rules that Neutron's agent left there stay in force")
				return
			} else if err != nil && ctx.Err() == nil {
				s.log.Error().Err(err).Msg("cannot update iptables; rules that Neutron's agent left there may still drop packets")
				retry = time.After(hybridRetry)
			}
		}
	}
}

// Update lets iptables go only once the switch has acknowledged the flows of every port that was working.
func (s *Hybrid) Update() {
	bridge := s.driver.Host.Integration
	s.filtering = s.filtering || s.driver.BridgeStatus(bridge.Name).State == drive.InSync && bridge.Awaited.Len() == 0
	if s.filtering && len(s.devices.TakeChanged()) > 0 {
		plugs := hybrid.Plugs{}
		for device := range s.devices.Keys() {
			plugs[device], _ = s.devices.One(device)
		}
		s.plugged.Put(struct{}{}, plugs)
	}
}

// InSync implements drive.Service.
func (*Hybrid) InSync() {}

// Status counts the hybrid ports and their inherited connections, and says why iptables could not be updated.
func (s *Hybrid) Status() (ports, inherited int, problem string) {
	for _, list := range s.firewall.Inherited.Peek() {
		inherited += len(list)
	}
	if err := s.failure.Load(); err != nil && *err != nil {
		problem = (*err).Error()
	}
	return s.devices.Len(), inherited, problem
}

func (s *Hybrid) retire(ctx context.Context, devices hybrid.Plugs) error {
	tables, err := hybrid.Read(ctx)
	if err == nil {
		err = tables.Retire(ctx, devices, s.likeIPTables)
	}
	s.failure.Store(&err)
	if err == nil && tables.Filtering() {
		s.log.Info().Int("ports", len(devices)).Msg("removed the iptables rules of Neutron's agent; OpenFlow filters its ports")
	}
	return err
}

// review gives the firewall the kernel's connections: all of them, or only those that it has already. It returns when to
// do so again.
func (s *Hybrid) review(ctx context.Context, all bool) <-chan time.Time {
	now, err := readConnections(ctx)
	if err != nil {
		return time.After(hybridReview)
	}
	left := 0
	for device, list := range now {
		if !all {
			now[device] = slices.DeleteFunc(list, func(c firewall.Connection) bool {
				_, had := slices.BinarySearchFunc(s.found[device], c, compareConnections)
				return !had
			})
		}
		left += len(now[device])
	}
	s.found = now
	if s.driver.Ask(ctx, func() { s.inherit(now) }) == nil {
		select {
		case s.driver.Wake() <- struct{}{}:
		default:
		}
	}
	if left == 0 {
		return nil
	}
	return time.After(hybridReview)
}

func (s *Hybrid) inherit(all connections) {
	s.firewall.Inherited.Apply(events.Delta[string, []firewall.Connection]{Snapshot: true, Put: all})
}

// readConnections returns each device's connections in order.
func readConnections(ctx context.Context) (connections, error) {
	tables, err := hybrid.Read(ctx)
	if err != nil {
		return nil, err
	}
	tracked, err := hybrid.Connections(tables.Zones())
	all := connections{}
	for device, list := range tracked {
		for _, c := range list {
			all[device] = append(all[device], firewall.Connection(c))
		}
		slices.SortFunc(all[device], compareConnections)
	}
	return all, err
}

func compareConnections(a, b firewall.Connection) int {
	return cmp.Or(cmp.Compare(a.Protocol, b.Protocol), a.Client.Compare(b.Client), a.Server.Compare(b.Server))
}

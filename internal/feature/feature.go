// Package feature lists the features. Each is a package below this one, with its reconcilers, its flows and its
// tests. A feature does no I/O, reads no clock, and imports no other feature.
package feature

import (
	"fmt"

	"github.com/ovsagentd/ovsagentd/internal/feature/advert"
	"github.com/ovsagentd/ovsagentd/internal/feature/antispoof"
	"github.com/ovsagentd/ovsagentd/internal/feature/bridge"
	"github.com/ovsagentd/ovsagentd/internal/feature/device"
	"github.com/ovsagentd/ovsagentd/internal/feature/dhcp"
	"github.com/ovsagentd/ovsagentd/internal/feature/doubt"
	"github.com/ovsagentd/ovsagentd/internal/feature/dvr"
	"github.com/ovsagentd/ovsagentd/internal/feature/fdb"
	"github.com/ovsagentd/ovsagentd/internal/feature/firewall"
	"github.com/ovsagentd/ovsagentd/internal/feature/firewalllog"
	"github.com/ovsagentd/ovsagentd/internal/feature/guard"
	"github.com/ovsagentd/ovsagentd/internal/feature/hold"
	"github.com/ovsagentd/ovsagentd/internal/feature/igmp"
	"github.com/ovsagentd/ovsagentd/internal/feature/l2"
	"github.com/ovsagentd/ovsagentd/internal/feature/limits"
	"github.com/ovsagentd/ovsagentd/internal/feature/metadata"
	"github.com/ovsagentd/ovsagentd/internal/feature/migration"
	"github.com/ovsagentd/ovsagentd/internal/feature/names"
	"github.com/ovsagentd/ovsagentd/internal/feature/outside"
	"github.com/ovsagentd/ovsagentd/internal/feature/provider"
	"github.com/ovsagentd/ovsagentd/internal/feature/qos"
	"github.com/ovsagentd/ovsagentd/internal/feature/router"
	"github.com/ovsagentd/ovsagentd/internal/feature/solicit"
	"github.com/ovsagentd/ovsagentd/internal/feature/tally"
	"github.com/ovsagentd/ovsagentd/internal/feature/trunk"
	"github.com/ovsagentd/ovsagentd/internal/feature/tunnel"
	"github.com/ovsagentd/ovsagentd/internal/feature/warm"
	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options has each feature's settings.
type Options struct {
	Bridge    bridge.Options
	L2        l2.Options
	Antispoof antispoof.Options
	Firewall  firewall.Options
	Provider  provider.Options
	Tunnel    tunnel.Options
	Trunk     trunk.Options
	QoS       qos.Options
	DHCP      dhcp.Options
	IGMP      igmp.Options
	Guard     guard.Options
	Doubt     doubt.Options
	Device    device.Options
	Limits    limits.Options
	FDB       fdb.Options
	Router    router.Options
	Metadata  guest.Metadata

	FirewallLog firewalllog.Options
	Tally       tally.Options
}

// Unserved returns why a host with these options cannot carry a segment, or nothing if it can.
func (o Options) Unserved(s transport.Segment) string {
	switch s.Type {
	case transport.Local:
		return ""
	case transport.VXLAN, transport.Geneve, transport.GRE:
		return o.Tunnel.Unserved(s)
	case transport.VLAN, transport.Flat:
		return o.Provider.Unserved(s)
	}
	return fmt.Sprintf("network type %q is not supported", s.Type)
}

// Set has the features that the agent asks questions of.
type Set struct {
	L2       *l2.Feature
	Firewall *firewall.Feature
	Tunnel   *tunnel.Feature
	IGMP     *igmp.Feature
	Guard    *guard.Feature
	Device   *device.Feature
	Limits   *limits.Feature
	FDB      *fdb.Feature

	Migration *migration.Feature
	Router    *router.Feature
	Outside   *outside.Feature
	Advert    *advert.Feature
	Names     *names.Feature
	Metadata  *metadata.Feature

	FirewallLog *firewalllog.Feature
}

// Register adds every feature to h. The order is that of their hooks, and of the side bridges.
func Register(h *wish.Host, o Options) Set {
	var s Set
	o.L2.Unserved = o.Unserved
	o.DHCP.Server.Metadata = o.Metadata
	o.IGMP.FilterMulticast = o.Firewall.FilterMulticast
	bridge.Register(h, o.Bridge)
	s.L2 = l2.Register(h, o.L2)
	antispoof.Register(h, o.Antispoof)
	s.Firewall = firewall.Register(h, o.Firewall)
	s.FirewallLog = firewalllog.Register(h, o.FirewallLog, firewalllog.Firewall{Question: s.Firewall.Question, Openings: firewall.Openings()})
	qos.Register(h, o.QoS)
	provider.Register(h, o.Provider)
	s.Tunnel = tunnel.Register(h, o.Tunnel)
	solicit.Register(h, solicit.Options{KnowsBorrowers: o.Tunnel.ARPResponder})
	trunk.Register(h, o.Trunk)
	dhcp.Register(h, o.DHCP)
	dvr.Register(h)
	s.Router = router.Register(h, o.Router)
	s.Outside = outside.Register(h, outside.Options(o.Router))
	s.Advert, s.Names, s.Metadata = advert.Register(h), names.Register(h), metadata.Register(h, o.Metadata)
	s.IGMP = igmp.Register(h, o.IGMP)
	s.Guard = guard.Register(h, o.Guard)
	s.Device = device.Register(h, o.Device)
	s.Limits = limits.Register(h, o.Limits)
	s.FDB = fdb.Register(h, o.FDB)
	s.Migration = migration.Register(h)
	tally.Register(h, o.Tally)
	doubt.Register(h, o.Doubt)
	warm.Register(h)
	hold.Register(h)
	h.Integration.Layout.CloseHooks()
	return s
}

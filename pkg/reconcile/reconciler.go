package reconcile

import (
	"maps"
	"math"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/dhcp"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Ranges of the pools. Meters stay clear of the low numbers that Neutron's agent uses, and queues of the numbers
// that Linux's HTB cannot have.
const (
	lastVLAN   = 4094
	firstMeter = 1 << 15
	lastMeter  = 1<<16 - 1
	lastQueue  = 0xefff
)

// reconciler holds every fact and every kind of owner. Its methods that take a view are the reconcilers: they do no
// I/O and read no clock.
type reconciler struct {
	graph
	cfg     Config
	options pipeline.Options
	dhcp    dhcp.Options

	// integration, tunnel (nil without tunnels) and physical (by physical network) are the managed bridges.
	integration, tunnel *link
	physical            map[string]*link

	// Facts from outside.
	scopes  *scopes
	devices *table[string, device]
	bridges *table[string, monitor.Bridge]
	system  *table[struct{}, monitor.System]
	links   *table[*link, linkState]
	// legacy is what was on the switch at the start. It never changes once the port owners run.
	legacy legacy
	// carrying says that br-int has been taken over with live traffic, and the side bridges not yet. swept says that the
	// inherited numbers which nobody claimed have been given up.
	carrying, swept bool

	vlans, meterIDs, queueIDs, conjunctions *pool

	ports    *derived[string, struct{}]
	stages   *derived[string, stage]
	segments *derived[segmentKey, segment]
	remotes  *derived[remoteKey, struct{}]
	profiles *derived[profileKey, profile]
	groups   *derived[string, group]
	sets     *derived[setKey, bool]
	policies *derived[string, policy]
	leases   *derived[string, string]
	shapers  *derived[*link, string]

	groupReports *derived[string, struct{}]

	// What owners tell each other.
	plugs      *offers[string, device]            // By port: the devices that claim to be it.
	wires      *offers[transport.Segment, string] // The networks that want each segment.
	trunks     *offers[string, trunkPatches]      // By tbr- bridge.
	nics       *offers[*link, device]
	guarantees *offers[*link, guarantee]
	qosUsers   *offers[string, struct{}] // By QoS row.

	// What owners tell the engine.
	missing        *offers[need, string]
	meters         *offers[uint32, flows.Meter]
	reports        *offers[string, portReport]
	trunkStates    *offers[string, transport.TrunkStatus]
	groupRevisions *offers[string, uint64]
	senders        *offers[string, sender] // By device.
	dhcpClients    *offers[pipeline.Key, dhcpClient]
}

// need is a kind of data without which a bridge that was found with flows must stay as it is.
type need uint8

const (
	needPorts need = iota
	needTunnels
	// needStaging is the data of ports that are not plugged. Waiting for it only spares the switch needless writes.
	needStaging
)

func newReconciler(cfg Config) *reconciler {
	r := &reconciler{cfg: cfg, physical: map[string]*link{}}
	d := cfg.DHCP
	r.dhcp = dhcp.Options{
		ServerMAC: d.ServerMAC, Lease: d.Lease, Renewal: d.Renewal, Rebinding: d.Rebinding, Domain: d.Domain, IPv6: d.IPv6,
	}
	r.options = pipeline.Options{
		Ethertypes: cfg.Firewall.Ethertypes, FilterMulticast: cfg.Firewall.FilterMulticast, IGMPSnooping: cfg.IGMP.Snooping,
	}
	r.integration = &link{name: cfg.IntegrationBridge}
	if len(cfg.Tunnels.Types) > 0 {
		r.tunnel = &link{name: cfg.TunnelBridge, near: cfg.PatchToTunnel, far: cfg.PatchToIntegration}
	}
	for network, bridge := range cfg.BridgeMappings {
		r.physical[network] = &link{name: bridge, near: patchName("int-", bridge), far: patchName("phy-", bridge)}
	}

	g := &r.graph
	r.scopes = &scopes{g: g, watches: map[transport.Scope]*watch{}}
	r.devices, r.bridges = newTable[string, device](g), newTable[string, monitor.Bridge](g)
	r.system, r.links = newTable[struct{}, monitor.System](g), newTable[*link, linkState](g)

	r.vlans, r.queueIDs = newPool(g, 1, lastVLAN, lastVLAN), newPool(g, 1, lastQueue, lastQueue)
	r.meterIDs = newPool(g, firstMeter, lastMeter, lastMeter-firstMeter+1)
	r.conjunctions = newPool(g, 1, math.MaxUint32, pipeline.MaxGroups)

	r.ports = newDerived(g, "plug of port", r.reconcilePort)
	r.stages = newDerived(g, "addresses of port", r.reconcileStage)
	r.segments = newDerived(g, "network", r.reconcileSegment)
	r.remotes = newDerived(g, "endpoints of network", r.reconcileRemote)
	r.profiles = newDerived(g, "ports in security groups", r.reconcileProfile)
	r.groups = newDerived(g, "security group", r.reconcileGroup)
	r.sets = newDerived(g, "rules naming", r.reconcileSet)
	r.policies = newDerived(g, "QoS of port", r.reconcilePolicy)
	r.leases = newDerived(g, "DHCP of port", r.reconcileDHCP)
	r.shapers = newDerived(g, "queues of bridge", r.reconcileShaper)
	r.groupReports = newDerived(g, "status of security group", r.reconcileGroupReport)

	r.plugs, r.wires = newOffers[string, device](g), newOffers[transport.Segment, string](g)
	r.trunks, r.qosUsers = newOffers[string, trunkPatches](g), newOffers[string, struct{}](g)
	r.nics, r.guarantees = newOffers[*link, device](g), newOffers[*link, guarantee](g)

	r.missing = newOffers[need, string](g)
	r.meters = newOffers[uint32, flows.Meter](g).tracked()
	r.reports = newOffers[string, portReport](g).tracked()
	r.trunkStates = newOffers[string, transport.TrunkStatus](g).tracked()
	r.groupRevisions = newOffers[string, uint64](g).tracked()
	r.senders = newOffers[string, sender](g).tracked()
	r.dhcpClients = newOffers[pipeline.Key, dhcpClient](g).tracked()
	return r
}

// sides returns the bridges that are patched to br-int.
func (r *reconciler) sides() []*link {
	var sides []*link
	for _, network := range slices.Sorted(maps.Keys(r.physical)) {
		sides = append(sides, r.physical[network])
	}
	if r.tunnel != nil {
		sides = append(sides, r.tunnel)
	}
	return sides
}

func (r *reconciler) pools() []*pool { return []*pool{r.vlans, r.meterIDs, r.queueIDs, r.conjunctions} }

// startBridges starts the owners that make and join the bridges.
func (r *reconciler) startBridges() {
	r.start("bridge", r.integration.name, r.reconcileIntegration).essential = true
	for _, side := range r.sides() {
		r.start("bridge", side.name, func(v *view) { r.reconcileSide(v, side) }).essential = true
	}
	for _, kind := range r.cfg.Tunnels.Types {
		r.start("tunnel port", string(kind), func(v *view) { r.reconcileTunnelPort(v, kind) })
	}
}

// startPorts starts everything else. The pools must have their inherited numbers by now.
func (r *reconciler) startPorts() {
	r.start("interfaces", "", func(v *view) { r.devices.forEach(v, "interface", r.reconcileDevice) })
	r.start("host", "", r.reconcileHost)
	r.start("QoS rows", "", r.reconcileQoSRows)
}

func hostScope() transport.Scope { return transport.Scope{Kind: transport.HostScope} }

func (r *reconciler) reconcileHost(v *view) {
	w := r.scopes.read(v, hostScope())
	if !w.known {
		r.missing.offer(v, needPorts, "this host's bindings")
	}
	w.records.forEach(v, "host", func(v *view, record transport.Record) {
		switch record := record.(type) {
		case transport.Binding:
			r.ports.get(v, record.Port)
		case transport.Peer:
			if r.reaches(record.Addr) {
				v.install(r.tunnel, pipeline.Peer(record.Addr)...)
			}
		case transport.RouterMAC:
			r.reconcileRouterMAC(v, record)
		}
	})
}

// reconcileDevice gives an interface its meaning.
func (r *reconciler) reconcileDevice(v *view, d device) {
	if d.Port.QoS != "" {
		r.qosUsers.offer(v, d.Port.QoS, struct{}{})
	}
	side := slices.IndexFunc(r.sides(), func(l *link) bool { return l.name == d.Bridge })
	switch {
	case r.cfg.TrunkBridges && isTrunkBridge(d.Bridge):
		r.reconcileTrunkDevice(v, d)
	case side >= 0 && r.sides()[side] == r.tunnel:
		r.reconcileStrayTunnel(v, d)
	case side >= 0:
		if d.isSystem() {
			r.nics.offer(v, r.sides()[side], d)
		}
	case d.portID() == "":
		if _, bound := boundTo(d.Port); d.Bridge == r.integration.name && (bound || d.ExternalIDs[installedKey] != "") &&
			r.links.at(v, r.integration).up {
			r.markClosed(v, d) // It used to be a port.
		}
	case d.Bridge == r.integration.name || r.isAncillary(v, d.Bridge):
		r.plugs.offer(v, d.portID(), d)
		r.ports.get(v, d.portID())
		r.dropOrphanPatch(v, d)
	}
}

// isAncillary reports whether the ports of a bridge that is not ours are reported up and down, and otherwise left alone.
func (r *reconciler) isAncillary(v *view, bridge string) bool {
	return r.bridges.at(v, bridge).ExternalIDs["bridge-id"] == bridge
}

func (r *reconciler) pool(kind pipeline.Pool) *pool {
	return [...]*pool{pipeline.VLANs: r.vlans, pipeline.Meters: r.meterIDs, pipeline.Queues: r.queueIDs}[kind]
}

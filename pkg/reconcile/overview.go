package reconcile

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/feature/metadata"
	"github.com/ovsagentd/ovsagentd/internal/feature/names"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// RouterStatus is a router that this host routes for.
type RouterStatus struct {
	ID string `json:"id"`
	// Problem says what it lacks here.
	Problem     string       `json:"problem,omitempty"`
	Networks    int          `json:"networks"`
	External    string       `json:"external,omitempty"`
	ExternalIPs []netip.Addr `json:"external_ips,omitempty"`
	// GatewayHosts may be its gateway, in order of preference. Candidate says that this host is among them.
	GatewayHosts []string `json:"gateway_hosts,omitempty"`
	Candidate    bool     `json:"candidate"`
	// Gateway is the one that is now. Only a Candidate knows, and to that an empty one means that there is none.
	Gateway string `json:"gateway,omitempty"`
	// FloatingIPs counts those that this host answers for, and SNATConnections what it masquerades.
	FloatingIPs     int `json:"floating_ips"`
	SNATConnections int `json:"snat_connections"`
}

// GuestServices counts the open ports that each of the agent's services answers.
type GuestServices struct {
	DNS            int `json:"dns"`
	Metadata       int `json:"metadata"`
	Advertisements int `json:"advertisements"`
}

// Migrations names the ports that are migrating to this host, and from it.
type Migrations struct {
	Arriving []string `json:"arriving,omitempty"`
	Leaving  []string `json:"leaving,omitempty"`
}

// PoolDevices counts the pool's devices of one kind: "veth", "tap" or "open-tap".
type PoolDevices struct {
	Attached int `json:"attached"`
	// Unattached ones are ready, or on their way back from a release.
	Unattached int `json:"unattached"`
}

// Budgets is how much of the host's shared resources is in use. Connections are counted every 30 s, and only while they
// are limited.
type Budgets struct {
	// FlowsPerPort is the limit, or zero. OverBudget names the ports whose groups need more.
	FlowsPerPort int      `json:"flows_per_port"`
	OverBudget   []string `json:"over_budget,omitempty"`
	// ConnectionsPerNetwork is the limit in force, or zero.
	ConnectionsPerNetwork int `json:"connections_per_network"`
	Connections           int `json:"connections"`
	// Fullest is the network or router with the most connections, such as "network front".
	Fullest            string `json:"fullest,omitempty"`
	FullestConnections int    `json:"fullest_connections"`
	// FragmentsBarred names the traffic whose fragments are dropped for holding too many incomplete datagrams.
	FragmentsBarred []string `json:"fragments_barred,omitempty"`
}

// HybridStatus is about the ports that are plugged for Neutron's iptables_hybrid firewall.
type HybridStatus struct {
	Ports int `json:"ports"`
	// Inherited counts the connections from before the takeover that still have flows of their own.
	Inherited int `json:"inherited_connections"`
	// Problem says why iptables rules of Neutron's agent may still be in force.
	Problem string `json:"problem,omitempty"`
}

// addOverview fills in what the features have to say. It asks the switch nothing.
func (a *Agent) addOverview(s *Status) {
	h := a.host
	s.RetainedPorts, s.GuardOff = h.RetainedPorts.Len(), a.guard.WhyOff
	if a.guard.Program != nil {
		s.GuardHook = string(a.guard.Program.Hook())
	}
	s.Routers, s.Budgets, s.Pool = a.routerStatuses(), a.budgets(), map[string]PoolDevices{}
	for id, p := range h.Prepared.All() {
		if p.Record.Arriving != 0 {
			s.Migrations.Arriving = append(s.Migrations.Arriving, id)
		} else if p.Record.Leaving {
			s.Migrations.Leaving = append(s.Migrations.Leaving, id)
		}
		if a.features.Firewall.IsOverBudget(p.Condition) {
			s.Budgets.OverBudget = append(s.Budgets.OverBudget, id)
		}
	}
	for _, ids := range [][]string{s.Migrations.Arriving, s.Migrations.Leaving, s.Budgets.OverBudget} {
		slices.Sort(ids)
	}
	s.Services.Advertisements = a.features.Advert.Listeners.Len()
	for request := range h.Responders.Keys() {
		switch request.Table {
		case names.Table:
			s.Services.DNS++
		case metadata.Table:
			s.Services.Metadata++
		}
	}
	for _, d := range h.Devices.Peek() {
		if kind := d.ExternalIDs[stored.PoolKey]; kind != "" {
			devices := s.Pool[kind]
			if d.PortID() != "" {
				devices.Attached++
			} else {
				devices.Unattached++
			}
			s.Pool[kind] = devices
		}
	}
	if a.hybrid != nil {
		s.Hybrid.Ports, s.Hybrid.Inherited, s.Hybrid.Problem = a.hybrid.Status()
	}
	c, dns := &s.Counts, &a.resolver.Counts
	c.DNSAnswered, c.DNSForwarded, c.DNSRefused, c.DNSFailed = dns.Answered.Load(), dns.Forwarded.Load(), dns.Refused.Load(), dns.Failed.Load()
	c.MetadataAnswered, c.GatewayChanges = a.metadata.Answered.Load(), a.routers.Changes.Load()
}

func (a *Agent) routerStatuses() []RouterStatus {
	all, outside, usage := []RouterStatus{}, a.features.Outside, a.limits.Usage()
	asHost, asGateway, masqueraded := map[pipeline.Key]int{}, map[pipeline.Key]int{}, map[string]int{}
	for addr := range outside.Announced.Keys() {
		if announced, _ := outside.Announced.One(addr); announced.MAC == outside.HostMAC {
			asHost[announced.Router]++
		} else {
			asGateway[announced.Router]++
		}
	}
	for zone := range outside.Masquerades.Keys() {
		router, _ := outside.Masquerades.One(zone)
		masqueraded[router] += usage[zone].Count
	}
	for id, state := range a.features.Router.States() {
		r, key := a.routerStatus(id, state), pipeline.RouterKey(id)
		r.FloatingIPs, r.SNATConnections = asHost[key], masqueraded[id]
		if r.Gateway == a.cfg.Host {
			r.FloatingIPs += max(asGateway[key]-len(r.ExternalIPs), 0)
		}
		all = append(all, r)
	}
	slices.SortFunc(all, func(a, b RouterStatus) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// routerStatus leaves out the counts.
func (a *Agent) routerStatus(id string, state wish.Condition) RouterStatus {
	s := RouterStatus{ID: id, Problem: state.Reason}
	for _, r := range recordsOf[transport.Router](a.host.Scopes.Peek(), transport.RouterScope, id) {
		s.Networks, s.External, s.ExternalIPs, s.GatewayHosts = len(r.Networks), r.External, r.ExternalIPs, r.Hosts
	}
	if _, s.Candidate = a.features.Outside.Seats.One(pipeline.RouterKey(id)); s.Candidate {
		s.Gateway = a.routers.GatewayOf(id, s.GatewayHosts)
	}
	return s
}

func (a *Agent) budgets() Budgets {
	b, usage := Budgets{FlowsPerPort: a.cfg.Limits.FlowsPerPort}, a.limits.Usage()
	networks := map[pipeline.VLAN]string{}
	count := func(zone pipeline.VLAN, kind, id string) {
		u := usage[zone]
		b.Connections, b.ConnectionsPerNetwork = b.Connections+u.Count, max(b.ConnectionsPerNetwork, u.Limit)
		if u.Count > b.FullestConnections || u.Count > 0 && u.Count == b.FullestConnections && kind+id < b.Fullest {
			b.Fullest, b.FullestConnections = kind+id, u.Count
		}
	}
	for _, s := range a.host.Segments.All() {
		networks[s.VLAN] = s.Network
		count(s.VLAN, "network ", s.Network)
	}
	for zone := range a.features.Outside.Masquerades.Keys() {
		router, _ := a.features.Outside.Masquerades.One(zone)
		count(zone, "router ", router)
	}
	for _, holder := range a.features.Limits.Fragments.Peek()[struct{}{}].Barred {
		text := holder.String()
		if network := networks[holder.Zone]; network != "" {
			text = fmt.Sprintf("%s (network %s)", text, network)
		}
		b.FragmentsBarred = append(b.FragmentsBarred, text)
	}
	return b
}

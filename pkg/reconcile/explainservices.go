package reconcile

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/connections"
	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/metadata"
	"github.com/ovsagentd/ovsagentd/internal/feature/names"
	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/internal/hybrid"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
)

// Surroundings is what a port has besides its network and groups. The texts are in words, and empty where they do not apply.
type Surroundings struct {
	Router      *RouterStatus `json:"router,omitempty"`
	FloatingIPs []FloatingIP  `json:"floating_ips,omitempty"`
	// DNSName is what the built-in resolver calls it, and Metadata where its guest is served.
	DNSName        string     `json:"dns_name,omitempty"`
	Metadata       netip.Addr `json:"metadata,omitzero"`
	Advertisements []string   `json:"advertisements,omitempty"`
	Migration      string     `json:"migration,omitempty"`
	Pool           string     `json:"pool,omitempty"`
	Hybrid         string     `json:"hybrid,omitempty"`
	// GroupFlows is what its security groups cost, of FlowsPerPort. A limit of zero is none.
	GroupFlows   int `json:"group_flows,omitempty"`
	FlowsPerPort int `json:"flows_per_port,omitempty"`
	// NetworkConnections is how many its network has on this host now, of ConnectionsPerNetwork.
	NetworkConnections    int `json:"network_connections,omitempty"`
	ConnectionsPerNetwork int `json:"connections_per_network,omitempty"`
}

// FloatingIP is one of a port's floating IPs.
type FloatingIP struct {
	ID      string     `json:"id"`
	Address netip.Addr `json:"address"`
	Fixed   netip.Addr `json:"fixed_address"`
	// Here says that the port's own host serves it. Otherwise the router's gateway does.
	Here bool `json:"served_here"`
}

// surroundingsOf runs on the driver's goroutine.
func (a *Agent) surroundingsOf(state *drive.PortState, p wish.Port) (s Surroundings) {
	r, key := p.Record, pipeline.PortKey(state.Status.ID)
	for _, router := range a.routerStatuses() {
		if router.ID == p.Network.Router {
			s.Router = &router
		}
	}
	if _, served := a.host.Responders.One(wish.Request{Table: names.Table, Port: key}); served {
		s.DNSName = guest.Hostname(r.Guest.Hostname, r.ID, r.IPs) + "." + p.Network.Domain
	}
	if _, served := a.host.Responders.One(wish.Request{Table: metadata.Table, Port: key}); served {
		s.Metadata = a.cfg.Routing.MetadataAddress
	}
	listener, _ := a.features.Advert.Listeners.One(key)
	for _, subnet := range listener.Network.Subnets {
		if subnet.IPv6Mode != "" {
			s.Advertisements = append(s.Advertisements, fmt.Sprintf("%s (%s)", subnet.CIDR, subnet.IPv6Mode))
		}
	}
	switch {
	case r.Arriving != 0 && state.Status.Arrived == r.Arriving:
		s.Migration = "its guest has arrived on this host, and the move has yet to be completed"
	case r.Arriving != 0:
		s.Migration = "it is coming to this host, and gets no frame here until its guest has sent one"
	case r.Leaving:
		s.Migration = "it is leaving this host, and its traffic follows once its guest sends a frame on the other"
	}
	s.Pool = describeAttachment(a.host.Devices.Peek()[state.Device])
	if a.hybrid != nil && hybrid.IsDevice(state.Device) {
		s.Hybrid = fmt.Sprintf("plugged through a Linux bridge, and filtered by OpenFlow; %d connections are from before the takeover",
			len(a.features.Firewall.Inherited.Peek()[state.Device]))
	}
	if p.Wire.Filtered || a.features.Firewall.IsOverBudget(p.Condition) {
		s.GroupFlows, s.FlowsPerPort = a.features.Firewall.Cost(r.Groups), a.cfg.Limits.FlowsPerPort
	}
	return s
}

func describeAttachment(d wish.Device) string {
	if !stored.IsPooled(d.Interface) {
		return ""
	}
	var to struct{ Netns, Owner string }
	_ = json.Unmarshal([]byte(d.ExternalIDs[stored.AttachmentKey]), &to) // The kind alone is worth saying.
	text := "attached to a " + d.ExternalIDs[stored.PoolKey] + " of the pool"
	if to.Netns != "" {
		text += ", in namespace " + to.Netns
	}
	if to.Owner != "" {
		text += ", for " + to.Owner
	}
	return text
}

// lookAround adds to an explanation what takes I/O, as far as that answers.
func (a *Agent) lookAround(ctx context.Context, x *Explanation, p wish.Port) {
	if x.Router != nil && x.Router.External != "" {
		x.FloatingIPs = a.floatingIPsOf(ctx, p)
	}
	if !p.IsUp() || x.CounterProblem != "" {
		return
	}
	if connections.Untracked(p.Wire) == "" {
		usage, _ := a.cfg.datapath().Usage(ctx)
		x.NetworkConnections, x.ConnectionsPerNetwork = usage[p.Wire.VLAN].Count, usage[p.Wire.VLAN].Limit
	}
	ports, _ := a.CountPorts(ctx)
	if i := slices.IndexFunc(ports, func(c PortCounts) bool { return c.Port == x.ID }); i >= 0 {
		c := ports[i]
		x.Counters["passed_out"], x.Counters["passed_in"] = c.Sent.Packets, c.Received.Packets
		for cause, n := range c.Dropped {
			x.Counters["dropped_"+string(cause)] = n
		}
	}
}

func (a *Agent) floatingIPsOf(ctx context.Context, p wish.Port) (all []FloatingIP) {
	directory, _, err := a.directoryOf(ctx, p)
	if err != nil {
		return nil
	}
	_ = a.driver.Ask(ctx, func() { // Then there are none to show.
		here, feature, router := map[netip.Addr]bool{}, a.features.Outside, pipeline.RouterKey(directory.Router.ID)
		for addr := range feature.Announced.Keys() {
			if announced, _ := feature.Announced.One(addr); announced.MAC == feature.HostMAC && announced.Router == router {
				here[addr.Addr] = true
			}
		}
		for _, f := range directory.FloatingIPs {
			if f.Port == p.Record.ID {
				all = append(all, FloatingIP{f.ID, f.Addr, f.Fixed, here[f.Addr]})
			}
		}
	})
	slices.SortFunc(all, func(a, b FloatingIP) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

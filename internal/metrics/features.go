package metrics

import "github.com/ovsagentd/ovsagentd/internal/admin"

// routers names a router only on its gateway hosts, so that a cloud has few such series for each.
func (out samples) routers(s admin.Status) {
	var floating, masqueraded, lacking int
	for _, r := range s.Routers {
		floating, masqueraded = floating+r.FloatingIPs, masqueraded+r.SNATConnections
		if r.Problem != "" {
			lacking++
		}
		if r.Candidate {
			out.flag("router_gateway", "Whether this host is the gateway of a router that it may be the gateway of.", r.Gateway == s.Host, "router", r.ID)
			out.flag("router_gateway_known", "Whether this host knows of any gateway for that router.", r.Gateway != "", "router", r.ID)
		}
	}
	out.gauge("routers", "Routers that this host routes for.", float64(len(s.Routers)))
	out.gauge("routers_incomplete", "Routers that lack something on this host.", float64(lacking))
	out.gauge("floating_ips", "Floating IPs that this host answers for.", float64(floating))
	out.gauge("snat_connections", "Connections that this host masquerades.", float64(masqueraded))
	out.counter("gateway_changes_total", "Times that this host has taken a router or left one.", s.Counts.GatewayChanges)
}

func (out samples) guests(s admin.Status) {
	const served, dns, migrating = "Open ports that a service of the agent answers.", "Guests' DNS queries.", "Ports that are migrating."
	out.gauge("served_ports", served, float64(s.Services.DNS), "service", "dns")
	out.gauge("served_ports", served, float64(s.Services.Metadata), "service", "metadata")
	out.gauge("served_ports", served, float64(s.Services.Advertisements), "service", "advertisements")
	c := s.Counts
	for result, n := range map[string]uint64{"answered": c.DNSAnswered, "forwarded": c.DNSForwarded, "refused": c.DNSRefused, "failed": c.DNSFailed} {
		out.counter("dns_queries_total", dns, n, "result", result)
	}
	out.counter("metadata_requests_total", "Guests' requests for metadata that were answered.", c.MetadataAnswered)
	out.gauge("migrating_ports", migrating, float64(len(s.Migrations.Arriving)), "direction", "arriving")
	out.gauge("migrating_ports", migrating, float64(len(s.Migrations.Leaving)), "direction", "leaving")
	for _, kind := range []string{"veth", "tap", "open-tap"} {
		const help = "The pool's devices on the switch."
		out.gauge("pool_devices", help, float64(s.Pool[kind].Attached), "kind", kind, "state", "attached")
		out.gauge("pool_devices", help, float64(s.Pool[kind].Unattached), "kind", kind, "state", "unattached")
	}
}

func (out samples) budgets(s admin.Status) {
	b := s.Budgets
	out.gauge("ports_over_flow_budget", "Ports whose groups need more flows than limits.flows_per_port.", float64(len(b.OverBudget)))
	out.gauge("connections", "Tracked connections of this host's networks and routers.", float64(b.Connections))
	out.gauge("connections_fullest_network", "Those of the network or router that has the most.", float64(b.FullestConnections))
	out.gauge("connections_per_network_limit", "How many each may have, or 0.", float64(b.ConnectionsPerNetwork))
	out.gauge("fragment_bars", "Addresses and networks whose fragments are dropped for too many incomplete datagrams.", float64(len(b.FragmentsBarred)))
	out.gauge("backlog", "About how many rules, members and flows wait for their turn to be written.", float64(s.Backlog))
	out.gauge("left_out", "Ports, rules and the like with a flow that the switch refused or that records disagree on.", float64(s.LeftOut))
}

// recovery has what outlasts a restart, a reboot or a takeover.
func (out samples) recovery(s admin.Status) {
	out.gauge("held_ports", "Ports that keep the flows which they had at the start, for want of their records.", float64(s.RetainedPorts))
	out.gauge("awaited_records", "Things that the control plane must answer for before old flows are replaced.", float64(len(s.Awaited)))
	out.flag("saved_state_in_use", "Whether ports run on the host's saved state.", !s.ControlPlane.SavedState.IsZero())
	out.flag("saved_state_failing", "Whether the last write of the saved state failed.", s.ControlPlane.Saving.Problem != "")
	out.gauge("hybrid_ports", "Ports that are plugged for Neutron's iptables_hybrid firewall.", float64(s.Hybrid.Ports))
	out.gauge("hybrid_inherited_connections", "Their connections from before the takeover.", float64(s.Hybrid.Inherited))
	out.flag("hybrid_iptables_failing", "Whether iptables rules of Neutron's agent could not be removed.", s.Hybrid.Problem != "")
	for _, hook := range []string{"XDP", "tcx"} {
		out.flag("guard_hook", "Whether the eBPF guard runs on that hook. XDP copies each frame.", s.GuardHook == hook, "hook", hook)
	}
}

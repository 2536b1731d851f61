package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

// shownRouters is how many routers status prints. JSON has all.
const shownRouters = 20

// when returns the formatted text if it applies, and otherwise nothing.
func when(applies bool, format string, args ...any) string {
	if !applies {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// fillFeatures adds a line for each feature that has something to say.
func fillFeatures(t *table, s admin.Status) {
	t.field("Saved state", savedStateCell(s.ControlPlane))
	t.field("Backlog", when(s.Backlog > 0, "about %d rules, members or flows wait for their turn; plugs go first", s.Backlog))
	t.field("Held", when(s.RetainedPorts > 0, "%d ports keep the flows that they had at the start, until their records can be read", s.RetainedPorts))
	b, c := s.Budgets, s.Counts
	t.field("Flow budget", when(len(b.OverBudget) > 0, "the groups of %s need more than limits.flows_per_port (%d)", admin.Some(b.OverBudget), b.FlowsPerPort))
	t.field("Connections", when(b.ConnectionsPerNetwork > 0, "%d tracked", b.Connections),
		when(b.Fullest != "", "most in %s: %d of the %d that each may have", b.Fullest, b.FullestConnections, b.ConnectionsPerNetwork))
	t.field("Fragments", when(len(b.FragmentsBarred) > 0, "dropped for too many incomplete datagrams: %s", admin.Some(b.FragmentsBarred)))
	t.field("DNS", when(s.Services.DNS > 0, "for %d ports; %d queries answered, %d forwarded, %d refused for want of dns.forwarders, %d failed",
		s.Services.DNS, c.DNSAnswered, c.DNSForwarded, c.DNSRefused, c.DNSFailed))
	t.field("Metadata", when(s.Services.Metadata > 0, "for %d ports; %d requests answered", s.Services.Metadata, c.MetadataAnswered))
	t.field("IPv6 adverts", when(s.Services.Advertisements > 0, "for %d ports", s.Services.Advertisements))
	t.field("Migrating here", admin.Some(s.Migrations.Arriving))
	t.field("Migrating away", admin.Some(s.Migrations.Leaving))
	var pool []string
	for _, kind := range slices.Sorted(maps.Keys(s.Pool)) {
		pool = append(pool, fmt.Sprintf("%s: %d attached, %d unattached", kind, s.Pool[kind].Attached, s.Pool[kind].Unattached))
	}
	t.field("Pool", strings.Join(pool, "; "))
	t.field("Hybrid firewall", when(s.Hybrid.Ports > 0, "%d ports, %d connections from before the takeover", s.Hybrid.Ports, s.Hybrid.Inherited),
		when(s.Hybrid.Problem != "", "iptables rules may still be in force: %s", s.Hybrid.Problem))
}

func guardCell(s admin.Status) string {
	switch {
	case s.Guard == "on":
		return fmt.Sprintf("on %d devices; dropped %d frames from foreign MACs, %d over the rate%s",
			s.GuardedDevices, s.Counts.GuardDroppedForeign, s.Counts.GuardDroppedRate, when(s.GuardHook != "", "; runs on %s", s.GuardHook))
	case s.GuardOff != "":
		return s.Guard + ": " + s.GuardOff
	}
	return s.Guard
}

func savedStateCell(p admin.ControlPlane) string {
	switch {
	case !p.SavedState.IsZero():
		return "in use; it was last known to be current at " + timeCell(p.SavedState)
	case p.Saving.Off:
		return "off, so after a reboot ports wait for the control plane"
	case p.Saving.Problem != "":
		return "cannot be written: " + p.Saving.Problem
	}
	return when(!p.Saving.Written.IsZero(), "written %s", timeCell(p.Saving.Written))
}

func fillRouters(t *table, s admin.Status) {
	if len(s.Routers) == 0 {
		return
	}
	t.linef("")
	t.row("ROUTER", "NETWORKS", "EXTERNAL", "GATEWAY", "SNAT CONNECTIONS", "FLOATING IPS HERE", "DETAIL")
	for _, r := range s.Routers[:min(len(s.Routers), shownRouters)] {
		t.row(r.ID, r.Networks, cell.List(r.ExternalIPs), gatewayCell(r)+when(r.Gateway == s.Host, " (this host)"),
			when(r.Candidate, "%d", r.SNATConnections), r.FloatingIPs, r.Problem)
	}
	if more := len(s.Routers) - shownRouters; more > 0 {
		t.linef("There are %d more routers; -o json has all.", more)
	}
}

// gatewayCell says who a router's gateway is, as far as the host knows.
func gatewayCell(r reconcile.RouterStatus) string {
	switch {
	case len(r.GatewayHosts) == 0:
		return ""
	case !r.Candidate && len(r.GatewayHosts) == 1:
		return r.GatewayHosts[0]
	case !r.Candidate:
		return "one of " + strings.Join(r.GatewayHosts, ", ") + " (see 'ovsagentd gateways')"
	case r.Gateway == "":
		return "none is known"
	}
	return r.Gateway
}

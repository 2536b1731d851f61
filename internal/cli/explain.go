package cli

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

// shownFlows is how many flows of each origin are printed without --all-flows.
const shownFlows = 3

func (a *app) explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain PORT",
		Short: "Say why a port of this host is in its state",
		Long: "Explain shows a port's state and reason, the timeline of its last bind, what it depends on, its counters,\n" +
			"and its flows by origin. Run it on the port's host.",
		Example:           "  ovsagentd explain web-1",
		ValidArgsFunction: a.completeLocalPort,
	}
	allFlows := cmd.Flags().Bool("all-flows", false, "print every flow, and not the first few of each origin")
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return usageErrorf("name one port, as in: ovsagentd explain web-1")
		}
		client, err := a.daemonClient()
		if err != nil {
			return err
		}
		x, err := client.Explain(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return a.print(out, x, func(t *table) {
			fillIdentity(t, x)
			fillSurroundings(t, x.Surroundings)
			fillTimeline(t, x.Timeline)
			fillDependencies(t, x.DependsOn)
			fillCounters(t, x)
			fillOrigins(t, x.Flows, *allFlows)
		})
	}
	return cmd
}

func (a *app) completeLocalPort(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	var ids []string
	if client, err := a.daemonClient(); err == nil && len(args) == 0 {
		ports, _ := client.Ports(cmd.Context()) // With no daemon there is nothing to offer.
		for _, p := range ports {
			ids = append(ids, safeText(p.ID))
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}

// field adds a labelled row, of those parts that are not empty, unless all are.
func (t *table) field(label string, parts ...string) {
	var known []string
	for _, part := range parts {
		if part != "" {
			known = append(known, part)
		}
	}
	if len(known) > 0 {
		t.row(label+":", strings.Join(known, ", "))
	}
}

// numbered returns a name with its number, or nothing for zero.
func numbered(name string, n uint64) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf("%s %d", name, n)
}

func fillIdentity(t *table, x reconcile.Explanation) {
	t.field("Port", x.ID, numbered("revision", x.Revision))
	t.field("State", string(x.State))
	t.field("Reason", x.Reason)
	t.field("Device", x.Device, numbered("ofport", uint64(x.OFPort)))
	t.field("Trunk parent", x.Parent, numbered("VLAN tag", uint64(x.Tag)))
	t.field("Addresses", append([]string{x.MAC}, x.IPs...)...)
	t.field("Network", x.Network, x.Segment, numbered("local VLAN", uint64(x.LocalVLAN)))
	t.field("Peers", cell.List(x.Peers))
	t.field("Security", x.Security)
	t.field("Firewall log", x.FirewallLog)
	t.field("Guard", x.Guard)
}

func fillSurroundings(t *table, s reconcile.Surroundings) {
	t.field("Hybrid firewall", s.Hybrid)
	t.field("Flow budget", when(s.FlowsPerPort > 0, "its groups cost %d of the %d flows that a port may have", s.GroupFlows, s.FlowsPerPort))
	t.field("Connections", when(s.ConnectionsPerNetwork > 0, "its network has %d of the %d that it may have here; 'ovsagentd connections' lists its own",
		s.NetworkConnections, s.ConnectionsPerNetwork))
	if r := s.Router; r != nil {
		t.field("Router", r.ID, when(r.External == "", "with no way outside"), r.Problem)
		t.field("Gateway", gatewayCell(*r))
		if i := slices.IndexFunc(r.ExternalIPs, netip.Addr.Is4); i >= 0 {
			t.field("SNAT", fmt.Sprintf("IPv4 without a floating IP leaves from %s on network %s", r.ExternalIPs[i], r.External))
		}
	}
	for _, f := range s.FloatingIPs {
		by := "the gateway"
		if f.Here {
			by = "this host"
		}
		t.field("Floating IP", f.ID, fmt.Sprintf("%s for %s", f.Address, f.Fixed), "served by "+by)
	}
	t.field("DNS name", s.DNSName)
	t.field("Metadata", when(s.Metadata.IsValid(), "served at %s", s.Metadata))
	t.field("IPv6 adverts", s.Advertisements...)
	t.field("Migration", s.Migration)
	t.field("Pool", s.Pool)
}

func fillTimeline(t *table, line reconcile.Timeline) {
	if line.Seen.IsZero() {
		return
	}
	t.linef("")
	t.linef("Last bind")
	t.row("  seen", line.Seen.UTC().Format("2006-01-02T15:04:05.000Z"))
	for _, step := range []struct {
		name string
		at   time.Time
	}{{"ofport", line.OFPort}, {"flows acknowledged", line.Acknowledged}, {"reported", line.Reported}, {"first packet", line.FirstPacket}} {
		after := ""
		if !step.at.IsZero() {
			after = "+" + step.at.Sub(line.Seen).Round(10*time.Microsecond).String()
		}
		t.row("  "+step.name, after)
	}
}

func fillDependencies(t *table, all []reconcile.Dependency) {
	if len(all) == 0 {
		return
	}
	t.linef("")
	t.linef("Depends on")
	for _, d := range all {
		answer := "known"
		switch {
		case !d.Known:
			answer = "no answer from the control plane yet"
		case d.Records == 0:
			answer = "none"
		case d.Records > 1:
			answer = fmt.Sprintf("%d records", d.Records)
		}
		t.row("  "+d.Kind+" "+d.ID, answer)
		for _, rule := range d.Rules {
			t.row(" ", "  "+rule)
		}
	}
}

func fillCounters(t *table, x reconcile.Explanation) {
	if len(x.Counters) == 0 && x.CounterProblem == "" {
		return
	}
	t.linef("")
	t.linef("Frames")
	for _, c := range [][2]string{
		{"guard_passed", "passed by the guard"},
		{"guard_dropped_foreign_mac", "dropped by the guard: foreign MAC"},
		{"guard_dropped_over_rate", "dropped by the guard: over the rate"},
		{"sent", "sent to the switch"},
		{"sent_from_unowned_address", "sent from an IP address that it does not own, or before it had one"},
		{"addressed_to_it", "addressed to it, before its ingress rules"},
		{"passed_out", "sent past its firewall"},
		{"passed_in", "unicast received past its firewall"},
		{"dropped_spoofed_mac", "dropped: foreign MAC, by the guard or the switch"},
		{"dropped_spoofed_address", "dropped: foreign IP address"},
		{"dropped_egress_rules", "dropped: no egress rule"},
		{"dropped_ingress_rules", "dropped: no ingress rule"},
		{"dropped_egress_invalid", "dropped: sent, and invalid to connection tracking"},
		{"dropped_ingress_invalid", "dropped: for it, and invalid to connection tracking"},
		{"dropped_egress_qos", "dropped: over its egress QoS limits"},
		{"dropped_ingress_qos", "dropped: over its ingress QoS limits"},
	} {
		if n, ok := x.Counters[c[0]]; ok {
			t.row("  "+c[1], n)
		}
	}
	if x.CounterProblem != "" {
		t.linef("  The switch's counters cannot be read: %s", x.CounterProblem)
	}
}

func fillOrigins(t *table, origins []reconcile.Origin, all bool) {
	if len(origins) == 0 {
		return
	}
	t.linef("")
	t.linef("Flows by origin")
	cut := false
	for _, o := range origins {
		count, shown := fmt.Sprint(len(o.Flows)), o.Flows
		if o.Omitted > 0 {
			count += fmt.Sprintf(", and the like for %d more records", o.Omitted)
		}
		if !all && len(shown) > shownFlows {
			shown, cut = shown[:shownFlows], true
		}
		t.linef("  %s, on %s: %s", o.Origin, o.Bridge, count)
		for _, flow := range shown {
			t.linef("    %s", flow)
		}
	}
	if cut {
		t.linef("At most %d flows of each origin are shown; --all-flows shows the rest.", shownFlows)
	}
}

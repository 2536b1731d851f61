package cli

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/trace"
	"github.com/ovsagentd/ovsagentd/internal/trace/journey"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func (a *app) traceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace --from PORT --to PORT|IP [--tcp N | --udp N | --icmp]",
		Short: "Ask the switches what they would do with a packet and its reply",
		Long: "Trace follows the first packet of a new connection, and its reply, over every host on the way. It shows the deciding\n" +
			"groups and rules. The verdict is delivered if both get through, dropped if either does not, and unknown if a host\n" +
			"gives no answer. It exits 0 on each. Run it on any machine with access to NATS, or under Neutron on the sender's host.",
		Example: "  ovsagentd trace --from web-1 --to db-1 --tcp 5432",
	}
	q := journey.Query{Packet: trace.Packet{Protocol: trace.ICMP}}
	addPacketFlags(cmd, &q)
	// These fail only for a flag that is missing.
	_ = cmd.RegisterFlagCompletionFunc("from", a.completeLocalPort)
	_ = cmd.RegisterFlagCompletionFunc("to", a.completeLocalPort)
	cmd.Flags().BoolVarP(&q.Verbose, "verbose", "v", false, "add each switch's own account, table by table")
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > 0 || q.From == "" || !q.To.IsValid() && q.ToPort == "":
			return usageErrorf("give --from and --to, as in: ovsagentd trace --from web-1 --to db-1 --tcp 5432")
		case q.IPv6 && (q.To.Unmap().Is4() || q.SourceIP.Unmap().Is4()):
			return usageErrorf("--ipv6 does not go with an IPv4 address")
		case q.SourcePort != 0 && q.Protocol == trace.ICMP:
			return usageErrorf("--source-port needs --tcp or --udp")
		}
		r, err := a.trace(cmd.Context(), q)
		if err != nil {
			return err
		}
		return a.print(out, r, func(t *table) { fillTrace(t, r) })
	}
	return cmd
}

// trace asks the whole cloud, or else the local daemon alone.
func (a *app) trace(ctx context.Context, q journey.Query) (journey.Report, error) {
	local, err := a.daemonClient()
	if err != nil {
		return journey.Report{}, err
	}
	c, err := a.openCloud(ctx)
	if err == nil {
		defer c.close()
		return journey.Trace(ctx, journey.Sources{Store: c.Cloud, Conn: c.conn, Local: local}, q)
	}
	status, localErr := local.Status(ctx)
	if localErr != nil && errors.Is(err, errNeutron) {
		return journey.Report{}, localErr
	} else if localErr != nil {
		return journey.Report{}, errors.Join(err, localErr)
	}
	why := fmt.Sprintf("NATS is out of reach (%v)", err)
	if status.ControlPlane.Kind == string(config.KindNeutron) {
		why = "under Neutron only this host can be asked"
	}
	return journey.Trace(ctx, journey.Sources{Local: local, WhyAlone: why}, q)
}

func addPacketFlags(cmd *cobra.Command, q *journey.Query) {
	flags, p := cmd.Flags(), &q.Packet
	address := func(into *netip.Addr) func(string) error {
		return func(text string) (err error) {
			if *into, err = netip.ParseAddr(text); err != nil || into.Zone() != "" {
				return errors.New("give an IPv4 or IPv6 address, such as 10.0.0.12")
			}
			return nil
		}
	}
	port := func(into *uint16, text string) error {
		n, err := strconv.ParseUint(text, 10, 16)
		if *into = uint16(n); err != nil || n == 0 {
			return errors.New("give a port number from 1 to 65535")
		}
		return nil
	}
	flags.StringVar(&p.From, "from", "", "the `PORT` that sends the packet")
	flags.Func("to", "the destination: a `PORT` or an IP address", func(text string) error {
		// No port's id has a dot or a colon.
		if p.To, q.ToPort = (netip.Addr{}), ""; strings.ContainsAny(text, ".:") {
			return address(&p.To)(text)
		}
		q.ToPort = text
		return nil
	})
	flags.BoolVarP(&q.IPv6, "ipv6", "6", false, "send to the IPv6 address of a port that has both kinds")
	for _, protocol := range []string{trace.TCP, trace.UDP} {
		flags.Func(protocol, "send "+strings.ToUpper(protocol)+" to port `N`", func(text string) error {
			p.Protocol = protocol
			return port(&p.Port, text)
		})
	}
	flags.Func("source-port", "send from TCP or UDP port `N` (default 49152)", func(text string) error { return port(&p.SourcePort, text) })
	flags.Bool(trace.ICMP, false, "send an echo request (the default)")
	cmd.MarkFlagsMutuallyExclusive(trace.TCP, trace.UDP, trace.ICMP)
	flags.Func("source-ip", "send from this `IP` address (default: the port's own)", address(&p.SourceIP))
	flags.Func("destination-mac", "send to this `MAC` (default: that of the destination or the gateway)", func(text string) (err error) {
		p.DestinationMAC, err = transport.ParseMAC(text)
		return err
	})
}

func fillTrace(t *table, r journey.Report) {
	p := r.Packet
	what, from := "icmp echo request", "port "+p.From
	if p.Protocol != trace.ICMP {
		what = fmt.Sprintf("%s %d", p.Protocol, p.Port)
	}
	if p.SourceIP.IsValid() {
		from += fmt.Sprintf(" (%s)", p.SourceIP)
	}
	t.field("Verdict", r.Verdict)
	t.field("Reason", r.Reason)
	t.field("Packet", fmt.Sprintf("%s from %s to %s", what, from, p.To))
	if r.NextHop != "" {
		t.field("Next hop", p.DestinationMAC.String(), r.NextHop)
	}
	fillDirection(t, "Request", r.Request, r.Hops, journey.Request)
	if r.Reply != nil {
		fillDirection(t, "Reply", *r.Reply, r.Hops, journey.Reply)
	}
	if r.Switch != "" {
		t.linef("")
	}
	for line := range strings.Lines(r.Switch) {
		t.linef("%s", strings.TrimSuffix(line, "\n"))
	}
}

func fillDirection(t *table, label string, o journey.Outcome, hops []journey.Hop, direction string) {
	t.linef("")
	t.field(label, o.Verdict)
	for _, hop := range hops {
		if hop.Direction != direction {
			continue
		}
		if hop.Packet.Source.IsValid() {
			t.field("  Host "+hop.Host, hop.Packet.String())
		} else {
			t.field("  Host "+hop.Host, "-")
		}
		for i, d := range []*trace.Decision{hop.Egress, hop.Ingress} {
			if d == nil {
				continue
			}
			text := fmt.Sprintf("port %s: %s", d.Port, d.Reason)
			if d.RuleID != "" {
				text += " (rule " + d.RuleID + ")"
			}
			t.field([]string{"    Egress", "    Ingress"}[i], text)
		}
		t.field("    Reaches", cell.List(hop.Receivers))
		for _, exit := range hop.Exits {
			t.field("    Leaves by", exit.String())
		}
		if len(hop.Receivers)+len(hop.Exits) == 0 {
			t.field("    Ends", hop.Reason)
		}
	}
}

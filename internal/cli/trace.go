package cli

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/trace"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func (a *app) traceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace --from PORT --to IP [--tcp N | --udp N | --icmp]",
		Short: "Ask the switch what it would do with a packet",
		Long: "Trace gives this host's verdict on the first packet of a new connection: delivered or dropped, the deciding\n" +
			"group and rule, and where it goes. Nothing is sent. It exits 0 on either verdict. Run it on the sender's host.",
		Example: "  ovsagentd trace --from web-1 --to 10.0.0.12 --tcp 443",
		Args:    cobra.NoArgs,
	}
	p := trace.Packet{Protocol: trace.ICMP}
	addPacketFlags(cmd, &p)
	_ = cmd.RegisterFlagCompletionFunc("from", a.completeLocalPort) // This fails only for a flag that is missing.
	verbose := cmd.Flags().BoolP("verbose", "v", false, "add the switch's own account, table by table")
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if p.From == "" || !p.To.IsValid() {
			return usageErrorf("give --from and --to, as in: ovsagentd trace --from web-1 --to 10.0.0.12 --tcp 443")
		}
		client, err := a.daemonClient()
		if err != nil {
			return err
		}
		r, err := client.Trace(cmd.Context(), p)
		if err != nil {
			return err
		}
		if !*verbose {
			r.Switch = ""
		}
		return a.print(out, r, func(t *table) { fillTrace(t, r) })
	}
	return cmd
}

func addPacketFlags(cmd *cobra.Command, p *trace.Packet) {
	flags := cmd.Flags()
	address := func(into *netip.Addr) func(string) error {
		return func(text string) (err error) {
			if *into, err = netip.ParseAddr(text); err != nil || into.Zone() != "" {
				return errors.New("give an IPv4 or IPv6 address, such as 10.0.0.12")
			}
			return nil
		}
	}
	flags.StringVar(&p.From, "from", "", "the `PORT` of this host that sends the packet")
	flags.Func("to", "the destination `IP` address", address(&p.To))
	for _, protocol := range []string{trace.TCP, trace.UDP} {
		flags.Func(protocol, "send "+strings.ToUpper(protocol)+" to port `N`", func(text string) error {
			port, err := strconv.ParseUint(text, 10, 16)
			if err != nil || port == 0 {
				return errors.New("give a port number from 1 to 65535")
			}
			p.Protocol, p.Port = protocol, uint16(port)
			return nil
		})
	}
	flags.Bool(trace.ICMP, false, "send an echo request (the default)")
	cmd.MarkFlagsMutuallyExclusive(trace.TCP, trace.UDP, trace.ICMP)
	flags.Func("source-ip", "send from this `IP` address (default: the port's own)", address(&p.SourceIP))
	flags.Func("destination-mac", "send to this `MAC` (default: that of the destination or the gateway)", func(text string) (err error) {
		p.DestinationMAC, err = transport.ParseMAC(text)
		return err
	})
}

func fillTrace(t *table, r trace.Result) {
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
	for i, d := range []*trace.Decision{r.Egress, r.Ingress} {
		if d == nil {
			continue
		}
		text := fmt.Sprintf("port %s: %s", d.Port, d.Reason)
		if d.RuleID != "" {
			text += " (rule " + d.RuleID + ")"
		}
		t.field([]string{"Egress", "Ingress"}[i], text)
	}
	t.field("Reaches", cell.List(r.Receivers))
	for _, exit := range r.Exits {
		t.field("Leaves by", exit.String())
	}
	if r.Switch != "" {
		t.linef("")
	}
	for line := range strings.Lines(r.Switch) {
		t.linef("%s", strings.TrimSuffix(line, "\n"))
	}
}

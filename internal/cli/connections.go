package cli

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/ask"
	"github.com/ovsagentd/ovsagentd/internal/connections"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// hostsAtOnce is how many hosts a command asks at a time.
const hostsAtOnce = 32

func (a *app) connectionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "connections PORT",
		Short: "List a port's tracked connections, with the ports at their other ends",
		Long: "Connections lists what the firewall tracks for a port, open connections first. On NATS it works from any machine.\n" +
			"Under Neutron, run it on the port's host.",
		Example:           "  ovsagentd connections web-1\n  ovsagentd connections web-1 --remote 10.2.0.0/24 -o json",
		ValidArgsFunction: a.completeLocalPort,
	}
	var q connections.Query
	cmd.Flags().IntVar(&q.Limit, "limit", connections.DefaultLimit, fmt.Sprintf("list at most `N` connections, up to %d", connections.MaxLimit))
	cmd.Flags().Func("remote", "list only those whose other end is this `IP` address, or in this prefix", func(text string) (err error) {
		if addr, err := netip.ParseAddr(text); err == nil {
			text = fmt.Sprintf("%s/%d", addr, addr.BitLen())
		}
		if q.Remote, err = netip.ParsePrefix(text); err != nil {
			return errors.New("give an address or a prefix, such as 10.0.0.12 or 10.0.0.0/24")
		}
		return nil
	})
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return usageErrorf("name one port, as in: ovsagentd connections web-1")
		}
		if q.Port = args[0]; q.Limit == 0 || q.Check() != nil {
			return usageErrorf("--limit: give a number from 1 to %d", connections.MaxLimit)
		}
		list, err := a.connections(cmd.Context(), q)
		if err != nil {
			return err
		}
		for i := range list.Connections {
			list.Connections[i].Candidates = nil
		}
		return a.print(out, list, func(t *table) { fillConnections(t, list) })
	}
	return cmd
}

// connections asks this host's daemon, and if that does not have the port, the port's own host.
func (a *app) connections(ctx context.Context, q connections.Query) (list connections.List, err error) {
	client, err := a.daemonClient()
	if err != nil {
		return list, err
	}
	list, errHere := client.Connections(ctx, q)
	if errHere == nil && len(list.Inquiries()) == 0 {
		return list, nil
	}
	c, err := a.openCloud(ctx)
	switch {
	case errors.Is(err, errNeutron):
		return list, errHere
	case err != nil && errHere == nil:
		list.Notes = append(list.Notes, "no other host was asked about its end: "+err.Error())
		return list, nil
	case err != nil:
		return list, errors.Join(errHere, err)
	}
	defer c.close()
	if errHere != nil {
		if list, err = c.connections(ctx, q); err != nil {
			return list, err
		}
	}
	c.confirm(ctx, &list)
	return list, nil
}

func (c *cloud) connections(ctx context.Context, q connections.Query) (list connections.List, err error) {
	view, err := c.Get(ctx, api.GetRequest{Kind: string(api.KindPortState), IDs: []string{q.Port}})
	if err != nil {
		return list, adviseOnLookup(err, natskv.KindPort)
	}
	if len(view.PortStates) == 0 || view.PortStates[0].Host == "" {
		return connections.List{Port: q.Port, Connections: []connections.Connection{}, Untracked: "it is bound to no host"}, nil
	}
	return admin.AskConnections.Ask(ask.WhilePermitted(ctx, c.conn), c.conn, view.PortStates[0].Host, q)
}

// confirm asks the hosts of the other ends whether their ports have the connections too.
func (c *cloud) confirm(ctx context.Context, list *connections.List) {
	ctx, cancel := context.WithTimeout(ask.WhilePermitted(ctx, c.conn), ask.Patience+time.Second)
	defer cancel()
	inquiries := list.Inquiries()
	answers, failures := make([]connections.Confirmation, len(inquiries)), make([]error, len(inquiries))
	var asking errgroup.Group
	asking.SetLimit(hostsAtOnce)
	for i, q := range inquiries {
		asking.Go(func() error {
			answers[i], failures[i] = admin.AskConfirmation.Ask(ctx, c.conn, q.Host, q)
			return failures[i]
		})
	}
	first := asking.Wait()
	var silent []string
	for i, q := range inquiries {
		if list.Confirm(q, answers[i]); failures[i] != nil && !slices.Contains(silent, q.Host) {
			silent = append(silent, q.Host)
		}
	}
	if first != nil {
		list.Notes = append(list.Notes, fmt.Sprintf("the ends on %s are not confirmed: %v", admin.Some(silent), first))
	}
}

func fillConnections(t *table, l connections.List) {
	switch {
	case l.Untracked != "":
		t.linef("Port %s has no tracked connections: %s.", l.Port, l.Untracked)
	case len(l.Connections) > 0:
		t.row("PROTOCOL", "DIRECTION", "LOCAL", "REMOTE", "PEER", "STATE", "EXPIRES")
	case l.Cut:
		t.linef("The connections of port %s cannot be listed.", l.Port)
	default:
		t.linef("No connection of port %s was found on host %s.", l.Port, l.Host)
	}
	unconfirmed := false
	for _, c := range l.Connections {
		state := c.State
		if c.Denied {
			state = "denied: its rule has gone"
		}
		unconfirmed = unconfirmed || isGuess(c.Peer)
		t.row(c.Protocol, c.Direction, endCell(c.LocalAddress, c.LocalPort), endCell(c.RemoteAddress, c.RemotePort), peerCell(c.Peer, l),
			state, time.Duration(c.ExpiresSeconds)*time.Second)
	}
	if unconfirmed {
		t.linef("A peer with ? has the address now. Its own firewall has not confirmed that the connection is its.")
	}
	if l.Total > len(l.Connections) {
		t.linef("The list is cut: it has %d of %d connections. Narrow it with --remote, or raise --limit.", len(l.Connections), l.Total)
	}
	for _, note := range l.Notes {
		t.linef("Note: %s.", note)
	}
}

func endCell(addr netip.Addr, port uint16) string {
	if port == 0 {
		return addr.String()
	}
	return netip.AddrPortFrom(addr, port).String()
}

func isGuess(p connections.Peer) bool { return !p.Confirmed && (p.Port != "" || p.MAC != "") }

func peerCell(p connections.Peer, of connections.List) string {
	switch {
	case p.Disowned:
		return "(a former owner of the address, or refused there)"
	case p.Router != "":
		return "router " + p.Router
	case p.Outside:
		return "(outside)"
	}
	name, where := p.Port+p.MAC, []string{}
	if isGuess(p) {
		name += "?"
	}
	for _, part := range []struct{ label, value, usual string }{
		{"floating IP ", p.FloatingIP, ""}, {"network ", p.Network, of.Network}, {"on ", p.Host, of.Host},
	} {
		if part.value != "" && part.value != part.usual {
			where = append(where, part.label+part.value)
		}
	}
	if p.TunnelAddress.IsValid() {
		where = append(where, "on "+p.TunnelAddress.String())
	}
	if len(where) == 0 {
		return name
	}
	return strings.TrimSpace(name + " (" + strings.Join(where, ", ") + ")")
}

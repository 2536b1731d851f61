package cli

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/ask"
	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// gateway is what a router's gateway hosts say of it.
type gateway struct {
	Router      string       `json:"router"`
	ExternalIPs []netip.Addr `json:"external_ips"`
	// Gateway is empty unless the hosts that know of one agree.
	Gateway  string   `json:"gateway"`
	Standby  []string `json:"standby"`
	Problems []string `json:"problems,omitempty"`
}

// hostRouters is one host's routers by id, or why it did not give them.
type hostRouters struct {
	routers map[string]reconcile.RouterStatus
	err     error
}

func (a *app) gatewaysCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "gateways [ROUTER...]",
		Short: "Show which host is each router's gateway now",
		Long: "Gateways asks the gateway hosts of each router that has an external network. They elect one among themselves,\n" +
			"so the store does not know. It works from any machine with NATS access.",
	}
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, ids []string) error {
		c, err := a.openCloud(cmd.Context())
		if err != nil {
			return err
		}
		defer c.close()
		view, err := c.Get(cmd.Context(), api.GetRequest{Kind: string(natskv.KindRouter), IDs: ids, Unverified: true})
		if err != nil {
			return adviseOnLookup(err, natskv.KindRouter)
		}
		routers := slices.DeleteFunc(view.Routers, func(r natskv.Router) bool { return r.External == nil })
		hosts, all := c.askGatewayHosts(ask.WhilePermitted(cmd.Context(), c.conn), routers), []gateway{}
		for _, r := range routers {
			all = append(all, gatewayOf(r, hosts))
		}
		return a.print(out, map[string][]gateway{"gateways": all}, func(t *table) { fillGateways(t, all) })
	}
	return cmd
}

func (c *cloud) askGatewayHosts(ctx context.Context, routers []natskv.Router) map[string]*hostRouters {
	hosts := map[string]*hostRouters{}
	var asking errgroup.Group
	asking.SetLimit(hostsAtOnce)
	for _, r := range routers {
		for _, host := range r.External.Hosts {
			if hosts[host] != nil {
				continue
			}
			answer := &hostRouters{routers: map[string]reconcile.RouterStatus{}}
			hosts[host] = answer
			asking.Go(func() error {
				var s admin.Status
				s, answer.err = admin.AskStatus.Ask(ctx, c.conn, host, struct{}{})
				for _, r := range s.Routers {
					answer.routers[r.ID] = r
				}
				return nil
			})
		}
	}
	_ = asking.Wait() // Each answer has its own error.
	return hosts
}

// gatewayOf goes by what all hosts say, since a gateway works on while its own agent is stopped.
func gatewayOf(r natskv.Router, hosts map[string]*hostRouters) gateway {
	g := gateway{Router: r.ID, Standby: []string{}}
	g.ExternalIPs = slices.DeleteFunc([]netip.Addr{r.External.IP, r.External.IPv6}, func(a netip.Addr) bool { return !a.IsValid() })
	named := map[string]bool{}
	for _, host := range r.External.Hosts {
		switch says := hosts[host].routers[r.ID]; {
		case hosts[host].err != nil:
			g.Problems = append(g.Problems, hosts[host].err.Error())
		case !says.Candidate:
			g.Problems = append(g.Problems, fmt.Sprintf("host %s cannot take it%s", host, when(says.Problem != "", ": %s", says.Problem)))
		case says.Gateway != host:
			g.Standby = append(g.Standby, host)
			fallthrough
		default:
			named[says.Gateway] = true
		}
	}
	delete(named, "")
	switch names := slices.Sorted(maps.Keys(named)); len(names) {
	case 0:
		g.Problems = slices.Insert(g.Problems, 0, "no host knows of a gateway")
	case 1:
		g.Gateway = names[0]
	default:
		g.Problems = slices.Insert(g.Problems, 0, "its hosts disagree between "+strings.Join(names, " and ")+", as when they cannot reach each other")
	}
	return g
}

func fillGateways(t *table, all []gateway) {
	if len(all) == 0 {
		t.linef("No router with an external network was found.")
		return
	}
	t.row("ROUTER", "EXTERNAL", "GATEWAY", "STANDBY", "DETAIL")
	for _, g := range all {
		t.row(g.Router, cell.List(g.ExternalIPs), g.Gateway, strings.Join(g.Standby, ","), strings.Join(g.Problems, "; "))
	}
}

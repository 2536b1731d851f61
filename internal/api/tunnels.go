package api

import (
	"context"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// maxTunnels bounds a view, since the tunnels of a cloud grow with the square of its hosts.
const maxTunnels = 100_000

// tunnels returns those that start on q's host, and have a host that it names at either end.
func (s *Store) tunnels(ctx context.Context, q query) (View, error) {
	v := View{Tunnels: []natskv.Tunnel{}}
	err := s.publisher.Tunnels(ctx, q.On, func(some []natskv.Tunnel) error {
		if v.Tunnels = append(v.Tunnels, touching(some, q.IDs)...); len(v.Tunnels) > maxTunnels {
			return refusef("on", "there are over %d tunnels; ask for those of one host", maxTunnels)
		}
		return nil
	})
	if err != nil {
		return View{}, err
	}
	return v, nil
}

// touching keeps the tunnels from and to some hosts, or all if none is named.
func touching(all []natskv.Tunnel, hosts []string) []natskv.Tunnel {
	return slices.DeleteFunc(all, func(t natskv.Tunnel) bool {
		return len(hosts) > 0 && !slices.Contains(hosts, t.From) && !slices.Contains(hosts, t.To)
	})
}

func tunnelRef(t natskv.Tunnel) natskv.Ref {
	return natskv.Ref{Kind: KindTunnel, ID: t.From + "->" + t.To + "/" + string(t.Type)}
}

// Package doubt gives a reason to the ports that are open as their records say, and are still unlikely to work.
package doubt

import (
	"fmt"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options are the host's choices.
type Options struct {
	// PartialSubnets says that the control plane tells only of some of a network's subnets.
	PartialSubnets bool
}

// station is a MAC on a segment.
type station struct {
	vlan pipeline.VLAN
	mac  transport.MAC
}

// Register adds the feature to h.
func Register(h *wish.Host, o Options) {
	stations := graph.NewOffers[station, string](h.Graph)
	h.Hooks.Doubt = append(h.Hooks.Doubt, otherMAC, func(v *wish.View, p wish.Port, _ wish.Attachment) string {
		return sharedMAC(v, stations, p)
	})
	if !o.PartialSubnets {
		h.Hooks.Doubt = append(h.Hooks.Doubt, outsideSubnets)
	}
}

func otherMAC(_ *wish.View, p wish.Port, at wish.Attachment) string {
	mac, err := transport.ParseMAC(at.ExternalIDs["attached-mac"])
	if err != nil || at.Tag != 0 || !p.Wire.Secured || slices.Contains(p.Wire.MACs(), mac) {
		return ""
	}
	return fmt.Sprintf("device %s was plugged with the MAC %s, and port security drops all but %s", at.Name, mac, p.Record.MAC)
}

func sharedMAC(v *wish.View, stations *graph.Offers[station, string], p wish.Port) string {
	own := station{p.Wire.VLAN, p.Record.MAC}
	stations.Offer(v, own, p.Record.ID)
	others := slices.DeleteFunc(stations.All(v, own), func(id string) bool { return id == p.Record.ID })
	if len(others) == 0 {
		return ""
	}
	return fmt.Sprintf("port %s has the MAC %s too, so each gets the other's frames", slices.Min(others), own.mac)
}

// outsideSubnets leaves alone a network without subnets, whose guests are addressed by other means.
func outsideSubnets(_ *wish.View, p wish.Port, _ wish.Attachment) string {
	subnets := p.Network.Subnets
	for _, ip := range p.Record.IPs {
		inside := slices.ContainsFunc(subnets, func(s transport.Subnet) bool { return s.CIDR.Contains(ip) })
		if len(subnets) > 0 && !inside && !ip.IsLinkLocalUnicast() {
			return fmt.Sprintf("its address %s is in no subnet of network %s", ip, p.Network.ID)
		}
	}
	return ""
}

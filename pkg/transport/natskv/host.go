package natskv

import (
	"encoding/hex"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Host is a tunnel peer that runs no agent, such as a Linux vxlan device. Hosts that run an agent need no Host.
type Host struct {
	ID       string     `json:"id"`
	TunnelIP netip.Addr `json:"tunnel_ip"`
	// Networks lists the networks that it takes part in, besides those of the ports bound to it.
	Networks []string `json:"networks,omitempty"`
	Metadata
}

const maxHostNetworks = 256

func hostKind() kind {
	return &descriptor[Host]{
		Descriptor: schema.Descriptor[Host]{
			Kind:       schema.Kind(KindHost),
			ID:         func(h Host) string { return h.ID },
			DottedID:   true,
			Check:      checkHost,
			Extensions: []schema.Extension[Host]{metadataExtension[Host]()},
			References: func(h Host) []schema.Reference { return schema.NamesEach("networks", KindNetwork, h.Networks) },
			Claims:     tunnelAddressClaims,
			// It has no scope of its own: its Peer goes into the EndpointsScope of each of its networks.
			Records: single(func(h Host, _ schema.Delivery) transport.Peer { return transport.Peer{Addr: h.TunnelIP} }),
		},
		list:    func(r *Resources) *[]Host { return &r.Hosts },
		columns: []string{"HOST", "TUNNEL IP", "NETWORKS"},
		row:     func(h Host) []string { return []string{h.ID, h.TunnelIP.String(), cell.List(h.Networks)} },
		shapes:  hostShapes,
	}
}

func checkHost(c *schema.Checker, h Host) Host {
	h.TunnelIP = c.Addr("tunnel_ip", h.TunnelIP)
	h.Networks = schema.Distinct(c, "networks", schema.Each(c, "networks", h.Networks, maxHostNetworks, c.ID))
	return h
}

func tunnelAddressClaims(h Host) []schema.Claim {
	key := schema.ClaimKey("tunnel", hex.EncodeToString(h.TunnelIP.AsSlice()))
	return []schema.Claim{{Key: key, Field: "tunnel_ip", What: h.TunnelIP.String()}}
}

func hostShapes() []shape.Def {
	return []shape.Def{
		shape.Of[Host]("host", "A tunnel peer that runs no agent.", shape.Fields{
			"id":       shape.Use("name"),
			"networks": shape.Set(maxHostNetworks).Described("Its networks, besides those of the ports bound to it."),
		}),
	}
}

package natskv

import (
	"encoding/hex"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// FloatingIP is an IPv4 address of an external network that stands for one of a port's, in both directions.
type FloatingIP struct {
	ID      string `json:"id"`
	Network string `json:"network"`
	// IP, if it is not given, is allocated by Apply.
	IP netip.Addr `json:"ip,omitzero"`
	// Port is on a network whose router has Network as its external network. Without one, the address is only reserved.
	Port string `json:"port,omitempty"`
	// FixedIP is the port's address. Apply fills in its first IPv4 address.
	FixedIP netip.Addr `json:"fixed_ip,omitzero"`
	// Router is the port's router. Apply sets it, whatever is given.
	Router string `json:"router,omitempty"`
	Metadata
}

func floatingIPKind() kind {
	return &descriptor[FloatingIP]{
		Descriptor: schema.Descriptor[FloatingIP]{
			Kind:       schema.KindFloatingIP,
			ID:         func(f FloatingIP) string { return f.ID },
			Check:      checkFloatingIP,
			Extensions: []schema.Extension[FloatingIP]{metadataExtension[FloatingIP]()},
			References: func(f FloatingIP) []schema.Reference {
				return slices.Concat(
					schema.Names("network", KindNetwork, f.Network), schema.Names("port", KindPort, f.Port), schema.Names("router", KindRouter, f.Router))
			},
			Claims:   floatingClaims,
			Complete: completeFloatingIP,
			Verify:   verifyFloatingIP,
			Shares: map[schema.Kind]schema.Share[FloatingIP]{schema.KindRouter: {
				Encode: func(f FloatingIP, _ string) []byte {
					f.Metadata = Metadata{}
					return kv.Encode(f)
				},
				Decode: decodeFloatingIP,
			}},
		},
		list:    func(r *Resources) *[]FloatingIP { return &r.FloatingIPs },
		columns: []string{"FLOATING IP", "NETWORK", "IP", "PORT", "FIXED IP", "ROUTER"},
		row:     floatingIPRow,
		shapes:  floatingIPShapes,
	}
}

func checkFloatingIP(c *schema.Checker, f FloatingIP) FloatingIP {
	c.ID("network", f.Network)
	c.OptionalID("port", f.Port)
	if c.Declared {
		f.Router = ""
	} else {
		c.OptionalID("router", f.Router)
		c.Addr("ip", f.IP)
	}
	f.IP, f.FixedIP = optionalIPv4(c, "ip", f.IP), optionalIPv4(c, "fixed_ip", f.FixedIP)
	if f.Port == "" {
		f.FixedIP = netip.Addr{}
	}
	return f
}

func decodeFloatingIP(data []byte) (schema.Shared, error) {
	f, err := schema.DecodeStrict[FloatingIP](data)
	if err != nil {
		return schema.Shared{}, err
	}
	var c schema.Checker
	f = checkFloatingIP(&c, f)
	return schema.Shared{Records: []transport.Record{transport.FloatingIP{ID: f.ID, Addr: f.IP, Port: f.Port, Fixed: f.FixedIP}}}, c.FirstFault()
}

// fixedClaim is the claim of the floating IP that stands for an address of a port.
func fixedClaim(port string, addr netip.Addr) string {
	return schema.ClaimKey("floating", port, hex.EncodeToString(addr.AsSlice()))
}

func floatingClaims(f FloatingIP) (all []schema.Claim) {
	if f.IP.IsValid() {
		all = append(all, addressClaim(f.Network, f.IP, "ip"))
	}
	if f.FixedIP.IsValid() {
		all = append(all, schema.Claim{Key: fixedClaim(f.Port, f.FixedIP), Field: "port", What: f.FixedIP.String() + " of port " + f.Port})
	}
	return all
}

func (f FloatingIP) finalPort(env schema.Planning) (Port, bool) {
	if f.Port == "" {
		return Port{}, false
	}
	return schema.As[Port](env.Final(schema.Ref{Kind: schema.KindPort, ID: f.Port}))
}

func completeFloatingIP(env schema.Planning, f FloatingIP, stored *FloatingIP) FloatingIP {
	var had FloatingIP
	if stored != nil && stored.Network == f.Network {
		had = *stored
	}
	network, _ := finalNetwork(env, f.Network)
	f.IP = oneAddress(env, network, "ip", ipv4, f.IP, had.IP)
	port, found := f.finalPort(env)
	if !found {
		return f
	}
	router, _ := routerOf(env, port.Network)
	f.Router = router.ID
	switch first := slices.IndexFunc(port.IPs, netip.Addr.Is4); {
	case f.FixedIP.IsValid():
	case had.Port == f.Port && slices.Contains(port.IPs, had.FixedIP):
		f.FixedIP = had.FixedIP
	case first >= 0:
		f.FixedIP = port.IPs[first]
	}
	return f
}

func verifyFloatingIP(env schema.Planning, f FloatingIP, _ *FloatingIP) {
	switch network, _ := finalNetwork(env, f.Network); {
	case network.PhysicalNetwork == "":
		env.Fail("network", "network %s is of type %s; a floating IP needs a vlan or flat network", f.Network, network.Type)
	case !f.IP.IsValid():
		env.Fail("network", "network %s has no IPv4 subnet", f.Network)
	case network.whyNotFree(f.IP) != "":
		env.Fail("ip", "%s", network.whyNotFree(f.IP))
	}
	port, found := f.finalPort(env)
	if !found {
		return
	}
	switch router, _ := routerOf(env, port.Network); {
	case router.external().Network != f.Network:
		env.Fail("port", "port %s is on network %s, which is on no router with the external network %s", f.Port, port.Network, f.Network)
	case !router.External.IP.IsValid():
		env.Fail("port", "router %s has no IPv4 address on network %s; apply it again to give it one", router.ID, f.Network)
	case !f.FixedIP.IsValid():
		env.Fail("port", "port %s has no IPv4 address", f.Port)
	case !slices.Contains(port.IPs, f.FixedIP):
		env.Fail("fixed_ip", "port %s does not have %s; leave it out to use the port's first address", f.Port, f.FixedIP)
	}
}

func floatingIPRow(f FloatingIP) []string {
	fixed := ""
	if f.FixedIP.IsValid() {
		fixed = f.FixedIP.String()
	}
	return []string{f.ID, f.Network, f.IP.String(), f.Port, fixed, f.Router}
}

func floatingIPShapes() []shape.Def {
	return []shape.Def{shape.Of[FloatingIP]("floating_ip", "An IPv4 address of an external network that stands for a port's.", shape.Fields{
		"ip":       {Description: "Allocated if absent."},
		"port":     {Description: "Without one, the address is only reserved."},
		"fixed_ip": {Description: "The default is the port's first IPv4 address."},
		"router":   {Description: "The port's router. Apply sets it."},
	})}
}

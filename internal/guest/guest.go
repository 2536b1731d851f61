// Package guest has what DHCP, router advertisements, DNS and the metadata service must agree on.
package guest

import (
	"cmp"
	"net/netip"
	"regexp"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Resolver is where the guests of any network that has a domain find the built-in DNS.
func Resolver() netip.Addr { return netip.AddrFrom4([4]byte{169, 254, 0, 53}) }

// DefaultMetadata is where cloud-init looks for its metadata.
func DefaultMetadata() netip.Addr { return netip.AddrFrom4([4]byte{169, 254, 169, 254}) }

// ServiceMAC answers ARP for those.
func ServiceMAC() transport.MAC { return transport.MAC{0xa6, 5: 1} }

// NameServers returns the DNS servers that the guests of a subnet are told, which may be of either family.
func NameServers(n transport.Network, s transport.Subnet) []netip.Addr {
	switch {
	case len(s.DNS) > 0 || n.Domain == "":
		return s.DNS
	case n.Router != "" && s.Gateway.IsValid():
		return []netip.Addr{s.Gateway}
	}
	return []netip.Addr{Resolver()}
}

var label = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

// Hostname returns the first label of a port's name: the given one, or else the port's id. If that cannot be a label, the
// name is made from an address, as Neutron does. It is empty if there is none.
func Hostname(given, port string, ips []netip.Addr) string {
	if name := strings.ToLower(strings.ReplaceAll(cmp.Or(given, port), "_", "-")); label.MatchString(name) {
		return name
	} else if len(ips) == 0 {
		return ""
	}
	return "host-" + strings.NewReplacer(".", "-", ":", "-").Replace(ips[0].String())
}

// Metadata says where the metadata service is, and for whom.
type Metadata struct {
	// Address is invalid if there is no service.
	Address netip.Addr
}

// Serves reports whether a port's guest gets metadata. At the default address, a cloud may have a service of its own,
// so that is taken over only for ports and networks that use the agent's other services for guests.
func (m Metadata) Serves(p transport.Port, n transport.Network) bool {
	asks := p.Guest.Hostname != "" || len(p.Guest.SSHKeys) > 0 || p.Guest.UserData != "" || n.Router != "" || n.Domain != ""
	return m.Address.IsValid() && (asks || m.Address != DefaultMetadata())
}

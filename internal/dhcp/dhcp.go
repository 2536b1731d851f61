// Package dhcp answers a port's DHCPv4 and DHCPv6 requests from its record. It keeps no leases, does no I/O and
// reads no clock, so any host gives the same answer before and after a restart or a migration.
package dhcp

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"

	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	defaultLease = 24 * time.Hour
	// forever is the lifetime that both protocols read as infinite.
	forever = math.MaxUint32 * time.Second

	defaultMTU   = 1500
	maxNameLen   = 253
	maxLabelLen  = 63
	maxAddedName = len("host-ffff-ffff-ffff-ffff-ffff-ffff-ffff-ffff.")
)

// Options are the settings that all ports share.
type Options struct {
	// ServerMAC is the source of replies. Zero means fa:16:3e:00:00:00.
	ServerMAC transport.MAC
	// Lease is how long an address is valid. Zero means a day, and a negative value for ever.
	Lease time.Duration
	// Renewal and Rebinding are T1 and T2. Zero, or a value out of order, means 1/2 and 7/8 of the lease.
	Renewal, Rebinding time.Duration
	// Domain is the DNS search domain. It is left out if it is empty or does not fit in a DNS name.
	Domain string
	// IPv6 turns DHCPv6 on.
	IPv6 bool
	// Standalone says that the cloud is not OpenStack's. A guest is then named after its port, and gets no route to a
	// metadata service.
	Standalone bool
	// Metadata is the agent's own service.
	Metadata guest.Metadata
}

// Serves reports which protocols Reply answers for the port. The requests of the others belong on the network,
// where another server may answer them.
func Serves(port transport.Port, network transport.Network, o Options) (v4, v6 bool) {
	_, v4 = findLease(port, network, false, o)
	_, v6 = findLease(port, network, true, o)
	return v4, v6
}

// ForOthers reports whether a frame from the port is a DHCPv4 request that only another server can answer: one that
// the guest makes or relays for another client, or one of BOOTP.
func ForOthers(frame []byte, port transport.Port) bool {
	in, err := parseFrame(frame)
	if err != nil || !in.Src.Addr().Is4() {
		return false
	}
	request, err := dhcpv4.FromBytes(in.Payload)
	return err == nil && request.OpCode == dhcpv4.OpcodeBootRequest &&
		(isForAnotherClient(request, port.MAC) || request.MessageType() == dhcpv4.MessageTypeNone)
}

// OwnAddress returns the address that the port's DHCPv4 answers name as their server, unless that is the gateway's.
// A client renews its lease there, so somebody must answer ARP for it, with mac.
func OwnAddress(port transport.Port, network transport.Network, o Options) (addr netip.Addr, mac transport.MAC, ok bool) {
	l, ok := findLease(port, network, false, o)
	if !ok {
		return addr, mac, false
	}
	return l.server4(), l.ServerMAC, l.server4() != l.subnet.Gateway
}

// Reply returns the Ethernet frame that answers an untagged frame from the port. It returns nil for a request that
// takes no answer or is not ours to answer, and an error for a frame that is not a well-formed request.
func Reply(frame []byte, port transport.Port, network transport.Network, o Options) ([]byte, error) {
	request, err := parseFrame(frame)
	if err != nil {
		return nil, err
	}
	ipv6 := request.Src.Addr().Is6()
	l, ok := findLease(port, network, ipv6, o)
	if !ok || request.SrcMAC != port.MAC {
		return nil, nil
	}
	answer := l.answer4
	if ipv6 {
		answer = l.answer6
	}
	reply, err := answer(request)
	if reply.Payload == nil {
		return nil, err
	}
	mtu := int(network.MTU)
	if mtu == 0 {
		mtu = defaultMTU
	}
	if size := reply.Len(); size > mtu {
		return nil, fmt.Errorf("the DHCP reply takes %d bytes and the MTU is %d: give subnet %s fewer routes or DNS servers",
			size, mtu, l.subnet.CIDR)
	}
	return reply.Frame(), nil
}

// lease is all that a port is told in one address family.
type lease struct {
	Options
	id     string
	mac    transport.MAC
	addr   netip.Addr
	subnet transport.Subnet
	mtu    uint16
	// hostname is the one in the port's record, or in the built-in DNS.
	hostname string
	// onLink has the agent's services that the guest needs a route to.
	onLink []netip.Addr
}

// findLease picks the port's first address of the family that lies in a subnet with DHCP. One that the guest makes by
// itself, from an advertisement, comes last.
func findLease(port transport.Port, network transport.Network, ipv6 bool, o Options) (l lease, found bool) {
	if !port.DHCP || (ipv6 && !o.IPv6) {
		return lease{}, false
	}
	for _, addr := range port.IPs {
		for _, subnet := range network.Subnets {
			if addr.Is6() != ipv6 || !subnet.DHCP || !subnet.CIDR.Contains(addr) {
				continue
			}
			if subnet.IPv6Mode != transport.SLAAC && subnet.IPv6Mode != transport.DHCPv6Stateless {
				return newLease(port, network, subnet, addr, o), true
			}
			if !found {
				l, found = newLease(port, network, subnet, addr, o), true
			}
		}
	}
	return l, found
}

func newLease(port transport.Port, network transport.Network, subnet transport.Subnet, addr netip.Addr, o Options) lease {
	o.Domain, subnet.DNS = cmp.Or(network.Domain, o.Domain), guest.NameServers(network, subnet)
	l := lease{Options: o.withDefaults(), id: port.ID, mac: port.MAC, addr: addr, subnet: subnet, mtu: network.MTU, hostname: port.Guest.Hostname}
	if network.Domain != "" {
		l.hostname = guest.Hostname(l.hostname, port.ID, port.IPs)
	}
	if network.Domain != "" && slices.Contains(subnet.DNS, guest.Resolver()) {
		l.onLink = append(l.onLink, guest.Resolver())
	}
	if o.Metadata.Serves(port, network) {
		l.onLink = append(l.onLink, o.Metadata.Address)
	}
	return l
}

func (o Options) withDefaults() Options {
	if o.ServerMAC.IsZero() {
		o.ServerMAC = transport.MAC{0xfa, 0x16, 0x3e}
	}
	if o.Lease == 0 {
		o.Lease = defaultLease
	}
	if o.Lease < 0 || o.Lease > forever {
		o.Lease = forever
	}
	renewal, rebinding := o.Lease/2, o.Lease/8*7
	if o.Lease == forever {
		renewal, rebinding = forever, forever
	}
	if o.Rebinding <= 0 || o.Rebinding > o.Lease {
		o.Rebinding = rebinding
	}
	if o.Renewal <= 0 || o.Renewal > o.Rebinding {
		o.Renewal = min(renewal, o.Rebinding)
	}
	o.Domain = usableDomain(o.Domain)
	return o
}

// usableDomain returns the domain without its final dot, or nothing if a host name in it could not be encoded.
func usableDomain(domain string) string {
	domain = strings.TrimSuffix(domain, ".")
	if len(domain)+maxAddedName > maxNameLen {
		return ""
	}
	for label := range strings.SplitSeq(domain, ".") {
		if label == "" || len(label) > maxLabelLen {
			return ""
		}
	}
	return domain
}

// hostName is the name that Neutron gives a port without one, such as host-10-0-0-5.openstacklocal. In a standalone cloud
// it starts with the port's hostname or id instead, if that is fit for it.
func (l lease) hostName() string {
	addrs := []netip.Addr{l.addr}
	name := guest.Hostname(l.hostname, l.id, addrs)
	if !l.Standalone || len(name)+1+len(l.Domain) > maxNameLen {
		name = guest.Hostname("", "", addrs)
	}
	if l.Domain == "" {
		return name
	}
	return name + "." + l.Domain
}

// sameFamily reports whether a is set and of the lease's address family.
func (l lease) sameFamily(a netip.Addr) bool { return a.BitLen() == l.addr.BitLen() }

func (l lease) nameServers() []net.IP {
	var servers []net.IP
	for _, server := range l.subnet.DNS {
		if l.sameFamily(server) {
			servers = append(servers, server.AsSlice())
		}
	}
	return servers
}

package natskv

import (
	"errors"
	"hash/crc32"
	"net/netip"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// fact is the decoded value of a key. Which of record, addresses and tunnel is set depends on the key.
type fact struct {
	record
	addresses portAddresses
	tunnel    netip.Addr
	// good says that there is a value, and revision is that value's.
	good     bool
	revision uint64
	// seen and sum identify the key's latest message. If it was undecodable, problem says why.
	seen    uint64
	sum     uint32
	problem string
}

// differs also tells apart messages of one sequence in two stores.
func (f fact) differs(e entry) bool {
	return f.seen != e.seq || f.sum != crc32.ChecksumIEEE(e.value) || e.deleted
}

// spoiled returns f, with its last good value, after an undecodable message.
func (f fact) spoiled(e entry, cause error) fact {
	f.seen, f.sum, f.problem = e.seq, crc32.ChecksumIEEE(e.value), plain(cause.Error())
	if !f.good {
		f.revision = e.seq
	}
	return f
}

func decodeFact(e entry) (fact, error) {
	f := fact{good: true, revision: e.seq, seen: e.seq, sum: crc32.ChecksumIEEE(e.value)}
	var err error
	id := lastToken(e.key)
	switch tokens := strings.Split(e.key, "."); {
	case len(tokens) < 3:
		err = errors.New("the key is not of this format")
	case tokens[1] == "tunnel":
		f.tunnel, err = decodeTunnel(e.value)
	case tokens[1] == "use":
		f.addresses, err = decodeAddresses(e.value)
	case tokens[1] == "bound" && tokens[len(tokens)-2] == string(KindTrunk):
		f.record, err = decodeValid(KindTrunk, e.value)
		if t, ok := f.resource.(Trunk); ok && t.Port != id {
			err = errors.New("the trunk is that of another port")
		}
	default:
		f.record, err = decodeRecord(Ref{Kind(tokens[len(tokens)-2]), id}, e.value)
	}
	return f, err
}

func decodeTunnel(data []byte) (netip.Addr, error) {
	t, err := decodeStrict[tunnel](data)
	if err != nil {
		return netip.Addr{}, err
	}
	c := checker{at: item{resource: Host{}}}
	if t.IP = c.addr("ip", t.IP); len(c.faults) > 0 {
		return netip.Addr{}, errors.New("ip: " + c.faults[0].Cause)
	}
	return t.IP, nil
}

func decodeAddresses(data []byte) (portAddresses, error) {
	a, err := decodeStrict[portAddresses](data)
	if err != nil {
		return portAddresses{}, err
	}
	c := checker{at: item{resource: Port{}}}
	p := c.port(Port{Network: "any", Host: a.Host, MAC: a.MAC, IPs: a.IPs, AllowedAddressPairs: a.AllowedAddressPairs})
	if len(c.faults) > 0 {
		return portAddresses{}, errors.New(c.faults[0].Field + ": " + c.faults[0].Cause)
	}
	return portAddresses{Host: p.Host, MAC: p.MAC, IPs: p.IPs, AllowedAddressPairs: p.AllowedAddressPairs}, nil
}

// narrow converts a number that validation has bounded.
func narrow[T uint8 | uint16 | uint32 | uint64](v int64) T { return T(v) }

func toPort(p Port, parent string, revision uint64) transport.Port {
	out := transport.Port{
		ID: p.ID, Revision: revision, Network: p.Network, MAC: p.MAC, IPs: p.IPs, PortSecurity: isOn(p.PortSecurity),
		Groups: p.SecurityGroups, AdminUp: isOn(p.AdminUp), QoSPolicy: p.QoSPolicy, Parent: parent, DHCP: true,
	}
	for _, pair := range p.AllowedAddressPairs {
		out.AddressPairs = append(out.AddressPairs, transport.AddressPair{MAC: pair.MAC, Prefix: pair.IP.Prefix})
	}
	return out
}

func toNetwork(n Network, revision uint64) transport.Network {
	out := transport.Network{
		ID: n.ID, Revision: revision, MTU: narrow[uint16](n.MTU), QoSPolicy: n.QoSPolicy,
		Segment: transport.Segment{Type: n.Type, PhysicalNetwork: n.PhysicalNetwork, ID: narrow[uint32](n.SegmentationID)},
	}
	for _, s := range n.Subnets {
		subnet := transport.Subnet{CIDR: s.CIDR.Prefix, Gateway: s.Gateway, DHCP: isOn(s.DHCP), DNS: s.DNS}
		for _, r := range s.Routes {
			subnet.Routes = append(subnet.Routes, transport.Route{Destination: r.Destination.Prefix, NextHop: r.NextHop})
		}
		out.Subnets = append(out.Subnets, subnet)
	}
	return out
}

func toGroup(g SecurityGroup, revision uint64) transport.Group {
	out := transport.Group{ID: g.ID, Revision: revision, Stateless: !isOn(g.Stateful)}
	for _, r := range g.Rules {
		out.Rules = append(out.Rules, toRule(r))
	}
	return out
}

func toRule(r Rule) transport.Rule {
	out := transport.Rule{
		ID: r.ID, Direction: r.Direction, IPv6: r.Ethertype == ethertypeIPv6,
		RemotePrefix: r.RemoteIPPrefix.Prefix, RemoteGroup: r.RemoteGroup, RemoteAddressGroup: r.RemoteAddressGroup,
	}
	out.Protocol, _ = r.Protocol.number() // Validation has refused an unknown one.
	if out.Protocol == protoICMP && out.IPv6 {
		out.Protocol = protoICMPv6
	}
	switch {
	case r.PortRangeMin == nil:
	case out.Protocol == protoICMP || out.Protocol == protoICMPv6:
		out.ICMPType = new(narrow[uint8](*r.PortRangeMin))
		if r.PortRangeMax != nil {
			out.ICMPCode = new(narrow[uint8](*r.PortRangeMax))
		}
	case r.PortRangeMax == nil:
		out.PortMin, out.PortMax = narrow[uint16](*r.PortRangeMin), narrow[uint16](*r.PortRangeMin)
	default:
		out.PortMin, out.PortMax = narrow[uint16](*r.PortRangeMin), narrow[uint16](*r.PortRangeMax)
	}
	return out
}

func toQoSPolicy(q QoSPolicy, revision uint64) transport.QoSPolicy {
	n := narrow[uint64]
	out := transport.QoSPolicy{
		ID: q.ID, Revision: revision, MinEgressKbps: n(q.MinEgressKbps),
		Egress: transport.Limits{
			Kbps: n(q.EgressKbps), BurstKbits: n(q.EgressBurstKbits),
			PacketsPerSecond: n(q.EgressPPS), BurstPackets: n(q.EgressBurstPackets),
		},
		Ingress: transport.Limits{
			Kbps: n(q.IngressKbps), BurstKbits: n(q.IngressBurstKbits),
			PacketsPerSecond: n(q.IngressPPS), BurstPackets: n(q.IngressBurstPackets),
		},
	}
	if q.DSCP != nil {
		out.MarkDSCP, out.DSCP = true, narrow[uint8](*q.DSCP)
	}
	return out
}

// toMembers returns the addresses that a port may send from.
func toMembers(a portAddresses) []transport.Record {
	var members []transport.Record
	for _, ip := range a.IPs {
		members = append(members, transport.Member{Prefix: netip.PrefixFrom(ip, ip.BitLen())})
	}
	for _, pair := range a.AllowedAddressPairs {
		m := transport.Member{Prefix: pair.IP.Prefix}
		if pair.IP.Bits() == 0 {
			if m.MAC = pair.MAC; m.MAC.IsZero() {
				m.MAC = a.MAC
			}
		}
		members = append(members, m)
	}
	return members
}

package natskv

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// portAddresses is what other hosts learn of a port: for its network, where it is; for its groups, what it may send as.
type portAddresses struct {
	Host                string        `json:"host,omitempty"`
	MAC                 transport.MAC `json:"mac"`
	IPs                 []netip.Addr  `json:"ips,omitempty"`
	AllowedAddressPairs []AddressPair `json:"allowed_address_pairs,omitempty"`
}

func portShares() map[schema.Kind]schema.Share[Port] {
	return map[schema.Kind]schema.Share[Port]{
		schema.KindNetwork: {
			Encode:       func(p Port, host string) []byte { return kv.Encode(portAddresses{Host: host, MAC: p.MAC, IPs: p.IPs}) },
			EncodeTarget: func(p Port, target string) []byte { return kv.Encode(portAddresses{Host: target, MAC: p.MAC}) },
			Decode: func(data []byte) (schema.Shared, error) {
				a, err := decodeAddresses(data)
				return schema.Shared{Host: a.Host, Records: []transport.Record{transport.Endpoint{MAC: a.MAC, IPs: a.IPs}}}, err
			},
		},
		schema.KindSecurityGroup: {
			Encode: func(p Port, _ string) []byte {
				return kv.Encode(portAddresses{MAC: p.MAC, IPs: p.IPs, AllowedAddressPairs: p.AllowedAddressPairs})
			},
			Decode: func(data []byte) (schema.Shared, error) {
				a, err := decodeAddresses(data)
				return schema.Shared{Records: toMembers(a)}, err
			},
		},
	}
}

// decodeAddresses holds the addresses to the same checks as those of a port that is applied.
func decodeAddresses(data []byte) (portAddresses, error) {
	a, err := schema.DecodeStrict[portAddresses](data)
	if err != nil {
		return portAddresses{}, err
	}
	var c schema.Checker
	p := checkPort(&c, Port{Network: "any", Host: a.Host, MAC: a.MAC, IPs: a.IPs, AllowedAddressPairs: a.AllowedAddressPairs})
	return portAddresses{Host: p.Host, MAC: p.MAC, IPs: p.IPs, AllowedAddressPairs: p.AllowedAddressPairs}, c.FirstFault()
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

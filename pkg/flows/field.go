package flows

// Field is a packet header or a piece of pipeline state. The constants are in an order that puts each field after
// its prerequisites; their values are not stable between releases.
type Field uint8

// The fields that flows can match and set. XRegN is the 64 bits of registers 2N and 2N+1.
const (
	InPort Field = iota
	Reg0
	Reg1
	Reg2
	Reg3
	XReg2
	XReg3
	XReg4
	ConjID
	CTState
	CTMark
	TunID
	TunSrc
	TunDst
	TunIPv6Src
	TunIPv6Dst
	EthSrc
	EthDst
	VLANVID
	EthType
	IPProto
	IPDSCP
	IPFrag
	IPv4Src
	IPv4Dst
	IPv6Src
	IPv6Dst
	TCPSrc
	TCPDst
	UDPSrc
	UDPDst
	SCTPDst
	ICMPType
	ICMPCode
	ICMPv6Type
	ICMPv6Code
	NDTarget
	ARPOp
	ARPSPA
	ARPTPA
	ARPSHA
	ARPTHA
	XReg5
	XReg6
	XReg7
	CTZone
	CTLabel
	VLANPCP
	PacketMark
	Metadata
	IPTTL
	NDTargetMAC
	NDFlags
	NDOption
	TCPFlags
	fieldCount
)

// notation is how a field's value is written.
type notation uint8

const (
	decimal notation = iota
	hexadecimal
	macAddress
	ipAddress
)

// An id is a class and a field number, as in the top 23 bits of an OXM header.
const (
	nxm0  = 0x0000 << 7
	nxm1  = 0x0001 << 7
	basic = 0x8000 << 7
	eric  = 0x1000 << 7
	xregs = 0x8001 << 7
)

type fieldInfo struct {
	name     string
	id       uint32
	size     int
	notation notation
	// legacy is the older id by which Nicira's actions name the field, if it has one.
	legacy uint32
}

var fields = [fieldCount]fieldInfo{
	InPort:     {"in_port", basic, 4, decimal, 0},
	Reg0:       {"reg0", nxm1, 4, hexadecimal, 0},
	Reg1:       {"reg1", nxm1 | 1, 4, hexadecimal, 0},
	Reg2:       {"reg2", nxm1 | 2, 4, hexadecimal, 0},
	Reg3:       {"reg3", nxm1 | 3, 4, hexadecimal, 0},
	XReg2:      {"xreg2", xregs | 2, 8, hexadecimal, 0},
	XReg3:      {"xreg3", xregs | 3, 8, hexadecimal, 0},
	XReg4:      {"xreg4", xregs | 4, 8, hexadecimal, 0},
	ConjID:     {"conj_id", nxm1 | 37, 4, decimal, 0},
	CTState:    {"ct_state", nxm1 | 105, 4, hexadecimal, 0},
	CTMark:     {"ct_mark", nxm1 | 107, 4, hexadecimal, 0},
	TunID:      {"tun_id", basic | 38, 8, hexadecimal, nxm1 | 16},
	TunSrc:     {"tun_src", nxm1 | 31, 4, ipAddress, 0},
	TunDst:     {"tun_dst", nxm1 | 32, 4, ipAddress, 0},
	TunIPv6Src: {"tun_ipv6_src", nxm1 | 109, 16, ipAddress, 0},
	TunIPv6Dst: {"tun_ipv6_dst", nxm1 | 110, 16, ipAddress, 0},
	EthSrc:     {"eth_src", basic | 4, 6, macAddress, nxm0 | 2},
	EthDst:     {"eth_dst", basic | 3, 6, macAddress, nxm0 | 1},
	VLANVID:    {"vlan_vid", basic | 6, 2, hexadecimal, 0},
	VLANPCP:    {"vlan_pcp", basic | 7, 1, decimal, 0},
	EthType:    {"eth_type", basic | 5, 2, hexadecimal, 0},
	IPProto:    {"nw_proto", basic | 10, 1, decimal, 0},
	IPDSCP:     {"ip_dscp", basic | 8, 1, decimal, 0},
	IPFrag:     {"ip_frag", nxm1 | 26, 1, hexadecimal, 0},
	IPv4Src:    {"ip_src", basic | 11, 4, ipAddress, nxm0 | 7},
	IPv4Dst:    {"ip_dst", basic | 12, 4, ipAddress, nxm0 | 8},
	IPv6Src:    {"ipv6_src", basic | 26, 16, ipAddress, nxm1 | 19},
	IPv6Dst:    {"ipv6_dst", basic | 27, 16, ipAddress, nxm1 | 20},
	TCPSrc:     {"tcp_src", basic | 13, 2, decimal, nxm0 | 9},
	TCPDst:     {"tcp_dst", basic | 14, 2, decimal, nxm0 | 10},
	UDPSrc:     {"udp_src", basic | 15, 2, decimal, nxm0 | 11},
	UDPDst:     {"udp_dst", basic | 16, 2, decimal, nxm0 | 12},
	SCTPDst:    {"sctp_dst", basic | 18, 2, decimal, 0},
	ICMPType:   {"icmp_type", basic | 19, 1, decimal, 0},
	ICMPCode:   {"icmp_code", basic | 20, 1, decimal, 0},
	ICMPv6Type: {"icmpv6_type", basic | 29, 1, decimal, 0},
	ICMPv6Code: {"icmpv6_code", basic | 30, 1, decimal, 0},
	NDTarget:   {"nd_target", basic | 31, 16, ipAddress, nxm1 | 23},
	ARPOp:      {"arp_op", basic | 21, 2, decimal, 0},
	ARPSPA:     {"arp_spa", basic | 22, 4, ipAddress, nxm0 | 16},
	ARPTPA:     {"arp_tpa", basic | 23, 4, ipAddress, nxm0 | 17},
	ARPSHA:     {"arp_sha", basic | 24, 6, macAddress, nxm1 | 17},
	ARPTHA:     {"arp_tha", basic | 25, 6, macAddress, nxm1 | 18},
	XReg5:      {"xreg5", xregs | 5, 8, hexadecimal, 0},
	XReg6:      {"xreg6", xregs | 6, 8, hexadecimal, 0},
	XReg7:      {"xreg7", xregs | 7, 8, hexadecimal, 0},
	CTZone:     {"ct_zone", nxm1 | 106, 2, decimal, 0},
	CTLabel:    {"ct_label", nxm1 | 108, 16, hexadecimal, 0},
	PacketMark: {"pkt_mark", nxm1 | 33, 4, hexadecimal, 0},
	Metadata:   {"metadata", basic | 2, 8, hexadecimal, 0},
	IPTTL:      {"nw_ttl", nxm1 | 29, 1, decimal, 0},

	NDTargetMAC: {"nd_tll", basic | 33, 6, macAddress, nxm1 | 25},
	// Only a userspace datapath can write these two.
	NDFlags:  {"nd_reserved", eric | 1, 4, decimal, 0},
	TCPFlags: {"tcp_flags", nxm1 | 34, 2, hexadecimal, 0},
	NDOption: {"nd_options_type", eric | 2, 1, decimal, 0},
}

func (f Field) bits() int { return fields[f].size * 8 }

// reference returns the header by which Nicira's actions name f. Using the one that the switch itself writes lets a
// dumped flow be compared byte for byte.
func (f Field) reference() uint64 {
	id := fields[f].id
	if fields[f].legacy != 0 {
		id = fields[f].legacy
	}
	return uint64(id)<<9 | uint64(fields[f].size)
}

// fieldOf returns the field that an OXM or NXM header names.
func fieldOf(header uint64) (Field, bool) {
	id := uint32(header >> 9)
	for f, info := range fields {
		if info.id == id || info.legacy != 0 && info.legacy == id {
			return Field(f), true
		}
	}
	return 0, false
}

// appendUint appends the low size bytes of v, big-endian.
func appendUint(b []byte, v uint64, size int) []byte {
	for i := size - 1; i >= 0; i-- {
		b = append(b, byte(v>>(8*i)))
	}
	return b
}

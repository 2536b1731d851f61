package trace

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// fields holds what a packet's fields are at one point of the switch's account. It is replaced and never changed, so
// that lookups and outputs can share it. Registers are kept as xreg0 to xreg7. What is loaded into some bits of any
// other field is under the switch's own name for those, such as "NXM_NX_TUN_IPV6_DST[0..63]".
type fields map[string]string

// canonical returns one name for a field that the switch has several for.
func canonical(name string) string {
	switch name {
	case "dl_src", "NXM_OF_ETH_SRC[]":
		return "eth_src"
	case "dl_dst", "NXM_OF_ETH_DST[]":
		return "eth_dst"
	case "nw_src", "ipv6_src", "NXM_OF_IP_SRC[]", "NXM_NX_IPV6_SRC[]":
		return "ip_src"
	case "nw_dst", "ipv6_dst", "NXM_OF_IP_DST[]", "NXM_NX_IPV6_DST[]":
		return "ip_dst"
	case "icmpv6_type":
		return "icmp_type"
	case "OXM_OF_METADATA[]":
		return "metadata"
	}
	return name
}

var registerName = regexp.MustCompile(`^(reg|xreg|NXM_NX_REG|OXM_OF_PKT_REG)(\d+)(?:\[(?:(\d+)(?:\.\.(\d+))?)?\])?$`)

// bits is a part of a 64-bit register.
type bits struct {
	register string
	shift    uint
	mask     uint64
}

func bitsOf(name string) (b bits, isRegister bool) {
	m := registerName.FindStringSubmatch(name)
	if m == nil {
		return b, false
	}
	n, width := uint(number(m[2])), uint(64)
	if m[1] == "reg" || m[1] == "NXM_NX_REG" {
		n, b.shift, width = n/2, 32*(1-n%2), 32
	}
	if m[3] != "" {
		first, last := uint(number(m[3])), uint(number(cmp.Or(m[4], m[3])))
		b.shift, width = b.shift+first, last-first+1
	}
	b.register, b.mask = fmt.Sprint("xreg", n), math.MaxUint64>>(64-width)
	return b, true
}

// number is zero for a field that was never set.
func number(text string) uint64 {
	n, _ := strconv.ParseUint(text, 0, 64)
	return n
}

// with returns f after a value, which may have a mask, is written to a field.
func (f fields) with(name, value string) fields {
	next := fields{}
	maps.Copy(next, f)
	b, isRegister := bitsOf(name)
	if !isRegister {
		next[canonical(name)] = value
		return next
	}
	value, mask, masked := strings.Cut(value, "/")
	if masked {
		b.mask &= number(mask)
	}
	next[b.register] = strconv.FormatUint(number(f[b.register])&^(b.mask<<b.shift)|number(value)&b.mask<<b.shift, 10)
	return next
}

// fieldsOf reads a flow as the switch prints it. The tunnel that it came by is left out, as it says nothing of the way out.
func fieldsOf(flow string) (f fields) {
	for part := range strings.SplitSeq(flow, ",") {
		if name, value, ok := strings.Cut(part, "="); ok && !strings.HasPrefix(name, "tun_") {
			f = f.with(name, value)
		}
	}
	return f
}

func (f fields) number(name string) uint64 {
	if b, isRegister := bitsOf(name); isRegister {
		return number(f[b.register]) >> b.shift & b.mask
	}
	return number(f[name])
}

func (f fields) vlan() uint16 { return uint16(f.number("vlan_vid") & 0xfff) }

// peer returns the tunnel's destination. A learned flow loads it, in halves if it is IPv6.
func (f fields) peer() netip.Addr {
	if addr, err := netip.ParseAddr(cmp.Or(f["tun_dst"], f["tun_ipv6_dst"])); err == nil {
		return addr
	}
	if v4 := f.number("NXM_NX_TUN_IPV4_DST[]"); v4 != 0 {
		return addressOf(0, v4, true)
	}
	if high := f.number("NXM_NX_TUN_IPV6_DST[64..127]"); high != 0 {
		return addressOf(high, f.number("NXM_NX_TUN_IPV6_DST[0..63]"), false)
	}
	return netip.Addr{}
}

func addressOf(high, low uint64, is4 bool) netip.Addr {
	b := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, high), low)
	if is4 {
		return netip.AddrFrom4([4]byte(b[12:]))
	}
	return netip.AddrFrom16([16]byte(b))
}

// mac reads a field that a learned flow may have loaded as a number.
func (f fields) mac(name string) transport.MAC {
	if mac, err := transport.ParseMAC(f[name]); err == nil {
		return mac
	}
	return transport.MAC(binary.BigEndian.AppendUint64(nil, f.number(name))[2:])
}

// header returns what has become of a packet. No flow changes its protocol or its ports.
func (f fields) header(h Header) Header {
	h.SourceMAC, h.DestinationMAC, h.TTL = f.mac("eth_src"), f.mac("eth_dst"), uint8(f.number("nw_ttl"))
	h.Source, _ = netip.ParseAddr(f["ip_src"]) // Each pass starts with a flow that has both.
	h.Destination, _ = netip.ParseAddr(f["ip_dst"])
	if kind := f.number("icmp_type"); h.Protocol == ICMP {
		h.Reply = kind == echoReply || kind == echoReply6
	}
	return h
}

// registers returns, as ofproto/trace reads it, what br-int knows of a packet besides its header and its connection.
func (f fields) registers() string {
	text := fmt.Sprintf("in_port=%s,metadata=%#x,pkt_mark=%#x", f["in_port"], f.number("metadata"), f.number("pkt_mark"))
	for n := range 8 {
		text += fmt.Sprintf(",xreg%d=%#x", n, f.number(fmt.Sprint("xreg", n)))
	}
	return text
}

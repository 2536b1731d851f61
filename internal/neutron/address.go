package neutron

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The server checks addresses with Python's netaddr, and sends some back as the user typed them.

// parseMAC also takes two, three or six groups of digits that lack their leading zeros.
func parseMAC(s string) (transport.MAC, error) {
	mac, err := transport.ParseMAC(s)
	if err == nil {
		return mac, nil
	}
	const digits = 2 * len(mac)
	groups := strings.SplitN(strings.NewReplacer("-", ":", ".", ":").Replace(s), ":", len(mac)+1)
	if n := len(groups); n != 2 && n != 3 && n != len(mac) {
		return mac, err
	}
	width := digits / len(groups)
	for i, g := range groups {
		if g == "" || len(g) > width {
			return mac, err
		}
		groups[i] = strings.Repeat("0", width-len(g)) + g
	}
	if padded, bad := transport.ParseMAC(strings.Join(groups, "")); bad == nil {
		return padded, nil
	}
	return mac, err
}

func parseAddr(s string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(s)
	if err != nil || addr.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%.50q is not an IP address", s)
	}
	return addr, nil
}

// parsePrefix takes a bare address as a host prefix. It clears host bits, which Neutron lets users leave set.
func parsePrefix(s string) (netip.Prefix, error) {
	before, after, found := strings.Cut(s, "/")
	addr, err := parseAddr(before)
	if !found {
		return netip.PrefixFrom(addr, addr.BitLen()), err
	}
	prefix := netip.PrefixFrom(addr, prefixLength(after, addr.BitLen()))
	if err != nil || !prefix.IsValid() {
		return netip.Prefix{}, fmt.Errorf("%.50q is not an IP prefix", s)
	}
	return prefix.Masked(), nil
}

// prefixLength reads a number, or a netmask that is width bits wide. It returns -1 for anything else.
func prefixLength(s string, width int) int {
	if n, err := strconv.ParseUint(s, 10, 8); err == nil {
		return int(n)
	}
	if mask, err := parseAddr(s); err == nil {
		if ones, bits := net.IPMask(mask.AsSlice()).Size(); bits == width {
			return ones
		}
	}
	return -1
}

func comparePrefixes(a, b netip.Prefix) int {
	if c := a.Addr().Compare(b.Addr()); c != 0 {
		return c
	}
	return a.Bits() - b.Bits()
}

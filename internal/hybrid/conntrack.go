package hybrid

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/ipproto"
)

// Connection is a TCP or UDP connection that the kernel tracks. The client is the end that began it.
type Connection struct {
	Protocol       uint8
	Client, Server netip.AddrPort
}

// Connections returns the connections in each device's zone. If the kernel's table changes meanwhile, some may be missed.
func Connections(zones map[string]uint16) (map[string][]Connection, error) {
	found, devices := map[string][]Connection{}, map[uint16]string{}
	if len(zones) == 0 {
		return found, nil
	}
	for device, zone := range zones {
		devices[zone] = device
	}
	entries, err := netlink.ConntrackTableList(netlink.ConntrackTable, unix.AF_UNSPEC)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list the kernel's connections: %w", err)
	}
	for _, e := range entries {
		first := e.Forward
		if device, ours := devices[e.Zone]; ours && (first.Protocol == ipproto.TCP || first.Protocol == ipproto.UDP) {
			found[device] = append(found[device], Connection{first.Protocol, end(first.SrcIP, first.SrcPort), end(first.DstIP, first.DstPort)})
		}
	}
	return found, nil
}

func end(ip net.IP, port uint16) netip.AddrPort {
	addr, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(addr, port)
}

// zoneFilter matches the connections in some zones.
type zoneFilter []uint16

// MatchConntrackFlow implements netlink.CustomConntrackFilter.
func (z zoneFilter) MatchConntrackFlow(f *netlink.ConntrackFlow) bool {
	return slices.Contains(z, f.Zone)
}

// flush forgets what the former users of zones have left there.
func flush(zones []uint16) error {
	if len(zones) == 0 {
		return nil
	}
	for _, family := range []netlink.InetFamily{unix.AF_INET, unix.AF_INET6} {
		if _, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, family, zoneFilter(zones)); err != nil {
			return fmt.Errorf("empty conntrack zones %d: %w", zones, err)
		}
	}
	return nil
}

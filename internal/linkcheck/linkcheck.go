// Package linkcheck asks the kernel what the switch does not tell about its Linux devices. It sees the devices of this
// process's network namespace only.
package linkcheck

import (
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Boot returns a text that differs with each start of the kernel, or nothing if /proc does not have one.
func Boot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// Link is one device.
type Link struct{ link netlink.Link }

// Find returns the device of that name, if it has that ifindex.
func Find(name string, ifindex int) (Link, bool) {
	link, err := netlink.LinkByIndex(ifindex)
	return Link{link}, err == nil && link.Attrs().Name == name
}

// PeerMAC returns the MAC of a veth's other end, in whichever namespace that is, or zero.
func (l Link) PeerMAC() (mac transport.MAC) {
	if l.link.Type() != "veth" {
		return mac
	}
	own := l.link.Attrs()
	request, peer := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_ACK), nl.NewIfInfomsg(unix.AF_UNSPEC)
	peer.Index = int32(own.ParentIndex) //nolint:gosec // The kernel gave it as 32 bits.
	request.AddData(peer)
	if own.NetNsID >= 0 {
		request.AddData(nl.NewRtAttr(unix.IFLA_TARGET_NETNSID, nl.Uint32Attr(uint32(own.NetNsID)))) //nolint:gosec // So it did this.
	}
	answers, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if err != nil || len(answers) != 1 {
		return mac
	}
	var address net.HardwareAddr
	if link, err := netlink.LinkDeserialize(nil, answers[0]); err == nil {
		address = link.Attrs().HardwareAddr
	}
	copy(mac[:], address)
	return mac
}

// Sockets says which devices have a packet socket, which is how a userspace datapath reads a Linux device.
type Sockets map[int]bool

// ReadSockets returns the present sockets. If they cannot be read there are none, and then no device is Deaf.
func ReadSockets() Sockets {
	const interfaceColumn = 4
	table, _ := os.ReadFile("/proc/thread-self/net/packet")
	sockets := Sockets{}
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > interfaceColumn {
			if ifindex, err := strconv.Atoi(fields[interfaceColumn]); err == nil {
				sockets[ifindex] = true
			}
		}
	}
	return sockets
}

// Deaf reports whether no socket is on that device, while one is left over from a device that was deleted.
func (s Sockets) Deaf(ifindex int) bool {
	const deleted = -1
	return s[deleted] && !s[ifindex]
}

package l2_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestPortsSayWhenABroadcastHasNoRoomForEveryPeer(t *testing.T) {
	const room = 761
	h := drivetest.New(t, "settings: {tunnels: [vxlan], localip: 192.0.2.1}"+strings.Replace(twoPorts, "type: local", "type: vxlan, id: 7", 1))
	last := netip.MustParseAddr("10.255.0.0")
	for range room {
		last = last.Next()
		h.Put(wish.EndpointsScope("red"), transport.Peer{Addr: last})
	}
	h.Want("a", transport.Up, "")
	h.Put(wish.EndpointsScope("red"), transport.Peer{Addr: last.Next()})
	h.Want("a", transport.Up, "its broadcasts may not reach everybody")
}

func TestOnlyTheSubportsThatSaySoAreLeftOutOfBroadcasts(t *testing.T) {
	const subports, room = 3600, 3200
	var ports, members strings.Builder
	for n := 1; n <= subports; n++ {
		fmt.Fprintf(&ports, "  - {id: s%d, parent: a, network: red, mac: '02:01:00:00:%02x:%02x', adminup: true, pinned: true}\n", n, n>>8, n&0xff)
		fmt.Fprintf(&members, "{port: s%d, vlan: %[1]d}, ", n)
	}
	h := drivetest.New(t, strings.Replace(twoPorts, "ports:\n", "ports:\n"+ports.String(), 1)+
		"\ntrunks: [{id: t, parent: a, subports: ["+members.String()+"]}]")
	h.Want("a", transport.Up, "its broadcasts may not reach everybody")
	reached := 1 // The parent.
	for id, p := range h.Ports() {
		if id[0] == 's' && !strings.Contains(p.Status.Reason, "it gets no broadcasts") {
			reached++
		}
	}
	copies := 0
	for _, line := range h.Lines() {
		if strings.Contains(line, "table=138") && strings.Contains(line, "xreg3=0x2 ") {
			copies += strings.Count(line, "resubmit")
		}
	}
	if copies != reached || copies > room || copies < room*9/10 {
		t.Errorf("%d ports say that they get broadcasts, and the flows make %d copies of at most %d", reached, copies, room)
	}
}

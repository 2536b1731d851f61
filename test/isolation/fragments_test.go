package isolation_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const secret = "a secret of red."

// fragmentSite has two ports on red and two on blue, with the same addresses, and a third on red.
func fragmentSite(t *testing.T) *site {
	t.Helper()
	s := newSite(t, cloudtest.Options{},
		port("red-a", "red", 1, in("open")), port("red-b", "red", 2, in("open")), port("red-c", "red", 3, in("open")),
		port("blue-a", "blue", 1, in("open")), port("blue-b", "blue", 2, in("open")))
	s.boot("red-a", "red-b", "red-c", "blue-a", "blue-b")
	return s
}

// fragments splits a datagram of n times 1,344 bytes, all of which carry the secret, between machines 1 and 2.
func fragments(address func(int) netip.Addr, id uint16, n int) []lab.Frame {
	from, to := address(1), address(2)
	const size, udpHeader = 1344, 8
	text := bytes.Repeat([]byte(secret), n*size/len(secret))[udpHeader:]
	whole := lab.UDPFrame(mac(1), mac(2), netip.AddrPortFrom(from, 10_000+id), netip.AddrPortFrom(to, 9), text)
	var frames []lab.Frame
	for i, part := range slices.Collect(slices.Chunk(whole[len(whole)-n*size:], size)) {
		frames = append(frames, lab.FragmentFrame(mac(1), mac(2), from, to, unix.IPPROTO_UDP,
			lab.Fragment{ID: id, Offset: i * size, More: i < n-1}, part))
	}
	return frames
}

// openConnections sends the first packets of new connections, and waits until they have arrived.
func (s *site) openConnections(from, to *lab.VM, firstPort, n uint16) {
	s.t.Helper()
	for port := firstPort; port < firstPort+n; port++ {
		s.wantPass(from, to, port)
	}
}

// The userspace datapath gives up on an incomplete datagram after 15 s, and adds its fragments to whichever packets
// next pass through conntrack.
func TestAbandonedFragmentsReachNobodyElse(t *testing.T) {
	t.Parallel()
	s := fragmentSite(t)
	others := map[string]*lab.Capture{}
	for _, id := range []string{"blue-a", "blue-b", "red-c"} {
		others[id] = labtest.Listen(t, s.VM(id), secret)
	}
	for id := range uint16(20) {
		labtest.Must(t, s.VM("red-a").Send(fragments(ipv4, id, 2)[0], fragments(ipv6, id, 2)[0]))
	}
	time.Sleep(17 * time.Second)
	for round := range uint16(5) {
		s.openConnections(s.VM("blue-a"), s.VM("blue-b"), 1000+10*round, 5)
		s.openConnections(s.VM("red-a"), s.VM("red-c"), 1000+10*round, 5)
	}
	for id, capture := range others {
		labtest.WantSilence(t, id+" got fragments that were sent to red-b", capture)
	}
}

// They then also meet whatever else is done to such a packet, as when it has a second receiver.
func TestKeptFragmentsDoNotFollowAPacketToItsOtherReceivers(t *testing.T) {
	t.Parallel()
	pair := fmt.Sprintf(", allowed_address_pairs: [{ip: %s, mac: '%s'}]", ipv4(9), mac(9))
	s := newSite(t, cloudtest.Options{}, "---\nsecurity_groups: [{id: plain, stateful: false, rules: ["+allIn+"]}]\n",
		port("red-a", "red", 1, in("open")), port("red-b", "red", 2, in("open")), port("sender", "blue", 3, unsecured),
		port("tracked", "blue", 4, in("open")+pair), port("untracked", "blue", 5, in("plain")+pair))
	s.boot("red-a", "red-b", "sender", "tracked", "untracked")
	leaked, carried := labtest.Listen(t, s.VM("untracked"), secret), labtest.Listen(t, s.VM("untracked"), "carrier")
	for id := range uint16(20) {
		labtest.Must(t, s.VM("red-a").Send(fragments(ipv4, id, 2)[0]))
	}
	time.Sleep(17 * time.Second)
	labtest.Repeat(t, s.VM("sender"), lab.UDPFrame(mac(3), mac(9), netip.AddrPortFrom(ipv4(3), 9), netip.AddrPortFrom(ipv4(9), 9), []byte("carrier")))
	labtest.Get(carried.Await(10, lab.Patience))(t)
	labtest.WantSilence(t, "blue got red's fragments", leaked)
}

// The userspace datapath handles 32 packets at a time. The rest of a reassembled datagram joins the next ones.
func TestTheFragmentsOfALongDatagramReachNobodyElse(t *testing.T) {
	t.Parallel()
	s := fragmentSite(t)
	blue, bystander := labtest.Listen(t, s.VM("blue-b"), secret), labtest.Listen(t, s.VM("red-c"), secret)
	for id := range uint16(10) {
		for _, address := range []func(int) netip.Addr{ipv4, ipv6} {
			labtest.Must(t, s.VM("red-a").Send(fragments(address, id, 45)...))
			s.openConnections(s.VM("blue-a"), s.VM("blue-b"), 1000+10*id, 2)
			s.openConnections(s.VM("red-a"), s.VM("red-c"), 1000+10*id, 2)
		}
	}
	labtest.WantSilence(t, "blue got red's fragments", blue)
	labtest.WantSilence(t, "red-c got fragments that were sent to red-b", bystander)

	fragmented := lab.UDP(s.VM("red-b"), 5000)
	fragmented.Size = 4000
	labtest.WantReach(t, s.VM("red-a"), fragmented, fragmented.V6())
}

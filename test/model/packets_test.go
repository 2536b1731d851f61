package model_test

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
)

// A trace shows neither conntrack nor reassembly. So whenever the host is up to date, its ports also exchange real
// packets, and the evaluator judges each one that comes out of a device.

// connection is a request that was delivered, and that conntrack may still remember.
type connection struct {
	network              string
	initiator, responder connectionEnd
}

type connectionEnd struct {
	addr netip.AddrPort
	// owners are the ports that had the address then, and those that have since shared it with one of them.
	owners []string
}

func (w *world) holdersOf(network string, addr netip.Addr) (ids []string) {
	for _, n := range w.boundPorts() {
		if p := w.ports[n]; p.Network == network && holds(p, addr) {
			ids = append(ids, p.ID)
		}
	}
	return ids
}

// noteSharedAddresses lets a port take part in the connections of an address that it shares, as a standby does.
func (w *world) noteSharedAddresses() {
	for i := range w.connections {
		c := &w.connections[i]
		for _, end := range []*connectionEnd{&c.initiator, &c.responder} {
			holders := w.holdersOf(c.network, end.addr.Addr())
			if slices.ContainsFunc(holders, func(id string) bool { return slices.Contains(end.owners, id) }) {
				end.owners = slices.Compact(slices.Sorted(slices.Values(append(holders, end.owners...))))
			}
		}
	}
}

// exchange is one round of real packets between the ports that are up.
type exchange struct {
	w      *world
	places map[int]place
	// sent is indexed by the number that each packet carries.
	sent []sentPacket
}

type sentPacket struct {
	datagram
	from int
	// answers is the connection that it is a reply on, if any.
	answers connection
	// abandoned marks the first fragment of a datagram whose rest never comes.
	abandoned bool
}

func (p sentPacket) String() string {
	switch {
	case p.abandoned:
		return "an abandoned fragment of " + p.datagram.String()
	case p.answers.network != "":
		return fmt.Sprintf("the reply %v, on a connection from %q to %q,", p.datagram, p.answers.initiator.owners, p.answers.responder.owners)
	}
	return p.datagram.String()
}

// wantVerdicts requires that real packets pass where the evaluator says that they must, and nowhere that they must not.
func (w *world) wantVerdicts(places map[int]place) {
	w.host.checked(w.host.Appctl("revalidator/purge"))
	w.host.arrivals() // Those of earlier rounds have been judged.
	x := &exchange{w: w, places: places}
	for _, c := range w.connections {
		x.answer(c)
	}
	w.connections = nil
	if w.flip("abandon fragments") {
		x.abandonFragments()
	}
	x.eachPair(func(from, to int) {
		for _, port := range []uint16{53, 70, 71} {
			x.request(from, to, port)
		}
		spoofed := x.datagram(from, to, 53)
		spoofed.src = netip.AddrPortFrom(ip((w.ips[from]+1)%addresses), spoofed.src.Port())
		x.send(sentPacket{datagram: spoofed, from: from})
	})
}

func (x *exchange) eachPair(fn func(from, to int)) {
	for _, from := range slices.Sorted(maps.Keys(x.places)) {
		for _, to := range slices.Sorted(maps.Keys(x.places)) {
			if x.places[from].device != x.places[to].device && x.w.ports[from].Network == x.w.ports[to].Network {
				fn(from, to)
			}
		}
	}
}

// datagram is the first of a new connection.
func (x *exchange) datagram(from, to int, port uint16) datagram {
	src, dst := x.w.ports[from], x.w.ports[to]
	x.w.requests++
	sourcePort := uint16(1024 + x.w.requests%60_000)
	return datagram{src.MAC, dst.MAC, netip.AddrPortFrom(src.IPs[0], sourcePort), netip.AddrPortFrom(dst.IPs[0], port)}
}

// request opens a connection, if the rules allow it, and answers it.
func (x *exchange) request(from, to int, port uint16) {
	w, d := x.w, x.datagram(from, to, port)
	src, dst := w.ports[from], w.ports[to]
	receivers, plain := x.send(sentPacket{datagram: d, from: from}), w.isPlain(src) && w.isPlain(dst)
	if len(receivers) == 0 {
		if w.tally.denied++; plain && w.mayPass(src, dst, d, connection{}) {
			w.t.Fatalf("%v from %s does not reach %s, and the rules allow it:\n%s", d, src.ID, dst.ID, x.account(from, d))
		}
		return
	}
	w.tally.allowed++
	c := connection{
		network:   src.Network,
		initiator: connectionEnd{d.src, w.holdersOf(src.Network, d.src.Addr())},
		responder: connectionEnd{d.dst, w.holdersOf(src.Network, d.dst.Addr())},
	}
	w.connections = append(w.connections, c)
	if !x.reply(to, from, c) && plain && w.tracksConnections(src) && w.tracksConnections(dst) {
		w.t.Fatalf("the reply to %v does not get from %s to %s", d, dst.ID, src.ID)
	}
}

// answer replies on a connection of an earlier round, between whichever ports have its addresses now.
func (x *exchange) answer(c connection) {
	x.eachPair(func(from, to int) {
		src, dst := x.w.ports[from], x.w.ports[to]
		if src.Network != c.network || src.IPs[0] != c.responder.addr.Addr() || dst.IPs[0] != c.initiator.addr.Addr() {
			return
		}
		if !slices.Contains(c.responder.owners, src.ID) || !slices.Contains(c.initiator.owners, dst.ID) {
			x.w.tally.inheritances++
		}
		x.reply(from, to, c)
	})
}

func (x *exchange) reply(from, to int, c connection) (delivered bool) {
	d := datagram{x.w.ports[from].MAC, x.w.ports[to].MAC, c.responder.addr, c.initiator.addr}
	return slices.Contains(x.send(sentPacket{datagram: d, from: from, answers: c}), to)
}

// abandonFragments leaves fragments in the switch, and moves its clock on until it has given up on them. It then adds
// them to the next packets that pass through conntrack.
func (x *exchange) abandonFragments() {
	x.eachPair(func(from, to int) {
		x.send(sentPacket{datagram: x.datagram(from, to, 53), from: from, abandoned: true})
		x.w.tally.fragments++
	})
	x.w.host.checked(x.w.host.Appctl("time/warp", "16000"))
}

// send returns the ports that received the packet, and judges all that comes out meanwhile.
func (x *exchange) send(p sentPacket) (receivers []int) {
	number, at := len(x.sent), x.places[p.from]
	x.sent = append(x.sent, p)
	text := fmt.Appendf(nil, "packet %d of round %d.", number, x.w.tally.comparisons)
	frame := lab.UDPFrame(p.srcMAC, p.dstMAC, p.src, p.dst, text)
	if p.abandoned {
		// The switch reassembles only from fragments of 1,200 bytes and more.
		const udpHeader, size = 8, 1344
		whole := lab.UDPFrame(p.srcMAC, p.dstMAC, p.src, p.dst, append(text, make([]byte, 2*size-udpHeader-len(text))...))
		frame = lab.FragmentFrame(p.srcMAC, p.dstMAC, p.src.Addr(), p.dst.Addr(), unix.IPPROTO_UDP,
			lab.Fragment{ID: p.src.Port(), More: true}, whole[len(whole)-2*size:][:size])
	}
	if at.tag != 0 {
		frame = frame.Tagged(at.tag)
	}
	x.w.host.inject(at.device, frame)
	for _, a := range x.w.host.arrivals() {
		if got, receiver := x.judge(a); got == number {
			receivers = append(receivers, receiver)
		}
	}
	return receivers
}

// judge returns the number of a packet that has arrived and the port that got it, or -1 for any other frame.
func (x *exchange) judge(a arrival) (number, receiver int) {
	w := x.w
	found := regexp.MustCompile(fmt.Sprintf(`packet (\d+) of round %d\.`, w.tally.comparisons)).FindSubmatch(a.frame)
	if found == nil {
		return -1, -1
	}
	number, _ = strconv.Atoi(string(found[1]))
	p := x.sent[number]
	for n, at := range x.places {
		if at != a.place {
			continue
		}
		src, dst := w.ports[p.from], w.ports[n]
		if !w.mayPass(src, dst, p.datagram, p.answers) {
			w.t.Fatalf("%v reaches %s, and nothing allows it\nfrom %+v in %+v\nto %+v in %+v\n%s",
				p, dst.ID, src, w.groupsOf(src), dst, w.groupsOf(dst), x.account(p.from, p.datagram))
		}
		return number, n
	}
	w.t.Fatalf("%v comes out at %v, where no port is up", p, a.place)
	return -1, -1
}

// account is the switch's own explanation of what it does with a new connection's datagram.
func (x *exchange) account(from int, d datagram) string {
	_, account := tracer{x.w, x.w.host.ports()}.trace(x.places[from], fmt.Sprintf(
		"udp,dl_src=%s,dl_dst=%s,nw_src=%s,nw_dst=%s,nw_ttl=9,udp_src=%d,udp_dst=%d",
		d.srcMAC, d.dstMAC, d.src.Addr(), d.dst.Addr(), d.src.Port(), d.dst.Port()))
	return account
}

// inject returns once the switch has forwarded the frame. It reads its dummy devices between two commands.
func (h *host) inject(device string, frame lab.Frame) {
	h.checked(h.Appctl("netdev-dummy/receive", device, hex.EncodeToString(frame)))
	h.checked(h.Appctl("version"))
}

type arrival struct {
	place place
	frame lab.Frame
}

// arrivals returns the frames that the devices have sent since the last call. The switch writes them to pcap files.
func (h *host) arrivals() (all []arrival) {
	const fileHeader, recordHeader, lengthAt = 24, 16, 8
	for _, device := range devices() {
		data, _ := os.ReadFile(h.pcapFile(device)) // A device that was never plugged has none.
		at := max(h.pcapRead[device], fileHeader)
		for at+recordHeader <= len(data) {
			end := at + recordHeader + int(binary.NativeEndian.Uint32(data[at+lengthAt:]))
			frame := lab.Frame(data[at+recordHeader : end])
			tag, _ := frame.VLAN()
			all, at = append(all, arrival{place{device: device, tag: tag}, frame}), end
		}
		h.pcapRead[device] = at
	}
	return all
}

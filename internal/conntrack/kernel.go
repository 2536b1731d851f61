package conntrack

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"syscall"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
)

// The kernel's table is read without ovs-vswitchd, which would stand still while it went through every zone. Package
// netlink's own list is not used, because it holds the whole table in memory and cannot be stopped.

// kernelEntries shows visit the entries of a zone, for as long as limit allows.
func kernelEntries(ctx context.Context, zone pipeline.VLAN, limit time.Duration, visit func(Entry)) error {
	failed := func(err error) error { return fmt.Errorf("read the kernel's connections: %w", err) }
	socket, err := nl.Subscribe(unix.NETLINK_NETFILTER)
	if err != nil {
		return failed(err)
	}
	defer socket.Close()
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_UNSPEC, Version: nl.NFNETLINK_V0})
	request.AddData(nl.NewRtAttr(nl.CTA_ZONE, nl.BEUint16Attr(uint16(zone)))) // An older kernel sends every zone all the same.
	if err := socket.Send(request); err != nil {
		return failed(err)
	}
	for began := time.Now(); ctx.Err() == nil; {
		if time.Since(began) >= limit {
			return IncompleteError{fmt.Sprintf("the kernel has more connections than can be read in %s", limit)}
		}
		messages, _, err := socket.Receive()
		if err != nil {
			return failed(err)
		}
		for _, m := range messages {
			if m.Header.Type == unix.NLMSG_DONE || m.Header.Type == unix.NLMSG_ERROR {
				if len(m.Data) >= 4 && binary.NativeEndian.Uint32(m.Data) != 0 {
					return failed(syscall.Errno(-int32(binary.NativeEndian.Uint32(m.Data))))
				}
				return nil
			}
			if all := attributes(m.Data[min(nl.SizeofNfgenmsg, len(m.Data)):]); all.get(nl.CTA_ZONE).number() == uint32(zone) {
				visit(entryOf(all))
			}
		}
	}
	return ctx.Err()
}

// attributes is a netlink attribute's value, which may be further attributes. What is missing is empty.
type attributes []byte

func (a attributes) get(kind uint16) attributes {
	for len(a) >= unix.SizeofNlAttr {
		size := int(binary.NativeEndian.Uint16(a))
		if size < unix.SizeofNlAttr || size > len(a) {
			break
		}
		if binary.NativeEndian.Uint16(a[2:])&nl.NLA_TYPE_MASK == kind {
			return a[unix.SizeofNlAttr:size]
		}
		a = a[min(size+(-size&(unix.NLA_ALIGNTO-1)), len(a)):]
	}
	return nil
}

func (a attributes) number() (n uint32) {
	for _, b := range a {
		n = n<<8 | uint32(b)
	}
	return n
}

func entryOf(all attributes) Entry {
	const icmpID, icmpv6ID = 4, 7
	tuple := all.get(nl.CTA_TUPLE_ORIG)
	ips, ports := tuple.get(nl.CTA_TUPLE_IP), tuple.get(nl.CTA_TUPLE_PROTO)
	end := func(v4, v6 uint16, port uint32) netip.AddrPort {
		addr, ok := netip.AddrFromSlice(ips.get(v4))
		if !ok {
			addr, _ = netip.AddrFromSlice(ips.get(v6))
		}
		return netip.AddrPortFrom(addr, uint16(port))
	}
	e := Entry{
		Protocol: uint8(ports.get(nl.CTA_PROTO_NUM).number()),
		From: end(nl.CTA_IP_V4_SRC, nl.CTA_IP_V6_SRC,
			ports.get(nl.CTA_PROTO_SRC_PORT).number()|ports.get(icmpID).number()|ports.get(icmpv6ID).number()),
		To:             end(nl.CTA_IP_V4_DST, nl.CTA_IP_V6_DST, ports.get(nl.CTA_PROTO_DST_PORT).number()),
		ExpiresSeconds: all.get(nl.CTA_TIMEOUT).number(), Mark: all.get(nl.CTA_MARK).number(),
	}
	states := []string{"", "syn_sent", "syn_recv", "established", "fin_wait_1", "close_wait", "last_ack", "time_wait", "closing", "syn_sent"}
	if state := all.get(nl.CTA_PROTOINFO).get(nl.CTA_PROTOINFO_TCP).get(nl.CTA_PROTOINFO_TCP_STATE).number(); int(state) < len(states) {
		e.State = states[state]
	}
	// The switch gives the kernel a label as one number, in the machine's byte order.
	if label := all.get(nl.CTA_LABELS); len(label) == 16 {
		e.Label = [2]pipeline.Key{pipeline.Key(binary.NativeEndian.Uint64(label)), pipeline.Key(binary.NativeEndian.Uint64(label[8:]))}
		if bigEndian := binary.NativeEndian.Uint16([]byte{0, 1}) == 1; bigEndian {
			e.Label[0], e.Label[1] = e.Label[1], e.Label[0]
		}
	}
	return e
}

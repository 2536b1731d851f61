package flows

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/openflow"
)

// String returns f as ovs-ofctl add-flow reads it. What this package cannot build is shown as unknown.
func (f Flow) String() string {
	words := []string{fmt.Sprintf("table=%d,priority=%d", f.table, f.priority)}
	for c := (&openflow.Cursor{Rest: []byte(f.match)}); len(c.Rest) > 0; {
		m := nextCondition(c)
		words = append(words, fieldName(m.header)+"="+m.text())
	}
	var steps []string
	for kind, c := range elements([]byte(f.instructions())) {
		switch kind {
		case instMeter:
			steps = append(steps, fmt.Sprintf("meter:%d", c.Uint(4)))
		case instGoto:
			steps = append(steps, fmt.Sprintf("goto_table:%d", c.Uint(1)))
		case instApply:
			c.Take(4)
			steps = append(steps, actionsText(c.Rest))
		default:
			steps = append(steps, "unknown")
		}
	}
	if steps == nil {
		steps = []string{"drop"}
	}
	return strings.Join(words, ",") + " actions=" + strings.Join(steps, ",")
}

// elements yields the type and contents of each instruction or action.
func elements(wire []byte) func(func(uint64, *openflow.Cursor) bool) {
	return func(yield func(uint64, *openflow.Cursor) bool) {
		for c := (&openflow.Cursor{Rest: wire}); len(c.Rest) > 0; {
			kind := c.Uint(2)
			if !yield(kind, c.Sub(int(c.Uint(2))-4)) {
				return
			}
		}
	}
}

func fieldName(header uint64) string {
	if header == legacyInPort {
		return "NXM_OF_IN_PORT"
	}
	if f, ok := fieldOf(header); ok {
		return fields[f].name
	}
	return "unknown"
}

func (m condition) text() string {
	f, known := fieldOf(m.header)
	switch {
	case !known:
		return fmt.Sprintf("%#x", m.value)
	case f == IPFrag && len(m.value) == 1 && m.value[0] == 3:
		return "later"
	case m.mask != nil:
		return valueText(f, m.value) + "/" + valueText(f, m.mask)
	}
	return valueText(f, m.value)
}

func valueText(f Field, value []byte) string {
	number := (&openflow.Cursor{Rest: value}).Uint(len(value))
	switch fields[f].notation {
	case macAddress:
		return net.HardwareAddr(value).String()
	case ipAddress:
		addr, _ := netip.AddrFromSlice(value)
		return addr.String()
	case hexadecimal:
		return fmt.Sprintf("%#x", number)
	default:
		return strconv.FormatUint(number, 10)
	}
}

func actionsText(wire []byte) string {
	var words []string
	for kind, c := range elements(wire) {
		words = append(words, actionText(kind, c))
	}
	return strings.Join(words, ",")
}

func actionText(kind uint64, c *openflow.Cursor) string {
	switch kind {
	case actOutput:
		port := OFPort(c.Uint(4))
		if name, ok := map[OFPort]string{Back: "in_port", Normal: "normal", Controller: "controller"}[port]; ok {
			return name
		}
		return fmt.Sprintf("output:%d", port)
	case actPushVLAN:
		return fmt.Sprintf("push_vlan:%#x", c.Uint(2))
	case actPopVLAN:
		return "pop_vlan"
	case actDecrementTTL:
		return "dec_ttl"
	case actSetQueue:
		return fmt.Sprintf("set_queue:%d", c.Uint(4))
	case actSetField:
		m := nextCondition(c)
		return "set_field:" + m.text() + "->" + fieldName(m.header)
	case actExperimenter:
		if c.Uint(4) == openflow.Nicira {
			return extensionText(c.Uint(2), c)
		}
	}
	return "unknown"
}

func extensionText(subtype uint64, c *openflow.Cursor) string {
	switch subtype {
	case nxMove:
		count, from, to := c.Uint(2), c.Uint(2), c.Uint(2)
		return "move:" + bitsText(c.Uint(4), from, count) + "->" + bitsText(c.Uint(4), to, count)
	case nxLoad:
		bits, name := c.Uint(2), fieldName(c.Uint(4))
		return fmt.Sprintf("load:%#x->%s[%d..%d]", c.Uint(8), name, bits>>6, bits>>6+bits&63)
	case nxResubmit:
		return fmt.Sprintf("resubmit(,%d)", c.Uint(3)&0xff)
	case nxOutputField:
		c.Take(2)
		return "output:" + fieldName(c.Uint(4)) + "[]"
	case nxPush:
		return "push:" + fieldName(c.Uint(6)&0xffffffff) + "[]"
	case nxPop:
		return "pop:" + fieldName(c.Uint(6)&0xffffffff) + "[]"
	case nxConjunction:
		clause, clauses := c.Uint(1)+1, c.Uint(1)
		return fmt.Sprintf("conjunction(%d,%d/%d)", c.Uint(4), clause, clauses)
	case nxController:
		return fmt.Sprintf("controller(meter_id=%d)", meterOfController(c))
	case nxClone:
		c.Take(6)
		return "clone(" + actionsText(c.Rest) + ")"
	case nxConntrack:
		return conntrackText(c)
	case nxNAT:
		if c.Uint(6) == 0 {
			return "nat"
		}
		return "nat(src=" + valueText(IPv4Src, c.Take(4)) + ")"
	case nxCheckLarger:
		bytes, bit := c.Uint(2), c.Uint(2)
		return fmt.Sprintf("check_pkt_larger(%d)->%s[%d]", bytes, fieldName(c.Uint(4)), bit)
	case nxLearn:
		return learnText(c)
	}
	return "unknown"
}

func conntrackText(c *openflow.Cursor) string {
	commit, zone, table := c.Uint(2)&1 != 0, fieldName(c.Uint(4)), c.Uint(3)&0xff
	c.Take(5)
	inner := actionsText(c.Rest)
	switch {
	case table == 0xff:
		return fmt.Sprintf("ct(commit,zone=%s[0..15],exec(%s))", zone, inner)
	case commit:
		return fmt.Sprintf("ct(commit,table=%d,zone=%s[0..15],%s)", table, zone, inner)
	case inner != "":
		return fmt.Sprintf("ct(table=%d,zone=%s[0..15],%s)", table, zone, inner)
	}
	return fmt.Sprintf("ct(table=%d,zone=%s[0..15])", table, zone)
}

// bitsText names some bits of the field that has a header.
func bitsText(header, offset, count uint64) string {
	if count == 8*(header&0xff) {
		return fieldName(header) + "[]"
	}
	return fmt.Sprintf("%s[%d..%d]", fieldName(header), offset, offset+count-1)
}

func learnText(c *openflow.Cursor) string {
	idle, seconds, priority, cookie, table := c.Uint(2), c.Uint(2), c.Uint(2), c.Uint(8), c.Uint(3)&0xff
	c.Take(5)
	text := fmt.Sprintf("learn(table=%d,hard_timeout=%d,priority=%d,delete_learned,cookie=%#x,limit=%d",
		table, seconds, priority, cookie, c.Uint(8)>>32)
	if idle != 0 {
		text += fmt.Sprintf(",idle_timeout=%d", idle)
	}
	for len(c.Rest) >= 14 {
		load, from, to := c.Uint(2)>>11 == 1, fieldName(c.Uint(6)>>16), fieldName(c.Uint(6)>>16)
		if load {
			text += fmt.Sprintf(",load:%s[]->%s[]", from, to)
		} else {
			text += fmt.Sprintf(",%s[]=%s[]", to, from)
		}
	}
	return text + ")"
}

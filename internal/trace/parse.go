package trace

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
)

// fields holds what actions have last given each field. What is loaded into some bits of one is under the switch's own
// name for those, such as "NXM_NX_REG1[9]".
type fields map[string]string

func (f fields) number(name string) uint64 {
	n, _ := strconv.ParseUint(f[name], 0, 64) // A field that was never set is zero.
	return n
}

func (f fields) vlan() uint16 { return uint16(f.number("vlan_vid") & 0xfff) }

// peer returns the tunnel's destination. A learned flow loads it, in halves if it is IPv6.
func (f fields) peer() netip.Addr {
	if addr, err := netip.ParseAddr(cmp.Or(f["tun_dst"], f["tun_ipv6_dst"])); err == nil {
		return addr
	}
	high, low := f.number("NXM_NX_TUN_IPV6_DST[64..127]"), f.number("NXM_NX_TUN_IPV6_DST[0..63]")
	var packed []byte
	if v4 := f.number("NXM_NX_TUN_IPV4_DST[]"); v4 != 0 {
		packed = binary.BigEndian.AppendUint32(nil, uint32(v4))
	} else if high != 0 {
		packed = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, high), low)
	}
	addr, _ := netip.AddrFromSlice(packed)
	return addr
}

// lookup is one visit to a flow table.
type lookup struct {
	bridge string
	table  uint8
	// match is that of the flow which was found, with its priority.
	match string
	// actions counts what the flow does, other than drop.
	actions int
	fields  fields
}

// The ports of an output that are not numbers.
const (
	toNormal     = "NORMAL"
	toController = "CONTROLLER"
	toInputPort  = "IN_PORT"
)

// output is a copy of the packet that a bridge sends.
type output struct {
	bridge, port string
	// table has the flow that sends it.
	table  uint8
	fields fields
	// refusal is why the switch does not send it after all.
	refusal string
}

// course is what the switch does with a packet, over all its passes through conntrack.
type course struct {
	lookups []*lookup
	outputs []*output
	// failure is why the switch gave up on the packet as a whole.
	failure string
}

// nested is something that holds the lines which are indented further than it is.
type nested[T any] struct {
	depth int
	value T
}

type stack[T any] []nested[T]

// within closes what a line at depth ends, and returns what holds that line.
func (s *stack[T]) within(depth int) (value T) {
	for len(*s) > 0 && (*s)[len(*s)-1].depth >= depth {
		*s = (*s)[:len(*s)-1]
	}
	if len(*s) > 0 {
		value = (*s)[len(*s)-1].value
	}
	return value
}

// parser reads the text of ofproto/trace. It skips what it does not know.
type parser struct {
	course
	bridges stack[string]
	flows   stack[*lookup]
	// entering is the bridge whose first table comes next.
	entering string
	// fields is replaced and never changed, so that lookups and outputs can share it.
	fields fields
	// sending is the output that the notes which follow are about.
	sending *output
}

func parse(text string) course {
	const indent = 4
	p := parser{fields: fields{}}
	for line := range strings.Lines(text) {
		if content := strings.TrimSpace(line); content != "" {
			p.read((len(line)-len(strings.TrimLeft(line, " ")))/indent, content)
		}
	}
	return p.course
}

func (p *parser) read(depth int, line string) {
	if strings.Trim(line, "-") == "" {
		return // It underlines a bridge.
	}
	bridge, flow := p.bridges.within(depth), p.flows.within(depth)
	number, match, numbered := strings.Cut(line, ". ")
	table, err := strconv.ParseUint(number, 10, 8)
	switch name, isBridge := strings.CutPrefix(line, `bridge("`); {
	case isBridge:
		p.entering, p.sending = strings.TrimSuffix(name, `")`), nil
	case numbered && err == nil:
		if p.entering != "" {
			// The switch indents a bridge's tables only if more actions follow the output that led there.
			bridge, p.entering = p.entering, ""
			p.bridges = append(p.bridges, nested[string]{depth - 1, bridge})
		}
		l := &lookup{bridge: bridge, table: uint8(table), match: match, fields: p.fields}
		p.lookups, p.flows, p.sending = append(p.lookups, l), append(p.flows, nested[*lookup]{depth, l}), nil
	case strings.HasPrefix(line, "Translation failed"):
		p.failure = line
	case strings.HasPrefix(line, "Modified flow: nw_src="): // Conntrack has translated it.
		source, _, _ := strings.Cut(strings.TrimPrefix(line, "Modified flow: nw_src="), ",")
		p.set("ip_src", source)
	case strings.HasPrefix(line, "->"), strings.HasPrefix(line, ">>"):
		p.note(line)
	case flow != nil && line != "drop" && !onlyWatches(line):
		flow.actions++
		p.act(flow, line)
	}
}

// onlyWatches reports whether an action merely has a packet that the firewall drops counted and logged.
func onlyWatches(action string) bool {
	return action == fmt.Sprintf("resubmit(,%d)", pipeline.EgressDenied) || action == fmt.Sprintf("resubmit(,%d)", pipeline.IngressDenied)
}

func (p *parser) note(line string) {
	switch moved, value, _ := strings.Cut(line, "[] is now "); moved {
	case "-> NXM_NX_REG0":
		p.set("reg0", value)
	case "-> NXM_OF_ETH_DST":
		p.set("eth_dst", value)
	}
	if p.sending == nil {
		return
	}
	if port, ok := strings.CutPrefix(line, "-> output port is "); ok {
		p.sending.port = port
	} else if line[0] == '>' {
		p.sending.refusal = strings.TrimLeft(line, "> ")
	}
}

func (p *parser) act(flow *lookup, action string) {
	p.sending = nil
	if strings.HasPrefix(action, "controller(") {
		action = toController
	}
	switch verb, operand, _ := strings.Cut(action, ":"); verb {
	case "set_field", "load":
		for part := range strings.SplitSeq(operand, ",load:") { // A load of more than 64 bits is shown in parts.
			value, field, _ := strings.Cut(part, "->")
			p.set(field, value)
		}
	case "pop_vlan", "strip_vlan":
		p.set("vlan_vid", "0")
	case toNormal, toController, toInputPort:
		operand = verb
		fallthrough
	case "output":
		p.sending = &output{bridge: flow.bridge, table: flow.table, port: operand, fields: p.fields}
		p.outputs = append(p.outputs, p.sending)
	}
}

func (p *parser) set(field, value string) {
	p.fields = maps.Clone(p.fields)
	p.fields[field] = value
}

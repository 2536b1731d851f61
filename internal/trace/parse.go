package trace

import (
	"maps"
	"strconv"
	"strings"
)

// fields holds what set_field actions have last given each field.
type fields map[string]string

func (f fields) number(name string) uint64 {
	n, _ := strconv.ParseUint(f[name], 0, 64) // A field that was never set is zero.
	return n
}

func (f fields) vlan() uint16 { return uint16(f.number("vlan_vid") & 0xfff) }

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
	fields       fields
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
	case strings.HasPrefix(line, "->"), strings.HasPrefix(line, ">>"):
		p.note(line)
	case flow != nil && line != "drop":
		flow.actions++
		p.act(flow.bridge, line)
	}
}

func (p *parser) note(line string) {
	if p.sending == nil {
		return
	}
	if port, ok := strings.CutPrefix(line, "-> output port is "); ok {
		p.sending.port = port
	} else if line[0] == '>' {
		p.sending.refusal = strings.TrimLeft(line, "> ")
	}
}

func (p *parser) act(bridge, action string) {
	p.sending = nil
	if strings.HasPrefix(action, "controller(") {
		action = toController
	}
	switch verb, operand, _ := strings.Cut(action, ":"); verb {
	case "set_field":
		value, field, _ := strings.Cut(operand, "->")
		p.set(field, value)
	case "pop_vlan", "strip_vlan":
		p.set("vlan_vid", "0")
	case toNormal, toController, toInputPort:
		operand = verb
		fallthrough
	case "output":
		p.sending = &output{bridge: bridge, port: operand, fields: p.fields}
		p.outputs = append(p.outputs, p.sending)
	}
}

func (p *parser) set(field, value string) {
	p.fields = maps.Clone(p.fields)
	p.fields[field] = value
}

package trace

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
)

// lookup is one visit to a flow table.
type lookup struct {
	bridge string
	table  uint8
	depth  int
	// match is that of the flow which was found, with its priority.
	match string
	// actions counts what the flow does, other than drop.
	actions int
	fields  fields
	// resolved says that the packet goes on from here, with a next hop's MAC that the question has given.
	resolved bool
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
	// step is the index of the last lookup before it.
	step int
}

// tracking is a ct action.
type tracking struct {
	bridge string
	fields fields
	step   int
	zone   uint16
	// resume is the table where the packet goes on, or zero.
	resume pipeline.Table
	// resumed is the packet as it gets there.
	resumed             fields
	commits, translates bool
	masquerade          netip.Addr
	// label has the halves that it writes.
	label map[int]uint64
}

// course is what the switch does with a packet, over all its passes through conntrack.
type course struct {
	lookups   []*lookup
	outputs   []*output
	trackings []*tracking
	passes    int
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

// parser reads ofproto/trace's account of one pass. It skips what it does not know.
type parser struct {
	course
	bridges stack[string]
	flows   stack[*lookup]
	// entering is the bridge whose first table comes next.
	entering string
	fields   fields
	// sending is the output that the notes which follow are about.
	sending *output
	copies  []copied
}

// copied is an action that works on a copy of the packet: a clone, or an output, which may lead through other bridges.
type copied struct {
	flow     *lookup
	original fields
	// pending is the text of a clone's actions that are yet to come. The switch shows them as it does the flow's own.
	pending string
}

// leaveCopies goes back to the original packet if an action of a flow is past the end of a copy's.
func (p *parser) leaveCopies(flow *lookup, action string) {
	for len(p.copies) > 0 {
		c := &p.copies[len(p.copies)-1]
		if c.flow == flow && c.pending != "" {
			c.pending = strings.TrimPrefix(strings.TrimPrefix(c.pending, action), ",")
			return
		}
		if c.flow != flow && flow.depth >= c.flow.depth {
			return
		}
		p.fields, p.copies = c.original, p.copies[:len(p.copies)-1]
	}
}

// laterPasses starts the switch's guesses at the passes after conntrack, which take every connection for new.
const laterPasses = "\n====="

func parse(text string) course {
	text, later, _ := strings.Cut(text, laterPasses)
	const indent = 4
	p := parser{fields: fields{}}
	for line := range strings.Lines(text) {
		if content := strings.TrimSpace(line); content != "" {
			p.read((len(line)-len(strings.TrimLeft(line, " ")))/indent, content)
		}
	}
	// Those that follow from this pass come first, in the order of its ct actions.
	for _, t := range p.trackings {
		if t.resume == 0 {
			continue
		}
		if _, rest, found := strings.Cut(later, "\nFlow: "); found {
			var flow string
			flow, later, _ = strings.Cut(rest, "\n")
			t.resumed = fieldsOf(flow)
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
		l := &lookup{bridge: bridge, table: uint8(table), depth: depth, match: match, fields: p.fields}
		p.lookups, p.flows, p.sending = append(p.lookups, l), append(p.flows, nested[*lookup]{depth, l}), nil
	case strings.HasPrefix(line, "Translation failed"):
		p.failure = line
	case strings.HasPrefix(line, "Flow: "):
		p.fields = fieldsOf(strings.TrimPrefix(line, "Flow: "))
	case strings.HasPrefix(line, "->"), strings.HasPrefix(line, ">>"):
		p.note(line)
	case flow != nil && line != "drop":
		p.leaveCopies(flow, line)
		if !onlyWatches(line) {
			flow.actions++
			p.act(flow, line)
		}
	}
}

// onlyWatches reports whether an action merely has a packet that the firewall drops counted and logged.
func onlyWatches(action string) bool {
	return action == fmt.Sprintf("resubmit(,%d)", pipeline.EgressDenied) || action == fmt.Sprintf("resubmit(,%d)", pipeline.IngressDenied)
}

func (p *parser) note(line string) {
	if field, value, moved := strings.Cut(strings.TrimPrefix(line, "-> "), " is now "); moved {
		p.set(field, value)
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
	if actions, ok := strings.CutPrefix(action, "clone("); ok {
		p.copies = append(p.copies, copied{flow, p.fields, strings.TrimSuffix(actions, ")")})
		return
	}
	if arguments, ok := strings.CutPrefix(action, "ct("); ok {
		p.track(flow, arguments)
		return
	}
	if strings.HasPrefix(action, "dec_ttl") {
		p.set("nw_ttl", strconv.FormatUint(max(p.fields.number("nw_ttl"), 1)-1, 10))
	}
	switch verb, operand, _ := strings.Cut(action, ":"); verb {
	case "set_field", "load":
		for part := range strings.SplitSeq(operand, ",load:") { // A load of more than 64 bits is shown in parts.
			value, field, _ := strings.Cut(part, "->")
			p.set(field, value)
		}
	case "mod_nw_ttl":
		p.set("nw_ttl", operand)
	case "pop_vlan", "strip_vlan":
		p.set("vlan_vid", "0")
	case toNormal, toController, toInputPort:
		operand = verb
		fallthrough
	case "output":
		p.sending = &output{bridge: flow.bridge, table: flow.table, port: operand, fields: p.fields, step: len(p.lookups) - 1}
		p.outputs, p.copies = append(p.outputs, p.sending), append(p.copies, copied{flow: flow, original: p.fields})
	}
}

// track reads a ct action. Each of the agent's has its zone in reg0.
func (p *parser) track(flow *lookup, arguments string) {
	t := &tracking{bridge: flow.bridge, fields: p.fields, step: len(p.lookups) - 1, zone: uint16(p.fields.number("reg0")), label: map[int]uint64{}}
	for argument := range strings.SplitSeq(arguments, ",") {
		switch name, value, _ := strings.Cut(strings.TrimRight(argument, ")"), "="); name {
		case "commit":
			t.commits = true
		case "table":
			t.resume = pipeline.Table(number(value))
		case "nat", "nat(src":
			t.translates = true
			t.masquerade, _ = netip.ParseAddr(value) // A plain nat has none.
		}
	}
	p.trackings = append(p.trackings, t)
}

func (p *parser) set(field, value string) {
	half, isLabel := map[string]int{"NXM_NX_CT_LABEL[0..63]": 0, "NXM_NX_CT_LABEL[64..127]": 1}[field]
	if isLabel && len(p.trackings) > 0 {
		p.trackings[len(p.trackings)-1].label[half] = number(value)
		return
	}
	p.fields = p.fields.with(field, value)
}

package pipeline

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Role is the job of a bridge, which gives its table numbers their meaning.
type Role uint8

// The roles. The zero value is a bridge that is not the agent's.
const (
	IntegrationRole Role = iota + 1
	TunnelRole
	PhysicalRole
)

// Declaration describes one table.
type Declaration struct {
	Table Table
	Name  string
	// Does says, for docs/contributing/flows.md, what arrives and what the table does with it.
	Does    string
	Default Default
	// Next lists the tables that its flows lead to, apart from what follows in a hook.
	Next []Table
	// From lists the tables of other features in which its own feature has flows that lead to it.
	From []Table
	// Dropped says, for `ovsagentd trace`, what it means that a packet ends here. It is empty for a table that is
	// only consulted.
	Dropped string
}

// Default is what a table does with a packet that no other flow of it matches.
type Default struct {
	kind    defaultKind
	words   string
	actions []flows.Action
}

type defaultKind uint8

const (
	acts defaultKind = iota
	passes
	leftAlone
)

// Drop ends the packet's way.
func Drop() Default { return Default{words: "Dropped"} }

// Return does nothing, in a table that is run as a subroutine.
func Return() Default { return Default{words: "Nothing"} }

// Pass goes on to the next table of the hook that the table is in, or to what follows that hook.
func Pass() Default { return Default{kind: passes, words: "Passes on"} }

// Otherwise applies actions, which words describe.
func Otherwise(words string, actions ...flows.Action) Default {
	return Default{words: words, actions: actions}
}

// NoDefault installs no flow. The switch then drops the packet, unless another agent has a flow for it.
func NoDefault() Default { return Default{kind: leftAlone, words: "No flow"} }

// String returns the default in words.
func (d Default) String() string { return d.words }

// Layout is the tables of one bridge. The zero value has none.
type Layout struct {
	tables []Declaration // Sorted by number.
	taps   map[Hook][]Table
}

// Declare adds tables. Two features that claim one number are a bug, which it reports by a panic.
func (l *Layout) Declare(tables ...Declaration) {
	for _, d := range tables {
		i, taken := l.find(d.Table)
		if taken {
			panic(fmt.Sprintf("table %d is declared as both %s and %s", d.Table, l.tables[i].Name, d.Name))
		}
		l.tables = slices.Insert(l.tables, i, d)
	}
}

// Lead adds to the Next of other features' tables, for the flows that the caller has in them.
func (l *Layout) Lead(next map[Table][]Table) {
	for from, to := range next {
		if i, declared := l.find(from); declared {
			l.tables[i].Next = slices.Concat(l.tables[i].Next, to)
		}
	}
}

// Tap has t run as a subroutine for each frame that has passed a hook.
func (l *Layout) Tap(h Hook, t Table) {
	if l.taps == nil {
		l.taps = map[Hook][]Table{}
	}
	l.taps[h] = append(l.taps[h], t)
}

func (l *Layout) find(t Table) (int, bool) {
	return slices.BinarySearchFunc(l.tables, t, func(d Declaration, t Table) int { return cmp.Compare(d.Table, t) })
}

// CloseHooks declares the first table of each hook that no feature has, so that frames pass it.
func (l *Layout) CloseHooks() {
	for _, h := range hooks() {
		if _, declared := l.find(h.hook.Table()); !declared {
			l.Declare(Declaration{Table: h.hook.Table(), Name: h.name, Does: "Nothing", Default: Pass()})
		}
	}
}

// Tables returns the declarations in order. Each one's Next includes what follows it in its hook.
func (l *Layout) Tables() []Declaration {
	all := slices.Clone(l.tables)
	for i, d := range all {
		_, next := l.onward(d.Table)
		for _, other := range l.tables {
			if slices.Contains(other.From, d.Table) {
				next = append(slices.Clip(next), other.Table)
			}
		}
		all[i].Next = slices.Compact(slices.Sorted(slices.Values(slices.Concat(d.Next, next))))
	}
	return all
}

// HookOf returns the name of the hook that t is in, or nothing.
func HookOf(t Table) string {
	h, _ := hookOf(t)
	return h.name
}

func hookOf(t Table) (hookRange, bool) {
	for _, h := range hooks() {
		if h.hook.Table() <= t && t <= h.last {
			return h, true
		}
	}
	return hookRange{}, false
}

// Onward returns the actions by which a flow in t, a table of a hook, passes a frame on.
func (l *Layout) Onward(t Table) []flows.Action {
	actions, _ := l.onward(t)
	return actions
}

func (l *Layout) onward(t Table) ([]flows.Action, []Table) {
	h, ok := hookOf(t)
	i, declared := l.find(t)
	switch {
	case !ok || !declared || l.tables[i].Default.kind != passes:
		return nil, nil
	case i+1 < len(l.tables) && l.tables[i+1].Table <= h.last:
		next := l.tables[i+1].Table
		return []flows.Action{next.Goto()}, []Table{next}
	}
	var taps []flows.Action
	for _, tap := range l.taps[h.hook] {
		taps = append(taps, tap.Run())
	}
	return append(taps, h.exit...), slices.Concat(l.taps[h.hook], h.next)
}

// Defaults returns the flow of each table's default.
func (l *Layout) Defaults() []flows.Flow {
	var all []flows.Flow
	for _, d := range l.tables {
		switch d.Default.kind {
		case acts:
			all = append(all, d.Table.Flow(Lowest).Do(d.Default.actions...))
		case passes:
			all = append(all, d.Table.Flow(Lowest).Do(l.Onward(d.Table)...))
		case leftAlone:
		}
	}
	return all
}

// WhyDropped says what it means that a packet met a flow without actions in t. It is empty where that ends nothing.
func (l *Layout) WhyDropped(t Table) string {
	if i, declared := l.find(t); declared {
		return l.tables[i].Dropped
	}
	return ""
}

// NotEntered is what it means that a packet ends in table 0.
const NotEntered = "the bridge does not have the agent's flows"

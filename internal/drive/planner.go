// Package drive makes the features' wishes come true on the switch.
//
// The Planner is the deciding half: news goes in, batches of work come out, and it does no I/O and reads no clock. The
// Driver runs it in a loop, and has the connections and the writers.
package drive

import (
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Options is what a Planner needs to know of the host's configuration.
type Options struct {
	Host string
	// Takeover goes on although the control plane knows none of the working ports.
	Takeover bool
	Log      zerolog.Logger
	// OnBind and OnBatch are those of reconcile.Config, and may be nil.
	OnBind  func(time.Duration)
	OnBatch func(flows int, took time.Duration)
}

// Publisher is told what has become true, once the switch has acknowledged it.
type Publisher interface {
	// Edit replaces what the owners want changed in OVSDB.
	Edit(map[*graph.Owner][]wish.Edit)
	// Port is told a port's new status. ended says that the plug which was last up no longer is.
	Port(s transport.PortStatus, ended bool)
	Trunk(transport.TrunkStatus)
	Group(id string, revision uint64)
}

// Counts are totals since the start. The fields are those of reconcile.Counts.
type Counts struct{ Batches, FlowChanges, Repairs, Rejections, Clashes uint64 }

// Planner settles the owners, and turns the difference into batches. It belongs to the goroutine of its host's graph.
type Planner struct {
	host      *wish.Host
	options   Options
	log       zerolog.Logger
	publisher Publisher

	// bridges lists the side bridges and then br-int, which is the order in which they are written.
	bridges     []*bridge
	integration *bridge
	inventory   *inventory
	timers      timers
	handover    handover
	retries     map[*graph.Owner]*retry

	// next is what becomes true with the next batch.
	next     outcome
	inFlight bool
	// writing is how many of br-int's flows the batch in flight has.
	writing int
	pace    pace
	inSync  bool

	ports  map[string]*PortState
	states map[transport.State]int
	counts Counts
}

// NewPlanner returns the planner of a host whose features have been registered.
func NewPlanner(h *wish.Host, o Options, publisher Publisher) *Planner {
	p := &Planner{
		host: h, options: o, log: o.Log, publisher: publisher,
		pace:    pace{flows: shortFlows / 2, zones: 1},
		retries: map[*graph.Owner]*retry{}, ports: map[string]*PortState{}, states: map[transport.State]int{},
	}
	for _, side := range h.Sides {
		p.bridges = append(p.bridges, &bridge{Bridge: side})
	}
	p.integration = &bridge{Bridge: h.Integration}
	p.bridges = append(p.bridges, p.integration)
	p.inventory = newInventory(h.Devices, h.Bridges())
	h.Edits.Replace = func(o *graph.Owner, edits []wish.Edit) { put(&p.next.edits, o, edits) }
	return p
}

func (p *Planner) sides() []*bridge { return p.bridges[:len(p.bridges)-1] }

func (p *Planner) bridge(name string) *bridge {
	return p.bridges[slices.IndexFunc(p.bridges, func(b *bridge) bool { return b.Name == name })]
}

// SetDatabase takes in what has changed in OVSDB. The first call must have u.System.
func (p *Planner) SetDatabase(u monitor.Update, now time.Time) {
	h := p.host
	if u.System != nil {
		if len(h.System.Peek()) == 0 {
			for _, start := range h.Hooks.SwitchKnown {
				start()
			}
		}
		h.System.Set(struct{}{}, *u.System)
	}
	h.BridgeRows.Apply(u.Bridges)
	p.inventory.applyRows(u.Interfaces, now)
	for _, b := range p.bridges {
		if row := h.BridgeRows.Peek()[b.Name].UUID; row != b.row {
			b.row, b.sw, b.phase, b.problem = row, nil, unread, ""
			p.inventory.applyPorts(b.Name, events.Delta[flows.OFPort, OpenPort]{Snapshot: true}, now)
		}
	}
}

// BridgeNews is what a bridge's OpenFlow connection has to say.
type BridgeNews struct {
	// Switch is the present connection, or nil.
	Switch Switch
	// Disturbed says that somebody else has changed a flow.
	Disturbed bool
	Ports     events.Delta[flows.OFPort, OpenPort]
}

// SetBridge takes in the news of a managed bridge.
func (p *Planner) SetBridge(name string, news BridgeNews, now time.Time) {
	b := p.bridge(name)
	if news.Switch != b.sw || news.Disturbed {
		b.sw, b.stale = news.Switch, true
	}
	p.inventory.applyPorts(name, news.Ports, now)
}

// Turn runs the owners that the news has touched, and returns the next batch, or nil if there is no work or a batch is
// in flight. An error says that the host must not be touched.
func (p *Planner) Turn(now time.Time) (*Batch, error) {
	p.timers.fire(now)
	if err := p.settle(); err != nil || p.inFlight {
		return nil, err
	}
	p.advance()
	if err := p.settle(); err != nil {
		return nil, err
	}
	batch := p.nextBatch(now)
	if batch == nil && !p.inSync && p.host.Graph.Backlog() == 0 && p.handover.done && !slices.ContainsFunc(p.bridges, (*bridge).behind) {
		p.inSync = true
		p.log.Info().Int("ports_up", p.states[transport.Up]).Msg("the host is in sync")
	}
	return batch, nil
}

// settle runs the owners, and takes over the bridges that this makes ready.
func (p *Planner) settle() (err error) {
	for again := true; again && err == nil; {
		for _, b := range p.bridges {
			b.SetState(b.state())
		}
		p.host.Graph.Settle()
		again, err = p.takeOver()
	}
	return err
}

// Due returns when the planner needs another turn although no news comes. The zero time means never.
func (p *Planner) Due(now time.Time) time.Time {
	if !p.host.Graph.Settled() || p.mayAdvance() && p.host.Graph.Backlog() > 0 {
		return now
	}
	return p.timers.next()
}

// InSync reports whether every bridge has been brought up to date since the start.
func (p *Planner) InSync() bool { return p.inSync }

// Connection returns the present connection to br-int, or nil. A new one may be to a switch that has restarted.
func (p *Planner) Connection() Switch { return p.integration.sw }

// Counts returns the totals since the start.
func (p *Planner) Counts() Counts { return p.counts }

// HostStatus returns the host's health, as far as the planner knows it. SwitchUp says only that br-int is connected.
func (p *Planner) HostStatus() transport.HostStatus {
	system := p.host.System.Peek()[struct{}{}]
	return transport.HostStatus{
		SwitchUp: p.integration.sw != nil, Synced: p.inSync || p.integration.synced && !p.expectsData(p.integration),
		Awaited: p.awaitedForLong(),
		Blank:   p.handover.flowsKnown && (len(p.host.Found.Working) == 0 || p.handover.flowless),
		PortsUp: p.states[transport.Up], DatapathTypes: system.DatapathTypes, InterfaceTypes: system.InterfaceTypes,
	}
}

// awaitedForLong is Awaited without the changing list of an ordinary start.
func (p *Planner) awaitedForLong() []string {
	if !p.handover.graceOver && !p.handover.done {
		return nil
	}
	return p.Awaited()
}

// put sets a key of a map that may still be nil.
func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}

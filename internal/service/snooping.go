package service

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/igmp"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	// snoopingTick is how often the Snooper's timers are looked at.
	snoopingTick = 100 * time.Millisecond
	// copiesPerMessage keeps the actions of one frame within an OpenFlow message.
	copiesPerMessage = 200
)

// Snooping runs the Snooper away from the loop, and sends its queries.
type Snooping struct {
	// Host is the name of the host.
	Host    string
	Feature *igmp.Feature

	driver    *drive.Driver
	news      chan struct{}
	listeners *events.Bus[igmp.Listener, igmp.Receiver]
	lists     *events.Bus[igmp.List, igmp.Members]
	// connection is the one to br-int, or nil. synced says that the flows have first been brought up to date.
	connection atomic.Pointer[flows.Switch]
	synced     atomic.Bool
}

// Start implements drive.Service.
func (s *Snooping) Start(d *drive.Driver) func(context.Context) {
	s.driver, s.news = d, make(chan struct{}, 1)
	s.listeners, s.lists = events.NewBus[igmp.Listener, igmp.Receiver](s.news), events.NewBus[igmp.List, igmp.Members](d.Wake())
	return s.run
}

// Update implements drive.Service.
func (s *Snooping) Update() {
	for l := range s.Feature.Listeners.TakeChanged() {
		if r, open := s.Feature.Listeners.One(l); open {
			s.listeners.Put(l, r)
		} else {
			s.listeners.Publish(events.Delta[igmp.Listener, igmp.Receiver]{Delete: []igmp.Listener{l}})
		}
	}
	s.Feature.Lists.Apply(s.lists.Take())
	sw, _ := s.driver.Connection().(*flows.Switch)
	if s.connection.Swap(sw) != sw && !s.synced.Load() {
		// The last run's lists are about to go, so its mode must go first. Nothing is waiting on a new connection.
		setMode(sw, igmp.Learning)
	}
}

// InSync implements drive.Service.
func (s *Snooping) InSync() {
	s.synced.Store(true)
	select {
	case s.news <- struct{}{}:
	default:
	}
}

// sendFrame gives up on a lost connection, since the listeners are asked again on the next.
func sendFrame(sw *flows.Switch, frame []byte, actions ...flows.Action) {
	if sw != nil {
		_ = sw.Send(frame, actions...)
	}
}

// setMode changes the mode, also for the streams that are running.
func setMode(sw *flows.Switch, m igmp.Mode) {
	if sw != nil {
		_ = sw.Teach(modeFrame(), m.Set())
	}
}

func modeFrame() []byte { return igmp.Query{}.Frame(transport.MAC{}) }

func (s *Snooping) run(ctx context.Context) {
	// Each host has a locally administered MAC of its own, so that other switches do not see one move.
	sum := sha256.Sum256([]byte(s.Host))
	q := querier{
		Snooper: igmp.NewSnooper(s.Feature.Options), mac: transport.MAC(append([]byte{2}, sum[:5]...)),
		receivers: map[igmp.Listener]igmp.Receiver{},
	}
	for ticks := time.Tick(snoopingTick); ; {
		var heard igmp.Heard
		select {
		case <-ctx.Done():
			return
		case heard = <-s.Feature.Heard:
		case <-s.news:
		case <-ticks:
			q.ask(time.Now())
		}
		now, synced := time.Now(), s.synced.Load()
		q.follow(s.listeners.Take(), now)
		q.keepMode(s.connection.Load(), synced, now)
		q.hear(heard, now)
		s.lists.Publish(q.Changes())
	}
}

// querier is a Snooper with the means to reach its listeners.
type querier struct {
	*igmp.Snooper
	mac       transport.MAC
	receivers map[igmp.Listener]igmp.Receiver
	sw        *flows.Switch
	// learnedAt is when the listeners that were found at the start have had time to answer. It is zero until they are asked.
	learnedAt time.Time
	// mode was given to the switch at modeAt.
	mode   igmp.Mode
	modeAt time.Time
}

func (q *querier) follow(d events.Delta[igmp.Listener, igmp.Receiver], now time.Time) {
	for _, l := range d.Delete {
		delete(q.receivers, l)
		q.Close(l)
	}
	for l, r := range d.Put {
		if old, known := q.receivers[l]; !known || old.PlugID != r.PlugID {
			// Until the first listeners are asked, the mode has all groups flooded anyway.
			q.Open(l, r.WasWorking && !q.learnedAt.IsZero(), now)
		}
		q.receivers[l] = r
	}
}

func (q *querier) keepMode(sw *flows.Switch, synced bool, now time.Time) {
	if sw != q.sw {
		q.sw, q.modeAt = sw, time.Time{}
		q.AskAgain(now)
	}
	if synced && q.learnedAt.IsZero() {
		if q.learnedAt = now; q.AskAgain(now) {
			q.learnedAt = now.Add(igmp.LearningTime)
		}
	}
	mode := igmp.Snooping
	if !synced || now.Before(q.learnedAt) {
		mode = igmp.Learning
	}
	switch age := now.Sub(q.modeAt); {
	case mode != q.mode || age > igmp.ModeLifetime*2/3: // It may have expired.
		setMode(sw, mode)
	case age > igmp.ModeLifetime/3:
		sendFrame(sw, modeFrame(), mode.Set())
	default:
		return
	}
	q.mode, q.modeAt = mode, now
}

func (q *querier) ask(now time.Time) {
	for _, query := range q.Tick(now) {
		sendFrame(q.sw, query.Frame(q.mac), igmp.Deliver(query.To, q.receivers[query.To]))
	}
}

func (q *querier) hear(h igmp.Heard, now time.Time) {
	for some := range slices.Chunk(q.Hear(h.From, h.Message, now), copiesPerMessage) {
		var copies []flows.Action
		for _, l := range some {
			copies = append(copies, igmp.Deliver(l, q.receivers[l]))
		}
		sendFrame(q.sw, h.Frame, copies...)
	}
}

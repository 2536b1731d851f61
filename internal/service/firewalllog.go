package service

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	logflows "github.com/ovsagentd/ovsagentd/internal/feature/firewalllog"
	"github.com/ovsagentd/ovsagentd/internal/firewalllog"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// meterPeriod is how often the meter of a busy stream is asked what it has dropped.
const meterPeriod = time.Second

// FirewallLog makes a record of each copy that the firewall's log tables send, and counts those that their meters drop.
type FirewallLog struct {
	Feature *logflows.Feature
	Outputs []*firewalllog.Queue
	// Denied and Allowed count the records that were made, and OverRate the copies that the meters dropped.
	Denied, Allowed, OverRate atomic.Uint64

	driver *drive.Driver
	sw     atomic.Pointer[flows.Switch]
	news   chan struct{}

	mu      sync.Mutex
	streams map[logflows.Stream]*logStream
	// active has the streams that have had a copy lately, or whose meter is still to be read for the first time.
	active map[*logStream]bool
}

type logStream struct {
	logflows.Source
	groups map[pipeline.Key]string
	// copies counts those of this period, and lastCopies those of the one before.
	copies, lastCopies uint32
	// dropped is the meter's count when it was last read. While unread is set, that count is from an earlier run.
	dropped uint64
	unread  bool
}

// Start implements drive.Service.
func (s *FirewallLog) Start(d *drive.Driver) func(context.Context) {
	s.driver, s.news = d, make(chan struct{}, 1)
	s.streams, s.active = map[logflows.Stream]*logStream{}, map[*logStream]bool{}
	d.Intercept(logflows.DeniedTable, s.record)
	d.Intercept(logflows.AllowedTable, s.record)
	return func(ctx context.Context) {
		for _, q := range s.Outputs {
			go q.Run(ctx) // It is not waited for, since an output that is stuck must not keep the agent from stopping.
		}
		s.followMeters(ctx)
	}
}

// Update implements drive.Service.
func (s *FirewallLog) Update() {
	sw, _ := s.driver.Connection().(*flows.Switch)
	s.sw.Store(sw)
	for key := range s.Feature.Sources.TakeChanged() {
		source, wanted := s.Feature.Sources.One(key)
		s.setSource(key, source, wanted)
	}
}

// InSync implements drive.Service.
func (*FirewallLog) InSync() {}

func (s *FirewallLog) setSource(key logflows.Stream, source logflows.Source, wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[key]
	switch {
	case !wanted:
		delete(s.streams, key)
		delete(s.active, stream)
		return
	case stream == nil:
		stream = &logStream{unread: source.Inherited && !s.driver.InSync()}
		s.streams[key] = stream
	case stream.Meter != source.Meter: // A meter that is changed counts from zero.
		stream.dropped = 0
	}
	stream.Source, stream.groups = source, map[pipeline.Key]string{}
	for _, id := range source.Groups {
		stream.groups[pipeline.GroupKey(id)] = id
	}
	if stream.unread {
		s.activate(stream)
	}
}

func (s *FirewallLog) activate(stream *logStream) {
	if !s.active[stream] {
		s.active[stream] = true
		offer(s.news, struct{}{})
	}
}

// record goes by the port's key, which a copy carries with it. So a port that has taken over an ofport is not blamed for
// the packets of the last one there.
func (s *FirewallLog) record(p flows.PacketIn) {
	packet, err := firewalllog.ReadPacket(p.Frame)
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[logflows.Stream{Table: pipeline.Table(p.Table), Port: pipeline.Key(p.Value(pipeline.RegPort))}]
	if stream == nil {
		return
	}
	stream.copies++
	s.activate(stream)
	if err != nil {
		s.leaveOut(stream, 1)
		return
	}
	r := firewalllog.Record{Time: time.Now().UTC(), Port: stream.Port, Verdict: stream.Verdict, Direction: transport.Egress, Packet: packet}
	if p.Value(pipeline.RegWatch)&pipeline.WatchIngress != 0 {
		r.Direction = transport.Ingress
	}
	if stream.Verdict == transport.LogDenied {
		r.Group, r.OtherGroups, r.Reason = stream.Groups[0], stream.Groups[1:], reasonOf(p)
		s.Denied.Add(1)
	} else if r.Group = stream.groups[pipeline.Key(p.Value(pipeline.RegGroup))]; r.Group != "" {
		s.Allowed.Add(1)
	} else {
		return // The group has just stopped logging.
	}
	for _, q := range s.Outputs {
		q.Add(r, int(stream.Meter.Burst+stream.Meter.Rate))
	}
}

func reasonOf(p flows.PacketIn) firewalllog.Reason {
	const ctInvalid = 0x10
	// A stateless port's packet may carry the state that a local sender looked up.
	if p.Value(flows.CTState)&ctInvalid != 0 && p.Value(pipeline.RegFlags)&pipeline.Stateless.Bit() == 0 {
		return firewalllog.Invalid
	}
	return firewalllog.NoRule
}

func (s *FirewallLog) leaveOut(stream *logStream, count uint64) {
	for _, q := range s.Outputs {
		q.LeaveOut(stream.Port, stream.Verdict, count)
	}
}

// followMeters has a timer only while copies arrive.
func (s *FirewallLog) followMeters(ctx context.Context) {
	var period pulse
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.news:
			s.readMeters(s.pick(func(stream *logStream) bool { return stream.unread }))
		case <-period.C:
			period.fired()
			s.readMeters(s.pick(s.endPeriod))
		}
		s.mu.Lock()
		period.keep(len(s.active) > 0, meterPeriod)
		s.mu.Unlock()
	}
}

// pick returns the active streams that pass a test.
func (s *FirewallLog) pick(test func(*logStream) bool) (picked []*logStream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for stream := range s.active {
		if test(stream) {
			picked = append(picked, stream)
		}
	}
	return picked
}

// endPeriod reports whether a stream's meter may have dropped anything. It does so only after it has passed its burst,
// or while it passes its whole rate, so the switch is not asked about the many ports that are merely in use.
func (s *FirewallLog) endPeriod(stream *logStream) bool {
	recent := stream.copies + stream.lastCopies
	stream.copies, stream.lastCopies = 0, stream.copies
	if recent == 0 {
		delete(s.active, stream)
	}
	return stream.unread || recent >= min(stream.Meter.Burst, stream.Meter.Rate)/2
}

// readMeters asks about one meter at a time, so that a plug waits for one short answer at most.
func (s *FirewallLog) readMeters(streams []*logStream) {
	for _, stream := range streams {
		s.mu.Lock()
		meter, sw := stream.Meter, s.sw.Load()
		s.mu.Unlock()
		if sw == nil {
			return
		}
		dropped, err := sw.MeterDrops(meter.ID)
		s.mu.Lock()
		if err == nil && meter == stream.Meter {
			s.noteDrops(stream, dropped)
		}
		stream.unread = false
		s.mu.Unlock()
	}
}

func (s *FirewallLog) noteDrops(stream *logStream, dropped uint64) {
	if dropped < stream.dropped { // The switch has restarted.
		stream.dropped = 0
	}
	if more := dropped - stream.dropped; more > 0 && !stream.unread {
		s.OverRate.Add(more)
		s.leaveOut(stream, more)
	}
	stream.dropped = dropped
}

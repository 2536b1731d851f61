package service

import (
	"context"
	"maps"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/feature/device"
	"github.com/ovsagentd/ovsagentd/internal/linkcheck"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

const (
	// deviceCheckDelay keeps the look at a device out of the way of its plug, and gathers a burst into one look.
	deviceCheckDelay = 50 * time.Millisecond
	// replacedCheckInterval is how often a device is looked at that has taken the name of a port's.
	replacedCheckInterval = 500 * time.Millisecond
)

// Devices has the kernel answer the device feature's questions.
type Devices struct {
	Feature *device.Feature

	questions *events.Bus[string, device.Question]
	findings  *events.Bus[string, device.Finding]
}

// Start implements drive.Service.
func (s *Devices) Start(d *drive.Driver) func(context.Context) {
	asked := make(chan struct{}, 1)
	s.questions, s.findings = events.NewBus[string, device.Question](asked), events.NewBus[string, device.Finding](d.Wake())
	return func(ctx context.Context) {
		open := map[string]device.Question{}
		for {
			var again <-chan time.Time
			if len(open) > 0 {
				again = time.After(replacedCheckInterval)
			}
			select {
			case <-ctx.Done():
				return
			case <-again:
			case <-asked:
				time.Sleep(deviceCheckDelay)
			}
			news := s.questions.Take()
			for _, name := range news.Delete {
				delete(open, name)
			}
			maps.Copy(open, news.Put)
			s.findings.Publish(events.Delta[string, device.Finding]{Put: findDevices(open), Delete: news.Delete})
			maps.DeleteFunc(open, func(_ string, q device.Question) bool { return !q.Replaced })
		}
	}
}

func findDevices(questions map[string]device.Question) map[string]device.Finding {
	findings := map[string]device.Finding{}
	var sockets linkcheck.Sockets
	for name, q := range questions {
		link, found := linkcheck.Find(name, q.Index)
		if !found {
			continue
		}
		if q.Userspace && sockets == nil {
			sockets = linkcheck.ReadSockets()
		}
		finding := device.Finding{Opening: q.Opening, Deaf: q.Userspace && sockets.Deaf(q.Index)}
		if q.Replaced {
			finding.PeerMAC = link.PeerMAC()
		}
		findings[name] = finding
	}
	return findings
}

// Update implements drive.Service.
func (s *Devices) Update() {
	for name := range s.Feature.Questions.TakeChanged() {
		if q, asked := s.Feature.Questions.One(name); asked {
			s.questions.Put(name, q)
		} else {
			s.questions.Publish(events.Delta[string, device.Question]{Delete: []string{name}})
		}
	}
	s.Feature.Findings.Apply(s.findings.Take())
}

// InSync implements drive.Service.
func (*Devices) InSync() {}

package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// A batch is all that changed while the previous one was in flight. Its steps are in an order that is safe to stop
// anywhere: the side bridges learn of a VLAN before br-int sends it to them.
type batch struct {
	steps []*step
	// after is what becomes true when every step is done.
	after outcome
	took  time.Duration
}

// A step is the work on one bridge.
type step struct {
	link *link
	sw   *flows.Switch

	// survey only reads the flows. Otherwise change is applied, or with full, whatever makes the bridge equal to all.
	survey, full bool
	// spare leaves the superseded flows of another agent in place.
	spare  bool
	change flows.Change
	all    []flows.Flow
	// meters is not nil for br-int. It holds the changed ones, or with full all of them. A zero rate means none.
	meters map[uint32]flows.Meter
	// flushBefore holds the conntrack zones that come into use, and flushAfter those that go out of it.
	flushBefore, flushAfter []uint16

	installed []flows.Installed
	done      bool
	err       error
}

// flowWriter is the only goroutine that changes flows.
type flowWriter struct {
	batches, results chan *batch
	// meters is what br-int has.
	meters map[uint32]flows.Meter
}

func (w *flowWriter) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case b := <-w.batches:
			start := time.Now()
			for _, s := range b.steps {
				if s.err = w.perform(s); s.err != nil {
					break
				}
				s.done = true
			}
			b.took = time.Since(start)
			w.results <- b
		}
	}
}

func (w *flowWriter) perform(s *step) (err error) {
	if s.survey || s.full {
		if s.installed, err = s.sw.Dump(); err != nil || s.survey {
			return err
		}
		if s.spare {
			s.installed = slices.DeleteFunc(s.installed, pipeline.Superseded)
		}
		s.change = flows.Diff(s.installed, s.all)
	}
	if s.meters == nil {
		return s.sw.Apply(s.change)
	}
	if s.full {
		if w.meters, err = s.sw.Meters(); err != nil {
			return err
		}
		for id := range w.meters {
			if _, wanted := s.meters[id]; !wanted {
				s.meters[id] = flows.Meter{}
			}
		}
	}
	var add, modify, remove []flows.Meter
	for id, want := range s.meters {
		switch have, exists := w.meters[id]; {
		case want.Rate == 0 && exists:
			remove = append(remove, have)
		case want.Rate == 0:
		case !exists:
			add = append(add, want)
		case have != want:
			modify = append(modify, want)
		}
	}
	for _, do := range []func() error{
		func() error { return s.sw.FlushZones(s.flushBefore) },
		func() error { return s.sw.ChangeMeters(add, modify, nil) },
		func() error { return s.sw.Apply(s.change) },
		func() error { return s.sw.ChangeMeters(nil, nil, remove) },
		func() error { return s.sw.FlushZones(s.flushAfter) },
	} {
		if err := do(); err != nil {
			return err
		}
	}
	maps.Copy(w.meters, s.meters)
	for id, m := range s.meters {
		if m.Rate == 0 {
			delete(w.meters, id)
		}
	}
	return nil
}

func rejection(err error) *flows.RejectionError {
	r, _ := errors.AsType[*flows.RejectionError](err)
	return r
}

package drive

import (
	"errors"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Switch is a connected bridge, as *flows.Switch is.
type Switch interface {
	Dump() ([]flows.Installed, error)
	ApplyWithMeters([]flows.Meter, flows.Change) error
	Meters() (map[uint32]flows.Meter, error)
	ChangeMeters(add, modify, remove []flows.Meter) error
	FlushZones([]uint16) error
}

// FlowWriter is the only thing that changes flows and meters. One goroutine uses it. The zero value is ready.
type FlowWriter struct {
	// meters is what br-int has.
	meters map[uint32]flows.Meter
	// renewed holds the meters that a resync found missing or changed, until their flows have been written again.
	renewed map[uint32]bool
}

// Write does a batch's steps in order, up to the first that fails.
func (w *FlowWriter) Write(b *Batch) {
	for _, s := range b.steps {
		if s.err = w.perform(s); s.err != nil {
			return
		}
		s.done = true
	}
}

func (w *FlowWriter) perform(s *step) (err error) {
	if s.kind != apply {
		if s.installed, err = s.sw.Dump(); err != nil {
			return err
		}
	}
	switch s.kind {
	case survey:
		if s.meters != nil {
			s.meters, err = s.sw.Meters()
		}
		return err
	case cutOff:
		s.change = stored.CutOff(s.installed, s.ofports)
	case resync:
		if s.emptied = s.unlessEmpty && len(s.installed) == 0; s.emptied {
			return errors.New("the bridge has lost its flows")
		}
		if s.keepInner {
			s.installed = slices.DeleteFunc(s.installed, stored.InNeutronsInnerTables)
		}
		s.change = flows.Diff(s.installed, s.wanted)
	case apply:
	}
	if s.meters == nil {
		return s.sw.ApplyWithMeters(nil, s.change)
	}
	if s.kind == resync {
		if err := w.readMeters(s); err != nil {
			return err
		}
	}
	// A flow may name only a meter that exists, and deleting a meter deletes its flows.
	add, modify, remove := w.meterChanges(s.meters)
	if s.kind == resync {
		w.renewFlows(s, slices.Concat(add, modify))
	}
	for _, do := range []func() error{
		func() error { return s.flush(s.flushBefore) },
		func() error { return s.sw.ChangeMeters(nil, modify, nil) },
		func() error { return s.sw.ApplyWithMeters(add, s.change) },
		func() error { return s.sw.ChangeMeters(nil, nil, remove) },
		func() error { return s.flush(s.flushAfter) },
	} {
		if err := do(); err != nil {
			return err
		}
	}
	w.renewed = nil
	for id, m := range s.meters {
		if m.Rate == 0 {
			delete(w.meters, id)
		} else {
			w.meters[id] = m
		}
	}
	return nil
}

func (s *step) flush(zones []uint16) error {
	start := time.Now()
	err := s.sw.FlushZones(zones)
	s.flushTook += time.Since(start)
	return err
}

// readMeters learns what br-int has, and has the step delete whatever is not wanted.
func (w *FlowWriter) readMeters(s *step) (err error) {
	w.meters, err = s.sw.Meters()
	for id := range w.meters {
		if _, wanted := s.meters[id]; !wanted {
			s.meters[id] = flows.Meter{}
		}
	}
	return err
}

// renewFlows has a resync write the flows of meters that it puts right, even those that look right. The switch ties a
// flow that sends to the agent to its meter when the flow is added, and such a flow outlives its meter.
func (w *FlowWriter) renewFlows(s *step, meters []flows.Meter) {
	if w.renewed == nil {
		w.renewed = map[uint32]bool{}
	}
	for _, m := range meters {
		w.renewed[m.ID] = true
	}
	if len(w.renewed) == 0 {
		return
	}
	isRenewed := func(f flows.Flow) bool { return w.renewed[f.Meter()] }
	s.change.Add = slices.DeleteFunc(s.change.Add, isRenewed)
	for _, f := range s.wanted {
		if isRenewed(f) {
			s.change.Add = append(s.change.Add, f)
		}
	}
}

func (w *FlowWriter) meterChanges(wanted map[uint32]flows.Meter) (add, modify, remove []flows.Meter) {
	for id, want := range wanted {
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
	return add, modify, remove
}

package drivetest

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Bridge keeps what a writer gives it, and forwards nothing. It implements drive.Switch.
type Bridge struct {
	// Refuses, if set, says which flows the bridge will not take.
	Refuses func(flows.Flow) bool
	// RefusesMeters makes it refuse every new meter.
	RefusesMeters bool

	name   string
	flows  map[flows.Flow]flows.Flow // Keyed by the flow without its actions.
	meters map[uint32]flows.Meter
	host   *Host
}

func (b *Bridge) note(what string, count int) {
	if count > 0 {
		b.host.Writes = append(b.host.Writes, b.name+": "+what)
	}
}

// Dump implements drive.Switch.
func (b *Bridge) Dump() ([]flows.Installed, error) {
	var all []flows.Installed
	for _, f := range b.flows {
		all = append(all, flows.Installed{Flow: f, Cookie: f.Cookie()})
	}
	return append(all, b.host.foreign[b.name]...), nil
}

// ApplyWithMeters implements drive.Switch.
func (b *Bridge) ApplyWithMeters(meters []flows.Meter, c flows.Change) error {
	if err := b.ChangeMeters(meters, nil, nil); err != nil {
		return err
	}
	refusal := &flows.RejectionError{Cause: errors.New("table full")}
	for _, f := range c.Add {
		if b.Refuses != nil && b.Refuses(f) {
			refusal.Flows = append(refusal.Flows, f)
		}
	}
	if len(refusal.Flows) > 0 {
		return refusal
	}
	for _, f := range c.Delete {
		delete(b.flows, f.Do())
		b.host.foreign[b.name] = slices.DeleteFunc(b.host.foreign[b.name], func(i flows.Installed) bool { return i.Flow == f })
	}
	for _, f := range c.Add {
		b.flows[f.Do()] = f
	}
	b.note("flows", len(c.Add)+len(c.Delete))
	b.host.FlowChanges += len(c.Add) + len(c.Delete)
	return nil
}

// Meters implements drive.Switch.
func (b *Bridge) Meters() (map[uint32]flows.Meter, error) { return maps.Clone(b.meters), nil }

// ChangeMeters implements drive.Switch.
func (b *Bridge) ChangeMeters(add, modify, remove []flows.Meter) error {
	if b.RefusesMeters && len(add) > 0 {
		return &flows.RejectionError{Meters: add, Cause: errors.New("out of meters")}
	}
	for _, m := range slices.Concat(add, modify) {
		b.meters[m.ID] = m
	}
	for _, m := range remove {
		delete(b.meters, m.ID)
	}
	b.note("set meters", len(add)+len(modify))
	b.note("delete meters", len(remove))
	return nil
}

// FlushZones implements drive.Switch.
func (b *Bridge) FlushZones(zones []uint16) error {
	b.note("flush zones", len(zones))
	return nil
}

// lines returns the flows and meters as text.
func (b *Bridge) lines() []string {
	var lines []string
	for _, f := range b.flows {
		lines = append(lines, b.name+" "+f.String())
	}
	for _, m := range b.meters {
		lines = append(lines, fmt.Sprintf("%s meter %+v", b.name, m))
	}
	return lines
}

package conntrack

import (
	"context"
	"errors"
	"maps"

	"github.com/ovsagentd/ovsagentd/internal/feature/limits"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/events"
)

// Zones keeps a limit on the zones that are the agent's, and touches no other.
type Zones struct {
	Datapath Datapath
	// PerZone is the configured limit. Zero means none.
	PerZone int

	// Found is what the last Sync read, with the limits that it set. Each Sync makes a new map.
	Found map[pipeline.VLAN]Usage

	// inUse is false for a zone that has gone out of use and may still have its limit.
	inUse map[pipeline.VLAN]bool
}

// Apply takes in the zones that have come into use or gone out of it.
func (z *Zones) Apply(d events.Delta[pipeline.VLAN, bool]) {
	if z.inUse == nil {
		z.inUse = map[pipeline.VLAN]bool{}
	}
	for zone, inUse := range d.Put {
		z.inUse[zone] = inUse
	}
}

// Sync sets the limits that differ from those wanted.
func (z *Zones) Sync(ctx context.Context) error {
	if len(z.inUse) == 0 {
		return nil
	}
	have, err := z.Datapath.Usage(ctx)
	if err != nil {
		return err
	}
	limit := limits.ZoneLimit(z.PerZone, z.Datapath.TableSize(ctx))
	var set, lift []pipeline.VLAN
	for zone, inUse := range z.inUse {
		switch present, limited := have[zone]; {
		case inUse && limit != 0 && present.Limit != limit:
			set = append(set, zone)
		case limited && (!inUse || limit == 0):
			lift = append(lift, zone)
		}
	}
	if err := errors.Join(z.Datapath.SetLimits(ctx, set, limit), z.Datapath.SetLimits(ctx, lift, 0)); err != nil {
		return err
	}
	for _, zone := range set {
		have[zone] = Usage{Limit: limit, Count: have[zone].Count}
	}
	z.Found = have
	maps.DeleteFunc(z.inUse, func(_ pipeline.VLAN, inUse bool) bool { return !inUse })
	return nil
}

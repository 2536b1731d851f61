package reconcile

import (
	"context"
	"fmt"

	"github.com/ovsagentd/ovsagentd/internal/feature/tally"
	"github.com/ovsagentd/ovsagentd/internal/guard"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// PortCounts is what has been counted for one port since it was bound here, or since ovs-vswitchd started.
type PortCounts struct {
	Port, Network string
	tally.Counts
	// guarded is the device on which the guard counts for the port, if any.
	guarded string
}

// CountPorts returns the counts of the ports that are bound here, and none unless Config.CountPorts is set. It reads the
// switch on a connection of its own, so that no bind waits behind it.
func (a *Agent) CountPorts(ctx context.Context) ([]PortCounts, error) {
	if !a.cfg.CountPorts {
		return nil, nil
	}
	var (
		ports   []PortCounts
		program *guard.Guard
	)
	err := a.driver.Ask(ctx, func() {
		program, ports = a.guard.Program, make([]PortCounts, 0, len(a.driver.Ports()))
		for id, p := range a.driver.Ports() {
			counts := PortCounts{Port: id, Network: a.host.Prepared.Peek(id).Record.Network}
			if p.Tag == 0 {
				counts.guarded = p.Device
			}
			ports = append(ports, counts)
		}
	})
	if err != nil {
		return nil, err
	}
	read, err := flows.Bridge{Socket: a.cfg.driver().Socket(a.cfg.IntegrationBridge)}.Count(ctx, tally.Tables())
	if err != nil {
		return nil, fmt.Errorf("read the counters of %s: %w", a.cfg.IntegrationBridge, err)
	}
	byKey, counted := tally.Read(read), ports[:0]
	for _, p := range ports {
		if counts := byKey[pipeline.PortKey(p.Port)]; counts != nil && p.Network != "" {
			p.Counts = *counts
			counted = append(counted, p.withGuard(program))
		}
	}
	return counted, nil
}

func (p PortCounts) withGuard(program *guard.Guard) PortCounts {
	if program == nil {
		return p
	}
	if stats, _ := program.Stats(p.guarded); stats.Active {
		p.Dropped[tally.SpoofedMAC] += stats.DroppedForeign
		p.Dropped[tally.GuardRate] = stats.DroppedRate
	}
	return p
}

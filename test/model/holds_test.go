package model_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// wantProgress requires isolation at once, and soon what a running agent may not put off for any missing data.
func (w *world) wantProgress() {
	err := lab.Until(lab.Patience, func() error {
		deliveries := w.wantIsolation()
		if w.host.stop == nil {
			return nil
		}
		return errors.Join(w.closesPromptly(deliveries), w.opensPromptly())
	})
	if err != nil {
		w.t.Fatalf("%v\n%s", err, w.host.log())
	}
}

// closesPromptly checks isolation without the benefit of two doubts: a device is its present port's alone, and a port
// is on no network if the agent has been told that it is deleted or disabled.
func (w *world) closesPromptly(deliveries []delivery) error {
	strict := w.past
	strict.devicePorts, strict.portNetworks = map[string][]int{}, maps.Clone(w.past.portNetworks)
	for device, n := range w.plugged {
		strict.devicePorts[device] = []int{n}
	}
	for n := range ports {
		if !w.ports[n].AdminUp && w.plane.delivers(scope(transport.PortScope, portID(n))) {
			delete(strict.portNetworks, n)
		}
	}
	return strict.allows(deliveries)
}

// opensPromptly checks that the simplest ports are up if all their own data is delivered, whatever else is not.
func (w *world) opensPromptly() error {
	states, _ := w.plane.view()
	for n := range firstSubport {
		p := w.ports[n]
		network, exists := w.networks[p.Network]
		simple := exists && p.AdminUp && !p.PortSecurity && !p.DistributedRouter && slices.Contains(slices.Collect(maps.Values(w.plugged)), n)
		// An earlier owner keeps a segment until the agent hears that it has let go.
		if !simple || len(w.past.segmentNetworks[network.Segment]) > 1 {
			continue
		}
		needs := []transport.Scope{
			scope(transport.HostScope, ""), scope(transport.PortScope, p.ID), scope(transport.TrunkScope, p.ID),
			scope(transport.NetworkScope, p.Network), scope(transport.EndpointsScope, p.Network),
			scope(transport.QoSScope, cmp.Or(p.QoSPolicy, network.QoSPolicy)),
		}
		if network.Router != "" {
			needs = append(needs, w.routerScopes()...)
		}
		if state := states[p.ID]; w.plane.delivers(needs...) && state.State != transport.Up {
			return fmt.Errorf("%s has all its data, and is %+v", p.ID, state)
		}
	}
	return nil
}

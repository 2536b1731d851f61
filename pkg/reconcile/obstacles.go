package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// obstacles returns the reasons why starting with this configuration would cut off ports that are working.
func (c Config) obstacles(db monitor.Update) []error {
	if db.System.UUID == "" {
		return []error{errors.New("the switch's database is not initialised; run `ovs-vsctl --no-wait init`")}
	}
	bridge := db.Bridges.Put[c.IntegrationBridge]
	ids := bridge.ExternalIDs
	if format := ids[stored.FormatKey]; format != "" && format != stored.Format {
		return []error{fmt.Errorf("%s was set up in format %q, and this release knows format %s; run a later release",
			bridge.Name, format, stored.Format)}
	}
	features := c.features()
	working, reasons := 0, map[string]struct{}{}
	for _, i := range db.Interfaces.Put {
		key, bound := stored.ReadPort(stored.PortOf(i))
		if i.Bridge != c.IntegrationBridge || i.OFPort <= 0 || !bound && i.ExternalIDs[stored.InstalledKey] == "" {
			continue
		}
		working++
		if problem := features.Unserved(key.Segment); bound && problem != "" {
			reasons[fmt.Sprintf("network %s is in use, but %s", key.Network, problem)] = struct{}{}
		}
	}
	if working == 0 || c.Takeover {
		return nil
	}
	// Ports with no record of an owner were bound by Neutron's agent.
	if was := cmp.Or(ids[stored.ControlPlaneKey], "neutron"); was != c.ControlPlane {
		reasons[fmt.Sprintf("they were bound through %s, and the configuration names %s", was, c.ControlPlane)] = struct{}{}
	}
	if was := ids[stored.HostKey]; was != "" && was != c.Host {
		reasons[fmt.Sprintf("they were bound to host %q, and the configuration names %q", was, c.Host)] = struct{}{}
	}
	if was := cmp.Or(bridge.DatapathType, "system"); was != c.DatapathType {
		reasons[fmt.Sprintf("they are on the %s datapath, and ovs.datapath_type is %s", was, c.DatapathType)] = struct{}{}
	}
	var errs []error
	for _, reason := range slices.Sorted(maps.Keys(reasons)) {
		errs = append(errs, fmt.Errorf("%s has working ports (%d): %s; %s", bridge.Name, working, reason, drive.TakeoverHint))
	}
	return errs
}

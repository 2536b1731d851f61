package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// The keys of br-int's external_ids that say whose the host is. formatVersion covers these keys, the installed
// marker, the cookie markers and the registry flows.
const (
	formatKey       = "ovsagentd-format"
	controlPlaneKey = "ovsagentd-control-plane"
	hostKey         = "ovsagentd-host"
	formatVersion   = "1"
)

const takeoverHint = "correct the configuration, or pass --takeover to go on and close them"

func (c Config) claim() map[string]string {
	return map[string]string{formatKey: formatVersion, controlPlaneKey: c.ControlPlane, hostKey: c.Host}
}

// obstacles returns the reasons why starting with this configuration would cut off ports that are working.
func (c Config) obstacles(db monitor.Update) []error {
	if db.System.UUID == "" {
		return []error{errors.New("the switch's database is not initialised; run `ovs-vsctl --no-wait init`")}
	}
	bridge := db.Bridges.Put[c.IntegrationBridge]
	ids := bridge.ExternalIDs
	if format := ids[formatKey]; format != "" && format != formatVersion {
		return []error{fmt.Errorf("%s was set up in format %q, and this release knows format %s; run a later release",
			bridge.Name, format, formatVersion)}
	}
	working, reasons := 0, map[string]struct{}{}
	for _, i := range db.Interfaces.Put {
		key, bound := boundTo(i.Port)
		if i.Bridge != c.IntegrationBridge || i.OFPort <= 0 || !bound && i.ExternalIDs[installedKey] == "" {
			continue
		}
		working++
		if problem := c.serves(key.wire); bound && problem != "" {
			reasons[fmt.Sprintf("network %s is in use, but %s", key.network, problem)] = struct{}{}
		}
	}
	if working == 0 || c.Takeover {
		return nil
	}
	// Ports with no record of an owner were bound by Neutron's agent.
	if was := cmp.Or(ids[controlPlaneKey], "neutron"); was != c.ControlPlane {
		reasons[fmt.Sprintf("they were bound through %s, and the configuration names %s", was, c.ControlPlane)] = struct{}{}
	}
	if was := ids[hostKey]; was != "" && was != c.Host {
		reasons[fmt.Sprintf("they were bound to host %q, and the configuration names %q", was, c.Host)] = struct{}{}
	}
	if was := cmp.Or(bridge.DatapathType, "system"); was != c.DatapathType {
		reasons[fmt.Sprintf("they are on the %s datapath, and ovs.datapath_type is %s", was, c.DatapathType)] = struct{}{}
	}
	var errs []error
	for _, reason := range slices.Sorted(maps.Keys(reasons)) {
		errs = append(errs, fmt.Errorf("%s has working ports (%d): %s; %s", bridge.Name, working, reason, takeoverHint))
	}
	return errs
}

// legacy is what the agent found on br-int.
type legacy struct {
	// working holds the UUIDs of the interfaces that an earlier agent had opened.
	working map[string]bool
	// foreign says that the flows in force were not ours.
	foreign bool
	// unclaimed says that no run of this agent had recorded itself.
	unclaimed bool
	// flowless says that br-int has been seen without flows, as after a reboot, so that none of those ports was working.
	flowless bool
}

// inherit recovers the numbers that are in use, from our own flows if they are in force and from the Port rows if not.
func (r *reconciler) inherit(installed []flows.Installed) {
	found := pipeline.Recover(installed)
	for kind, numbers := range found.Numbers {
		for key, number := range numbers {
			r.pool(kind).inherit(key, number)
		}
	}
	r.legacy = legacy{
		working:   map[string]bool{},
		foreign:   !found.Ours && len(installed) > 0,
		unclaimed: r.bridges.values[r.integration.name].ExternalIDs[hostKey] == "",
	}
	for _, name := range slices.Sorted(maps.Keys(r.devices.values)) {
		d := r.devices.values[name]
		key, bound := boundTo(d.Port)
		switch {
		case d.Bridge != r.integration.name || d.ofport == 0:
		case found.Ours && found.Open[d.ofport]:
			r.legacy.working[d.UUID] = true
		case !found.Ours && bound:
			r.legacy.working[d.UUID] = true
			r.vlans.inherit(key.hash(), uint32(d.Port.Tag))
		}
	}
}

func (r *reconciler) lacks(n need) bool {
	return r.missing.values[n].Len() > 0 || n == needPorts && r.lacks(needStaging) && r.scopes.expecting()
}

// awaited returns what the held bridges are waiting for.
func (r *reconciler) awaited(n need) []string {
	return slices.Compact(slices.Sorted(slices.Values(r.missing.values[n].Values())))
}

// release takes over the held bridges whose data is complete, and reports whether it changed anything. No timer has
// a say in it.
func (r *reconciler) release() (changed bool, err error) {
	own := func(l *link) {
		l.phase, l.stale, changed = owned, true, true
		r.links.set(l, l.state())
	}
	if r.integration.phase == held {
		unread := slices.ContainsFunc(r.sides(), func(l *link) bool { return l.row != "" && l.phase == unseen })
		if r.lacks(needPorts) || unread {
			return false, nil
		}
		if err := r.allStrangers(); err != nil {
			return false, err
		}
		own(r.integration)
		r.carrying = true
	}
	if r.integration.phase != owned {
		return changed, nil
	}
	// Under traffic br-int goes first. Our flows there suit the other agent's side bridges, but not the reverse: it
	// rewrites a distributed router's MAC on the side bridges, and we do on br-int.
	for _, l := range r.sides() {
		if l.phase == held && (!r.carrying || r.integration.synced && (l != r.tunnel || !r.lacks(needTunnels))) {
			own(l)
		}
	}
	if !slices.ContainsFunc(r.sides(), func(l *link) bool { return l.phase == held }) {
		r.carrying = false
		if !r.swept && !r.lacks(needPorts) {
			r.swept = true
			for _, p := range r.pools() {
				p.dropInherited()
			}
		}
	}
	return changed, nil
}

// allStrangers refuses a first takeover in which the control plane knows none of the working ports. That is what a
// wrong host name, or the wrong cloud, looks like.
func (r *reconciler) allStrangers() error {
	strangers := 0
	for id := range r.reports.values {
		switch report, _ := r.reports.one(id); {
		case report.stranger:
			strangers++
		case report.inherited:
			return nil
		}
	}
	if strangers == 0 || !r.legacy.unclaimed || r.cfg.Takeover {
		return nil
	}
	return fmt.Errorf("%s has working ports (%d), and the control plane binds none of them to host %q; %s",
		r.integration.name, strangers, r.cfg.Host, takeoverHint)
}

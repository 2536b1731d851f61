package daemon

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/hybrid"
	"github.com/ovsagentd/ovsagentd/internal/neutron"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/takeover"
)

// outgoingAgent compares the configuration with what Neutron's agent has in force.
func (c *checker) outgoingAgent(ctx context.Context) {
	var err error
	if c.outgoing, err = takeover.ReadFlows(ctx, c.cfg.OVS, checkTimeout); err != nil && (c.db.System == nil || c.openPorts() > 0) {
		c.refuseUnlessTakeover(aboutTakeover, "cannot tell what Neutron's agent has in force: %v; "+
			"mend that, or pass --takeover to go on regardless", err)
	}
	if !c.outgoing.Replaced {
		c.iptables(ctx)
	}
	if !c.outgoing.Replaced && !c.outgoing.Present {
		c.bindings(ctx)
	}
	losses := c.outgoing.Losses(c.cfg)
	for _, loss := range losses {
		c.refuseUnlessTakeover(aboutTakeover, "%v", loss)
	}
	if len(losses) == 0 && c.outgoing.Present {
		c.add(Fine, aboutTakeover, "this configuration keeps what Neutron's agent has in force: firewall %s, DVR %t, l2population %t",
			c.outgoing.Driver, c.outgoing.DVR, c.outgoing.L2Population)
	}
}

// commandLine says so if Neutron's agent is running on other files than the ones that were named.
func (c *checker) commandLine() {
	if theirs := takeover.RunningPaths(os.DirFS("/proc")); len(theirs) > 0 && !slices.Equal(theirs, c.cfg.Named) {
		c.add(Note, aboutConfig, "Neutron's agent was started with other files, or in another order; its arguments are: %s",
			takeover.Arguments(theirs))
	}
}

// bindings asks the server what a first takeover would change on a switch that has no flows to show it. A server that
// does not answer is no obstacle here: the daemon must be able to start before it.
func (c *checker) bindings(ctx context.Context) {
	var plugged []string
	for _, i := range c.db.Interfaces.Put {
		if id := i.ExternalIDs["iface-id"]; id != "" {
			plugged = append(plugged, id)
		}
	}
	nothingToLose := c.cfg.SecurityGroup.Enabled && (c.cfg.Agent.DistributedRouting || len(plugged) == 0)
	if c.db.System == nil || c.claimed() || nothingToLose {
		return
	}
	bindings, err := neutron.ReadBindings(ctx, c.cfg, plugged)
	if err != nil {
		c.add(Note, aboutTakeover, "the switch has no flows, and the server cannot say what this host did before: %v", err)
	}
	c.outgoing = c.outgoing.WithBindings(bindings)
}

// claimed reports whether ovsagentd has had this switch before.
func (c *checker) claimed() bool {
	return c.db.Bridges.Put[c.cfg.OVS.IntegrationBridge].ExternalIDs[stored.HostKey] != ""
}

func (c *checker) iptables(ctx context.Context) {
	var plugs []string
	for _, i := range c.db.Interfaces.Put {
		if hybrid.IsDevice(i.Name) {
			plugs = append(plugs, i.Name)
		}
	}
	slices.Sort(plugs)
	tables, err := hybrid.Read(ctx)
	c.outgoing = c.outgoing.WithIPTables(tables)
	// Neutron's agent notes when its openvswitch driver has removed the rules.
	cleaned := c.db.Bridges.Put[c.cfg.OVS.IntegrationBridge].OtherConfig["iptables_cleaned"] == "true"
	switch {
	case len(plugs) == 0, !c.outgoing.Present && c.claimed():
	case err != nil && (!cleaned || c.outgoing.Driver != takeover.OpenVSwitch):
		c.refuseUnlessTakeover(aboutTakeover, "%s: hybrid-plugged, and their rules cannot be read or removed: %v; run as root, "+
			"with the iptables programs of Neutron's agent on PATH", admin.Some(plugs), err)
	case tables.Filtering():
		c.add(Note, aboutTakeover, "%s: hybrid-plugged; the iptables rules will be removed once OpenFlow filters them", admin.Some(plugs))
	case c.outgoing.Present && c.outgoing.Driver == takeover.Noop && c.cfg.SecurityGroup.Hybrid && c.cfg.SecurityGroup.Enabled:
		c.add(Note, aboutTakeover, "%s: hybrid-plugged, yet iptables-save shows no rules of Neutron's agent; if that agent uses "+
			"the other of iptables-legacy and iptables-nft, put that one on PATH, or its rules will stay", admin.Some(plugs))
	}
}

// verdicts names each plugged port whose packets would be judged otherwise than now.
func (c *checker) verdicts(ports []neutron.SecuredPort) {
	devices := map[string]string{}
	for _, i := range c.db.Interfaces.Put {
		devices[i.ExternalIDs["iface-id"]] = i.Name
	}
	for _, p := range ports {
		device, plugged := devices[p.ID]
		if changes := c.outgoing.Changes(c.cfg.SecurityGroup, p, hybrid.IsDevice(device)); plugged && len(changes) > 0 {
			c.add(Note, aboutVerdicts, "port %s on %s: %s", p.ID, device, strings.Join(changes, "; "))
		}
	}
}

// rollback warns if Neutron's agent would erase br-int's flows by starting.
func (c *checker) rollback() {
	b := c.db.Bridges.Put[c.cfg.OVS.IntegrationBridge]
	if c.claimed() && len(b.Controllers) == 0 {
		c.add(Note, aboutTakeover, "%s has no controller, so a start of Neutron's agent would erase its flows; the daemon "+
			"adds one when it next starts on an empty switch, or see \"Roll back\" in guides/replace-neutron.md", b.Name)
	}
}

// inheritedPorts counts the ports that Neutron's agent has opened, on a switch that ovsagentd has never had.
func (c *checker) inheritedPorts() int {
	if c.claimed() {
		return 0
	}
	return c.openPorts()
}

func (c *checker) openPorts() (n int) {
	for _, i := range c.db.Interfaces.Put {
		if _, open := stored.ReadPort(stored.PortOf(i)); open && i.Bridge == c.cfg.OVS.IntegrationBridge && i.OFPort > 0 {
			n++
		}
	}
	return n
}

package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/trace"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

func (c *checker) openvSwitch(ctx context.Context, takeover bool) {
	settings, err := agentConfig(c.cfg)
	if err != nil {
		return // Config.Check has named the key or certificate.
	}
	settings.Takeover = takeover
	db, err := settings.OVSDB.Snapshot(ctx)
	var obstacles []error
	if err == nil {
		obstacles, err = reconcile.Check(ctx, settings)
	}
	if err != nil {
		c.add(Obstacle, aboutSwitch, "cannot read OVSDB at %s: %v; start ovsdb-server, run as a user that may reach it, "+
			"or correct ovs.ovsdb_connection", c.cfg.OVS.OVSDBConnection, DialCause(err))
		return
	}
	c.add(Fine, aboutSwitch, "ovsdb-server answers at %s", c.cfg.OVS.OVSDBConnection)
	c.version(ctx, *db.System)
	c.refuse(aboutSwitch, datapathObstacle(ctx, c.cfg))
	c.bridges(ctx, db.Bridges.Put)
	if c.refuse(aboutPorts, errors.Join(obstacles...)); len(obstacles) == 0 {
		c.add(Fine, aboutPorts, "nothing recorded on the switch conflicts with this configuration")
	}
	c.ports(db)
}

// DialCause returns the system's own reason for a failed connection, without the layers that each repeat the address.
// Any other error is returned as it is.
func DialCause(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return op.Err
	}
	return err
}

func (c *checker) version(ctx context.Context, system monitor.System) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	version := system.Version
	if text, err := trace.Appctl(ctx, c.cfg.OVS.RunDir, "version"); err != nil {
		c.add(Note, aboutSwitch, "'ovsagentd trace' will not work: cannot %v", err)
	} else {
		line, _, _ := strings.Cut(text, "\n")
		version = line[strings.LastIndexByte(line, ' ')+1:]
	}
	var major int
	switch _, err := fmt.Sscanf(version, "%d.", &major); {
	case err != nil:
		c.add(Note, aboutSwitch, "the version of Open vSwitch is not known; it must be 3.0 or later")
	case major < 3:
		c.add(Obstacle, aboutSwitch, "Open vSwitch %s has no OpenFlow 1.4 flow monitors; upgrade it to 3.0 or later", version)
	default:
		c.add(Fine, aboutSwitch, "Open vSwitch %s", version)
	}
	if types := system.DatapathTypes; len(types) > 0 && !slices.Contains(types, c.cfg.OVS.DatapathType) {
		c.add(Obstacle, aboutSwitch, "the switch has no %s datapath, only %s; load the openvswitch kernel module, or change "+
			"ovs.datapath_type", c.cfg.OVS.DatapathType, strings.Join(types, " and "))
	}
	for _, kind := range c.cfg.Agent.TunnelTypes {
		if types := system.InterfaceTypes; len(types) > 0 && !slices.Contains(types, string(kind)) {
			c.add(Obstacle, aboutSwitch, "the switch cannot make %s tunnels; take that out of agent.tunnel_types", kind)
		}
	}
}

func (c *checker) bridges(ctx context.Context, existing map[string]monitor.Bridge) {
	ovs := c.cfg.OVS
	own := []string{ovs.IntegrationBridge}
	if len(c.cfg.Agent.TunnelTypes) > 0 {
		own = append(own, ovs.TunnelBridge)
	}
	for _, name := range own {
		switch b, ok := existing[name]; {
		case !ok:
			c.add(Fine, aboutSwitch, "bridge %s will be created", name)
		case cmp.Or(b.DatapathType, kernelDatapath) != ovs.DatapathType:
			// It may well have no socket: the switch cannot make a bridge on a datapath that it lacks.
			c.add(Note, aboutSwitch, "bridge %s is on the %s datapath; the daemon would move it to %s",
				name, cmp.Or(b.DatapathType, kernelDatapath), ovs.DatapathType)
		default:
			c.bridge(ctx, b)
		}
	}
	for _, network := range slices.Sorted(maps.Keys(ovs.BridgeMappings)) {
		name := ovs.BridgeMappings[network]
		if b, ok := existing[name]; ok {
			c.bridge(ctx, b)
		} else {
			c.add(Obstacle, aboutSwitch, "bridge %s, of physical network %s, does not exist; create it with "+
				"'ovs-vsctl add-br %[1]s', or correct ovs.bridge_mappings", name, network)
		}
	}
}

func (c *checker) bridge(ctx context.Context, b monitor.Bridge) {
	socket := filepath.Join(c.cfg.OVS.RunDir, b.Name+".mgmt")
	ctx, done := context.WithTimeout(ctx, checkTimeout)
	defer done()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		c.add(Obstacle, aboutSwitch, "cannot reach bridge %s: %v; start ovs-vswitchd, run as a user that may open the "+
			"socket, or set OVS_RUNDIR to its directory", b.Name, err)
		return
	}
	_ = conn.Close()
	if len(b.Protocols) > 0 && !slices.Contains(b.Protocols, "OpenFlow14") {
		c.add(Note, aboutSwitch, "bridge %s answers; the daemon will add OpenFlow14 to its protocols", b.Name)
		return
	}
	ready := false
	err = flows.Bridge{Socket: socket, Ready: func(*flows.Switch) { ready = true; done() }}.Run(ctx)
	if !ready {
		c.add(Obstacle, aboutSwitch, "bridge %s gives no OpenFlow 1.4 flow monitor: %v; it takes a working "+
			"Open vSwitch 3.0 or later", b.Name, err)
		return
	}
	c.add(Fine, aboutSwitch, "bridge %s speaks OpenFlow 1.4, with flow monitors", b.Name)
}

func (c *checker) ports(db monitor.Update) {
	bridge := db.Bridges.Put[c.cfg.OVS.IntegrationBridge]
	var hybrid []string
	for _, i := range db.Interfaces.Put {
		if i.Bridge != c.cfg.OVS.IntegrationBridge {
			continue
		}
		if strings.HasPrefix(i.Name, "qvo") {
			hybrid = append(hybrid, i.Name)
		}
		const deadVLAN = 4095
		if i.OFPort > 0 && i.Port.OtherConfig["net_uuid"] != "" && i.Port.Tag != deadVLAN && bridge.ExternalIDs["ovsagentd-host"] == "" {
			c.inherited++
		}
	}
	slices.Sort(hybrid)
	switch {
	case len(hybrid) == 0:
	case bridge.OtherConfig["iptables_cleaned"] == "true": // Neutron's agent says so when it has converted the host.
		c.add(Note, aboutPorts, "%s: hybrid-plugged, with the iptables rules already removed; these work as they are", admin.Some(hybrid))
	default:
		c.add(Obstacle, aboutPorts, "%s: hybrid-plugged, and ovsagentd would never update the iptables rules; run Neutron's "+
			"agent once with firewall_driver = openvswitch, which removes them, or migrate these VMs away", admin.Some(hybrid))
	}
}

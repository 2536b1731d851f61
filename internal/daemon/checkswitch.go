package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/ovsagentd/ovsagentd/internal/trace"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

func (c *checker) openvSwitch(ctx context.Context) {
	settings, err := agentConfig(c.cfg)
	if err != nil {
		return // Config.Check has named the key or certificate.
	}
	settings.Takeover = c.takeover
	c.refuseStart(aboutSwitch, datapathObstacle(ctx, c.cfg))
	c.db, err = settings.OVSDB.Snapshot(ctx)
	if target, socket := listenerFor(c.cfg); target != "" && errors.Is(err, syscall.ECONNREFUSED) {
		if db, failure := socket.Snapshot(ctx); failure == nil {
			c.add(Fine, aboutSwitch, "nothing listens at %s; the daemon will add the manager %s", settings.OVSDB.Endpoint, target)
			c.db, settings.OVSDB, err = db, socket, nil
		}
	}
	if err != nil {
		c.add(Obstacle, aboutSwitch, "cannot read OVSDB at %s: %v; start ovsdb-server, run as a user that may reach it, "+
			"or correct ovs.ovsdb_connection", c.cfg.OVS.OVSDBConnection, DialCause(err))
		return
	}
	c.add(Fine, aboutSwitch, "ovsdb-server answers at %s", settings.OVSDB.Endpoint)
	c.version(ctx, *c.db.System)
	c.bridges(ctx, c.db.Bridges.Put)
	obstacles := settings.Obstacles(c.db)
	c.refuseStart(aboutPorts, errors.Join(obstacles...))
	if len(obstacles) == 0 {
		c.add(Fine, aboutPorts, "nothing recorded on the switch conflicts with this configuration")
	}
	c.offloads()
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
	if text, err := trace.Appctl(ctx, c.cfg.OVS.RunDir, "version"); err != nil && c.starting {
		return // What OVSDB says of a switch that is not running may be from before an upgrade.
	} else if err != nil {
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
		c.refuseStart(aboutSwitch, fmt.Errorf("the switch's version, %s, has no OpenFlow 1.4 flow monitors; upgrade Open vSwitch "+
			"to 3.0 or later", version))
	default:
		c.add(Fine, aboutSwitch, "Open vSwitch %s", version)
	}
	if types := system.DatapathTypes; len(types) > 0 && !slices.Contains(types, c.cfg.OVS.DatapathType) {
		c.refuseStart(aboutSwitch, fmt.Errorf("the switch has no %s datapath, only %s; load the openvswitch kernel module, or change "+
			"ovs.datapath_type", c.cfg.OVS.DatapathType, strings.Join(types, " and ")))
	}
	for _, kind := range c.cfg.Agent.TunnelTypes {
		if types := system.InterfaceTypes; len(types) > 0 && !slices.Contains(types, string(kind)) {
			c.refuseStart(aboutSwitch, fmt.Errorf("the switch cannot make %s tunnels; take that out of agent.tunnel_types", kind))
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
	if errors.Is(err, fs.ErrPermission) {
		c.refuseStart(aboutSwitch, fmt.Errorf("cannot reach bridge %s: %w; run as root, or as a user that may open the socket", b.Name, err))
		return
	} else if err != nil {
		c.add(Obstacle, aboutSwitch, "cannot reach bridge %s: %v; start ovs-vswitchd, or set OVS_RUNDIR to its directory", b.Name, err)
		return
	}
	if _ = conn.Close(); c.starting {
		return
	}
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

// offloads warns that the userspace datapath, unless it does segmentation itself, forwards a checksum that a guest has
// left to its device. A host with DPDK is taken to have vhost-user ports, which tell the guest so, until it has others.
func (c *checker) offloads() {
	system := c.db.System.OtherConfig
	if c.cfg.OVS.DatapathType != "netdev" || system["userspace-tso-enable"] == "true" {
		return
	}
	affected := cmp.Or(system["dpdk-init"], "false") == "false"
	for _, i := range c.db.Interfaces.Put {
		affected = affected || i.ExternalIDs["iface-id"] != "" && cmp.Or(i.Type, "system") == "system"
	}
	if affected {
		c.add(Note, aboutPorts, "on the netdev datapath, a guest behind a tap or veth device can ping, but its TCP and UDP "+
			"fail until checksum offload is off; run 'ethtool -K eth0 tx off' in it, or give virtio-net csum=off")
	}
}

package schema

import (
	"fmt"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// TextShapes returns the JSON Schema definitions of the strings that have a fixed form.
func TextShapes() []shape.Def {
	return []shape.Def{
		shape.String[string]("id", "", fmt.Sprintf("^[A-Za-z0-9_-]{1,%d}$", MaxIDLength)),
		shape.String[string]("name", "A host or physical network name.", fmt.Sprintf("^[A-Za-z0-9_.-]{1,%d}$", MaxNameLength)),
		shape.String[transport.MAC]("mac", "A unicast MAC address.", "^[0-9A-Fa-f][02468ACEace]([:-][0-9A-Fa-f]{2}){5}$"),
		shape.String[netip.Addr]("address", "An IPv4 or IPv6 address.", "^[0-9A-Fa-f:.]{2,45}$"),
	}
}

// ValueShapes returns the JSON Schema definitions of the stored values that belong to no kind.
func (c Catalog) ValueShapes() []shape.Def {
	var reported shape.Schema
	for _, t := range c {
		if t.Scope != 0 {
			reported.Enum = append(reported.Enum, t.Kind)
		}
	}
	return []shape.Def{
		shape.Of[Marker]("format", "The key format.", shape.Fields{"version": shape.Enum(FormatVersion)}).Open(),
		shape.Of[Owner]("claim", "Any key under v1.claim.", shape.Fields{"id": shape.Use("name"), "kind": shape.Use("id")}),
		shape.Of[Move]("move", "v1.moving.HOST.port.PORT.", shape.Fields{
			"version": shape.Enum(moveVersion), "from": shape.Use("name"), "to": shape.Use("name"),
		}),
		shape.Of[Note]("note", "Any key under v1.note.", shape.Fields{
			"version": shape.Enum(noteVersion), "hostname": shape.Text(), "ssh_keys": {Items: new(shape.Text())}, "user_data": shape.Text(),
			"log":   shape.Enum(transport.LogDenied, transport.LogAllowed, transport.LogAll),
			"pairs": {Items: new(shape.Text())}, "domain": shape.Text(), "ipv6_modes": {Type: "object"},
		}).Open(),
		shape.Of[Heartbeat]("agent", "v1.agent.HOST in the status bucket.", shape.Fields{
			"version": shape.Text(), "ports_up": {Minimum: new(int64(0))}, "problem": shape.Text(), "store": shape.Text(),
			"awaited": {Items: new(shape.Text())},
		}).Open(),
		shape.Of[Tunnel]("tunnel", "v1.tunnel.HOST in the status bucket.", nil),
		shape.Of[TunnelReport]("tunnel_report", "v1.port.HOST.probed=tunnels in the status bucket.", shape.Fields{
			"version": shape.Enum(tunnelReportVersion),
		}).Open(),
		shape.Of[TunnelFinding]("tunnel_finding", "What a host's probes say of some of its peers.", shape.Fields{
			"state": shape.Enum(transport.TunnelUp, transport.TunnelDown, transport.TunnelUnknown), "reason": shape.Text(),
			"type": shape.Enum(transport.VXLAN, transport.GRE, transport.Geneve), "since": shape.Text(),
		}).Open(),
		shape.Of[GroupReport]("group_status", "v1.group.HOST.GROUP in the status bucket.", shape.Fields{
			"revision": {Minimum: new(int64(1))},
		}).Open(),
		shape.Of[SegmentStatus]("segment_status", "v1.group.HOST.SEGMENT in the status bucket.", nil).Open(),
		shape.Of[Borrower]("borrower", "A port that may hold more than its own addresses.", shape.Fields{
			"pairs": {Items: new(shape.Text())},
		}).Open(),
		shape.Of[PortReport]("port_status", "v1.port.HOST.PORT in the status bucket.", shape.Fields{
			"state": shape.Enum(transport.Waiting, transport.Up, transport.Down, transport.Failed), "reason": shape.Text(),
		}).Open(),
		shape.Of[UsedRevision]("used_revision", "A revision that a port's state reflects. A trunk's id is that of its parent port. "+
			"A group's revision is 0 if its own key has it.", shape.Fields{"kind": reported}),
	}
}

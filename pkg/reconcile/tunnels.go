package reconcile

import (
	"net/netip"
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const ip6gre = "ip6gre"

// tunnelPortName names the one port that serves every peer. A port for each would slow every plug.
func tunnelPortName(kind transport.NetworkType) string { return string(kind) + "-flow" }

func (d device) tunnelType() transport.NetworkType {
	if d.Type == ip6gre {
		return transport.GRE
	}
	return transport.NetworkType(d.Type)
}

// reaches reports whether addr is another host on this host's underlay.
func (r *reconciler) reaches(addr netip.Addr) bool {
	local := r.cfg.Tunnels.LocalIP
	return r.tunnel != nil && addr.IsValid() && addr.Is4() == local.Is4() && addr != local
}

func (r *reconciler) reconcileTunnelPort(v *view, kind transport.NetworkType) {
	t, name, interfaceType := r.cfg.Tunnels, tunnelPortName(kind), string(kind)
	options := map[string]string{
		"remote_ip": "flow", "key": "flow", "local_ip": t.LocalIP.String(), "df_default": strconv.FormatBool(!t.MayFragment),
	}
	if r.system.at(v, struct{}{}).OtherConfig["hw-offload"] != "true" {
		options["egress_pkt_mark"] = "0"
	}
	if t.Checksum {
		options["csum"] = "true"
	}
	if t.InheritDSCP {
		options["tos"] = "inherit"
	} else if t.DSCP != nil {
		options["tos"] = strconv.Itoa(int(*t.DSCP) << 2)
	}
	if kind == transport.VXLAN && t.VXLANPort != defaultVXLANPort {
		options["dst_port"] = strconv.Itoa(int(t.VXLANPort))
	}
	if kind == transport.GRE && t.LocalIP.Is6() {
		interfaceType, options["packet_type"] = ip6gre, "legacy_l2"
	}
	// Until br-int is ours the takeover may yet be refused, and then nothing may have changed.
	if r.links.at(v, r.integration).ours {
		r.ensureInterface(v, r.bridges.at(v, r.tunnel.name), ovsdb.NewPort{Name: name}, interfaceType, options)
	}
	if len(t.Types) == 1 {
		v.install(r.tunnel, pipeline.SoleTunnelType(t.LocalIP, kind)...)
	}
	if port := r.ofport(v, r.tunnel, name); port != 0 {
		v.install(r.tunnel, pipeline.TunnelPort(port, kind)...)
	} else if r.devices.at(v, name).Error == "" {
		r.missing.offer(v, needTunnels, "tunnel port "+name)
	}
}

// reconcileStrayTunnel removes the tunnel ports of br-tun that are not ours, such as those that Neutron's agent
// made for each peer. The switch prefers them for what arrives, so they are admitted until they are gone.
func (r *reconciler) reconcileStrayTunnel(v *view, d device) {
	kind := d.tunnelType()
	if !kind.IsTunnel() || d.Name == tunnelPortName(kind) && slices.Contains(r.cfg.Tunnels.Types, kind) {
		return
	}
	if d.ofport != 0 {
		v.install(r.tunnel, pipeline.TunnelPort(d.ofport, kind)...)
	}
	if r.links.at(v, r.tunnel).up && d.Port.UUID != "" {
		v.write(ovsdb.RemovePort(d.Port.UUID))
	}
}

type remoteKey struct {
	network string
	vlan    pipeline.VLAN
}

func (k remoteKey) String() string { return k.network }

func endpointsScope(network string) transport.Scope {
	return transport.Scope{Kind: transport.EndpointsScope, ID: network}
}

// reconcileRemote wires the other hosts' part of a tunnel network.
func (r *reconciler) reconcileRemote(v *view, k remoteKey, _ struct{}) struct{} {
	w := r.scopes.read(v, endpointsScope(k.network))
	w.records.forEach(v, "network "+k.network+":", func(v *view, record transport.Record) {
		switch record := record.(type) {
		case transport.Peer:
			if r.reaches(record.Addr) {
				v.install(r.tunnel, slices.Concat(pipeline.Peer(record.Addr), pipeline.FloodTo(k.vlan, record.Addr))...)
			}
		case transport.Endpoint:
			if !r.reaches(record.Peer) || record.MAC.IsMulticast() {
				return
			}
			v.install(r.tunnel, pipeline.Endpoint(k.vlan, record)...)
			if r.cfg.Tunnels.ARPResponder {
				v.install(r.tunnel, pipeline.Responder(k.vlan, record)...)
			}
		}
	})
	return struct{}{}
}

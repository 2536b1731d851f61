package tunnel

import (
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// DefaultVXLANPort is the UDP port that the switch uses unless it is told another.
const DefaultVXLANPort = 4789

// portName names the one port that serves every peer. A port for each would slow every plug.
func portName(kind transport.NetworkType) string { return string(kind) + "-flow" }

// reconcilePort makes the port of one type of tunnel, and admits what arrives on it.
func (f *Feature) reconcilePort(v *wish.View, kind transport.NetworkType) {
	name := portName(kind)
	interfaceType, options := f.options.interfaceOf(kind, f.Switch(v).OtherConfig["hw-offload"] == "true")
	f.EnsureInterface(v, f.bridge.Name, ovsdb.NewPort{Name: name}, interfaceType, options)
	if len(f.options.Types) == 1 {
		f.bridge.Install(v, admitAnyPort(f.options.LocalIP, kind)...)
	}
	if port := f.bridge.OFPort(v, name); port != 0 {
		f.bridge.Install(v, admitPort(port, kind)...)
		if f.options.Probes {
			f.bridge.Install(v, sendProbes(port, kind))
		}
	} else if f.Devices.At(v, name).Error == "" && f.bridge.State(v).Held {
		f.bridge.Await(v, wish.Waiting("tunnel port "+name))
	}
}

// interfaceOf returns the type and options of a tunnel port's Interface row.
func (o Options) interfaceOf(kind transport.NetworkType, offloaded bool) (string, map[string]string) {
	options := map[string]string{
		"remote_ip": "flow", "key": "flow", "local_ip": o.LocalIP.String(), "df_default": strconv.FormatBool(!o.MayFragment),
	}
	if !offloaded {
		options["egress_pkt_mark"] = "0"
	}
	if o.Checksum {
		options["csum"] = "true"
	}
	if o.InheritDSCP {
		options["tos"] = "inherit"
	} else if o.DSCP != nil {
		options["tos"] = strconv.Itoa(int(*o.DSCP) << 2)
	}
	if kind == transport.VXLAN && o.VXLANPort != DefaultVXLANPort {
		options["dst_port"] = strconv.Itoa(int(o.VXLANPort))
	}
	if kind == transport.GRE && o.LocalIP.Is6() {
		options["packet_type"] = "legacy_l2"
		return wish.IP6GRE, options
	}
	return string(kind), options
}

// removeStrayPort removes the tunnel ports of br-tun that are not ours, such as those that Neutron's agent made for
// each peer. The switch prefers them for what arrives, so they are admitted until they are gone.
func (f *Feature) removeStrayPort(v *wish.View, d wish.Device) (taken bool) {
	kind := d.TunnelType()
	if d.Bridge != f.bridge.Name || !kind.IsTunnel() || d.Name == portName(kind) && slices.Contains(f.options.Types, kind) {
		return false
	}
	if d.Number != 0 {
		f.bridge.Install(v, admitPort(d.Number, kind)...)
	}
	if d.Port.UUID != "" {
		f.bridge.Write(v, ovsdb.RemovePort(d.Port.UUID))
	}
	return true
}

package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/feature/tunnel"
	"github.com/ovsagentd/ovsagentd/internal/guest"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Config describes the host. Zero values take the defaults of Neutron's agent.
type Config struct {
	// Host is the name that ports are bound to, and ControlPlane the kind of their source, such as "nats" or
	// "neutron". Both are recorded on the switch, and Run refuses a host with bound ports whose record differs.
	Host, ControlPlane string
	// Takeover makes Run go on although that would close ports which are working.
	Takeover bool

	OVSDB monitor.Monitor
	// RunDir holds the bridges' management sockets.
	RunDir string
	// RequestTimeout bounds each OpenFlow request.
	RequestTimeout time.Duration

	IntegrationBridge, TunnelBridge string
	// PatchToTunnel is the patch port on the integration bridge, and PatchToIntegration its peer.
	PatchToTunnel, PatchToIntegration string
	// BridgeMappings names the bridge of each physical network.
	BridgeMappings map[string]string
	DatapathType   string
	MACTableSize   int

	Tunnels  Tunnels
	Firewall Firewall
	IGMP     IGMP
	DHCP     DHCP
	Guard    Guard
	Limits   Limits
	Routing  Routing
	// FirewallLog has no effect until a group or a port asks for records.
	FirewallLog FirewallLog
	// QoS applies the ports' policies, and removes the limits that Neutron's agent left in OVSDB.
	QoS bool
	// CountPorts gives each port the flows that Agent.CountPorts reads.
	CountPorts bool
	// TrunkBridges wires the tbr- bridges that os-vif makes.
	TrunkBridges bool
	// SharedDevices has, by physical network, the NICs whose SR-IOV ports must reach the switch's ports.
	SharedDevices map[string][]string

	Log zerolog.Logger
	// OnBind, if set, is told the time from seeing a port's interface to the switch's acknowledgement of its flows.
	OnBind func(time.Duration)
	// OnBatch, if set, is told how many flows each batch changed, and how long it took.
	OnBatch func(flows int, took time.Duration)
	// OnTunnels, if set, is told the state of all tunnels once the switch answers other hosts' probes, and after each
	// change. It must not wait.
	OnTunnels func([]transport.Tunnel)
	// FindPeer, if set, returns the name of the host whose switch answers probes at an address, or nothing if there is
	// none. Without it, a silent peer is taken to be down only if it has answered before.
	FindPeer func(context.Context, netip.Addr) (host string, err error)
}

// Tunnels configures br-tun, which exists only if there are Types.
type Tunnels struct {
	Types   []transport.NetworkType
	LocalIP netip.Addr
	// VXLANPort is the UDP port.
	VXLANPort uint16
	// MayFragment clears the outer header's DF bit, and Checksum fills in its checksum.
	MayFragment, Checksum bool
	// DSCP marks the outer header, unless InheritDSCP copies the inner mark.
	DSCP        *uint8
	InheritDSCP bool
	// ARPResponder answers requests for known remote addresses on this host.
	ARPResponder bool
	// EndpointsFollowReports says that the control plane may withhold a network's endpoints until one of its ports is
	// reported up. A restart then waits only for those of networks that have an open port.
	EndpointsFollowReports bool
}

// Firewall configures security groups. Anti-spoofing does not depend on it.
type Firewall struct {
	Disabled bool
	// Ethertypes pass in both directions.
	Ethertypes []uint16
	// FilterMulticast applies ingress rules to broadcast and multicast IP.
	FilterMulticast bool
	// LikeIPTables gives the verdicts of Neutron's iptables_hybrid driver, and keeps the kernel ready for its return.
	LikeIPTables bool
}

// IGMP configures snooping on the integration bridge.
type IGMP struct {
	Snooping bool
	// Flood sends all multicast, and FloodReports the reports, to the patch ports.
	Flood, FloodReports bool
	// FloodUnregistered floods the groups that nobody has joined.
	FloodUnregistered bool
}

// DHCP configures the answers to ports whose record allows them.
type DHCP struct {
	Disabled  bool
	ServerMAC transport.MAC
	// Lease is negative for one without end. Renewal and Rebinding are T1 and T2.
	Lease, Renewal, Rebinding time.Duration
	Domain                    string
	IPv6                      bool
	// Standalone names guests after their ports, and gives them no route to OpenStack's metadata service.
	Standalone bool
}

// Routing configures routers, and the services that guests get with them. Under Neutron it has no effect.
type Routing struct {
	// ProbeInterval is how often gateway hosts probe each other. One takes over after six without an answer.
	ProbeInterval time.Duration
	// Forwarders are the DNS servers for the names that are not a port's.
	Forwarders []netip.AddrPort
	// MetadataAddress is where guests find their metadata. It is an IPv4 address.
	MetadataAddress netip.Addr
}

// Limits bounds what one tenant may take of the host. Zero means no limit.
type Limits struct {
	// FlowsPerPort is how many flows one port's security groups may cost.
	FlowsPerPort int
	// ConnectionsPerNetwork is how many tracked connections one network may hold.
	ConnectionsPerNetwork int
}

// Guard configures the eBPF program on VM devices. Where it cannot load, the agent runs without it.
type Guard struct {
	Enabled bool
	// PinPath is a directory on a bpffs that lets the program outlive the process.
	PinPath string
	// MaxPacketsPerSecond limits each device, unless it is zero.
	MaxPacketsPerSecond uint64
	// NeverCopy does without the guard on the kernel datapath of a Linux before 6.6, where it would copy every frame.
	NeverCopy bool
}

func (c Config) withDefaults() Config {
	c.RunDir = cmp.Or(c.RunDir, "/var/run/openvswitch")
	c.OVSDB.Endpoint = cmp.Or(c.OVSDB.Endpoint, "unix:"+c.RunDir+"/db.sock")
	c.OVSDB.Timeout = cmp.Or(c.OVSDB.Timeout, 10*time.Second)
	c.IntegrationBridge, c.TunnelBridge = cmp.Or(c.IntegrationBridge, "br-int"), cmp.Or(c.TunnelBridge, "br-tun")
	c.PatchToTunnel, c.PatchToIntegration = cmp.Or(c.PatchToTunnel, "patch-tun"), cmp.Or(c.PatchToIntegration, "patch-int")
	c.DatapathType, c.MACTableSize = cmp.Or(c.DatapathType, "system"), cmp.Or(c.MACTableSize, 50000)
	c.Tunnels.VXLANPort = cmp.Or(c.Tunnels.VXLANPort, tunnel.DefaultVXLANPort)
	c.FirewallLog.PerSecond, c.FirewallLog.Burst = cmp.Or(c.FirewallLog.PerSecond, 100), cmp.Or(c.FirewallLog.Burst, 25)
	c.Routing.ProbeInterval = cmp.Or(c.Routing.ProbeInterval, 100*time.Millisecond)
	c.Routing.MetadataAddress = cmp.Or(c.Routing.MetadataAddress, guest.DefaultMetadata())
	return c
}

func (c Config) validate() error {
	if c.Host == "" || c.ControlPlane == "" {
		return errors.New("the configuration needs a Host and a ControlPlane")
	}
	if len(c.Tunnels.Types) > 0 && !c.Tunnels.LocalIP.IsValid() {
		return errors.New("tunnels need a local IP address")
	}
	if !c.Routing.MetadataAddress.Is4() {
		return fmt.Errorf("the metadata address %s is not an IPv4 address", c.Routing.MetadataAddress)
	}
	for _, t := range c.Tunnels.Types {
		if !t.IsTunnel() {
			return fmt.Errorf("%q is not a tunnel type", t)
		}
	}
	bridges := append(slices.Collect(maps.Values(c.BridgeMappings)), c.IntegrationBridge, c.TunnelBridge)
	slices.Sort(bridges)
	for i := 1; i < len(bridges); i++ {
		if bridges[i] == bridges[i-1] {
			return fmt.Errorf("bridge %s is given two roles", bridges[i])
		}
	}
	return nil
}

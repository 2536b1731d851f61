// Package config turns YAML files, oslo.config files, the environment and flags into one typed Config.
//
// Load refuses only what it cannot read. Config.Check says whether the daemon can run with what was read.
package config

import (
	"log/syslog"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/oslo"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Config is the effective configuration. It holds passwords: print Flat, never the struct.
type Config struct {
	// Host is the name that ports are bound to.
	Host string
	// TransportURL is as the user wrote it. Clients take NATS.URL or Rabbit.URL.
	TransportURL string
	// StatePath is the directory of the status socket, the saved state and the embedded store.
	StatePath string
	// SavedStateMaxAge is how long the saved state may be used after the control plane was last fresh. Zero turns it off.
	SavedStateMaxAge time.Duration
	// Named has the paths on the command line, and Files all the files that were read, in order.
	Named []Path
	Files []string

	OVS           OVS
	Agent         Agent
	SecurityGroup SecurityGroup
	DHCP          DHCP
	Placement     Placement
	RPC           RPC
	// Rabbit is ready for oslo.New: the section [oslo_messaging_rabbit], TransportURL and what it needs of RPC.
	Rabbit  oslo.Config
	NATS    NATS
	Metrics Metrics
	Guard   Guard
	Limits  Limits
	Routing Routing
	Log     Log

	NetworkLog NetworkLog

	// loaded remembers each option's value and origin, for Flat and Check.
	loaded loaded
}

// Kind is a kind of control plane.
type Kind string

// The kinds of control plane.
const (
	KindEmbedded Kind = "embedded"
	KindNATS     Kind = "nats"
	KindNeutron  Kind = "neutron"
)

// Kind says which control plane TransportURL names.
func (c *Config) Kind() Kind { return kindOf(c.TransportURL) }

func kindOf(transportURL string) Kind {
	scheme, _, _ := strings.Cut(strings.ToLower(transportURL), "://")
	switch scheme {
	case "embedded":
		return KindEmbedded
	case "nats", "tls", "ws", "wss":
		return KindNATS
	}
	return KindNeutron
}

// OVS describes the local switch.
type OVS struct {
	IntegrationBridge string
	TunnelBridge      string
	// IntPeerPatchPort is on the integration bridge, and TunPeerPatchPort on the tunnel bridge.
	IntPeerPatchPort string
	TunPeerPatchPort string
	// LocalIP is the tunnel endpoint. It is invalid if unset.
	LocalIP netip.Addr
	// BridgeMappings maps each physical network to its bridge.
	BridgeMappings map[string]string
	// DatapathType is "system", "netdev" or "dummy".
	DatapathType       string
	VhostUserSocketDir string
	// RunDir holds the bridges' management sockets. It comes from OVS_RUNDIR.
	RunDir string

	// OVSDBConnection is unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT.
	OVSDBConnection string
	OVSDBTimeout    time.Duration
	SSLKeyFile      string
	SSLCertFile     string
	SSLCACertFile   string

	// OFRequestTimeout bounds the wait for the switch's answer to an OpenFlow request.
	OFRequestTimeout time.Duration
	// OFListenPort is where Neutron's agent listens while it runs.
	OFListenPort uint16
	MACTableSize int
	TrunkEnabled bool

	IGMPSnooping          bool
	IGMPFlood             bool
	IGMPFloodReports      bool
	IGMPFloodUnregistered bool
}

// NetworkLog says how many firewall records a port may give, and where they go.
type NetworkLog struct {
	RateLimit, BurstLimit int
	// File, if set, gets the records in place of the daemon's log.
	File string
}

// LogsFirewall reports whether the control plane can ask this host for firewall records.
func (c *Config) LogsFirewall() bool {
	return c.Kind() != KindNeutron || c.Agent.HasExtension(ExtensionLog)
}

// The extensions that Agent.Extensions may name.
const (
	ExtensionQoS  = "qos"
	ExtensionDHCP = "dhcp"
	ExtensionFDB  = "fdb"
	ExtensionLog  = "log"
)

// Agent holds the choices of forwarding.
type Agent struct {
	TunnelTypes  []transport.NetworkType
	VXLANPort    uint16
	DontFragment bool
	TunnelCsum   bool
	// DSCP marks the outer header. It is nil if unset, and DSCPInherit overrides it.
	DSCP        *uint8
	DSCPInherit bool

	L2Population bool
	// ARPResponder is the effective value: it needs L2Population, and distributed routing over tunnels forces it on.
	ARPResponder       bool
	DistributedRouting bool
	Extensions         []string
	// SharedDevices has the NICs that each physical network shares with SR-IOV ports, for the fdb extension.
	SharedDevices map[string][]string

	// ReportInterval is the period of heartbeats. Zero turns them off.
	ReportInterval time.Duration
	LogHeartbeats  bool
}

// HasExtension reports whether the named extension is on.
func (a Agent) HasExtension(name string) bool { return slices.Contains(a.Extensions, name) }

// SecurityGroup configures the firewall.
type SecurityGroup struct {
	// Enabled is the effective value: enable_security_group is true and the driver is not noop.
	Enabled bool
	// Hybrid says that the driver is iptables_hybrid.
	Hybrid bool
	// FirewallDriver is as the user wrote it.
	FirewallDriver      string
	PermittedEthertypes []uint16
	// FilterMulticast applies ingress rules to broadcast and multicast IP too.
	FilterMulticast bool
}

// HasDriver reports whether the driver is another than noop.
func (s SecurityGroup) HasDriver() bool { return firewallOf(s.FirewallDriver) != firewallNoop }

// DHCP configures the dhcp extension.
type DHCP struct {
	EnableIPv6 bool
	// LeaseDuration is negative for a lease without end.
	LeaseDuration time.Duration
	// RenewalTime and RebindingTime are T1 and T2. Zero means 1/2 and 7/8 of the lease.
	RenewalTime   time.Duration
	RebindingTime time.Duration
	Domain        string
	// BaseMAC is Neutron's base_mac, from which the server's own address derives.
	BaseMAC transport.MAC
}

// Placement is the capacity that the agent reports. Its JSON form is the part of report_state's
// "configurations" that neutron-server hands to Placement. No map is nil.
type Placement struct {
	// Bandwidths is keyed by bridge, or by the name of the tunnelled networks' provider.
	Bandwidths        map[string]Directions `json:"resource_provider_bandwidths"`
	InventoryDefaults Inventory             `json:"resource_provider_inventory_defaults"`
	// Hypervisors has an entry for every mapped bridge. Config.ResolvePlacement completes its defaults.
	Hypervisors map[string]string `json:"resource_provider_hypervisors"`
	// PacketRates and DirectedPacketRates are keyed by hypervisor. At most one of them has entries.
	PacketRates             map[string]AnyDirection `json:"resource_provider_packet_processing_without_direction"`
	DirectedPacketRates     map[string]Directions   `json:"resource_provider_packet_processing_with_direction"`
	PacketInventoryDefaults Inventory               `json:"resource_provider_packet_processing_inventory_defaults"`
}

// Directions is a capacity in kbps or kpps for each direction. Nil means that none is reported.
type Directions struct {
	Egress  *int64 `json:"egress"`
	Ingress *int64 `json:"ingress"`
}

// AnyDirection is a capacity in kpps that both directions share.
type AnyDirection struct {
	Any *int64 `json:"any"`
}

// Inventory holds Placement's inventory fields. Nil leaves a field to Placement.
type Inventory struct {
	AllocationRatio *float64 `json:"allocation_ratio,omitempty"`
	MinUnit         *int64   `json:"min_unit,omitempty"`
	MaxUnit         *int64   `json:"max_unit,omitempty"`
	StepSize        *int64   `json:"step_size,omitempty"`
	Reserved        *int64   `json:"reserved,omitempty"`
}

// RPC configures calls to neutron-server.
type RPC struct {
	ControlExchange    string
	ResponseTimeout    time.Duration
	ResponseMaxTimeout time.Duration
	// ResourcesStep is the most ports in one call.
	ResourcesStep int
	PingEnabled   bool
}

// NATS configures the connection to NATS.
type NATS struct {
	// URL lists the external servers, with commas. It is empty for the embedded one, which is found through StatePath.
	URL             string
	CredentialsFile string
	NKeyFile        string
	CAFile          string
	CertFile        string
	KeyFile         string
	// Replicas applies to buckets when they are created.
	Replicas int
}

// Metrics configures the HTTP endpoint.
type Metrics struct {
	// Listen is HOST:PORT, or empty for no endpoint.
	Listen string
	PProf  bool
	// PerPort counts the traffic and the drops of each port.
	PerPort bool
}

// Guard configures the eBPF program on VM devices.
type Guard struct {
	Enabled bool
	PinPath string
	// MaxPacketsPerSecond limits each device. Zero means no limit.
	MaxPacketsPerSecond int
}

// Routing configures routers, DNS and the metadata service.
type Routing struct {
	ProbeInterval   time.Duration
	Forwarders      []netip.AddrPort
	MetadataAddress netip.Addr
}

// Limits bounds what one tenant may take of the host. Zero means no limit.
type Limits struct {
	FlowsPerPort          int
	ConnectionsPerNetwork int
}

// Log configures the daemon's log.
type Log struct {
	// Level is the effective level: debug = true lowers it to debug.
	Level zerolog.Level
	// File is log_file joined with log_dir, or empty.
	File string
	// JSON asks for JSON even on a terminal.
	JSON bool
	// Stderr asks for standard error in addition to File, Journal or Syslog.
	Stderr  bool
	Journal bool
	Syslog  bool

	SyslogFacility syslog.Priority
}

package neutronrig

import (
	"net/netip"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// A zero field of these types is left to the server's default.

// Network is a Neutron network.
type Network struct {
	ID              string                `json:"id,omitzero"`
	Name            string                `json:"name,omitzero"`
	Type            transport.NetworkType `json:"provider:network_type,omitzero"`
	PhysicalNetwork string                `json:"provider:physical_network,omitzero"`
	SegmentationID  uint32                `json:"provider:segmentation_id,omitzero"`
	MTU             int                   `json:"mtu,omitzero"`
	External        bool                  `json:"router:external,omitzero"`
	QoSPolicy       string                `json:"qos_policy_id,omitzero"`
	Subnets         []string              `json:"subnets,omitzero"`
}

// Subnet is a Neutron subnet. Unlike the server's default, DHCP is off unless asked for.
type Subnet struct {
	ID        string       `json:"id,omitzero"`
	Network   string       `json:"network_id"`
	IPVersion int          `json:"ip_version"`
	CIDR      netip.Prefix `json:"cidr"`
	Gateway   netip.Addr   `json:"gateway_ip,omitzero"`
	DHCP      bool         `json:"enable_dhcp"`
	DNS       []netip.Addr `json:"dns_nameservers,omitzero"`
	Routes    []Route      `json:"host_routes,omitzero"`
	// RAMode and AddressMode are "slaac", "dhcpv6-stateful" or "dhcpv6-stateless".
	RAMode      string `json:"ipv6_ra_mode,omitzero"`
	AddressMode string `json:"ipv6_address_mode,omitzero"`
}

// Route is a host route of a Subnet.
type Route struct {
	Destination netip.Prefix `json:"destination"`
	NextHop     netip.Addr   `json:"nexthop"`
}

// Port is a Neutron port. Nil Groups means the default group, and an empty list none.
type Port struct {
	ID           string        `json:"id,omitzero"`
	Name         string        `json:"name,omitzero"`
	Network      string        `json:"network_id"`
	MAC          transport.MAC `json:"mac_address,omitzero"`
	FixedIPs     []FixedIP     `json:"fixed_ips,omitzero"`
	Pairs        []AddressPair `json:"allowed_address_pairs,omitzero"`
	Groups       []string      `json:"security_groups,omitzero"`
	PortSecurity *bool         `json:"port_security_enabled,omitzero"`
	AdminUp      *bool         `json:"admin_state_up,omitzero"`
	QoSPolicy    string        `json:"qos_policy_id,omitzero"`
	Owner        string        `json:"device_owner,omitzero"`
	Device       string        `json:"device_id,omitzero"`
	Host         string        `json:"binding:host_id,omitzero"`
	VIFType      string        `json:"binding:vif_type,omitzero"`
	Status       string        `json:"status,omitzero"`
	Revision     uint64        `json:"revision_number,omitzero"`
}

// FixedIP is an address of a Port.
type FixedIP struct {
	Subnet string     `json:"subnet_id,omitzero"`
	IP     netip.Addr `json:"ip_address,omitzero"`
}

// AddressPair is an allowed address pair. IP is an address or a prefix.
type AddressPair struct {
	IP  string        `json:"ip_address"`
	MAC transport.MAC `json:"mac_address,omitzero"`
}

// SecurityGroup is a security group. A new one has rules that allow all egress.
type SecurityGroup struct {
	ID       string `json:"id,omitzero"`
	Name     string `json:"name,omitzero"`
	Stateful *bool  `json:"stateful,omitzero"`
	Rules    []Rule `json:"security_group_rules,omitzero"`
}

// Rule is a security group rule.
type Rule struct {
	ID                 string              `json:"id,omitzero"`
	Group              string              `json:"security_group_id"`
	Direction          transport.Direction `json:"direction"`
	Ethertype          string              `json:"ethertype,omitzero"`
	Protocol           string              `json:"protocol,omitzero"`
	Min                *int                `json:"port_range_min,omitzero"`
	Max                *int                `json:"port_range_max,omitzero"`
	RemotePrefix       string              `json:"remote_ip_prefix,omitzero"`
	RemoteGroup        string              `json:"remote_group_id,omitzero"`
	RemoteAddressGroup string              `json:"remote_address_group_id,omitzero"`
}

// AddressGroup is a list of prefixes.
type AddressGroup struct {
	ID        string   `json:"id,omitzero"`
	Name      string   `json:"name,omitzero"`
	Addresses []string `json:"addresses,omitzero"`
}

// QoSPolicy is a QoS policy. API.AddQoSRule gives it rules.
type QoSPolicy struct {
	ID   string `json:"id,omitzero"`
	Name string `json:"name,omitzero"`
}

// Trunk is a trunk.
type Trunk struct {
	ID       string    `json:"id,omitzero"`
	Parent   string    `json:"port_id"`
	Subports []Subport `json:"sub_ports,omitzero"`
	Status   string    `json:"status,omitzero"`
}

// Bridge returns the name of the bridge that os-vif would make for the trunk.
func (r Trunk) Bridge() string { return "tbr-" + r.ID[:10] }

// Subport is a port of a Trunk. Tagged makes one.
type Subport struct {
	Port string `json:"port_id"`
	Type string `json:"segmentation_type"`
	VLAN uint16 `json:"segmentation_id"`
}

// Tagged returns p as a subport.
func Tagged(p Port, vlan uint16) Subport { return Subport{Port: p.ID, Type: "vlan", VLAN: vlan} }

// Router is a router.
type Router struct {
	ID          string   `json:"id,omitzero"`
	Name        string   `json:"name,omitzero"`
	Distributed bool     `json:"distributed,omitzero"`
	HA          bool     `json:"ha,omitzero"`
	Zones       []string `json:"availability_zone_hints,omitzero"`
	Gateway     *Gateway `json:"external_gateway_info,omitzero"`
}

// Gateway is a Router's way out.
type Gateway struct {
	Network  string    `json:"network_id"`
	FixedIPs []FixedIP `json:"external_fixed_ips,omitzero"`
}

// FloatingIP is an address of an external network that leads to a Port.
type FloatingIP struct {
	ID      string     `json:"id,omitzero"`
	Network string     `json:"floating_network_id"`
	Port    string     `json:"port_id"`
	Addr    netip.Addr `json:"floating_ip_address,omitzero"`
}

// Agent is the server's record of an agent.
type Agent struct {
	ID             string `json:"id"`
	Type           string `json:"agent_type"`
	Host           string `json:"host"`
	Alive          bool   `json:"alive"`
	Configurations Fields `json:"configurations"`
}

func (r Network) locate() (_, _, _ string) { return "/networks", "network", r.ID }
func (r Subnet) locate() (_, _, _ string)  { return "/subnets", "subnet", r.ID }
func (r Port) locate() (_, _, _ string)    { return "/ports", "port", r.ID }
func (r Trunk) locate() (_, _, _ string)   { return "/trunks", "trunk", r.ID }
func (r Router) locate() (_, _, _ string)  { return "/routers", "router", r.ID }
func (r Agent) locate() (_, _, _ string)   { return "/agents", "agent", r.ID }

func (r FloatingIP) locate() (_, _, _ string)    { return "/floatingips", "floatingip", r.ID }
func (r QoSPolicy) locate() (_, _, _ string)     { return "/qos/policies", "policy", r.ID }
func (r SecurityGroup) locate() (_, _, _ string) { return "/security-groups", "security_group", r.ID }
func (r AddressGroup) locate() (_, _, _ string)  { return "/address-groups", "address_group", r.ID }

func (r Rule) locate() (_, _, _ string) { return "/security-group-rules", "security_group_rule", r.ID }

package natskv

import (
	"encoding/hex"
	"net/netip"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Port is a virtual NIC. Its ID is the external_ids:iface-id of its Interface.
type Port struct {
	ID      string `json:"id"`
	Network string `json:"network"`
	// Host is empty for a port that is not bound. A trunk's subport is bound where its parent is, whatever Host says.
	Host string `json:"host,omitempty"`
	// MigratingTo is the host that the port's guest is being migrated to. The port is then wired on both, and its traffic
	// goes to Host until the guest sends a frame on the other. Subports go along with their parent. See Publisher.Move.
	MigratingTo string `json:"migrating_to,omitempty"`
	// MAC, if zero, is allocated by Apply. If IPs is nil too, that implies AutoIPs.
	MAC transport.MAC `json:"mac,omitzero"`
	IPs []netip.Addr  `json:"ips,omitzero"`
	// AutoIPs makes Apply fill IPs with an address of each family that the network has, or with those that are stored.
	// It is not stored itself. A file says it as "ips: auto".
	AutoIPs             bool          `json:"auto_ips,omitempty"`
	SecurityGroups      []string      `json:"security_groups,omitempty"`
	AllowedAddressPairs []AddressPair `json:"allowed_address_pairs,omitempty"`
	// PortSecurity and AdminUp are true if nil.
	PortSecurity *bool  `json:"port_security,omitempty"`
	AdminUp      *bool  `json:"admin_up,omitempty"`
	QoSPolicy    string `json:"qos_policy,omitempty"`
	// Hostname is the guest's name in DHCP, DNS and its metadata. If empty, it follows from the ID.
	Hostname string `json:"hostname,omitempty"`
	// SSHKeys and UserData are given to the guest by the metadata service.
	SSHKeys  []string `json:"ssh_keys,omitempty"`
	UserData string   `json:"user_data,omitempty"`
	Metadata
}

// AddressPair is a further source that a port may use. A zero MAC means the port's own.
type AddressPair struct {
	IP  Prefix        `json:"ip"`
	MAC transport.MAC `json:"mac,omitzero"`
}

// The limits keep a port's keys within one atomic batch.
const (
	maxPortIPs      = 64
	maxPortGroups   = 64
	maxAddressPairs = 256
)

type storedPort struct {
	Port
	schema.Placement
}

func (s *storedPort) Parts() (*Port, *schema.Placement) { return &s.Port, &s.Placement }

func portKind() kind {
	return &descriptor[Port]{
		Descriptor: schema.Descriptor[Port]{
			Kind:       schema.Kind(KindPort),
			ID:         func(p Port) string { return p.ID },
			Check:      checkPort,
			Extensions: []schema.Extension[Port]{metadataExtension[Port](), migrationExtension(), guestExtension()},
			References: portReferences,
			Claims:     addressClaims,
			Complete:   completePort,
			Draws:      portDraws,
			Review:     reviewPort,
			Needs:      func(p Port) []schema.Need { return append(migrationNeeds(p), guestNeeds(p)...) },
			Verify:     verifyPort,
			Notes:      portNotes,
			Shares:     portShares(),
			Binding: &schema.Binding[Port]{
				Host:      func(p Port) string { return p.Host },
				Target:    func(p Port) string { return p.MigratingTo },
				PlaceLike: placeLike,
				Stored:    func() schema.Placed[Port] { return new(storedPort) },
			},
			Scope:   transport.PortScope,
			Records: single(toPort),
			StandIn: func(id string, revision uint64, problem string) transport.Record {
				return transport.Port{ID: id, Revision: revision, Problem: problem}
			},
		},
		list:    func(r *Resources) *[]Port { return &r.Ports },
		columns: []string{"PORT", "NETWORK", "HOST", "MAC", "IPS", "SECURITY GROUPS"},
		row:     portRow,
		shapes:  portShapes,
	}
}

func checkPort(c *schema.Checker, p Port) Port {
	c.ID("network", p.Network)
	if p.Host != "" {
		c.Name("host", p.Host)
	}
	switch p.AutoIPs = p.AutoIPs || p.MAC.IsZero() && p.IPs == nil; {
	case p.MAC.IsZero() && !c.Declared:
		c.Fail("mac", "is required and cannot be all zeros")
	case p.AutoIPs && !c.Declared:
		c.Fail("auto_ips", "is only for apply, which stores the addresses in its place")
	case p.AutoIPs && len(p.IPs) > 0:
		c.Fail("ips", "are both given and to be allocated; choose one")
	}
	c.UnicastMAC("mac", p.MAC)
	p.IPs = schema.Distinct(c, "ips", schema.Each(c, "ips", p.IPs, maxPortIPs, c.Addr))
	p.SecurityGroups = schema.Distinct(c, "security_groups", schema.Each(c, "security_groups", p.SecurityGroups, maxPortGroups, c.ID))
	p.AllowedAddressPairs = schema.Each(c, "allowed_address_pairs", p.AllowedAddressPairs, maxAddressPairs,
		func(field string, pair AddressPair) AddressPair {
			c.UnicastMAC(field+".mac", pair.MAC)
			return AddressPair{IP: prefixCheck(c)(field+".ip", pair.IP), MAC: pair.MAC}
		})
	p.PortSecurity, p.AdminUp = offOrNil(p.PortSecurity), offOrNil(p.AdminUp)
	c.OptionalID("qos_policy", p.QoSPolicy)
	return p
}

func toPort(p Port, at schema.Delivery) transport.Port {
	out := transport.Port{
		ID: p.ID, Revision: at.Revision, Network: p.Network, MAC: p.MAC, IPs: p.IPs, PortSecurity: isOn(p.PortSecurity),
		Groups: p.SecurityGroups, AdminUp: isOn(p.AdminUp), QoSPolicy: p.QoSPolicy, Parent: at.Parent, DHCP: true,
		Replicated: at.Migrating, Arriving: at.Arriving, Leaving: at.Migrating && at.Arriving == 0,
	}
	if n := at.Note; n.MAC == p.MAC {
		out.Guest = transport.Guest{Hostname: n.Hostname, SSHKeys: n.SSHKeys, UserData: n.UserData}
	}
	for _, pair := range p.AllowedAddressPairs {
		out.AddressPairs = append(out.AddressPairs, transport.AddressPair{MAC: pair.MAC, Prefix: pair.IP.Prefix})
	}
	return out
}

func portReferences(p Port) []schema.Reference {
	return slices.Concat(
		schema.Names("network", KindNetwork, p.Network),
		schema.NamesEach("security_groups", KindSecurityGroup, p.SecurityGroups),
		schema.Names("qos_policy", KindQoSPolicy, p.QoSPolicy),
	)
}

func addressClaims(p Port) []schema.Claim {
	on := " on network " + p.Network
	var all []schema.Claim
	if !p.MAC.IsZero() {
		all = append(all, schema.Claim{Key: schema.ClaimKey("mac", p.Network, hex.EncodeToString(p.MAC[:])), Field: "mac", What: p.MAC.String() + on})
	}
	for i, ip := range p.IPs {
		all = append(all, addressClaim(p.Network, ip, schema.Element("ips", i)))
	}
	return all
}

func portRow(p Port) []string {
	groups := cell.List(p.SecurityGroups)
	if !isOn(p.PortSecurity) {
		groups = "(security off)"
	}
	host := p.Host
	if p.MigratingTo != "" {
		host += "->" + p.MigratingTo
	}
	return []string{p.ID, p.Network, host, p.MAC.String(), cell.List(p.IPs), groups}
}

func portShapes() []shape.Def {
	return []shape.Def{
		shape.Of[Port]("port", "A virtual NIC. Its id is the external_ids:iface-id of its Interface.", shape.Fields{
			"host":                  shape.Use("name").Described("Absent if the port is not bound."),
			"migrating_to":          shape.Use("name").Described("The host that its guest is being migrated to."),
			"ips":                   {AnyOf: []shape.Schema{shape.Enum("auto"), shape.ListOf("address", maxPortIPs)}},
			"mac":                   {Description: "Allocated if absent, and then so are the addresses, unless ips is given."},
			"auto_ips":              {Description: "The same as ips: auto."},
			"security_groups":       shape.Set(maxPortGroups),
			"allowed_address_pairs": {MaxItems: maxAddressPairs},
			"port_security":         {Description: "With it on, a port in no group is allowed nothing."},
			"hostname":              {Type: "string", MaxLength: maxLabel, Description: "The default follows from the id."},
			"ssh_keys":              {MaxItems: maxSSHKeys, Items: new(shape.Text())},
			"user_data":             {Type: "string", MaxLength: maxUserData},
		}),
		shape.Of[AddressPair]("address_pair", "A further source that a port may use.", nil),
	}
}

package trace

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Question asks one host about its part of a packet's way. It has exactly one of Send, Arrive, Seek and Probe.
type Question struct {
	// Send is a packet from a port of the host. Reply makes it the reply to a connection.
	Send  *Packet `json:"send,omitempty"`
	Reply bool    `json:"reply,omitempty"`
	// Arrive is a packet from elsewhere.
	Arrive *Crossing `json:"arrive,omitempty"`
	// Seek asks for the MAC with which the host's routers answer an ARP request from a physical network.
	Seek *Sought `json:"seek,omitempty"`
	// Probe asks whether the tunnel of a crossing works.
	Probe *Crossing `json:"probe,omitempty"`

	// Connections is what the host's last Answer for the same packet had.
	Connections []Connection `json:"connections,omitempty"`
	// Neighbours has the MACs that a guest or a router would get by asking for addresses that the host does not know.
	Neighbours []Neighbour `json:"neighbours,omitempty"`
	// Verbose asks for the switch's own account.
	Verbose bool `json:"verbose,omitempty"`
}

// Link is a network between hosts.
type Link struct {
	Type transport.NetworkType `json:"type"`
	// ID is the tunnel key or the VLAN.
	ID              uint32 `json:"id,omitempty"`
	PhysicalNetwork string `json:"physical_network,omitempty"`
}

func linkOf(s transport.Segment) Link {
	return Link{Type: s.Type, ID: s.ID, PhysicalNetwork: s.PhysicalNetwork}
}

// IsWire reports whether l is on a physical network, where machines of any kind may be.
func (l Link) IsWire() bool { return l.Type == transport.VLAN || l.Type == transport.Flat }

// Crossing is a packet between two hosts.
type Crossing struct {
	Link    Link   `json:"link"`
	Network string `json:"network,omitempty"`
	// From and To are the ends of a tunnel.
	From   netip.Addr `json:"from,omitzero"`
	To     netip.Addr `json:"to,omitzero"`
	Header Header     `json:"header"`
}

// Sought is an address whose MAC is needed.
type Sought struct {
	Link    Link       `json:"link"`
	Network string     `json:"network"`
	IP      netip.Addr `json:"ip"`
	// ByRouter says that a router needs it, and not the sender's guest.
	ByRouter bool `json:"by_router,omitempty"`
}

// Neighbour is the MAC of an address.
type Neighbour struct {
	Network string        `json:"network"`
	IP      netip.Addr    `json:"ip"`
	MAC     transport.MAC `json:"mac"`
}

// Answer is a host's part of a packet's way.
type Answer struct {
	Host string `json:"host"`
	Result
	// Header is the packet as the host got it.
	Header Header `json:"header,omitzero"`
	// Deliveries has the copies for ports that the frame is meant for. Others may get it too, while it is flooded.
	Deliveries []Delivery `json:"deliveries,omitempty"`
	// Departures has the copies that leave the host, in the order of Exits.
	Departures []Crossing `json:"departures,omitempty"`
	// Routed says that a router has taken the packet, and Addressed that a router or a port here has its MAC.
	Routed    bool `json:"routed,omitempty"`
	Addressed bool `json:"addressed,omitempty"`
	// Served says that the agent takes the packet, and answers past every filter.
	Served bool `json:"served,omitempty"`
	// Echo is the way of the reply, if a router here answers the packet.
	Echo *Answer `json:"echo,omitempty"`
	// Unresolved is set if the host knows no MAC for the next hop. It can be asked again with that among the Neighbours.
	Unresolved  *Sought      `json:"unresolved,omitempty"`
	Connections []Connection `json:"connections,omitempty"`

	// MAC answers Seek, and is zero if the host would stay silent.
	MAC transport.MAC `json:"mac,omitzero"`
	// TunnelDown answers Probe, with why the tunnel carries nothing.
	TunnelDown string `json:"tunnel_down,omitempty"`
}

// Delivery is a packet as a port gets it.
type Delivery struct {
	Port   string `json:"port"`
	Header Header `json:"header"`
	// Final says that the port's record has the destination address. Otherwise the port is only a next hop.
	Final bool `json:"final"`
}

// maxListed bounds the lists of a Question. A packet's way needs a few entries.
const maxListed = 32

// Validate makes sure that nothing but numbers and addresses can get from q to the switch.
func (q Question) Validate() error {
	var checks []error
	if q.Send != nil {
		checks = append(checks, q.Send.validate())
	}
	if q.Arrive != nil {
		checks = append(checks, q.Arrive.validate())
	}
	if q.Seek != nil {
		checks = append(checks, q.Seek.validate())
	}
	if q.Probe != nil {
		checks = append(checks, errors.Join(q.Probe.validate(), plain(q.Probe.To)))
	}
	if len(checks) != 1 {
		return errors.New("the question needs exactly one of send, arrive, seek and probe")
	}
	if max(len(q.Connections), len(q.Neighbours)) > maxListed {
		return fmt.Errorf("the question may have at most %d connections, and as many neighbours", maxListed)
	}
	for _, c := range q.Connections {
		checks = append(checks, c.validate())
	}
	return errors.Join(checks...)
}

func plain(a netip.Addr) error {
	if !a.IsValid() || a.Zone() != "" {
		return errors.New("an address is missing, or has a zone")
	}
	return nil
}

func (c Crossing) validate() error {
	if c.Link.Type.IsTunnel() {
		return errors.Join(plain(c.From), c.Header.validate())
	}
	return errors.Join(c.Link.validateWire(), c.Header.validate())
}

func (s Sought) validate() error {
	if !s.IP.Is4() {
		return errors.New("only an IPv4 address can be sought")
	}
	return s.Link.validateWire()
}

func (l Link) validateWire() error {
	if !l.IsWire() || l.ID > pipeline.LastVLAN {
		return fmt.Errorf("%.20q with the id %d is no way into a host", l.Type, l.ID)
	}
	return nil
}

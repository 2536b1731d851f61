package stored

import (
	"cmp"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Format is the version of all that this package describes. An agent refuses a switch with a version that it does not
// know, so additions that earlier releases can ignore keep the number.
const Format = "1"

// The keys of br-int's external_ids that say whose the host is.
const (
	FormatKey       = "ovsagentd-format"
	ControlPlaneKey = "ovsagentd-control-plane"
	HostKey         = "ovsagentd-host"
)

// InstalledKey is in an Interface's external_ids, and says that the switch has every flow of its port.
const InstalledKey = "ovsagentd-installed"

// ShaperKey is in a QoS row's external_ids, and names the physical bridge whose devices the agent made the row for.
const ShaperKey = "ovsagentd-bridge"

// DeadVLAN is the tag of a closed port.
const DeadVLAN = 4095

// The keys of Port.other_config from which Neutron's agent recovers its local VLANs.
const (
	networkKey  = "net_uuid"
	typeKey     = "network_type"
	physicalKey = "physical_network"
	segmentKey  = "segmentation_id"
	tagKey      = "tag"
	// noPhysical is what it writes for no physical network.
	noPhysical = "None"
)

// Claim returns the external_ids by which an agent says that br-int is its own.
func Claim(controlPlane, host string) map[string]string {
	return map[string]string{FormatKey: Format, ControlPlaneKey: controlPlane, HostKey: host}
}

// SegmentKey identifies what gets a local VLAN: a network, on one of its segments.
type SegmentKey struct {
	Network string
	transport.Segment
}

// SegmentOf returns a network's segment, without the fields that mean nothing for its type.
func SegmentOf(network string, s transport.Segment) SegmentKey {
	if s.Type == transport.Flat || s.Type == transport.Local {
		s.ID = 0
	}
	if s.Type != transport.Flat && s.Type != transport.VLAN {
		s.PhysicalNetwork = ""
	}
	return SegmentKey{network, s}
}

// String returns the network's id.
func (s SegmentKey) String() string { return s.Network }

// Key returns the key under which the segment holds its local VLAN.
func (s SegmentKey) Key() pipeline.Key {
	return pipeline.KeyOf(s.Network, string(s.Type), s.PhysicalNetwork, strconv.FormatUint(uint64(s.ID), 10))
}

// PortConfig returns the other_config of an open port's row, as Neutron's agent writes it. An empty value is a key
// that must not be there.
func (s SegmentKey) PortConfig(vlan pipeline.VLAN) map[string]string {
	config := map[string]string{
		networkKey: s.Network, typeKey: string(s.Type), physicalKey: cmp.Or(s.PhysicalNetwork, noPhysical),
		segmentKey: "", tagKey: strconv.Itoa(int(vlan)),
	}
	if s.Type != transport.Flat && s.Type != transport.Local {
		config[segmentKey] = strconv.FormatUint(uint64(s.ID), 10)
	}
	return config
}

// ReadPort returns the segment that an agent has recorded on a port, and whether it left that port open.
func ReadPort(p monitor.Port) (SegmentKey, bool) {
	c := p.OtherConfig
	id, _ := strconv.ParseUint(c[segmentKey], 10, 32)
	s := transport.Segment{Type: transport.NetworkType(c[typeKey]), PhysicalNetwork: c[physicalKey], ID: uint32(id)}
	return SegmentOf(c[networkKey], s), c[networkKey] != "" && p.Tag >= 1 && p.Tag <= pipeline.LastVLAN
}

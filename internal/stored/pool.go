package stored

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// The keys of an Interface's external_ids by which the pool and the agent work together.
const (
	// PoolKey marks a device of the pool, and says of which kind it is.
	PoolKey = "ovsagentd-pool-v1"
	// AttachmentKey says, in JSON, how an attached device was handed out.
	AttachmentKey = PoolKey + "-attachment"
	// CloseKey asks whether a device without an iface-id is closed. Once the switch has acknowledged that, the agent
	// copies its value to ClosedKey. The absence of InstalledKey would prove nothing, since that follows the flows.
	CloseKey  = "ovsagentd-close"
	ClosedKey = "ovsagentd-closed"
	// AwaitedKey has the Fingerprint of the record by which the device is to be opened, or just its MAC if no earlier port
	// with that id can have had it. The agent removes the key as it opens the device, and then follows the port's changes.
	AwaitedKey = "ovsagentd-awaited"
)

// segmentPrefix precedes the keys of PortConfig in the external_ids of a pool's device.
const segmentPrefix = "ovsagentd-segment-"

// IsPooled reports whether a device belongs to the pool.
func IsPooled(i monitor.Interface) bool { return i.ExternalIDs[PoolKey] != "" }

// PooledConfig returns PortConfig as external_ids, or for a VLAN of zero their removal. Unlike a change of the Port
// row, writing those does not make ovs-vswitchd reconfigure.
func (s SegmentKey) PooledConfig(vlan pipeline.VLAN) map[string]string {
	ids := map[string]string{}
	for key, value := range s.PortConfig(vlan) {
		if vlan == 0 {
			value = ""
		}
		ids[segmentPrefix+key] = value
	}
	return ids
}

// Fingerprint sums up what decides whose frames a stored port gets, and as whom it may send.
func Fingerprint(p transport.Port) string {
	groups := slices.Compact(slices.Sorted(slices.Values(p.Groups)))
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q %s %t %q %s %s", p.Network, p.MAC, p.PortSecurity, groups, p.IPs, p.AddressPairs)))
}

// AwaitsAnother reports whether a pool's device was claimed for another record than p. An agent that lags behind the
// store can still have that of an earlier port with the same id, whose frames must not reach the device's new user.
func AwaitsAnother(i monitor.Interface, p transport.Port) bool {
	awaited := i.ExternalIDs[AwaitedKey]
	// An older agent opens a device, and leaves the key.
	return awaited != "" && i.ExternalIDs[InstalledKey] == "" && awaited != p.MAC.String() && awaited != Fingerprint(p)
}

// IsOpenedOn reports whether the agent has opened a pool's device on a network. An older agent ignores AwaitedKey, and may
// have used another.
func IsOpenedOn(i monitor.Interface, network string) bool {
	return i.ExternalIDs[segmentPrefix+networkKey] == network
}

// PortOf returns a device's Port row, with what PooledConfig has recorded in its place.
func PortOf(i monitor.Interface) monitor.Port {
	p := i.Port
	if i.ExternalIDs[segmentPrefix+networkKey] == "" {
		return p
	}
	p.OtherConfig = map[string]string{}
	for _, key := range []string{networkKey, typeKey, physicalKey, segmentKey, tagKey} {
		p.OtherConfig[key] = i.ExternalIDs[segmentPrefix+key]
	}
	p.Tag, _ = strconv.Atoi(p.OtherConfig[tagKey]) // Zero is no open port's.
	return p
}

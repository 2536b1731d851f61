package routing

import (
	"encoding/binary"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Every MAC that routers use is a hash behind one locally administered octet, so none has to be allocated or stored.
const macPrefix = 0xa6

func macOf(key pipeline.Key) (mac transport.MAC) {
	copy(mac[:], binary.BigEndian.AppendUint64(nil, uint64(key)))
	mac[0] = macPrefix
	return mac
}

// ToOurs matches the frames for any of these MACs.
func ToOurs() flows.Match { return flows.Masked(flows.EthDst, macPrefix<<40, 0xff<<40) }

// FromOurs matches the frames from any of them.
func FromOurs() flows.Match { return flows.Masked(flows.EthSrc, macPrefix<<40, 0xff<<40) }

// RouterMAC is the MAC at which guests know a router. It is the same on every host, and no frame for it leaves one.
func RouterMAC(router pipeline.Key) transport.MAC { return macOf(router) }

// GatewayMAC is a router's MAC on the one gateway host that has its external addresses. Switches learn where that is.
func GatewayMAC(router pipeline.Key) transport.MAC {
	return macOf(pipeline.KeyOf("gateway", strconv.FormatUint(uint64(router), 16)))
}

// HostMAC is the source of what the routers of one host send.
func HostMAC(host string) transport.MAC { return macOf(pipeline.KeyOf("host", host)) }

// HostID stands for a host in a register, and in the frames between gateway hosts. Zero is none.
type HostID uint32

// IDOf returns the id of the host that has that HostMAC.
func IDOf(host transport.MAC) HostID { return max(HostID(binary.BigEndian.Uint32(host[2:])), 1) }

// Owns matches the frames of the routers whose external addresses the host has.
func (id HostID) Owns() flows.Match { return flows.Eq(RegOwner, uint64(id)) }

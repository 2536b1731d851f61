package qos

import (
	"cmp"

	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// offloadedFrameKbits has room for a frame of 64 KiB, which a sender with segmentation offload hands over whole, and
// for the small frames that go with it.
const offloadedFrameKbits = 600

// largestFrameKbits returns the most that a meter may be asked to pass at once, on a network of that MTU.
func (f *feature) largestFrameKbits(v *wish.View, mtu uint16) uint64 {
	if !f.options.Userspace || f.Switch(v).OtherConfig["userspace-tso-enable"] == "true" {
		return offloadedFrameKbits
	}
	const ethernetMTU, header = 1500, 18
	return (uint64(max(mtu, ethernetMTU))+header)*8/1000 + 1
}

// defaultBurst is 80% of a second, as in Neutron.
func defaultBurst(rate uint64) uint64 { return rate * 8 / 10 }

// bandwidthMeter raises a burst that cannot hold the largest frame, because no such frame would ever pass.
func bandwidthMeter(l transport.Limits, frameKbits uint64) flows.Meter {
	const fewFramesKbits = 40
	burst := cmp.Or(l.BurstKbits, max(defaultBurst(l.Kbps), fewFramesKbits))
	return flows.Meter{Rate: uint32(l.Kbps), Burst: uint32(max(burst, frameKbits))}
}

func packetMeter(l transport.Limits) flows.Meter {
	return flows.Meter{Packets: true, Rate: uint32(l.PacketsPerSecond), Burst: uint32(cmp.Or(l.BurstPackets, defaultBurst(l.PacketsPerSecond), 1))}
}

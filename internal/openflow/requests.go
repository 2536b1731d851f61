package openflow

// MaxFlowSize is the most bytes of match and instructions that a flow can have. A message holds 64 KiB, and the
// switch may describe a match at greater length than it was sent.
const MaxFlowSize = 65000

// Flow is a flow as it crosses the wire.
type Flow struct {
	Table        uint8
	Priority     uint16
	Cookie       uint64
	Match        string
	Instructions string
	// Expires, Packets and Bytes are set only in a dump.
	Expires        bool
	Packets, Bytes uint64
}

// Meter is a meter with one band that drops.
type Meter struct {
	ID          uint32
	Flags       uint16
	Rate, Burst uint32
}

// Meter flags.
const (
	MeterKbps    = 1
	MeterPackets = 2
	MeterBurst   = 4
	MeterStats   = 8
)

// MeterCommand says what MeterMod does.
type MeterCommand uint16

// The commands of MeterMod.
const (
	AddMeter MeterCommand = iota
	ModifyMeter
	DeleteMeter
)

const (
	bundleID    = 1
	bundleFlags = 3 // Atomic and ordered.
	// aloneID is the bundle of SendAlone, which may be written while the other is open.
	aloneID = 2
	// commit and discard end a bundle.
	commit, discard = 4, 6
)

// AddFlow adds or replaces f when the bundle is committed. The first such message opens the bundle.
func AddFlow(f Flow) Message { return flowMod(0, f).bytes(f.Instructions) }

// DeleteFlow deletes exactly the flow of f's table, priority and match when the bundle is committed.
func DeleteFlow(f Flow) Message { return flowMod(4, f) }

func flowMod(command uint8, f Flow) Message {
	m := append(make(Message, 0, 80+len(f.Match)+len(f.Instructions)), message(typeBundleAdd)...)
	return append(m.u32(bundleID).pad(2).u16(bundleFlags), message(typeFlowMod)...).
		u64(f.Cookie).u64(0).u8(f.Table).u8(command).u16(0).u16(0).u16(f.Priority).
		u32(wildcard).u32(wildcard).u32(wildcard).pad(4).match(f.Match)
}

func bundleControl(id uint32, command uint16) Message {
	return message(typeBundleControl).u32(id).u16(command).u16(bundleFlags)
}

// Barrier is answered once every earlier message has been handled.
func Barrier() Message { return message(typeBarrier) }

// MeterMod changes a meter. Deleting one also deletes the flows that use it.
func MeterMod(command MeterCommand, m Meter) Message {
	msg := message(typeMeterMod).u16(uint16(command)).u16(m.Flags).u32(m.ID)
	if command == DeleteMeter {
		return msg
	}
	return msg.u16(1).u16(16).u32(m.Rate).u32(m.Burst).pad(4)
}

// FlushZone forgets the connections tracked in a zone.
func FlushZone(zone uint16) Message {
	return message(typeExperimenter).u32(Nicira).u32(29).pad(6).u16(zone)
}

// PacketOut applies actions to frame.
func PacketOut(actions string, frame []byte) Message {
	const controller = 0xfffffffd
	return append(message(typePacketOut).u32(wildcard).u32(controller).u16(uint16(len(actions))).pad(6).bytes(actions),
		frame...)
}

func multipart(kind uint16) Message { return message(typeMultipartRequest).u16(kind).pad(6) }

func hello() Message { return message(typeHello).u16(1).u16(8).u32(1 << version) }

func flowsRequest(table uint8) Message {
	return multipart(partFlows).u8(table).pad(3).u32(wildcard).u32(wildcard).pad(20).match("")
}

func metersRequest() Message { return multipart(partMeters).u32(wildcard).pad(4) }

func monitorRequest() Message {
	const addedRemovedModified = 2 | 4 | 8
	return multipart(partFlowMonitor).u32(1).u32(wildcard).u32(wildcard).u16(addedRemovedModified).
		u8(allTables).u8(0).match("")
}

// forwardMeterMods asks for a copy of each meter change that another connection makes.
func forwardMeterMods() Message {
	const forwardToPrimary, meterMods = 11, 1 << 1
	return message(typeSetAsync).u16(forwardToPrimary).u16(8).u32(meterMods)
}

// setConfig also turns on port status and packet-in, which a management socket withholds while miss_send_len is zero.
func setConfig(flags uint16) Message { return message(typeSetConfig).u16(flags).u16(0xffff) }

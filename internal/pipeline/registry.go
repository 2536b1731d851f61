package pipeline

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// Pool is a kind of number that the agent hands out. The values are stored on the switch, and must not change.
type Pool uint8

// The pools.
const (
	VLANs Pool = iota + 1
	Queues
	// Meters needs no Register, because a meter's flow names its port.
	Meters
)

// MeterKey returns the key under which a port holds its meter in a table.
func MeterKey(port Key, t Table) Key { return port + Key(t) }

// Register records that key holds a number. The record is committed together with the flows that use the number, so
// unlike a Port row it is right after a crash at any moment.
func Register(pool Pool, key Key, number uint32) flows.Flow {
	return Registry.flow(uint16(pool), key.in(flows.XReg2), flows.Eq(flows.Reg0, uint64(number)))
}

// Legacy is what a new run learns from br-int's flows.
type Legacy struct {
	// Ours says that this pipeline is in force, and not another agent's. Only then is the rest filled in.
	Ours    bool
	Numbers map[Pool]map[Key]uint32
	// Open holds the ports whose frames are admitted.
	Open map[flows.OFPort]bool
}

// Superseded reports whether a flow is in one of the inner tables of Neutron's agent, which no new packet reaches
// once the entry flow is in place.
func Superseded(f flows.Installed) bool {
	return !f.Own() && f.Flow.Table() != uint8(Entry) && f.Flow.Table() < uint8(Classify)
}

// Recover reads br-int's flows.
func Recover(installed []flows.Installed) Legacy {
	l := Legacy{Numbers: map[Pool]map[Key]uint32{VLANs: {}, Meters: {}, Queues: {}}, Open: map[flows.OFPort]bool{}}
	entryCookie := entry().Cookie()
	if l.Ours = slices.ContainsFunc(installed, func(i flows.Installed) bool { return i.Cookie == entryCookie }); !l.Ours {
		return l
	}
	for _, i := range installed {
		switch f := i.Flow; {
		case !i.Own():
		case f.Table() == uint8(Classify):
			l.Open[flows.OFPort(f.Value(flows.InPort))] = true
		case f.Meter() != 0:
			l.Numbers[Meters][MeterKey(Key(f.Value(regPort)), Table(f.Table()))] = f.Meter()
		case f.Table() == uint8(Registry) && f.Priority() >= uint16(VLANs) && f.Priority() <= uint16(Queues):
			l.Numbers[Pool(f.Priority())][Key(f.Value(flows.XReg2))] = uint32(f.Value(flows.Reg0))
		}
	}
	return l
}

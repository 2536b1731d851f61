// Package stored is the format of what the agent leaves on the switch for its next run, which may be of another
// release: some keys in OVSDB, and some of br-int's flows.
//
// The numbers here are part of the format, and do not follow the pipeline. A test holds the pipeline to them.
package stored

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// The flows of format 1. All have the agent's marker in their cookie.
const (
	// entryCookie is that of the flow in table 0 that leads to admitTable. While it is there, these flows are in force.
	entryCookie = 0xa5d04e63fe4701bc
	// admitTable has a flow, which matches in_port and the tag, for each open port. It loads the port's key into
	// keyRegister and its local VLAN into numberRegister.
	admitTable = 100
	// registryTable has a flow for each recorded number. Its priority is the Pool, and it matches the holder's key in
	// keyRegister and the number in numberRegister.
	registryTable = 200
	// keyRegister also has the port's key in each flow that names a meter.
	keyRegister    = flows.XReg2
	numberRegister = flows.Reg0
	// grantRegister is loaded by Grants.
	grantRegister = flows.XReg5
	// firstTable is the lowest that the agent uses, apart from table 0.
	firstTable = 100
)

// Pool is a kind of number that the agent hands out.
type Pool uint8

// The pools.
const (
	VLANs Pool = iota + 1
	Queues
	// Meters need no Record, because a meter's flow names its port.
	Meters
)

// MeterKey returns the key under which a port holds its meter in a table.
func MeterKey(port pipeline.Key, t pipeline.Table) pipeline.Key { return port + pipeline.Key(t) }

// Record returns the flow that says that key holds a number. It is committed together with the flows that use the
// number, so unlike a Port row it is right after a crash at any moment.
func Record(pool Pool, key pipeline.Key, number uint32) flows.Flow {
	return flows.New(registryTable, uint16(pool), key.In(keyRegister), flows.Eq(numberRegister, uint64(number)))
}

// ReadRecord returns what a flow of Record says, if f is one.
func ReadRecord(f flows.Flow) (pool Pool, key pipeline.Key, number uint32, ok bool) {
	ok = f.Table() == registryTable && f.Priority() >= uint16(VLANs) && f.Priority() <= uint16(Queues)
	return Pool(f.Priority()), pipeline.Key(f.Value(keyRegister)), uint32(f.Value(numberRegister)), ok
}

// Grants returns an action without effect, by which a port's flow in admitTable records what the port is allowed, as one
// key for each thing. Too many for one flow are recorded as a key that stands for nothing, and so is never allowed again.
func Grants(grants []pipeline.Key) flows.Action {
	const most = 2000
	if len(grants) > most {
		grants = []pipeline.Key{0}
	}
	var loads []flows.Action
	for _, grant := range grants {
		loads = append(loads, grant.Load(grantRegister))
	}
	return flows.Clone(loads...)
}

// layout is the version of the way in which flows work together. One port's flows can be kept among those of another
// run only if both have the same, so any change that breaks that must raise it. Release 330b958 recorded none.
const layout = 2

// Layout returns the flow that records the layout on a bridge.
func Layout() flows.Flow { return flows.New(registryTable, 0, flows.Eq(numberRegister, layout)) }

// HasLayout reports whether a bridge's flows are of this release's layout.
func HasLayout(installed []flows.Installed) bool {
	cookie := Layout().Cookie()
	return slices.ContainsFunc(installed, func(i flows.Installed) bool { return i.Cookie == cookie })
}

// Admission is a port whose frames br-int admits at a plug.
type Admission struct {
	pipeline.Plug
	Port pipeline.Key
	VLAN pipeline.VLAN
}

// ReadAdmission returns what f says, if it is a port's flow in admitTable.
func ReadAdmission(f flows.Flow) (a Admission, ok bool) {
	if f.Table() != admitTable {
		return a, false
	}
	ports, vlans := f.Loads(keyRegister), f.Loads(numberRegister)
	if len(ports) != 1 || len(vlans) != 1 || !pipeline.Key(ports[0]).IsHash() {
		return a, false
	}
	plug := pipeline.Plug{OFPort: flows.OFPort(f.Value(flows.InPort)), Tag: uint16(f.Value(flows.VLANVID)) &^ match.TagPresent}
	return Admission{plug, pipeline.Key(ports[0]), pipeline.VLAN(vlans[0])}, true
}

// Flows is what a new run learns from br-int's flows.
type Flows struct {
	// Ours says that this agent's pipeline is in force, and not another agent's. Only then is the rest filled in.
	Ours    bool
	Numbers map[Pool]map[pipeline.Key]uint32
	// Open holds the ports that are admitted at each ofport. A trunk has several.
	Open map[flows.OFPort][]Admission
	// Grants holds what Grants recorded for each port.
	Grants map[pipeline.Key][]pipeline.Key
}

// IsEntry reports whether a cookie is that of the flow which puts this agent's pipeline in force.
func IsEntry(cookie uint64) bool { return cookie == entryCookie }

// ReadFlows reads br-int's flows.
func ReadFlows(installed []flows.Installed) Flows {
	found := Flows{
		Numbers: map[Pool]map[pipeline.Key]uint32{VLANs: {}, Meters: {}, Queues: {}}, Open: map[flows.OFPort][]Admission{},
		Grants: map[pipeline.Key][]pipeline.Key{},
	}
	found.Ours = slices.ContainsFunc(installed, func(i flows.Installed) bool { return i.Cookie == entryCookie })
	if !found.Ours {
		return found
	}
	for _, i := range installed {
		if !i.Own() {
			continue
		}
		f := i.Flow
		if a, ok := ReadAdmission(f); ok {
			found.Open[a.OFPort] = append(found.Open[a.OFPort], a)
			for _, grant := range f.Loads(grantRegister) {
				found.Grants[a.Port] = append(found.Grants[a.Port], pipeline.Key(grant))
			}
		} else if meter := f.Meter(); meter != 0 {
			found.Numbers[Meters][MeterKey(pipeline.SenderOf(f), pipeline.Table(f.Table()))] = meter
		} else if pool, key, number, ok := ReadRecord(f); ok {
			found.Numbers[pool][key] = number
		}
	}
	return found
}

// InNeutronsInnerTables reports whether a flow is in one of the tables of Neutron's agent that no new packet reaches
// once this agent's entry flow is in place.
func InNeutronsInnerTables(f flows.Installed) bool {
	return !f.Own() && f.Flow.Table() != 0 && f.Flow.Table() < firstTable
}

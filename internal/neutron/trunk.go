package neutron

import (
	"cmp"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// subportWire is a SubPort, both as it is pushed and as update_subport_bindings takes it.
type subportWire struct {
	Port  string `json:"port_id"`
	Trunk string `json:"trunk_id"`
	Type  string `json:"segmentation_type"`
	VLAN  uint16 `json:"segmentation_id"`
}

type trunkWire struct {
	identity
	Parent   string                   `json:"port_id"`
	Status   string                   `json:"status"`
	Subports []versioned[subportWire] `json:"sub_ports"`
}

type trunk struct {
	meta
	parent, status string
	subports       []subportWire
	// subportVersion is the object version of its subports, if it has any.
	subportVersion string
}

func newTrunk(w *versioned[trunkWire]) (*trunk, error) {
	const maxVLAN = 4094
	m, err := newMeta(resTrunk, w.Name, w.Version, w.Data.identity)
	if err != nil {
		return nil, err
	}
	if w.Data.Parent == "" {
		return nil, incomplete(&m, "port_id")
	}
	t := &trunk{meta: m, parent: w.Data.Parent, status: w.Data.Status}
	for _, s := range w.Data.Subports {
		if s.Data.Port == "" || s.Data.Type != "vlan" || s.Data.VLAN < 1 || s.Data.VLAN > maxVLAN {
			t.setProblem("subport %.40q has no usable VLAN", s.Data.Port)
			continue
		}
		s.Data.Trunk = t.id
		t.subports, t.subportVersion = append(t.subports, s.Data), s.Version
	}
	slices.SortFunc(t.subports, func(a, b subportWire) int { return cmp.Compare(a.VLAN, b.VLAN) })
	return t, nil
}

func (t *trunk) queries(string) []query { return []query{{trunkOfPort, t.parent}} }

func (m *model) trunkRecords(v *view) []transport.Record {
	t, ok := first[*trunk](m.require(v, query{trunkOfPort, v.scope.ID}))
	m.setSubports(v.scope.ID, t)
	if !ok {
		return nil
	}
	m.require(v, query{portByID, t.parent})
	record := transport.Trunk{ID: t.id, Revision: t.revision, Parent: t.parent}
	for _, s := range t.subports {
		if p, ok := first[*port](m.require(v, query{portByID, s.Port})); ok {
			record.Subports = append(record.Subports, transport.Subport{Port: s.Port, VLAN: s.VLAN, MAC: p.mac})
		}
	}
	return []transport.Record{record}
}

// setSubports notes the trunk of a parent port, or with nil that it has none.
func (m *model) setSubports(parent string, t *trunk) {
	b := m.subports[parent]
	if b != nil {
		for _, s := range b.trunk.subports {
			if m.parents[s.Port] == parent && (t == nil || !t.has(s.Port)) {
				delete(m.parents, s.Port)
				delete(b.tried, s.Port)
				m.invalidate(transport.Scope{Kind: transport.PortScope, ID: s.Port})
			}
		}
	}
	if t == nil {
		delete(m.subports, parent)
		return
	}
	if b == nil {
		b = &subportBinder{tried: map[string]uint64{}}
		m.subports[parent] = b
	}
	b.trunk, b.needsCheck = t, true
	for _, s := range t.subports {
		if m.parents[s.Port] != parent {
			m.parents[s.Port] = parent
			m.invalidate(transport.Scope{Kind: transport.PortScope, ID: s.Port})
		}
	}
}

func (t *trunk) has(port string) bool {
	return slices.ContainsFunc(t.subports, func(s subportWire) bool { return s.Port == port })
}

// subportsChanged applies a SubPort push. Those have no revision to order them by, so the trunk is pulled again.
func (m *model) subportsChanged(trunkID string) {
	if r := (ref{resTrunk, trunkID}); m.cache.entries[r] != nil {
		m.cache.refetchHolders(r)
		return
	}
	for s := range m.views {
		if q := (query{trunkOfPort, s.ID}); s.Kind == transport.TrunkScope && m.trunks && m.cache.answers[q].inFlight {
			m.cache.refetch(q) // It may turn out to be that trunk.
		}
	}
}

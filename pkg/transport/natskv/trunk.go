package natskv

import (
	"fmt"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Trunk carries other ports over the device of Port, each under its own VLAN tag.
type Trunk struct {
	ID       string    `json:"id"`
	Port     string    `json:"port"`
	Subports []Subport `json:"subports,omitempty"`
	Metadata
}

// Subport is one tagged port of a Trunk.
type Subport struct {
	Port string `json:"port"`
	VLAN int64  `json:"vlan"`
}

// maxSubports keeps a trunk's claims within one atomic batch.
const maxSubports = 400

type storedTrunk struct {
	Trunk
	schema.Placement
}

func (s *storedTrunk) Parts() (*Trunk, *schema.Placement) { return &s.Trunk, &s.Placement }

func trunkKind() kind {
	return &descriptor[Trunk]{
		Descriptor: schema.Descriptor[Trunk]{
			Kind:       schema.Kind(KindTrunk),
			ID:         func(t Trunk) string { return t.ID },
			Check:      checkTrunk,
			Extensions: []schema.Extension[Trunk]{metadataExtension[Trunk]()},
			References: trunkReferences,
			Binding: &schema.Binding[Trunk]{
				Follows: schema.Kind(KindPort),
				Leader:  func(t Trunk) string { return t.Port },
				Stored:  func() schema.Placed[Trunk] { return new(storedTrunk) },
			},
			Scope:   transport.TrunkScope,
			Records: single(toTrunk),
		},
		list:    func(r *Resources) *[]Trunk { return &r.Trunks },
		columns: []string{"TRUNK", "PORT", "SUBPORTS"},
		row:     trunkRow,
		shapes:  trunkShapes,
	}
}

func checkTrunk(c *schema.Checker, t Trunk) Trunk {
	c.ID("port", t.Port)
	ports, vlans := map[string]bool{t.Port: true}, map[int64]bool{}
	t.Subports = schema.Each(c, "subports", t.Subports, maxSubports, func(field string, s Subport) Subport {
		c.ID(field+".port", s.Port)
		c.Between(field+".vlan", s.VLAN, 1, maxVLAN)
		if ports[s.Port] {
			c.Fail(field+".port", "port %s is already in this trunk", schema.Printable(s.Port))
		}
		if vlans[s.VLAN] {
			c.Fail(field+".vlan", "VLAN %d is already used in this trunk", s.VLAN)
		}
		ports[s.Port], vlans[s.VLAN] = true, true
		return s
	})
	return t
}

// toTrunk leaves out a subport until its own record has arrived, which is what gives its MAC.
func toTrunk(t Trunk, at schema.Delivery) transport.Trunk {
	out := transport.Trunk{ID: t.ID, Revision: at.Revision, Parent: t.Port}
	for _, s := range t.Subports {
		record := at.Bound(schema.Ref{Kind: schema.KindPort, ID: s.Port})
		if port, ok := schema.As[Port](record.Resource); ok && record.Parent == t.Port {
			out.Subports = append(out.Subports, transport.Subport{Port: s.Port, VLAN: narrow[uint16](s.VLAN), MAC: port.MAC})
		}
	}
	return out
}

func trunkReferences(t Trunk) []schema.Reference {
	all := schema.Names("port", KindPort, t.Port)
	for i, s := range t.Subports {
		all = append(all, schema.Names(schema.Element("subports", i)+".port", KindPort, s.Port)...)
	}
	return all
}

func trunkRow(t Trunk) []string {
	var subports []string
	for _, s := range t.Subports {
		subports = append(subports, fmt.Sprintf("%s:%d", s.Port, s.VLAN))
	}
	return []string{t.ID, t.Port, cell.List(subports)}
}

func trunkShapes() []shape.Def {
	return []shape.Def{
		shape.Of[Trunk]("trunk", "Carries ports over the device of its parent port.", shape.Fields{
			"port":     {Description: "The parent port."},
			"subports": {MaxItems: maxSubports},
		}),
		shape.Of[Subport]("subport", "A tagged port.", shape.Fields{"vlan": shape.Range(1, maxVLAN)}),
	}
}

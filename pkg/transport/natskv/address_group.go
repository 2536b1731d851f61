package natskv

import (
	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// AddressGroup is a list of prefixes that rules can name.
type AddressGroup struct {
	ID        string   `json:"id"`
	Addresses []Prefix `json:"addresses,omitempty"`
	Metadata
}

const maxAddresses = 10000

func addressGroupKind() kind {
	return &descriptor[AddressGroup]{
		Descriptor: schema.Descriptor[AddressGroup]{
			Kind:       schema.Kind(KindAddressGroup),
			ID:         func(g AddressGroup) string { return g.ID },
			Check:      checkAddressGroup,
			Extensions: []schema.Extension[AddressGroup]{metadataExtension[AddressGroup]()},
			Scope:      transport.AddressGroupScope,
			Records:    addressGroupMembers,
		},
		list:    func(r *Resources) *[]AddressGroup { return &r.AddressGroups },
		columns: []string{"ADDRESS GROUP", "ADDRESSES"},
		row:     func(g AddressGroup) []string { return []string{g.ID, cell.List(g.Addresses)} },
		shapes:  addressGroupShapes,
	}
}

func checkAddressGroup(c *schema.Checker, g AddressGroup) AddressGroup {
	g.Addresses = schema.Each(c, "addresses", g.Addresses, maxAddresses, prefixCheck(c))
	return g
}

func addressGroupMembers(g AddressGroup, _ schema.Delivery) []transport.Record {
	var members []transport.Record
	for _, p := range g.Addresses {
		members = append(members, transport.Member{Prefix: p.Prefix})
	}
	return members
}

func addressGroupShapes() []shape.Def {
	return []shape.Def{
		shape.Of[AddressGroup]("address_group", "Prefixes that rules can name.", shape.Fields{"addresses": {MaxItems: maxAddresses}}),
	}
}

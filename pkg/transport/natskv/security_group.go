package natskv

import (
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// SecurityGroup is a list of what its ports are allowed.
type SecurityGroup struct {
	ID string `json:"id"`
	// Stateful is true if nil.
	Stateful *bool  `json:"stateful,omitempty"`
	Rules    []Rule `json:"rules,omitempty"`
	// Log asks for records of what the group allows, and of what its ports are denied.
	Log transport.Log `json:"log,omitempty"`
	Metadata
}

const (
	maxRules = 2000
	// maxRemotes keeps a group's use keys within one atomic batch.
	maxRemotes = 256
)

func securityGroupKind() kind {
	return &descriptor[SecurityGroup]{
		Descriptor: schema.Descriptor[SecurityGroup]{
			Kind:       schema.Kind(KindSecurityGroup),
			ID:         func(g SecurityGroup) string { return g.ID },
			Check:      checkSecurityGroup,
			Extensions: []schema.Extension[SecurityGroup]{metadataExtension[SecurityGroup](), logExtension()},
			Needs:      logNeeds,
			Notes:      logNotes,
			References: remoteReferences,
			Scope:      transport.GroupScope,
			Records:    single(toGroup),
			StandIn: func(id string, revision uint64, problem string) transport.Record {
				return transport.Group{ID: id, Revision: revision, Problem: problem}
			},
		},
		list:    func(r *Resources) *[]SecurityGroup { return &r.SecurityGroups },
		columns: []string{"SECURITY GROUP", "STATEFUL", "RULES", "LOG"},
		row:     securityGroupRow,
		details: rulesTable,
		shapes:  securityGroupShapes,
	}
}

func checkSecurityGroup(c *schema.Checker, g SecurityGroup) SecurityGroup {
	g.Stateful = offOrNil(g.Stateful)
	g.Rules = schema.Each(c, "rules", g.Rules, maxRules, func(field string, r Rule) Rule { return checkRule(c, field, r) })
	remotes := map[schema.Ref]bool{}
	for _, u := range remoteReferences(g) {
		remotes[u.To] = true
	}
	delete(remotes, schema.Ref{Kind: schema.KindSecurityGroup, ID: g.ID})
	if len(remotes) > maxRemotes {
		c.Fail("rules", "name %d other groups; the limit is %d", len(remotes), maxRemotes)
	}
	return g
}

func toGroup(g SecurityGroup, at schema.Delivery) transport.Group {
	out := transport.Group{ID: g.ID, Revision: at.Revision, Stateless: !isOn(g.Stateful), Log: at.Note.Log}
	for _, r := range g.Rules {
		out.Rules = append(out.Rules, toRule(r))
	}
	return out
}

func remoteReferences(g SecurityGroup) []schema.Reference {
	var all []schema.Reference
	for i, r := range g.Rules {
		field := schema.Element("rules", i)
		all = append(all, schema.Names(field+".remote_group", KindSecurityGroup, r.RemoteGroup)...)
		all = append(all, schema.Names(field+".remote_address_group", KindAddressGroup, r.RemoteAddressGroup)...)
	}
	return all
}

func securityGroupRow(g SecurityGroup) []string {
	return []string{g.ID, cell.YesNo(isOn(g.Stateful)), strconv.Itoa(len(g.Rules)), string(g.Log)}
}

func rulesTable(g SecurityGroup) Table {
	t := Table{Kind: KindSecurityGroup, Columns: []string{"GROUP", "DIRECTION", "ETHERTYPE", "PROTOCOL", "PORTS", "REMOTE"}}
	for _, r := range g.Rules {
		t.Rows = append(t.Rows, append([]string{g.ID}, ruleRow(r)...))
	}
	return t
}

func securityGroupShapes() []shape.Def {
	return []shape.Def{
		shape.Of[SecurityGroup]("security_group", "What its ports are allowed.", shape.Fields{
			"rules": {MaxItems: maxRules}, "log": shape.Enum(transport.LogDenied, transport.LogAllowed, transport.LogAll),
		}),
		ruleShape(),
	}
}

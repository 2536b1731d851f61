package client

import (
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// idOnly returns the type of a kind whose resources have only an id.
func idOnly(kind schema.Kind, scope transport.ScopeKind) schema.Type {
	type resource struct {
		ID string `json:"id"`
	}
	d := schema.Descriptor[resource]{
		Kind: kind, Scope: scope,
		ID:    func(r resource) string { return r.ID },
		Check: func(_ *schema.Checker, r resource) resource { return r },
	}
	return d.Type()
}

func load(v *view, entries map[string]kv.Entry) {
	c := newChange()
	c.load(v.wanted(desiredSide), kv.Snapshot{Entries: entries})
	v.update(desiredSide, c)
}

func TestUndecodableValuesAreCountedAndThenForgotten(t *testing.T) {
	catalog := schema.Catalog{idOnly(schema.KindNetwork, transport.NetworkScope), idOnly(schema.KindSecurityGroup, transport.GroupScope)}
	v := newView(catalog, self{host: "h"}, zerolog.Nop())
	permanent := len(v.feeds)
	var stops []func()
	for kind := transport.HostScope; kind <= transport.TrunkScope; kind++ {
		stops = append(stops, v.watch(transport.Scope{Kind: kind, ID: "x"}, func(transport.Update) {}))
	}
	entries := map[string]kv.Entry{}
	for k := range strings.FieldsSeq(`bound.h.port.x bound.h.other.x network.x security_group.x host.x
		use.network.x.port.p use.security_group.x.port.p`) {
		entries["v1."+k] = kv.Entry{Key: "v1." + k, Value: []byte("[["), Seq: 1}
	}
	load(v, entries)
	if len(v.undecodable) != len(entries) {
		t.Errorf("%d of %d values count as undecodable", len(v.undecodable), len(entries))
	}
	for _, stop := range stops {
		stop()
	}
	load(v, nil)
	if len(v.undecodable) != 0 || len(v.feeds) != permanent || len(v.scopes) != 0 {
		t.Errorf("left over: %d undecodable, %d feeds, %d scopes", len(v.undecodable), len(v.feeds), len(v.scopes))
	}
}

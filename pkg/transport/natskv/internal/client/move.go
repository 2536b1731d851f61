package client

import (
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// deliveryOf returns what the host knows of a resource besides its fields.
func (v *view) deliveryOf(val value) schema.Delivery {
	at := schema.Delivery{Revision: val.revision, Placement: val.Placement, Bound: v.boundCopy}
	ref := val.Ref()
	at.Note = v.notes.noteAt(schema.NoteKey(schema.ForHost, v.self.host, ref))
	if ref.Kind == schema.KindSecurityGroup {
		at.Note = v.common.noteAt(schema.NoteKey(schema.ForAll, schema.AllHosts, ref))
	}
	// A writer that knows no moves may have bound the resource elsewhere, and left the key behind.
	if m := v.moving.values[schema.MoveKey(v.self.host, ref.Kind, ref.ID)]; m.good && m.move.From == val.Host() {
		if at.Migrating = true; m.move.To == v.self.host {
			at.Arriving = m.revision
		}
	}
	return at
}

// endpointsAt returns the records of a use key whose host has that address. A migrating port has two such keys. The
// target's Endpoint counts only where the source has none, as on the source itself, because its key sorts last.
func (sc *scope) endpointsAt(peer transport.Peer, key string) []transport.Record {
	val := sc.main.values[key]
	records := []transport.Record{peer}
	for _, r := range val.shared.Records {
		endpoint, ok := r.(transport.Endpoint)
		if !ok {
			continue
		}
		endpoint.Peer = peer.Addr
		records = append(records, sc.withBorrowing(endpoint, val.shared.Host))
		if schema.IsTargetUseKey(key) {
			records = append(records, transport.Move{MAC: endpoint.MAC, To: peer.Addr, Revision: val.revision})
		}
	}
	return records
}

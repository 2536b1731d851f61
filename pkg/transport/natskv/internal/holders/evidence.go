package holders

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// evidence is what one call of Find has read. It reads each key once, and only when a verdict depends on it.
type evidence struct {
	Finder
	// floor is the sequence that reads of the desired state must have reached.
	floor           uint64
	status, desired map[string]kv.Entry
	reports         map[string][]portUse
}

// portUse is the network on which a host has reported a port, with the revisions that were in force.
type portUse struct {
	port, network                 string
	portRevision, networkRevision uint64
}

// tenure says since when a network has had its segment.
type tenure struct {
	since uint64
	began time.Time
	// exact says that this is known from the claim, which an edit leaves as it is. If not, it is the latest edit.
	exact bool
}

// hosts returns every host of which the status says anything.
func (e *evidence) hosts() []string {
	hosts := map[string]bool{}
	for key, entry := range e.status {
		if host := schema.HostOfStatusKey(key); host != "" && entry.Live() {
			hosts[host] = true
		}
	}
	return slices.Collect(maps.Keys(hosts))
}

func (e *evidence) load(ctx context.Context, keys ...string) error {
	keys = slices.DeleteFunc(keys, func(key string) bool {
		_, read := e.desired[key]
		return read || key == ""
	})
	if len(keys) == 0 {
		return nil
	}
	snap, err := e.Desired.Read(ctx, keys, e.floor)
	for _, key := range keys {
		e.desired[key] = snap.Entries[key]
	}
	return err
}

// network returns a stored network. One that cannot be read has no revision and no segment.
func (e *evidence) network(ctx context.Context, id string) (n Network, exists bool, err error) {
	ref := schema.Ref{Kind: schema.KindNetwork, ID: id}
	err = e.load(ctx, schema.RecordKey(ref))
	entry := e.desired[schema.RecordKey(ref)]
	if record, unreadable := e.Catalog.DecodeRecord(ref, entry.Value); unreadable == nil {
		n = NetworkOf(record, entry.Seq)
	}
	return n, entry.Live(), err
}

func (e *evidence) tenureOf(ctx context.Context, n Network) (tenure, error) {
	key := schema.RecordKey(schema.Ref{Kind: schema.KindNetwork, ID: n.ID})
	err := e.load(ctx, key, n.ClaimKey)
	var owner schema.Owner
	claim := e.desired[n.ClaimKey]
	// A claim that is younger than the record was made up for later.
	if claim.Live() && claim.Seq <= n.Revision && json.Unmarshal(claim.Value, &owner) == nil && owner.ID == n.ID {
		return tenure{since: claim.Seq, began: claim.Written, exact: true}, err
	}
	return tenure{since: n.Revision, began: e.desired[key].Written}, err
}

func (e *evidence) usesOf(ctx context.Context, host string) ([]portUse, error) {
	uses, read := e.reports[host]
	if read {
		return uses, nil
	}
	snap, err := e.Status.Read(ctx, []string{schema.PortStatusKey(host, "*")}, 0)
	if kv.IgnoreNoStore(err) != nil {
		return nil, err
	}
	var records []string
	for _, key := range slices.Sorted(maps.Keys(snap.Entries)) {
		var report schema.PortReport
		if json.Unmarshal(snap.Entries[key].Value, &report) != nil || key == e.Status.Anchor {
			continue
		}
		port := schema.LastToken(key)
		if network, ok := report.Network(); ok && schema.IsID(port) {
			uses = append(uses, portUse{port, network.ID, report.Revision, network.Revision})
			records = append(records, schema.RecordKey(network.Ref))
		}
	}
	e.reports[host] = uses
	return uses, e.load(ctx, slices.Compact(slices.Sorted(slices.Values(records)))...)
}

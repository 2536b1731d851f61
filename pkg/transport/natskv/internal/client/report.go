package client

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// earlierRun is what the status bucket said of this host when the agent started.
type earlierRun struct {
	// reportedSegments says that the segment keys were all there, and wasUp is holders.Finder.WasUp.
	reportedSegments bool
	wasUp            map[string]uint64
	// segments has the values of those keys. They stand until the switch has nothing left of that run.
	segments map[string][]byte
}

// readOwn returns this host's keys.
func (r *reporter) readOwn(ctx context.Context) (kv.Snapshot, error) {
	host := r.client.opts.Host
	info, err := r.bucket.Info(ctx, "", 0)
	if err != nil {
		return kv.Snapshot{}, err
	}
	// Without the marker a new host gets an empty answer, which does not say how current it is, and asks again and again.
	filters := []string{schema.MarkerKey, schema.TunnelKey(host), schema.PortStatusKey(host, "*"), schema.GroupStatusKey(host, "*")}
	s, err := r.bucket.Read(ctx, filters, info.State.LastSeq)
	delete(s.Entries, schema.MarkerKey)
	return s, kv.IgnoreNoStore(err)
}

// takeUp notes what the last run left, the first time that it is called.
func (r *reporter) takeUp(s kv.Snapshot) {
	if r.earlier.Load() != nil {
		return
	}
	run := &earlierRun{wasUp: map[string]uint64{}, segments: map[string][]byte{}}
	for k, e := range s.Entries {
		var port schema.PortReport
		switch {
		case !e.Live():
		case k == r.bucket.Anchor:
			run.reportedSegments = slices.Contains(schema.DecodeHeartbeat(e.Value).Features, schema.FeatureSegments)
		case schema.IsSegmentStatusKey(k):
			run.segments[k] = e.Value
		case json.Unmarshal(e.Value, &port) == nil && port.State == transport.Up:
			if network, ok := port.Network(); ok {
				run.wasUp[network.ID] = network.Revision
			}
		}
	}
	r.segments = run.segments
	r.earlier.Store(run)
}

// readEarlier makes sure that takeUp has been called. It must be this reporter's turn.
func (r *reporter) readEarlier(ctx context.Context) error {
	if r.earlier.Load() != nil {
		return nil
	}
	s, err := r.readOwn(ctx)
	if err = kv.IgnoreNoStore(err); err == nil {
		r.takeUp(s)
	}
	return err
}

func (r *reporter) networksThatWereUp(ctx context.Context) (map[string]uint64, error) {
	if r.earlier.Load() == nil {
		if err := r.inTurn(ctx, func() error { return r.readEarlier(ctx) }); err != nil {
			return nil, err
		}
	}
	return r.earlier.Load().wasUp, nil
}

// put stores writes, after the segment keys that have changed: whoever sees a port's state can rely on those.
func (r *reporter) put(ctx context.Context, writes []kv.Write) error {
	if err := r.readEarlier(ctx); err != nil {
		return err
	}
	segments, changed := r.client.view.usage.reports(r.client.opts.Host, r.complete.Load() && !r.dropped)
	if !changed {
		return r.bucket.PutAll(ctx, writes)
	}
	for _, network := range r.client.opts.PhysicalNetworks {
		segments[schema.OutletKey(r.client.opts.Host, network)] = []byte(`{"version":1}`)
	}
	if r.dropped = r.complete.Load(); !r.dropped {
		maps.Copy(segments, r.earlier.Load().segments)
	}
	var first []kv.Write
	for k := range r.segments {
		if segments[k] == nil {
			first = append(first, kv.Write{Key: k})
		}
	}
	for k, value := range segments {
		if !bytes.Equal(value, r.segments[k]) {
			first = append(first, kv.Write{Key: k, Value: value})
		}
	}
	r.segments = segments
	return r.bucket.PutAll(ctx, append(first, writes...))
}

func (r *reporter) heartbeat() schema.Heartbeat {
	h, opts := r.client.Health(), r.client.opts
	beat := schema.Heartbeat{
		Version: opts.Version, TunnelIP: opts.TunnelIP, Fresh: h.Fresh, Store: h.Store, StoreDamaged: r.client.foundDamage(),
		SwitchUp: r.host.SwitchUp, Synced: r.host.Synced, PortsUp: r.host.PortsUp, Awaited: firstFew(r.host.Awaited),
	}
	beat.Features = append(beat.Features, schema.FeatureMigration, schema.FeatureRouters, schema.FeatureDNS, schema.FeatureMetadata, schema.FeatureProbes)
	beat.Features = append(beat.Features, schema.FeatureFirewallLog)
	if r.dropped || r.earlier.Load().reportedSegments {
		beat.Features = append(beat.Features, schema.FeatureSegments)
	}
	problems := firstFew(r.client.view.problems())
	if h.Reason != "" {
		problems = slices.Insert(problems, 0, h.Reason)
	}
	if len(beat.Awaited) > 0 {
		problems = append(problems, "awaits "+strings.Join(beat.Awaited, ", "))
	}
	beat.Problem = strings.Join(problems, "; ")
	return beat
}

// firstFew keeps a heartbeat small, however much is wrong.
func firstFew(all []string) []string {
	const few = 5
	var texts []string
	for _, text := range all[:min(len(all), few)] {
		texts = append(texts, schema.Plain(text))
	}
	if len(all) > few {
		texts = append(texts, fmt.Sprintf("and %d more", len(all)-few))
	}
	return texts
}

func newPortReport(catalog schema.Catalog, s transport.PortStatus) schema.PortReport {
	r := schema.PortReport{State: s.State, Reason: s.Reason, Plugged: s.Plugged, Revision: s.Revision, Arrived: s.Arrived}
	for _, u := range s.Uses {
		if t, ok := catalog.InScope(u.Scope.Kind); ok {
			r.Uses = append(r.Uses, schema.UsedRevision{Ref: schema.Ref{Kind: t.Kind, ID: u.Scope.ID}, Revision: u.Revision})
		}
	}
	return r
}

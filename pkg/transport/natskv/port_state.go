package natskv

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

// PortState is what the host that a port is bound to says about it.
type PortState struct {
	ID string `json:"id"`
	// Host is empty if the port is not bound.
	Host  string          `json:"host"`
	State transport.State `json:"state"`
	// Reason explains any state but a current Up.
	Reason  string `json:"reason"`
	Plugged bool   `json:"plugged"`
	// Current says that State comes from a live agent, and reflects the stored revisions of the port and of its
	// network, groups, QoS policy and trunk.
	Current bool `json:"current"`
	// Revision is that of the port which State reflects.
	Revision uint64 `json:"revision"`
	// Since is when the host reported State.
	Since time.Time `json:"since,omitzero"`
	// Migration is set while the port is migrating.
	Migration *Migration `json:"migration,omitempty"`
}

// String returns the state as a sentence.
func (s PortState) String() string {
	text := schema.Ref{Kind: schema.KindPort, ID: s.ID}.String() + " is " + string(s.State)
	if s.State == transport.Up && !s.Current {
		text = schema.Ref{Kind: schema.KindPort, ID: s.ID}.String() + " is not confirmed up"
	}
	if s.Reason != "" {
		text += ": " + s.Reason
	}
	return text
}

// PortStates returns the states of the named ports, or of all ports sorted by ID. A port that does not exist is an
// error that wraps ErrNotFound.
func (p *Publisher) PortStates(ctx context.Context, ids ...string) ([]PortState, error) {
	var states []PortState
	err := p.store.View(ctx, func(tx *store.Txn, m schema.Marker) (err error) {
		refs := portRefs(ids)
		if len(ids) == 0 {
			refs, err = tx.All(ctx, schema.KindPort)
		} else {
			err = tx.Require(ctx, refs)
		}
		if err == nil {
			states, err = p.portStates(ctx, tx, m, refs)
		}
		return err
	})
	return states, err
}

func portRefs(ids []string) []schema.Ref {
	return convert(ids, func(id string) schema.Ref { return schema.Ref{Kind: schema.KindPort, ID: id} })
}

// portStates reads only the status that each port's present host wrote, so a former host's cannot hide it.
func (p *Publisher) portStates(ctx context.Context, tx *store.Txn, m schema.Marker, refs []schema.Ref) ([]PortState, error) {
	status, now, err := p.store.OpenStatus(ctx)
	if err != nil {
		return nil, err
	}
	var keys []string
	for _, ref := range refs {
		for _, host := range hostsOf(tx.Stored(ref).Record) {
			keys = append(keys, schema.PortStatusKey(host, ref.ID), schema.AgentKey(host))
		}
	}
	if err := kv.IgnoreNoStore(status.Load(ctx, keys)); err != nil {
		return nil, err
	}
	sr := stateReader{catalog: p.store.Catalog, desired: tx, status: status, store: m.ID, now: now}
	var groupKeys []string
	keys = nil
	for _, ref := range refs {
		if target := tx.Stored(ref).Target(); target != "" {
			keys = append(keys, schema.MoveKey(target, ref.Kind, ref.ID))
		}
		for _, host := range hostsOf(tx.Stored(ref).Record) {
			report, reported := sr.report(host, ref.ID)
			if !reported {
				continue
			}
			for _, u := range sr.revisions(ref.ID, report) {
				if keys = append(keys, sr.catalog.KeyOn(host, u.Ref)); u.IsShared() {
					groupKeys = append(groupKeys, schema.GroupStatusKey(host, u.ID))
				}
			}
		}
	}
	if err := tx.Load(ctx, keys); err != nil {
		return nil, err
	}
	if err := kv.IgnoreNoStore(status.Load(ctx, groupKeys)); err != nil {
		return nil, err
	}
	states := make([]PortState, len(refs))
	for i, ref := range refs {
		states[i] = sr.stateOn(tx.Stored(ref).Host(), ref)
		states[i].Migration = sr.migration(ref)
	}
	return states, nil
}

// hostsOf returns the host that a resource is bound to and the one that it is migrating to, as far as it has them.
func hostsOf(r schema.Record) []string {
	return slices.DeleteFunc([]string{r.Host(), r.Target()}, func(host string) bool { return host == "" })
}

// stateReader compares what hosts report with what is stored.
type stateReader struct {
	catalog         schema.Catalog
	desired, status *store.Txn
	store           string
	now             time.Time
}

func (sr stateReader) report(host, port string) (schema.PortReport, bool) {
	var r schema.PortReport
	e := sr.status.Entries[schema.PortStatusKey(host, port)]
	ok := e.Live() && json.Unmarshal(e.Value, &r) == nil
	return r, ok
}

func (sr stateReader) stateOn(host string, ref schema.Ref) PortState {
	stored := sr.desired.Stored(ref)
	s := PortState{ID: ref.ID, Host: host, State: transport.Down}
	switch {
	case stored.Err != nil:
		s.State, s.Reason = transport.Failed, "its record is unreadable; apply it again: "+schema.Plain(stored.Err.Error())
		return s
	case stored.Resource == nil:
		s.Reason = "it does not exist"
		return s
	case s.Host == "":
		s.Reason = "it is not bound to a host"
		return s
	}
	report, reported := sr.report(s.Host, ref.ID)
	doubt := sr.agentProblem(s.Host)
	if !reported {
		s.State, s.Reason = transport.Waiting, doubt
		if doubt == "" {
			s.Reason = "host " + s.Host + " has not reported it yet" + sr.awaited(s.Host, s.Reason)
		}
		return s
	}
	s.State, s.Reason = transport.State(schema.Plain(string(report.State))), schema.Plain(report.Reason)
	s.Plugged, s.Revision, s.Since = report.Plugged, report.Revision, sr.status.Entries[schema.PortStatusKey(s.Host, ref.ID)].Written
	if doubt == "" {
		doubt = sr.outdatedRevision(s.Host, ref.ID, report)
	}
	s.Current = doubt == ""
	s.Reason = strings.Trim(s.Reason+"; "+doubt, "; ")
	if s.State == transport.Waiting || !s.Current {
		s.Reason += sr.awaited(s.Host, s.Reason)
	}
	return s
}

func (sr stateReader) agentProblem(host string) string {
	e := sr.status.Entries[schema.AgentKey(host)]
	if !e.Live() {
		return "no agent has reported from host " + host + "; check the port's host and that ovsagentd runs there"
	}
	switch a := decodeAgent(e, sr.now); {
	case !a.Alive:
		return fmt.Sprintf("the agent on host %s has been silent for %s", host, sr.now.Sub(a.LastSeen).Round(time.Second))
	case schema.DecodeHeartbeat(e.Value).StoreDamaged:
		return "host " + host + " has found the store damaged; apply everything with --takeover"
	case a.Store != sr.store && a.Store != "":
		return "host " + host + " follows another store; apply everything with --takeover"
	}
	return ""
}

func (sr stateReader) outdatedRevision(host, port string, r schema.PortReport) string {
	for _, u := range sr.revisions(port, r) {
		var group schema.GroupReport
		if u.IsShared() && json.Unmarshal(sr.status.Entries[schema.GroupStatusKey(host, u.ID)].Value, &group) == nil {
			u.Revision = group.Revision
		}
		if revision := sr.desired.Revision(sr.catalog.KeyOn(host, u.Ref)); revision != u.Revision {
			what := u.String()
			if t, _ := sr.catalog.Lookup(u.Kind); t.Follows != "" {
				what = fmt.Sprintf("the %s of %s %s", t.Kind, t.Follows, u.ID)
			}
			if err := sr.unreadable(host, u.Ref); err != nil {
				return fmt.Sprintf("the record of %s is unreadable, so host %s keeps its last good value: %s", what, host, schema.Plain(err.Error()))
			}
			return fmt.Sprintf("host %s has not applied the latest change to %s", host, what)
		}
	}
	return ""
}

// revisions returns all that a port's report reflects.
func (sr stateReader) revisions(port string, r schema.PortReport) []schema.UsedRevision {
	all := append([]schema.UsedRevision{{Ref: schema.Ref{Kind: schema.KindPort, ID: port}, Revision: r.Revision}}, r.Uses...)
	return slices.DeleteFunc(all, func(u schema.UsedRevision) bool { return sr.catalog.CheckRef(u.Ref) != nil })
}

// unreadable returns why a host cannot read what is stored for ref, or nil.
func (sr stateReader) unreadable(host string, ref schema.Ref) (err error) {
	if e := sr.desired.Entries[sr.catalog.KeyOn(host, ref)]; e.Live() {
		_, err = sr.catalog.DecodeCopy(ref, e.Value)
	}
	return err
}

// awaited returns a clause that names the data which a host is waiting for, less what reason names already.
func (sr stateReader) awaited(host, reason string) string {
	awaited := schema.DecodeHeartbeat(sr.status.Entries[schema.AgentKey(host)].Value).Awaited
	awaited = slices.DeleteFunc(awaited, func(what string) bool { return strings.Contains(reason, what) })
	if len(awaited) == 0 {
		return ""
	}
	return "; host " + host + " awaits " + schema.Plain(strings.Join(awaited, ", "))
}

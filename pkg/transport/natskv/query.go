package natskv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Listing is a set of stored resources. Its Resources can be applied again.
type Listing struct {
	Resources
	// Revisions has the revision of each resource, for ApplyOptions.IfRevisions.
	Revisions map[Ref]uint64 `json:"-"`
	// Unreadable has the resources that are left out because their records cannot be decoded.
	Unreadable map[Ref]error `json:"-"`
}

func (tx *txn) listing(refs []Ref) Listing {
	l := Listing{Revisions: map[Ref]uint64{}, Unreadable: map[Ref]error{}}
	for _, ref := range refs {
		if _, twice := l.Revisions[ref]; twice {
			continue
		}
		l.Revisions[ref] = tx.revision(recordKey(ref))
		if d := tx.stored(ref); d.err != nil {
			l.Unreadable[ref] = d.err
		} else {
			l.add(d.resource)
		}
	}
	return l
}

// view runs a read-only operation on the desired state.
func (p *Publisher) view(ctx context.Context, op func(*txn, marker) error) error {
	return p.retry(ctx, func(ctx context.Context) error {
		tx, m, err := p.begin(ctx)
		if err != nil {
			return err
		}
		return op(tx, m)
	})
}

// Get returns the named resources, or an error that wraps ErrNotFound.
func (p *Publisher) Get(ctx context.Context, refs ...Ref) (Listing, error) {
	var l Listing
	err := p.view(ctx, func(tx *txn, _ marker) error {
		if err := tx.require(ctx, refs); err != nil {
			return err
		}
		l = tx.listing(refs)
		return nil
	})
	return l, err
}

func (tx *txn) require(ctx context.Context, refs []Ref) error {
	for _, ref := range refs {
		if !ref.isValid() {
			return errBadRef(ref)
		}
	}
	if err := tx.loadRecords(ctx, refs); err != nil {
		return err
	}
	for _, ref := range refs {
		if !tx.has(ref) {
			return fmt.Errorf("%s: %w", ref, ErrNotFound)
		}
	}
	return nil
}

// List returns all resources of the given kinds, or of every kind, sorted by ID. Without a store there are none.
func (p *Publisher) List(ctx context.Context, kinds ...Kind) (Listing, error) {
	if len(kinds) == 0 {
		kinds = Kinds()
	}
	var l Listing
	err := p.view(ctx, func(tx *txn, _ marker) error {
		refs, err := tx.all(ctx, kinds...)
		l = tx.listing(refs)
		return err
	})
	return l, err
}

func (tx *txn) all(ctx context.Context, kinds ...Kind) ([]Ref, error) {
	var refs []Ref
	for _, kind := range kinds {
		if !slices.Contains(Kinds(), kind) {
			return nil, errBadRef(Ref{Kind: kind})
		}
		found, err := tx.scan(ctx, key(string(kind), "*"))
		if err != nil {
			return nil, err
		}
		for _, e := range found {
			refs = append(refs, Ref{kind, lastToken(e.key)})
		}
	}
	return refs, nil
}

// openStatus starts reading the status bucket, and returns the server's time.
func (p *Publisher) openStatus(ctx context.Context) (*txn, time.Time, error) {
	info, err := p.status.info(ctx, "", 0)
	tx := newTxn(p.status, info.State.LastSeq)
	if errors.Is(err, ErrNoStore) {
		tx.empty, err = true, nil
	}
	return tx, info.TimeStamp, err
}

// Agents returns the latest heartbeat of every host that has sent one, sorted by host.
func (p *Publisher) Agents(ctx context.Context) ([]Agent, error) {
	var agents []Agent
	err := p.retry(ctx, func(ctx context.Context) error {
		tx, now, err := p.openStatus(ctx)
		if err != nil {
			return err
		}
		found, err := tx.scan(ctx, agentKey("*"))
		agents = make([]Agent, len(found))
		for i, e := range found {
			agents[i] = decodeAgent(e, now)
		}
		return ignoreNoStore(err)
	})
	return agents, err
}

func ignoreNoStore(err error) error {
	if errors.Is(err, ErrNoStore) {
		return nil
	}
	return err
}

func decodeAgent(e entry, now time.Time) Agent {
	var h heartbeat
	if json.Unmarshal(e.value, &h) != nil {
		h = heartbeat{Problem: "its heartbeat is unreadable"}
	}
	return Agent{
		Host: plain(lastToken(e.key)), Alive: now.Sub(e.written) < agentTimeout, LastSeen: e.written,
		Version: plain(h.Version), TunnelIP: h.TunnelIP.WithZone(""), SwitchUp: h.SwitchUp, Synced: h.Synced,
		PortsUp: h.PortsUp, Fresh: h.Fresh, Problem: plain(h.Problem), Store: plain(h.Store),
	}
}

// plain makes a host's text fit for a terminal.
func plain(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, fmt.Sprintf("%.1000s", s))
}

// ForgetAgent removes the heartbeat, tunnel address and port states of a host that is gone for good. Other hosts stop
// accepting its tunnelled frames. An agent that still runs writes them again.
func (p *Publisher) ForgetAgent(ctx context.Context, host string) error {
	if !isHostName(host) {
		return fmt.Errorf("agent %s: %w", printable(host), ErrNotFound)
	}
	return p.retry(ctx, func(ctx context.Context) error {
		tx, _, err := p.openStatus(ctx)
		if err != nil {
			return err
		}
		found, err := tx.scan(ctx, agentKey(host), tunnelKey(host), portStatusKey(host, "*"), groupStatusKey(host, "*"))
		if err := ignoreNoStore(err); err != nil {
			return err
		}
		if len(found) == 0 {
			return fmt.Errorf("agent %s: %w", host, ErrNotFound)
		}
		writes := make([]write, len(found))
		for i, e := range found {
			writes[i].key = e.key
		}
		return p.status.putAll(ctx, writes)
	})
}

// PortStates returns the states of the named ports, or of all ports sorted by ID. A port that does not exist is an
// error that wraps ErrNotFound.
func (p *Publisher) PortStates(ctx context.Context, ids ...string) ([]PortState, error) {
	var states []PortState
	err := p.view(ctx, func(tx *txn, m marker) (err error) {
		refs := portRefs(ids)
		if len(ids) == 0 {
			refs, err = tx.all(ctx, KindPort)
		} else {
			err = tx.require(ctx, refs)
		}
		if err == nil {
			states, err = p.portStates(ctx, tx, m, refs)
		}
		return err
	})
	return states, err
}

func portRefs(ids []string) []Ref {
	refs := make([]Ref, len(ids))
	for i, id := range ids {
		refs[i] = Ref{KindPort, id}
	}
	return refs
}

// portStates reads only the status that each port's present host wrote, so a former host's cannot hide it.
func (p *Publisher) portStates(ctx context.Context, tx *txn, m marker, refs []Ref) ([]PortState, error) {
	status, now, err := p.openStatus(ctx)
	if err != nil {
		return nil, err
	}
	var keys []string
	for _, ref := range refs {
		if host := tx.stored(ref).host(); host != "" {
			keys = append(keys, portStatusKey(host, ref.ID), agentKey(host))
		}
	}
	if err := ignoreNoStore(status.load(ctx, keys)); err != nil {
		return nil, err
	}
	j := judge{desired: tx, status: status, store: m.ID, now: now}
	var groupKeys []string
	keys = nil
	for _, ref := range refs {
		host := tx.stored(ref).host()
		if report, ok := j.report(host, ref.ID); ok {
			for _, u := range report.revisions(ref.ID) {
				if keys = append(keys, u.keyOn(host)); u.isShared() {
					groupKeys = append(groupKeys, groupStatusKey(host, u.ID))
				}
			}
		}
	}
	if err := tx.load(ctx, keys); err != nil {
		return nil, err
	}
	if err := ignoreNoStore(status.load(ctx, groupKeys)); err != nil {
		return nil, err
	}
	states := make([]PortState, len(refs))
	for i, ref := range refs {
		states[i] = j.state(ref)
	}
	return states, nil
}

// revisions returns all that the report reflects.
func (r portReport) revisions(port string) []usedRevision {
	all := append([]usedRevision{{Ref{KindPort, port}, r.Revision}}, r.Uses...)
	return slices.DeleteFunc(all, func(u usedRevision) bool { return !u.isValid() })
}

// isShared reports whether the revision is in the group's own key.
func (u usedRevision) isShared() bool { return u.Kind == KindSecurityGroup && u.Revision == 0 }

// judge compares what hosts report with what is stored.
type judge struct {
	desired, status *txn
	store           string
	now             time.Time
}

func (j judge) report(host, port string) (portReport, bool) {
	var r portReport
	e := j.status.entries[portStatusKey(host, port)]
	ok := e.live() && json.Unmarshal(e.value, &r) == nil
	return r, ok
}

func (j judge) state(ref Ref) PortState {
	stored := j.desired.stored(ref)
	s := PortState{ID: ref.ID, Host: stored.host(), State: transport.Down}
	switch {
	case stored.err != nil:
		s.State, s.Reason = transport.Failed, "its record is unreadable; apply it again: "+plain(stored.err.Error())
		return s
	case stored.resource == nil:
		s.Reason = "it does not exist"
		return s
	case s.Host == "":
		s.Reason = "it is not bound to a host"
		return s
	}
	report, reported := j.report(s.Host, ref.ID)
	doubt := j.doubtAgent(s.Host)
	if !reported {
		s.State, s.Reason = transport.Waiting, doubt
		if doubt == "" {
			s.Reason = "host " + s.Host + " has not reported it yet"
		}
		return s
	}
	s.State, s.Reason = transport.State(plain(string(report.State))), plain(report.Reason)
	s.Plugged, s.Revision, s.Since = report.Plugged, report.Revision, j.status.entries[portStatusKey(s.Host, ref.ID)].written
	if doubt == "" {
		doubt = j.doubtRevisions(s.Host, ref.ID, report)
	}
	s.Current = doubt == ""
	s.Reason = strings.Trim(s.Reason+"; "+doubt, "; ")
	return s
}

func (j judge) doubtAgent(host string) string {
	e := j.status.entries[agentKey(host)]
	if !e.live() {
		return "no agent has reported from host " + host + "; check the port's host and that ovsagentd runs there"
	}
	switch a := decodeAgent(e, j.now); {
	case !a.Alive:
		return fmt.Sprintf("the agent on host %s has been silent for %s", host, j.now.Sub(a.LastSeen).Round(time.Second))
	case a.Store != j.store && a.Store != "":
		return "host " + host + " follows another store; apply everything with --takeover"
	}
	return ""
}

func (j judge) doubtRevisions(host, port string, r portReport) string {
	for _, u := range r.revisions(port) {
		var group groupReport
		if u.isShared() && json.Unmarshal(j.status.entries[groupStatusKey(host, u.ID)].value, &group) == nil {
			u.Revision = group.Revision
		}
		if revision := j.desired.revision(u.keyOn(host)); revision != u.Revision {
			what := u.String()
			if u.Kind == KindTrunk {
				what = "the trunk of port " + u.ID
			}
			return fmt.Sprintf("host %s has not applied the latest change to %s", host, what)
		}
	}
	return ""
}

// Wait returns once each port has been seen up and current, as PortState defines it. A port that does not exist yet is
// waited for. If ctx ends first, the error is a *NotUpError that says why.
func (p *Publisher) Wait(ctx context.Context, ids ...string) error {
	refs := portRefs(ids)
	for _, ref := range refs {
		if !ref.isValid() {
			return errBadRef(ref)
		}
	}
	hints, stop := p.overhear(ids)
	defer stop()
	var notUp []PortState
	for pause := time.Millisecond; len(refs) > 0; pause = min(2*pause, 250*time.Millisecond) {
		states, err := p.notUp(ctx, refs)
		if err != nil && ctx.Err() != nil && notUp != nil {
			return &NotUpError{notUp, context.Cause(ctx)}
		}
		if err != nil || len(states) == 0 {
			return err
		}
		notUp, refs = states, refs[:0]
		for _, s := range states {
			refs = append(refs, Ref{KindPort, s.ID})
		}
		select {
		case <-hints:
			pause = time.Millisecond / 2
		case <-time.After(pause):
		case <-ctx.Done():
			return &NotUpError{notUp, context.Cause(ctx)}
		}
	}
	return nil
}

func (p *Publisher) notUp(ctx context.Context, refs []Ref) ([]PortState, error) {
	var states []PortState
	err := p.view(ctx, func(tx *txn, m marker) (err error) {
		if err = tx.loadRecords(ctx, refs); err == nil {
			states, err = p.portStates(ctx, tx, m, refs)
		}
		return err
	})
	return slices.DeleteFunc(states, func(s PortState) bool { return s.State == transport.Up && s.Current }), err
}

// overhear signals when a host writes the status of one of the first few ports. That only shortens Wait's pauses, so
// it needs no consumer and may miss some.
func (p *Publisher) overhear(ids []string) (hints <-chan struct{}, stop func()) {
	const few = 32
	heard := make(chan struct{}, 1)
	var subs []*nats.Subscription
	for _, id := range ids[:min(len(ids), few)] {
		if sub, err := p.nc.Subscribe(p.status.subject(portStatusKey("*", id)), func(*nats.Msg) { signal(heard) }); err == nil {
			subs = append(subs, sub)
		}
	}
	return heard, func() {
		for _, sub := range subs {
			unsubscribe(sub)
		}
	}
}

// signal wakes the reader of a channel with a buffer of one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

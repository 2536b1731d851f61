package publisher

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/alloc"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// planning answers the questions of one target's descriptor.
type planning struct {
	planner
	ctx    context.Context //nolint:containedctx // It lives for one call of the descriptor, which knows no I/O.
	target target
	// err is the first failure, after which nothing more is asked of the store.
	err      error
	faults   *schema.Checker
	warnings []schema.FieldError
}

func (e *planning) Warn(field, format string, args ...any) {
	e.warnings = append(e.warnings, e.about(field, fmt.Sprintf(format, args...)))
}

func (e *planning) about(field, cause string) schema.FieldError {
	return schema.FieldError{Kind: e.target.ref.Kind, Index: e.target.index, ID: e.target.ref.ID, Field: field, Cause: cause}
}

func (e *planning) Allocate(from schema.Pool, allowed []alloc.Range, field, cause string) (v alloc.Value, ok bool) {
	if e.read(from.Key()); e.err == nil {
		v, ok, e.err = e.allocate(e.ctx, from, allowed)
	}
	if !ok && e.err == nil {
		e.err = fmt.Errorf("%w: %w", schema.ErrExhausted, e.about(field, cause))
	}
	return v, ok
}

func (e *planning) Users(kind schema.Kind) map[schema.Ref]schema.Shared {
	return e.usersOf(e.target.ref, kind)
}

func (e *planning) usersOf(used schema.Ref, kind schema.Kind) map[schema.Ref]schema.Shared {
	users := map[schema.Ref]schema.Shared{}
	if e.err != nil || !e.tx.Has(used) {
		return users
	}
	found, err := e.tx.Peek(e.ctx, schema.UseKey(used, schema.Ref{Kind: kind, ID: "*"}))
	e.err = err
	for k, entry := range found {
		_, user, isUse := schema.ParseUseKey(k)
		if _, applied := e.position[user]; isUse && entry.Live() && !applied && !schema.IsTargetUseKey(k) {
			users[user], _ = e.catalog.DecodeUse(used.Kind, kind, entry.Value) // An unreadable one shares nothing.
		}
	}
	return users
}

// complete gives each target of the window the values that its declaration leaves open, and loads the claims on them.
func (p planner) complete(ctx context.Context) error {
	var unread []string
	var faults schema.Checker
	for i := range p.window() {
		t := &p.window()[i]
		p.tx.AssumeKeys(t.ref)
		if t.declared == nil {
			continue
		}
		env := &planning{planner: p, ctx: ctx, target: *t, faults: &faults}
		if t.want = t.declared.Complete(env, p.tx.Stored(t.ref).Resource); env.err != nil {
			return env.err
		}
		if p.keepPlacement {
			t.want = t.want.PlacedLike(p.tx.Stored(t.ref).Resource)
		}
		for _, c := range t.claims() {
			_, read := p.tx.Entries[c.Key]
			if !read && p.mayGuess && !p.stillClaims(t.ref, c.Key) {
				p.tx.GuessUnwritten(c.Key)
				p.guessed = true
			} else if !read {
				unread = append(unread, c.Key)
			}
		}
	}
	return cmp.Or(faults.Err(), p.tx.Load(ctx, unread))
}

// review returns what is doubtful about the targets of the window.
func (p planner) review(ctx context.Context) ([]schema.FieldError, error) {
	var warnings []schema.FieldError
	var demands []demand
	for _, t := range p.window() {
		if t.want == nil {
			continue
		}
		env := &planning{planner: p, ctx: ctx, target: t}
		t.want.Review(env, p.tx.Stored(t.ref).Resource)
		if demands = append(demands, env.demands()...); env.err != nil {
			return nil, env.err
		}
		warnings = append(warnings, env.warnings...)
	}
	tooOld, err := p.unmet(ctx, demands)
	return append(tooOld, warnings...), err
}

// demand is a need of a resource, for one host.
type demand struct {
	host, feature string
	// about has no Cause yet, and of names the field that has the need.
	about schema.FieldError
	of    string
}

// demands returns what the target needs of hosts, and what the resources that it names need of its own host.
func (e *planning) demands() []demand {
	var all []demand
	t := e.target
	own := e.place(t.want).Host()
	if needs := t.want.Needs(); len(needs) > 0 {
		hosts := []string{own}
		if t.ref.Kind != schema.KindPort && t.ref.Kind != schema.KindRouter { // No port names those.
			hosts = append(hosts, e.hostsOfUsers(t.ref)...)
		}
		for _, n := range needs {
			for _, network := range n.Networks {
				ref := schema.Ref{Kind: schema.KindNetwork, ID: network}
				n.Hosts = slices.Concat(n.Hosts, e.hostsOfUsers(ref), e.hostsOfApplied(ref))
			}
			for _, host := range slices.Concat(hosts, n.Hosts) {
				all = append(all, demand{host, n.Feature, e.about(n.Field, ""), "this field"})
			}
		}
	}
	for _, u := range t.references() {
		if u.To.Kind == schema.KindNetwork && e.readAhead[schema.RouterClaimKey(u.To.ID)].Live() {
			all = append(all, demand{own, schema.FeatureRouters, e.about(u.Field, ""), "the router of " + u.To.String()})
		}
		if used := e.final(u.To); used != nil {
			for _, n := range used.Needs() {
				all = append(all, demand{own, n.Feature, e.about(u.Field, ""), n.Field + " of " + u.To.String()})
			}
		}
	}
	return slices.DeleteFunc(all, func(d demand) bool { return d.host == "" })
}

// hostsOfUsers returns the hosts of the stored ports that name a resource.
func (e *planning) hostsOfUsers(used schema.Ref) []string {
	hosts := map[string]bool{}
	var unplaced []string
	for user, shared := range e.usersOf(used, schema.KindPort) {
		if hosts[shared.Host] = true; shared.Host == "" {
			unplaced = append(unplaced, schema.RecordKey(user))
		}
	}
	found, err := e.tx.Peek(e.ctx, unplaced...)
	e.err = cmp.Or(e.err, err)
	for _, k := range unplaced {
		record, _ := e.catalog.DecodeRecord(schema.Ref{Kind: schema.KindPort, ID: schema.LastToken(k)}, found[k].Value)
		hosts[record.Host()] = true // An unreadable one is bound nowhere.
	}
	return slices.Sorted(maps.Keys(hosts))
}

// hostsOfApplied returns the hosts of the job's ports that name a resource.
func (e *planning) hostsOfApplied(used schema.Ref) []string {
	hosts := map[string]bool{}
	for _, t := range e.window() {
		if t.ref.Kind == schema.KindPort && slices.ContainsFunc(t.references(), func(u schema.Reference) bool { return u.To == used }) {
			hosts[e.place(t.want).Host()] = true
		}
	}
	return slices.Sorted(maps.Keys(hosts))
}

// unmet names, once for each feature, the hosts whose last heartbeat lacks it. A host that has sent none is not judged.
func (p planner) unmet(ctx context.Context, demands []demand) ([]schema.FieldError, error) {
	if len(demands) == 0 {
		return nil, nil
	}
	keys := map[string]bool{}
	for _, d := range demands {
		keys[schema.AgentKey(d.host)] = true
	}
	heartbeats, err := p.tx.PeekStatus(ctx, slices.Collect(maps.Keys(keys)))
	var warnings []schema.FieldError
	said := map[[2]string]bool{}
	for _, d := range demands {
		e := heartbeats[schema.AgentKey(d.host)]
		if !e.Live() || said[[2]string{d.host, d.feature}] {
			continue
		}
		said[[2]string{d.host, d.feature}] = true
		if h := schema.DecodeHeartbeat(e.Value); !slices.Contains(h.Features, d.feature) {
			d.about.Cause = fmt.Sprintf("host %s is too old for %s, and ignores it until it is upgraded; it runs version %s",
				d.host, d.of, cmp.Or(schema.Plain(h.Version), "unknown"))
			warnings = append(warnings, d.about)
		}
	}
	return warnings, err
}

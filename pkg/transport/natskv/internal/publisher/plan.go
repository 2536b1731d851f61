package publisher

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/store"
)

// step is a set of writes that must be stored together. After it, the job's first done targets are stored.
type step struct {
	writes []kv.Write
	done   int
}

// planner works out the writes for the job's targets from done up to end.
type planner struct {
	*job
	catalog schema.Catalog
	tx      *store.Txn
	end     int
	*draft
}

// draft is what one plan has decided so far. None of it outlives a lost race.
type draft struct {
	// mayGuess allows taking a new value's claim to be unwritten, which saves a read. guessed says that the plan has.
	mayGuess, guessed bool
	// searched says that the plan rests on there being no more keys of some form than it has found.
	searched bool
	pools    map[schema.Pool]*pool
	// allocated has the claims on the values that were drawn from pools.
	allocated map[string]bool
	spares    *spares
	// readAhead has the entries of routerClaims, but for those that a router of the window makes.
	readAhead map[string]kv.Entry
}

func (p planner) window() []target { return p.targets[p.done:p.end] }

func (p planner) inWindow(ref schema.Ref) bool {
	i, ok := p.position[ref]
	return ok && i >= p.done && i < p.end
}

// final returns a resource as it will be after the job, or nil.
func (p planner) final(ref schema.Ref) schema.Resource {
	if t, ok := p.pending(ref); ok {
		return t.want
	}
	return p.tx.Stored(ref).Resource
}

func (p planner) plan(ctx context.Context) ([]step, error) {
	if err := p.complete(ctx); err != nil {
		return nil, err
	}
	if err := p.load(ctx); err != nil {
		return nil, err
	}
	if err := p.checkUnchanged(); err != nil {
		return nil, err
	}
	if err := p.checkUnused(ctx); err != nil {
		return nil, err
	}
	if err := p.checkAgainstStore(); err != nil {
		return nil, err
	}
	if err := p.verify(ctx); err != nil {
		return nil, err
	}
	if p.firstSeen == nil {
		var err error
		if p.warnings, err = p.review(ctx); err != nil {
			return nil, err
		}
	}
	return p.steps(ctx)
}

// foreseenKeys names the targets, what they name and claim, and the keys that they will have unless they are carried
// along. For most jobs that is all that has to be read.
func (p planner) foreseenKeys() []string {
	var keys []string
	for _, t := range p.window() {
		keys = slices.AppendSeq(append(keys, p.catalog.ResourceKeys(t.ref)...), maps.Keys(p.followerClaims(t.ref)))
		if t.declared == nil {
			continue
		}
		for _, u := range t.declared.References() {
			keys = append(keys, p.catalog.ResourceKeys(u.To)...)
			if used, _ := p.catalog.Lookup(u.To.Kind); used.OwnPool != nil { // The target may give a value back to it.
				keys = append(keys, used.OwnPool(u.To.ID).Key())
			}
		}
		for _, w := range (schema.Record{Resource: t.declared}).Keys() {
			keys = append(keys, w.Key)
		}
		for _, pool := range t.declared.Draws() {
			keys = append(keys, pool.Key())
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// routerClaims returns the keys that say whether the networks of the window's ports are on a router. They are read along
// with the foreseen keys, but the commit depends on one only if a check asks for it.
func (p planner) routerClaims() []string {
	keys := map[string]bool{}
	for _, t := range p.window() {
		for _, u := range t.references() {
			if t.ref.Kind == schema.KindPort && u.To.Kind == schema.KindNetwork {
				keys[schema.RouterClaimKey(u.To.ID)] = true
			}
		}
	}
	return slices.Collect(maps.Keys(keys))
}

// load adds to the foreseen keys who holds the targets' claims, and their dependents.
func (p planner) load(ctx context.Context) error {
	holderKinds := map[string]schema.Kind{}
	for _, t := range p.window() {
		maps.Copy(holderKinds, p.followerClaims(t.ref))
		for _, c := range t.claims() {
			holderKinds[c.Key] = t.ref.Kind
		}
	}
	var holders []schema.Ref
	for k, kind := range holderKinds {
		if ref, held := p.tx.Holder(kind, k); held {
			holders = append(holders, ref)
		}
	}
	if err := p.tx.LoadRecords(ctx, holders); err != nil {
		return err
	}
	var keys []string
	for _, ref := range p.dependents() {
		keys = append(keys, p.catalog.ResourceKeys(ref)...)
		keys = slices.AppendSeq(keys, maps.Keys(p.followerClaims(ref)))
	}
	return p.tx.Load(ctx, keys)
}

// storedContent is a stored resource without its placement, which the job itself may have changed.
func (p planner) storedContent(ref schema.Ref) []byte {
	if res := p.tx.Stored(ref).Resource; res != nil {
		return res.JSON()
	}
	return p.tx.Entries[schema.RecordKey(ref)].Value
}

func (p planner) checkUnchanged() error {
	for _, t := range p.window() {
		var changed bool
		if p.firstSeen == nil {
			revision, expected := p.ifRevisions[t.ref]
			changed = expected && revision != p.tx.Revision(schema.RecordKey(t.ref))
		} else if now := p.storedContent(t.ref); !bytes.Equal(now, p.firstSeen[t.ref]) {
			changed = p.tx.Has(t.ref)
			if t.want != nil {
				changed = !bytes.Equal(now, t.want.JSON())
			}
		}
		if changed {
			return fmt.Errorf("%s: %w; look at it, and try again if yours should win", t.ref, schema.ErrConflict)
		}
	}
	return nil
}

// checkUnused refuses to delete what a resource that stays names.
func (p planner) checkUnused(ctx context.Context) error {
	var filters []string
	users := map[schema.Ref][]schema.Ref{}
	for _, t := range p.window() {
		if t.want != nil || !p.tx.Has(t.ref) {
			continue
		}
		for _, follower := range p.followersOf(t.ref) {
			users[t.ref] = append(users[t.ref], follower.Ref())
		}
		filters = append(filters, usesOf(t.ref))
	}
	uses, err := p.tx.Scan(ctx, filters...)
	if err != nil {
		return err
	}
	for _, e := range uses {
		used, user, _ := schema.ParseUseKey(e.Key) // It matched a filter of that form.
		if _, goes := p.pending(user); !goes && !schema.IsTargetUseKey(e.Key) {
			users[used] = append(users[used], user)
		}
	}
	for _, t := range p.window() {
		if len(users[t.ref]) > 0 {
			return &schema.InUseError{Ref: t.ref, Users: users[t.ref]}
		}
	}
	return nil
}

// checkAgainstStore checks references and claims, and puts the targets that hand a claim over into one batch.
func (p planner) checkAgainstStore() error {
	var c schema.Checker
	var handovers [][2]schema.Ref
	completed := map[string]schema.Ref{}
	for _, t := range p.window() {
		c.At(t.ref, t.index)
		for _, u := range t.references() {
			if used, pending := p.pending(u.To); pending && used.want == nil {
				c.Fail(u.Field, "%s is being deleted; declare it here too", u.To)
			} else if !pending && !p.tx.Has(u.To) {
				c.Fail(u.Field, "%s does not exist; declare it here or apply it first", u.To)
			}
		}
		if len(t.draws()) > 0 && len(c.Faults) == 0 {
			c.Fail("", "needs values from a resource that cannot be read; apply that again")
		}
		for _, cl := range t.claims() {
			holder, held := p.tx.Holder(t.ref.Kind, cl.Key)
			earlier, twice := completed[cl.Key]
			completed[cl.Key] = t.ref
			switch claimant, declared := p.claimants[cl.Key]; {
			case twice && !declared: // Neither declaration shows the value.
				c.Fail(cl.Field, causeTaken, cl.What, earlier)
			case declared && claimant != t.ref: // The target keeps a value that its declaration does not show.
				c.At(claimant, p.targets[p.position[claimant]].index)
				c.Fail("", causeTaken, cl.What, t.ref)
				c.At(t.ref, t.index)
			case !held || holder == t.ref || !p.stillClaims(holder, cl.Key):
			case p.inWindow(holder):
				handovers = append(handovers, [2]schema.Ref{t.ref, holder})
			default:
				c.Fail(cl.Field, causeTaken, cl.What, holder)
			}
		}
	}
	if len(c.Faults) == 0 && len(handovers) > 0 {
		p.keepTogether(handovers)
	}
	return c.Err()
}

// stillClaims tells a claim from one that a writer without atomic batches left behind.
func (p planner) stillClaims(holder schema.Ref, claimKey string) bool {
	d := p.tx.Stored(holder)
	return d.Err != nil || d.Resource != nil && slices.ContainsFunc(d.Claims(), func(c schema.Claim) bool { return c.Key == claimKey })
}

// keepTogether makes neighbours of the targets that handovers connect, so that no address is ever stored twice.
func (p planner) keepTogether(handovers [][2]schema.Ref) {
	leader := map[schema.Ref]schema.Ref{}
	first := func(ref schema.Ref) schema.Ref {
		root := ref
		for next, ok := leader[root]; ok; next, ok = leader[root] {
			root = next
		}
		if root != ref {
			leader[ref] = root
		}
		return root
	}
	for _, pair := range handovers {
		if a, b := first(pair[0]), first(pair[1]); a != b {
			leader[b] = a
		}
	}
	window := p.window()
	slices.SortStableFunc(window, func(a, b target) int { return p.position[first(a.ref)] - p.position[first(b.ref)] })
	for i := range window {
		p.position[window[i].ref] = p.done + i
		window[i].sameBatch = i > 0 && first(window[i].ref) == first(window[i-1].ref)
	}
}

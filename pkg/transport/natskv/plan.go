package natskv

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
)

// step is a set of writes that must be stored together. After it, the job's first done targets are stored.
type step struct {
	writes []write
	done   int
}

// planner works out the writes for the job's targets from done up to end.
type planner struct {
	*job
	tx  *txn
	end int
}

func (p planner) window() []target { return p.targets[p.done:p.end] }

func (p planner) inWindow(ref Ref) bool {
	i, ok := p.position[ref]
	return ok && i >= p.done && i < p.end
}

// final returns a resource as it will be after the job, or nil.
func (p planner) final(ref Ref) resource {
	if t, ok := p.pending(ref); ok {
		return t.want
	}
	return p.tx.stored(ref).resource
}

func (p planner) plan(ctx context.Context) ([]step, error) {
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
	return p.steps(ctx)
}

// load reads the targets, what they name, what they claim and who holds it, and the members of their trunks.
func (p planner) load(ctx context.Context) error {
	var keys []string
	holderKinds := map[string]Kind{}
	for _, t := range p.window() {
		keys = append(keys, recordKey(t.ref))
		if t.ref.Kind == KindPort {
			holderKinds[trunkClaimKey(t.ref.ID)] = KindTrunk
		}
		for _, u := range references(t.want) {
			keys = append(keys, recordKey(u.to))
		}
		for _, c := range claims(t.want) {
			holderKinds[c.key] = t.ref.Kind
		}
	}
	for k := range holderKinds {
		keys = append(keys, k)
	}
	if err := p.tx.load(ctx, keys); err != nil {
		return err
	}
	var holders []Ref
	for k, kind := range holderKinds {
		if ref, held := p.tx.holder(kind, k); held {
			holders = append(holders, ref)
		}
	}
	if err := p.tx.loadRecords(ctx, holders); err != nil {
		return err
	}
	keys = nil
	for _, ref := range p.followers() {
		if keys = append(keys, recordKey(ref)); ref.Kind == KindPort {
			keys = append(keys, trunkClaimKey(ref.ID))
		}
	}
	return p.tx.load(ctx, keys)
}

// trunkOf returns the trunk that a port will be in after the job.
func (p planner) trunkOf(port string) (Trunk, bool) {
	claimKey := trunkClaimKey(port)
	if t, ok := p.pending(p.claimants[claimKey]); ok {
		trunk, isTrunk := t.want.(Trunk)
		return trunk, isTrunk
	}
	ref, held := p.tx.holder(KindTrunk, claimKey)
	if !held {
		return Trunk{}, false
	}
	t, ok := p.final(ref).(Trunk)
	return t, ok && (t.Port == port || slices.ContainsFunc(t.Subports, func(s Subport) bool { return s.Port == port }))
}

// followers returns the trunks that the window touches and their ports, less those in the window. Their placement
// may change although they do not.
func (p planner) followers() []Ref {
	var refs []Ref
	seen := map[Ref]bool{}
	add := func(ref Ref) {
		if !seen[ref] && !p.inWindow(ref) {
			seen[ref] = true
			refs = append(refs, ref)
		}
	}
	addPorts := func(trunk resource) {
		for _, u := range references(trunk) {
			add(u.to)
		}
	}
	for _, t := range p.window() {
		if t.ref.Kind == KindTrunk {
			addPorts(t.want)
			addPorts(p.tx.stored(t.ref).resource)
		}
		if t.ref.Kind != KindPort {
			continue
		}
		if trunk, ok := p.trunkOf(t.ref.ID); ok && !seen[trunk.ref()] {
			addPorts(trunk)
			add(trunk.ref())
		}
	}
	return refs
}

// place adds to a resource where its trunk's parent will be.
func (p planner) place(res resource) record {
	hostOf := func(port string) string {
		parent, _ := p.final(Ref{KindPort, port}).(Port) // A missing parent is bound nowhere.
		return parent.Host
	}
	switch r := res.(type) {
	case Trunk:
		return record{r, placement{ParentHost: hostOf(r.Port)}}
	case Port:
		if t, ok := p.trunkOf(r.ID); ok && t.Port != r.ID {
			return record{r, placement{Parent: t.Port, ParentHost: hostOf(t.Port)}}
		}
	}
	return record{resource: res}
}

// content is a stored resource without its placement, which the job itself may have changed.
func (p planner) content(ref Ref) []byte {
	if res := p.tx.stored(ref).resource; res != nil {
		return encode(res)
	}
	return p.tx.entries[recordKey(ref)].value
}

func (p planner) checkUnchanged() error {
	for _, t := range p.window() {
		var changed bool
		if p.found == nil {
			revision, expected := p.ifRevisions[t.ref]
			changed = expected && revision != p.tx.revision(recordKey(t.ref))
		} else if now := p.content(t.ref); !bytes.Equal(now, p.found[t.ref]) {
			changed = p.tx.has(t.ref)
			if t.want != nil {
				changed = !bytes.Equal(now, encode(t.want))
			}
		}
		if changed {
			return fmt.Errorf("%s: %w; look at it, and try again if yours should win", t.ref, ErrConflict)
		}
	}
	return nil
}

// checkUnused refuses to delete what a resource that stays names.
func (p planner) checkUnused(ctx context.Context) error {
	var filters []string
	users := map[Ref][]Ref{}
	for _, t := range p.window() {
		switch {
		case t.want != nil || !p.tx.has(t.ref):
		case t.ref.Kind == KindPort:
			if trunk, ok := p.trunkOf(t.ref.ID); ok {
				users[t.ref] = []Ref{trunk.ref()}
			}
		default:
			filters = append(filters, key("use", string(t.ref.Kind), t.ref.ID, "*", "*"))
		}
	}
	uses, err := p.tx.scan(ctx, filters...)
	if err != nil {
		return err
	}
	for _, e := range uses {
		tokens := strings.Split(e.key, ".")
		used, user := Ref{Kind(tokens[2]), tokens[3]}, Ref{Kind(tokens[4]), untoken(tokens[5])}
		if _, goes := p.pending(user); !goes {
			users[used] = append(users[used], user)
		}
	}
	for _, t := range p.window() {
		if len(users[t.ref]) > 0 {
			return &InUseError{t.ref, users[t.ref]}
		}
	}
	return nil
}

// checkAgainstStore checks references and claims, and glues the targets that hand a claim over.
func (p planner) checkAgainstStore() error {
	var c checker
	var handovers [][2]Ref
	for _, t := range p.window() {
		c.at = item{t.want, t.index}
		for _, u := range references(t.want) {
			if _, declared := p.pending(u.to); !declared && !p.tx.has(u.to) {
				c.fail(u.field, "%s does not exist; declare it here or apply it first", u.to)
			}
		}
		for _, cl := range claims(t.want) {
			holder, held := p.tx.holder(t.ref.Kind, cl.key)
			switch {
			case !held || holder == t.ref || !p.stillClaims(holder, cl.key):
			case p.inWindow(holder):
				handovers = append(handovers, [2]Ref{t.ref, holder})
			default:
				c.fail(cl.field, causeTaken, cl.what, holder)
			}
		}
	}
	if len(c.faults) == 0 && len(handovers) > 0 {
		p.glue(handovers)
	}
	return c.err()
}

// stillClaims tells a claim from one that a writer without atomic batches left behind.
func (p planner) stillClaims(holder Ref, claimKey string) bool {
	d := p.tx.stored(holder)
	return d.err != nil || slices.ContainsFunc(claims(d.resource), func(c claim) bool { return c.key == claimKey })
}

// glue makes neighbours of the targets that handovers connect, so that no address is ever stored twice.
func (p planner) glue(handovers [][2]Ref) {
	leader := map[Ref]Ref{}
	first := func(ref Ref) Ref {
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
		window[i].glued = i > 0 && first(window[i].ref) == first(window[i-1].ref)
	}
}

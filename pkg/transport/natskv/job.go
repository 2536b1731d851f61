package natskv

import (
	"fmt"
	"slices"
)

// target is one resource that a job sets, or deletes if want is nil.
type target struct {
	ref  Ref
	want resource
	// index is its place in the caller's list of its kind.
	index int
	// glued says that it shares a batch with the target before it, because a claim passes between them.
	glued bool
}

// job is one Apply or Delete. Its targets are ordered so that any prefix of them leaves a safe store.
type job struct {
	targets []target
	// done counts the targets that are stored.
	done     int
	position map[Ref]int
	// claimants says which target makes each claim.
	claimants   map[string]Ref
	ifRevisions map[Ref]uint64
	// found and actions are what the first plan saw and decided. A later plan that sees something else has met
	// another writer.
	found   map[Ref][]byte
	actions map[Ref]Action
}

func newJob() *job { return &job{position: map[Ref]int{}, claimants: map[string]Ref{}} }

func (j *job) add(t target) {
	j.position[t.ref] = len(j.targets)
	j.targets = append(j.targets, t)
}

// newApply checks all that can be told without the store.
func newApply(r Resources) (*job, error) {
	j := newJob()
	var c checker
	for _, it := range r.items() {
		before := len(c.faults)
		res := c.canonical(it)
		if len(c.faults) == maxFaults {
			break
		}
		if len(c.faults) > before {
			continue
		}
		if _, twice := j.position[res.ref()]; twice {
			c.fail("id", "is declared twice")
			continue
		}
		const placementBytes = 1 << 10
		if size := len(record{resource: res}.encode()); size > maxRecordBytes-placementBytes {
			c.fail("", "takes %d bytes as JSON; the limit is %d, so split it", size, maxRecordBytes-placementBytes)
		}
		for _, cl := range claims(res) {
			if other, taken := j.claimants[cl.key]; taken {
				c.fail(cl.field, causeTaken, cl.what, other)
			} else {
				j.claimants[cl.key] = res.ref()
			}
		}
		j.add(target{ref: res.ref(), want: res, index: it.index})
	}
	return j, c.err()
}

const causeTaken = "%s is already used by %s"

func newDelete(refs []Ref) (*job, error) {
	kinds := Kinds()
	refs = slices.Clone(refs)
	slices.SortStableFunc(refs, func(a, b Ref) int { return slices.Index(kinds, b.Kind) - slices.Index(kinds, a.Kind) })
	j := newJob()
	for _, ref := range refs {
		if !ref.isValid() {
			return nil, errBadRef(ref)
		}
		if _, twice := j.position[ref]; !twice {
			j.add(target{ref: ref})
		}
	}
	return j, nil
}

func errBadRef(ref Ref) error {
	if !slices.Contains(Kinds(), ref.Kind) {
		return fmt.Errorf("%.40q is not a kind of resource", ref.Kind)
	}
	return fmt.Errorf("%s: %w: an id has up to %d letters, digits, '-' and '_'", ref, ErrNotFound, maxIDLength)
}

// pending returns the target for ref, unless it is stored already.
func (j *job) pending(ref Ref) (target, bool) {
	if i, ok := j.position[ref]; ok && i >= j.done {
		return j.targets[i], true
	}
	return target{}, false
}

package publisher

import (
	"fmt"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// target is one resource that a job sets, or deletes if want is nil.
type target struct {
	ref schema.Ref
	// declared is what the caller gave, and want is that as the latest plan completed it.
	declared, want schema.Resource
	// index is its place in the caller's list of its kind.
	index int
	// sameBatch says that it shares a batch with the target before it, because a claim passes between them.
	sameBatch bool
}

func (t target) references() []schema.Reference {
	if t.want == nil {
		return nil
	}
	return t.want.References()
}

// draws returns the pools that want has yet to draw from.
func (t target) draws() []schema.Pool {
	if t.want == nil {
		return nil
	}
	return t.want.Draws()
}

func (t target) claims() []schema.Claim {
	if t.want == nil {
		return nil
	}
	return t.want.Claims()
}

// job is one Apply or Delete. Its targets are ordered so that any prefix of them leaves a safe store.
type job struct {
	targets []target
	// done counts the targets that are stored.
	done     int
	position map[schema.Ref]int
	// claimants says which target declares each claim.
	claimants     map[string]schema.Ref
	ifRevisions   map[schema.Ref]uint64
	keepPlacement bool
	// firstSeen, outcomes and warnings are what the first plan saw and decided. A later plan that sees something else has met
	// another writer.
	firstSeen map[schema.Ref][]byte
	outcomes  map[schema.Ref]Outcome
	warnings  []schema.FieldError
	// firstUse has the claims on the allocated values of which the store shows no earlier use.
	firstUse map[string]bool
}

func newJob() *job {
	return &job{position: map[schema.Ref]int{}, claimants: map[string]schema.Ref{}, firstUse: map[string]bool{}}
}

// isFirstUse reports whether all of a target's addresses and ids were allocated by this job, and were nobody's before.
func (j *job) isFirstUse(t target) bool {
	pooled := slices.DeleteFunc(t.claims(), func(c schema.Claim) bool { return c.Pool == schema.Pool{} })
	return len(pooled) > 0 && !slices.ContainsFunc(pooled, func(c schema.Claim) bool { return !j.firstUse[c.Key] })
}

func (j *job) add(t target) {
	j.position[t.ref] = len(j.targets)
	j.targets = append(j.targets, t)
}

// newApply checks all that can be told without the store.
func newApply(items []schema.Item) (*job, error) {
	j := newJob()
	c := schema.Checker{Declared: true}
	for _, it := range items {
		before := len(c.Faults)
		res := c.Canonical(it)
		if len(c.Faults) == schema.MaxFaults {
			break
		}
		if len(c.Faults) > before {
			continue
		}
		if _, twice := j.position[res.Ref()]; twice {
			c.Fail("id", "is declared twice")
			continue
		}
		const placementBytes = 1 << 10
		if size := len(res.JSON()); size > schema.MaxRecordBytes-placementBytes {
			c.Fail("", "takes %d bytes as JSON; the limit is %d, so split it", size, schema.MaxRecordBytes-placementBytes)
		}
		for _, cl := range res.Claims() {
			if other, taken := j.claimants[cl.Key]; taken {
				c.Fail(cl.Field, causeTaken, cl.What, other)
			} else {
				j.claimants[cl.Key] = res.Ref()
			}
		}
		j.add(target{ref: res.Ref(), declared: res, want: res, index: it.Index})
	}
	return j, c.Err()
}

const causeTaken = "%s is already used by %s"

// addDeletions appends the removal of refs, each before what it can name.
func (j *job) addDeletions(catalog schema.Catalog, refs []schema.Ref) error {
	refs = slices.Clone(refs)
	slices.SortStableFunc(refs, func(a, b schema.Ref) int { return catalog.Index(b.Kind) - catalog.Index(a.Kind) })
	for _, ref := range refs {
		if err := catalog.CheckRef(ref); err != nil {
			return err
		}
		if t, twice := j.pending(ref); !twice {
			j.add(target{ref: ref})
		} else if t.want != nil {
			return fmt.Errorf("%s is both to be applied and to be deleted", ref)
		}
	}
	return nil
}

// pending returns the target for ref, unless it is stored already.
func (j *job) pending(ref schema.Ref) (target, bool) {
	if i, ok := j.position[ref]; ok && i >= j.done {
		return j.targets[i], true
	}
	return target{}, false
}

// contestedKeys returns the keys for which the job had better wait than race.
func (j *job) contestedKeys() []string {
	var keys []string
	for _, t := range j.targets {
		keys = append(keys, schema.RecordKey(t.ref))
		if t.declared != nil {
			for _, pool := range t.declared.Draws() {
				keys = append(keys, pool.Key())
			}
		}
	}
	return keys
}

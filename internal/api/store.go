package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ovsagentd/ovsagentd/internal/disk"
	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// maxListings bounds the reads of whole kinds that run at once, since each holds all that it reads in memory.
const maxListings = 4

// Store is the Cloud that reads and writes the buckets itself.
type Store struct {
	publisher *natskv.Publisher
	// dir is where the buckets are, if they are on this host's disk.
	dir      string
	listings *semaphore.Weighted
}

// NewStore returns a Store. embeddedDir is the state directory of an embedded server, or empty.
func NewStore(p *natskv.Publisher, embeddedDir string) *Store {
	return &Store{publisher: p, dir: embeddedDir, listings: semaphore.NewWeighted(maxListings)}
}

// Apply implements Cloud.
func (s *Store) Apply(ctx context.Context, req ApplyRequest) (ApplyReply, error) {
	options, err := req.options()
	if err != nil {
		return ApplyReply{}, err
	}
	var applied natskv.Applied
	err = s.writing(ctx, req.DryRun, func(ctx context.Context) (err error) {
		applied, err = s.publisher.Submit(ctx, *req.Resources, options)
		return err
	})
	reply := ApplyReply{Changes: changesOf(applied.Changes), Resources: applied.Resources, Warnings: faultsOf(applied.Warnings)}
	if err == nil && req.Diff {
		err = addDifferences(reply.Changes, applied)
	}
	if err != nil || !req.Wait {
		return reply, classify(err)
	}
	waited, err := s.Wait(ctx, WaitRequest{AffectedBy: append([]natskv.Ref{}, req.Resources.Refs()...), Timeout: req.Timeout})
	if err != nil {
		e := asError(err)
		e.Message, e.Applied = "the resources are stored, but "+e.Message, &reply
		return ApplyReply{}, e
	}
	reply.PortStates = waited.PortStates
	return reply, nil
}

func (r ApplyRequest) options() (natskv.ApplyOptions, error) {
	o := natskv.ApplyOptions{DryRun: r.DryRun, Takeover: r.Takeover, KeepPlacement: r.KeepPlacement}
	switch {
	case r.Resources == nil:
		return o, refusef("resources", `is required, as in {"resources": {"networks": [...], "ports": [...]}}`)
	case r.Wait && r.DryRun:
		return o, refusef("wait", "a dry run stores nothing to wait for; give either dry_run or wait")
	case r.Prune == "":
		return o, nil
	}
	var err error
	if o.Prune, err = ParsePrune(r.Prune); err != nil {
		return o, refusef("prune", "%v", err)
	}
	return o, nil
}

// ParsePrune is natskv.ParseSelector for a selector whose matches are to be deleted.
func ParsePrune(text string) (natskv.Selector, error) {
	selector, err := natskv.ParseSelector(text)
	if err == nil && !selector.IsNarrow() {
		err = fmt.Errorf("%.64q also matches every resource without labels; require a label, as in app=shop", text)
	}
	return selector, err
}

func changesOf(done []natskv.Change) []Change {
	changes := make([]Change, len(done))
	for i, c := range done {
		changes[i].Change = c
	}
	return changes
}

func addDifferences(changes []Change, applied natskv.Applied) error {
	before, errBefore := resource.FieldsOf(applied.Replaced)
	after, errAfter := resource.FieldsOf(applied.Resources)
	for i, c := range changes {
		changes[i].Fields = resource.Diff(before[c.Ref], after[c.Ref])
	}
	return errors.Join(errBefore, errAfter)
}

// Delete implements Cloud.
func (s *Store) Delete(ctx context.Context, req DeleteRequest) (DeleteReply, error) {
	refs, field, err := req.targets()
	if err != nil {
		return DeleteReply{}, err
	}
	var changes []natskv.Change
	err = s.writing(ctx, req.DryRun, func(ctx context.Context) (err error) {
		if len(refs) > 0 && refs[0].Kind == KindAgent {
			changes, err = s.forgetAgents(ctx, refs, req.DryRun)
		} else if changes, err = s.publisher.Delete(ctx, refs, natskv.DeleteOptions{DryRun: req.DryRun}); errors.Is(err, natskv.ErrNotFound) {
			err = refusef(field, "%v", err) // What is merely not stored is no error, so this is a malformed id.
		}
		return err
	})
	return DeleteReply{changesOf(changes)}, classify(err)
}

// targets returns what to delete, and the field that names it.
func (r DeleteRequest) targets() (refs []natskv.Ref, field string, err error) {
	switch {
	case r.Refs != nil && (r.Kind != "" || r.IDs != nil):
		return nil, "", refusef("refs", "give either refs, or kind and ids")
	case r.Refs != nil:
		refs, err = parseRefs("refs", r.Refs)
		return refs, "refs", err
	case r.Kind == "":
		return nil, "", refusef("kind", `is required, as in {"kind": "port", "ids": ["web-1"]}`)
	}
	kind, err := ParseKind(r.Kind, DeletableKinds())
	if err != nil {
		return nil, "", refusef("kind", "%v", err)
	}
	if len(r.IDs) == 0 {
		return nil, "", refusef("ids", "is required; name at least one %s", kind)
	}
	return refsOf(kind, distinct(r.IDs)), "ids", nil
}

func parseRefs(field string, given []natskv.Ref) ([]natskv.Ref, error) {
	refs, kinds := slices.Clone(given), natskv.Kinds()
	for i, ref := range given {
		if slices.Contains(kinds, ref.Kind) {
			continue
		}
		var err error
		if refs[i].Kind, err = ParseKind(string(ref.Kind), kinds); err != nil {
			return nil, refusef(fmt.Sprintf("%s[%d].kind", field, i), "%v", err)
		}
	}
	return distinct(refs), nil
}

// forgetAgents removes what hosts have reported.
func (s *Store) forgetAgents(ctx context.Context, refs []natskv.Ref, dryRun bool) ([]natskv.Change, error) {
	agents, err := s.publisher.Agents(ctx)
	if err != nil {
		return nil, err
	}
	changes, err := planForgetting(agents, refs)
	if err != nil {
		return nil, err
	}
	for _, change := range changes {
		if change.Action == natskv.Deleted && !dryRun {
			if err := s.publisher.ForgetAgent(ctx, change.ID); err != nil {
				return nil, err
			}
		}
	}
	return changes, nil
}

// planForgetting refuses an agent that is alive, since that would cut its host's tunnels until the next heartbeat.
func planForgetting(agents []natskv.Agent, refs []natskv.Ref) ([]natskv.Change, error) {
	changes := make([]natskv.Change, len(refs))
	for i, ref := range refs {
		changes[i] = natskv.Change{Ref: ref, Action: natskv.Deleted}
		switch found := slices.IndexFunc(agents, func(a natskv.Agent) bool { return a.Host == ref.ID }); {
		case found < 0:
			changes[i].Action = natskv.Absent
		case agents[found].Alive:
			return nil, &Error{Code: InUse, Message: ref.String() + " is alive; stop it, and wait until 'ovsagentd get agents' no longer shows it alive"}
		}
	}
	return changes, nil
}

// writing runs change, but only while the disk of an embedded store has room. The server does not say when a full disk
// is why a write fails, so change would keep trying.
func (s *Store) writing(ctx context.Context, dryRun bool, change func(context.Context) error) error {
	if s.dir == "" || dryRun {
		return change(ctx)
	}
	if full := disk.CheckRoom(s.dir); full != nil {
		return fmt.Errorf("nothing was stored: %w", full)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for tick := time.Tick(time.Second); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				if disk.CheckRoom(s.dir) != nil {
					return
				}
			}
		}
	}()
	err := change(ctx)
	if err == nil {
		return nil
	}
	if full := disk.CheckRoom(s.dir); full != nil {
		return fmt.Errorf("%w, and then run this again", full)
	}
	return err
}

package store

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// reportingTime is how long running agents take to appear in a new status bucket.
const reportingTime = 3 * time.Second

// TakeOver declares the store complete. It lists in the marker the stores that agents still follow, and writes the
// marker even if there are none: that tells hosts to accept what this store has lost.
func (s *Store) TakeOver(ctx context.Context) error {
	return kv.Retry(ctx, func(ctx context.Context) error {
		info, err := s.Status.Info(ctx, "", 0)
		if err != nil {
			return err
		}
		if err := kv.Sleep(ctx, min(reportingTime-info.TimeStamp.Sub(info.Created), reportingTime)); err != nil {
			return err
		}
		heartbeats, _, err := s.Heartbeats(ctx)
		if err != nil {
			return err
		}
		tx, m, err := s.Begin(ctx)
		if err != nil {
			return err
		}
		for _, e := range heartbeats {
			a := schema.DecodeHeartbeat(e.Value)
			if schema.IsID(a.Store) && a.Store != m.ID && !slices.Contains(m.Replaces, a.Store) {
				m.Replaces = append(m.Replaces, a.Store)
			}
		}
		if !tx.Empty {
			_, err = s.Desired.Replace(ctx, kv.Write{Key: schema.MarkerKey, Value: kv.Encode(m)}, tx.Revision(schema.MarkerKey))
		}
		return err
	})
}

// Salvage replaces each bucket that has messages which the server cannot load by a new one with all that it can. Writing
// over such a message would not do: the next time that the server checks the file, it drops all that comes after it.
func (s *Store) Salvage(ctx context.Context) error {
	for _, b := range []kv.Bucket{s.Status, s.Desired} {
		if err := s.salvage(ctx, b); err != nil {
			return fmt.Errorf("check bucket %s: %w", b.Name, err)
		}
	}
	return nil
}

func (s *Store) salvage(ctx context.Context, b kv.Bucket) error {
	var entries []kv.Entry
	var info kv.StreamInfo
	var whole bool
	err := kv.Retry(ctx, func(ctx context.Context) (err error) {
		if info, err = b.Info(ctx, "", 0); err == nil {
			entries, whole, err = b.ReadAll(ctx)
		}
		return err
	})
	if err != nil || whole {
		return kv.IgnoreNoStore(err)
	}
	var writes []kv.Write
	for _, e := range entries {
		if e.Live() && e.Key != schema.MarkerKey { // Under a new id, no host takes what was saved for the whole store.
			writes = append(writes, kv.Write{Key: e.Key, Value: e.Value})
		}
	}
	ctx = context.WithoutCancel(ctx) // From here on this process has the only copy.
	for _, step := range []func(context.Context) error{
		b.Delete,
		func(ctx context.Context) error { return b.Configure(ctx, "CREATE", s.withNeeds(info.Config)) },
		func(ctx context.Context) error { return b.PutAll(ctx, writes) },
		func(ctx context.Context) error { return s.ensureBucket(ctx, b) },
	} {
		if err := kv.Retry(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// Verify returns an error unless the store exists and nothing says that it has lost resources: neither a running agent,
// nor a key that is left of a resource whose record is gone.
func (s *Store) Verify(ctx context.Context) error {
	return s.View(ctx, func(tx *Txn, m schema.Marker) error {
		if tx.Empty {
			return fmt.Errorf("%w. If it had one, that is lost: %s", kv.ErrNoStore, kv.RecoveryAdvice)
		}
		heartbeats, now, err := s.Heartbeats(ctx)
		if err != nil {
			return err
		}
		takenOver := tx.Entries[schema.MarkerKey].Written
		for _, e := range heartbeats {
			h, host := schema.DecodeHeartbeat(e.Value), schema.Printable(schema.LastToken(e.Key))
			switch {
			case now.Sub(e.Written) >= schema.AgentTimeout:
			case h.StoreDamaged && e.Written.After(takenOver):
				return fmt.Errorf("%w: it lacks what host %s had read from it; %s", kv.ErrDamaged, host, kv.RecoveryAdvice)
			case h.Store != "" && h.Store != m.ID && !slices.Contains(m.Replaces, h.Store):
				return fmt.Errorf("%w: it is not the one that host %s follows; %s", kv.ErrDamaged, host, kv.RecoveryAdvice)
			}
		}
		return verifyRecords(ctx, tx)
	})
}

// verifyRecords looks for the record of each resource that has a use key. A record that was deleted leaves none.
func verifyRecords(ctx context.Context, tx *Txn) error {
	everything := schema.Ref{Kind: "*", ID: "*"}
	uses, err := tx.Scan(ctx, schema.UseKey(everything, everything))
	if err != nil {
		return err
	}
	var refs []schema.Ref
	for _, e := range uses {
		used, user, _ := schema.ParseUseKey(e.Key) // It matched a filter of that form.
		refs = append(refs, used, user)
	}
	refs = slices.DeleteFunc(refs, func(ref schema.Ref) bool { return tx.catalog.CheckRef(ref) != nil })
	if err := tx.LoadRecords(ctx, refs); err != nil {
		return err
	}
	for _, ref := range refs {
		if tx.Entries[schema.RecordKey(ref)].Seq == 0 {
			return fmt.Errorf("%w: other keys name %s, but its record is missing; %s", kv.ErrDamaged, ref, kv.RecoveryAdvice)
		}
	}
	return nil
}

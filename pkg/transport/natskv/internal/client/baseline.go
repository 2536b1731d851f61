package client

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// baseline is what a feed held when the host last had it. A later read is held against it, because a store that was cut
// short, rolled back or lost messages says nothing of that: it just lacks keys.
type baseline struct {
	progress
	// Keys has the sequence of each key that had a value.
	Keys map[string]uint64 `json:"keys"`
}

// progress is how far the host had the store.
type progress struct {
	// Seq is the sequence up to which it had everything, and Written the server's time of the newest entry that it had.
	Seq     uint64    `json:"seq"`
	Written time.Time `json:"written"`
	// At is this host's time.
	At time.Time `json:"at"`
	// Damaged says that the store has since been found damaged.
	Damaged bool `json:"damaged,omitempty"`
}

// predates reports whether e was written before the baseline was taken. It takes both measures, since a store that
// was rolled back uses sequences again, and the clocks of a cluster's servers differ.
func (p progress) predates(e kv.Entry) bool { return e.Seq <= p.Seq && !e.Written.After(p.Written) }

// mayHaveMissedDeletions reports whether a key can have been deleted since, and its tombstone have expired. That is no
// excuse for a store that was found damaged, or waiting would turn damage into deletions.
func (p progress) mayHaveMissedDeletions(lastSeq uint64) bool {
	return !p.Damaged && lastSeq > p.Seq && time.Since(p.At).Abs() >= kv.TombstoneTTL/2
}

func (v *view) baselineOf(f *feed) baseline {
	b := baseline{v.progress, make(map[string]uint64, len(f.values))}
	for k, val := range f.values {
		b.Keys[k] = val.seen
	}
	return b
}

// isChecked reports whether a feed has a baseline. Losing a claim takes nothing from a host.
func isChecked(f *feed) bool { return f.side == desiredSide && f.read && !schema.IsClaimKey(f.name) }

// baselines returns those that there are of the named feeds.
func (v *view) baselines(names []string) map[string]baseline {
	v.mu.Lock()
	defer v.mu.Unlock()
	all := map[string]baseline{}
	for _, name := range names {
		if f := v.feeds[name]; f != nil && isChecked(f) {
			all[name] = v.baselineOf(f)
		} else if b, ok := v.earlier[name]; ok {
			all[name] = b
		}
	}
	return all
}

func (v *view) markDamaged() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.progress.Damaged {
		return
	}
	v.progress.Damaged = true
	for name, b := range v.earlier {
		b.Damaged = true
		v.earlier[name] = b
	}
	kv.Signal(v.unsaved)
}

func (v *view) isDamaged() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.progress.Damaged
}

func damaged(key, how string) error {
	return fmt.Errorf("%w: %s %s, so ports stay as they are; %s, or restart this agent with --takeover",
		kv.ErrDamaged, schema.Plain(key), how, kv.RecoveryAdvice)
}

// checkIntact refuses a read of the feeds that no history of writes can have led to from their baselines. A takeover
// rewrites the marker, which declares the store complete as it is.
func (c *Client) checkIntact(ctx context.Context, feeds []string, snap kv.Snapshot) error {
	baselines := c.view.baselines(feeds)
	maps.DeleteFunc(baselines, func(_ string, b baseline) bool { return snap.Entries[schema.MarkerKey].Written.After(b.Written) })
	for k, e := range snap.Entries {
		b, checked := baselines[feedOf(k)]
		switch had, known := b.Keys[k]; {
		case !checked || !b.predates(e):
		case known && e.Seq < had:
			return damaged(k, "has gone back to an older value")
		case !known && e.Live():
			return damaged(k, "is back after it was deleted")
		}
	}
	var gone, owners []string
	for _, b := range baselines {
		for k := range b.Keys {
			if _, stored := snap.Entries[k]; !stored {
				gone, owners = append(gone, k), append(owners, c.ownerKey(k))
			}
		}
	}
	if len(gone) == 0 {
		return nil
	}
	records, err := c.mirrors[desiredSide].bucket.Read(ctx, append(owners, c.view.bound.name), snap.Seq)
	if err != nil {
		return err
	}
	named := c.namedByPorts(records)
	for i, k := range gone {
		b, owner := baselines[feedOf(k)], records.Entries[owners[i]]
		switch {
		case owner.Seq > snap.Seq: // It has changed since the read, so the read is not all there is to know.
			return errRestart
		case named[k] && owner.Seq == 0 || c.yields(owner, k):
			return damaged(k, "is missing although other keys need it")
		case owner.Seq > b.Keys[k] && (owner.Deleted || !b.predates(owner)): // Its owner has changed, and it went along.
		case !b.mayHaveMissedDeletions(snap.Seq):
			return damaged(k, "is missing although it was not deleted")
		}
	}
	return nil
}

// ownerKey returns the key that is written whenever k is deleted: that of the resource which k was derived from.
func (c *Client) ownerKey(k string) string {
	ref := refOf(k)
	if t, _ := c.view.catalog.Lookup(ref.Kind); t.Follows != "" && strings.HasPrefix(k, "v1.bound.") {
		ref.Kind = t.Follows // The key does not have the follower's id, and moves when its leader does.
	}
	return schema.RecordKey(ref)
}

// yields reports whether a stored resource says that k exists.
func (c *Client) yields(record kv.Entry, k string) bool {
	val, err := decodeValue(c.view.catalog, record)
	return err == nil && slices.ContainsFunc(val.Keys(), func(w kv.Write) bool { return w.Key == k })
}

// namedByPorts returns the keys of what this host's ports in snap name.
func (c *Client) namedByPorts(snap kv.Snapshot) map[string]bool {
	named := map[string]bool{}
	for k, e := range snap.Entries {
		if val, err := decodeValue(c.view.catalog, e); err == nil && feedOf(k) == c.view.bound.name {
			for _, u := range val.References() {
				named[schema.RecordKey(u.To)] = true
			}
		}
	}
	return named
}

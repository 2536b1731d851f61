package conntrack

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/feature/limits"
)

const (
	// After news, such as a first fragment, the pool is looked at again in firstLook, and then ever less often down to
	// lastLook. That ends when no fragment has come for quietTime.
	firstLook, lastLook = 5 * time.Millisecond, 100 * time.Millisecond
	quietTime           = 10 * time.Second
)

// Fragments carries out the decisions of a limits.Pool on a userspace datapath.
type Fragments struct {
	Datapath Datapath
	// Publish is given the policy after each look.
	Publish func(limits.FragmentPolicy)
	Log     zerolog.Logger

	pool     limits.Pool
	accepted int
	barred   int
	// busy is when a fragment was last known to have come, and interval is the time to the next look.
	busy     time.Time
	interval time.Duration
}

// Notice says that a fragment has come.
func (f *Fragments) Notice() { f.busy, f.interval = time.Now(), 0 }

// Look brings the pool's settings and the policy up to date. It returns when to look again, or zero if not until Notice.
func (f *Fragments) Look(ctx context.Context) (again time.Duration, err error) {
	pool, err := f.Datapath.Pool(ctx)
	read := err == nil
	if read {
		err = f.judge(ctx, pool)
	}
	now := time.Now()
	policy := limits.FragmentPolicy{Barred: f.pool.Barred(now)}
	policy.Watched = now.Sub(f.busy) < quietTime || len(policy.Barred) > 0
	f.Publish(policy)
	if len(policy.Barred) != f.barred {
		f.barred, f.interval = len(policy.Barred), 0
	}
	if read {
		err = errors.Join(err, f.configure(ctx, pool, now))
	}
	if !policy.Watched {
		return 0, err
	}
	f.interval = min(max(2*f.interval, firstLook), lastLook)
	return f.interval, err
}

func (f *Fragments) judge(ctx context.Context, pool Pool) error {
	// Before the first notice the count says nothing of when those fragments came.
	if pool.Accepted > f.accepted && !f.busy.IsZero() {
		f.busy = time.Now()
	}
	if f.accepted = pool.Accepted; !f.pool.NeedsCount(pool.Held, time.Now()) {
		return nil
	}
	datagrams, err := f.Datapath.Datagrams(ctx)
	if err != nil {
		return err
	}
	for _, holder := range f.pool.Count(datagrams, time.Now()) {
		f.Log.Warn().Stringer("traffic", holder).Msg("too many incomplete datagrams; dropping this traffic's fragments until those have expired")
	}
	return nil
}

func (f *Fragments) configure(ctx context.Context, pool Pool, now time.Time) error {
	for family, bytes := range pool.MinBytes {
		if bytes != limits.MinFragmentBytes {
			if err := f.Datapath.SetMinFragment(ctx, family, limits.MinFragmentBytes); err != nil {
				return err
			}
		}
	}
	if size := f.pool.Size(pool.Held, now); size != pool.Size {
		return f.Datapath.SetPoolSize(ctx, size)
	}
	return nil
}

package client

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

const (
	copiesFile    = "nats-copy.gob.gz"
	copiesVersion = 1
	// copyInterval is well below the life of a tombstone, so that after a crash the changes since can still be read.
	copyInterval = time.Minute
)

// savedCopies is the content of the file.
type savedCopies struct {
	Version int
	Feeds   map[string]kv.Copy
}

func (s *savedCopies) encode(w io.Writer) error { return gob.NewEncoder(w).Encode(s) }

func (s *savedCopies) decode(r io.Reader) error {
	err := gob.NewDecoder(r).Decode(s)
	if err == nil && s.Version != copiesVersion {
		err = fmt.Errorf("it has version %d, and this release reads version %d", s.Version, copiesVersion)
	}
	return err
}

// copyBook keeps on the disk what a host has read of the desired state, so that its next run reads only the changes.
// It holds in memory only what it has yet to write. Without a directory it does nothing.
type copyBook struct {
	dir     string
	log     zerolog.Logger
	deposit deposit
	// undeposited says that the file is newer than the deposit. Only run uses it.
	undeposited bool

	mu sync.Mutex
	// earlier has the last run's copies, until the first save.
	earlier map[string]kv.Copy
	// cold says that there was no file, and that the deposit has yet to be fetched.
	cold bool
	// unsaved has the changes since the last save, and through the position of each feed after them.
	unsaved *change
	through map[string]uint64
}

func openCopyBook(dir string, depositAt kv.Bucket, log zerolog.Logger) *copyBook {
	b := &copyBook{dir: dir, log: log, deposit: newDeposit(depositAt), unsaved: newChange()}
	if dir != "" {
		b.earlier = b.load()
		b.cold = b.earlier == nil
	}
	return b
}

// load returns nothing for a file that cannot be read. The host then reads from the server what it had there.
func (b *copyBook) load() map[string]kv.Copy {
	var saved savedCopies
	path := filepath.Join(b.dir, copiesFile)
	err := readCompressed(path, saved.decode)
	if err == nil {
		return saved.Feeds
	}
	if !errors.Is(err, fs.ErrNotExist) {
		b.log.Warn().Err(err).Str("file", path).Msg("ignoring a file that cannot be read")
	}
	return nil
}

// copies returns those that can help a read. Only one of all feeds is worth going to the disk for.
func (b *copyBook) copies(ctx context.Context, full bool) map[string]kv.Copy {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cold {
		var err error
		if b.earlier, err = b.deposit.fetch(ctx); err != nil {
			b.log.Debug().Err(err).Msg("cannot fetch this host's copy of the store from NATS")
		}
		b.cold = false
		return b.earlier
	}
	if b.earlier == nil && full && b.dir != "" {
		return b.load()
	}
	return b.earlier
}

// note takes a change that has been committed, and the position of each feed that is followed.
func (b *copyBook) note(c *change, through map[string]uint64) {
	if b.dir == "" {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unsaved.extend(c)
	b.through = maps.Clone(through)
}

// run saves now and then unless the host is busy catching up, and when ctx ends.
func (b *copyBook) run(ctx context.Context, isFresh func() bool) {
	// Hosts that have started together do not all write at once.
	for pause := copyInterval/4 + kv.Jitter(copyInterval/4); ctx.Err() == nil; pause = copyInterval {
		_ = kv.Sleep(ctx, pause) // The end of ctx is a reason to save too.
		if ctx.Err() == nil && !isFresh() {
			continue
		}
		if err := b.save(); err != nil {
			b.log.Debug().Err(err).Msg("cannot save this host's copy of the store")
		}
		if b.undeposited && (ctx.Err() != nil || b.deposit.isDue()) {
			b.undeposited = false
			if err := b.deposit.put(ctx, savedCopies{copiesVersion, b.load()}); err != nil {
				b.log.Debug().Err(err).Msg("cannot put this host's copy of the store on NATS")
			}
		}
	}
}

func (b *copyBook) save() error {
	b.mu.Lock()
	c, through := b.unsaved, b.through
	if len(c.entries) == 0 {
		b.mu.Unlock()
		return nil
	}
	b.earlier, b.unsaved = nil, newChange()
	b.mu.Unlock()
	saved := savedCopies{copiesVersion, updateCopies(b.load(), c, through, time.Now())}
	err := writeCompressed(filepath.Join(b.dir, copiesFile), saved.encode)
	b.undeposited = b.undeposited || err == nil
	if err != nil { // The file lacks these changes, so later ones must not be put on top of it alone.
		b.mu.Lock()
		defer b.mu.Unlock()
		c.extend(b.unsaved)
		b.unsaved = c
	}
	return err
}

// updateCopies returns the copies of the feeds in through, after a change. It leaves out the tombstones that have expired.
func updateCopies(old map[string]kv.Copy, c *change, through map[string]uint64, now time.Time) map[string]kv.Copy {
	copies := map[string]kv.Copy{}
	add := func(feed string, e kv.Entry) {
		if to, ok := copies[feed]; ok && (!e.Deleted || now.Sub(e.Written) < 2*kv.TombstoneTTL) {
			to.Entries = append(to.Entries, e)
			copies[feed] = to
		}
	}
	for feed, seq := range through {
		_, loaded := c.loaded[feed]
		if _, had := old[feed]; loaded || had {
			copies[feed] = kv.Copy{Through: seq}
		}
		for _, e := range old[feed].Entries {
			if _, changed := c.entries[e.Key]; !loaded && !changed {
				add(feed, e)
			}
		}
	}
	for k, e := range c.entries {
		add(feedOf(k), e)
	}
	return copies
}

package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

const (
	memoryFile    = "nats-memory.json.gz"
	memoryVersion = 1
	// pruneInterval is how long the host remembers what it no longer watches, at most twice over.
	pruneInterval = time.Minute
)

// memory is what a host keeps on its disk for the case that the store is lost or damaged while its agent is stopped.
type memory struct {
	Version int                   `json:"version"`
	Store   string                `json:"store"`
	Feeds   map[string]baseline   `json:"feeds,omitempty"`
	Peers   map[string]knownPeers `json:"peers,omitempty"`
}

func readMemory(dir string) (m memory, err error) {
	err = readCompressed(filepath.Join(dir, memoryFile), func(r io.Reader) error { return json.NewDecoder(r).Decode(&m) })
	if err == nil && m.Version != memoryVersion {
		err = fmt.Errorf("it has version %d, and this release reads version %d", m.Version, memoryVersion)
	}
	return m, err
}

func writeMemory(dir string, m memory) error {
	return writeCompressed(filepath.Join(dir, memoryFile), func(w io.Writer) error { return json.NewEncoder(w).Encode(m) })
}

// recall takes up what the last run left. The host can do without it, so a file that cannot be read is only logged.
func (c *Client) recall() {
	m, err := readMemory(c.opts.StateDir)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			c.opts.Log.Warn().Err(err).Str("file", filepath.Join(c.opts.StateDir, memoryFile)).Msg("ignoring a file that cannot be read")
		}
		return
	}
	maps.Copy(c.view.peers.networks, m.Peers)
	if m.Store == c.store && !c.adopt {
		maps.Copy(c.view.earlier, m.Feeds)
	}
}

// remember saves the identity and the memory when they change, until ctx ends. A failure, such as a full disk, keeps the
// host from nothing, and is tried again.
func (c *Client) remember(ctx context.Context, savedStore string) {
	const shortestPause, idleFactor = 250 * time.Millisecond, 50
	tick := time.NewTicker(pruneInterval)
	defer tick.Stop()
	var saved progress
	for failing, stopping := false, false; !stopping; {
		select {
		case <-ctx.Done():
			stopping = true
		case <-c.view.unsaved:
			// A host that starts learns more with every read. Only a new identity, or damage, cannot wait for the last.
			if !c.mirrors[desiredSide].followed.Load() && !c.view.isDamaged() && c.Health().Store == savedStore {
				continue
			}
		case <-tick.C:
			if now := c.view.prune(c.reporter.complete.Load()); now.Seq == saved.Seq && !failing {
				continue
			}
		}
		began := time.Now()
		m, at := c.memory()
		if m.Store == "" || c.opts.StateDir == "" {
			continue
		}
		var err error
		if m.Store != savedStore {
			if err = writeIdentity(c.opts.StateDir, m.Store); err == nil {
				savedStore = m.Store
			}
		}
		if err = cmp.Or(err, writeMemory(c.opts.StateDir, m)); err != nil && !failing {
			c.opts.Log.Warn().Err(err).Msg("cannot save what this host knows of the store; it goes on without")
		}
		saved, failing = at, err != nil
		_ = kv.Sleep(ctx, min(max(shortestPause, idleFactor*time.Since(began)), 5*time.Second)) // The select sees the end of ctx.
	}
}

func (c *Client) memory() (memory, progress) {
	m := memory{Version: memoryVersion, Store: c.Health().Store, Peers: map[string]knownPeers{}}
	v := c.view
	v.mu.Lock()
	defer v.mu.Unlock()
	m.Store, m.Feeds = cmp.Or(v.storeID, m.Store), maps.Clone(v.earlier)
	for name, f := range v.feeds {
		if isChecked(f) {
			m.Feeds[name] = v.baselineOf(f)
		}
	}
	for id, known := range v.peers.networks {
		m.Peers[id] = knownPeers{known.Claim, maps.Clone(known.Hosts)}
	}
	return m, v.progress
}

// prune forgets what has not been watched for a while, once the agent is known to watch all that it needs.
func (v *view) prune(complete bool) progress {
	v.mu.Lock()
	defer v.mu.Unlock()
	if complete && v.current && len(v.scopes) > 0 {
		maps.DeleteFunc(v.earlier, func(_ string, b baseline) bool { return time.Since(b.At).Abs() > pruneInterval })
		v.prunePeers()
	}
	return v.progress
}

package natsembed

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/ovsagentd/ovsagentd/internal/disk"
)

const (
	checkpointVersion = 1
	// resourceStream holds the bucket of resources. The agent can rebuild that of statusStream.
	resourceStream = "KV_ovsagentd"
	statusStream   = "KV_ovsagentd-status"
)

// checkpoint says how far the stream of resources is known to have reached the disk. The server mends a damaged file
// by cutting it short, and without this the keys that were cut off would look like keys that were never written.
type checkpoint struct {
	Version int `json:"version"`
	// Created tells one stream from the next of the same name. It is zero while there is none.
	Created  time.Time  `json:"created"`
	Sequence uint64     `json:"sequence"`
	Records  uint64     `json:"records"`
	Sealed   blockSizes `json:"sealed"`
}

// blockSizes gives the size in bytes of block files, by their numbers.
type blockSizes map[int]int64

// sealedBlocks returns the stream's blocks but the last, which alone is appended to.
func sealedBlocks(stateDir string) blockSizes {
	sizes, last := blockSizes{}, 0
	entries, _ := os.ReadDir(blocksDir(stateDir)) // There are none before the first apply.
	for _, entry := range entries {
		number, notBlock := strconv.Atoi(strings.TrimSuffix(entry.Name(), ".blk"))
		if info, err := entry.Info(); err == nil && notBlock == nil {
			sizes[number], last = info.Size(), max(last, number)
		}
	}
	delete(sizes, last)
	return sizes
}

// shrunkTo reports whether one of the blocks is smaller or missing in now.
func (b blockSizes) shrunkTo(now blockSizes) bool {
	for number, size := range b {
		if now[number] < size {
			return true
		}
	}
	return false
}

// dataDir is where the server keeps its streams.
func dataDir(stateDir string) string {
	return filepath.Join(storeDir(stateDir), server.JetStreamStoreDir)
}

func streamDir(stateDir string) string {
	return filepath.Join(dataDir(stateDir), server.DEFAULT_GLOBAL_ACCOUNT, "streams", resourceStream)
}

func blocksDir(stateDir string) string { return filepath.Join(streamDir(stateDir), "msgs") }

// checkpointPath is inside dataDir, so that it goes with the streams when those are moved, removed or restored.
func checkpointPath(stateDir string) string {
	return filepath.Join(dataDir(stateDir), "checkpoint.json")
}

// readCheckpoint returns the zero value if there is no usable one.
func readCheckpoint(stateDir string) checkpoint {
	var c checkpoint
	data, err := os.ReadFile(checkpointPath(stateDir))
	if err != nil || json.Unmarshal(data, &c) != nil || c.Version != checkpointVersion {
		return checkpoint{}
	}
	return c
}

// position returns how far the stream of resources goes now.
func (i *instance) position() (checkpoint, error) {
	account, err := i.JszAccount(&server.JSzOptions{Account: server.DEFAULT_GLOBAL_ACCOUNT, Streams: true})
	if err != nil {
		return checkpoint{}, err
	}
	c := checkpoint{Version: checkpointVersion}
	for _, stream := range account.Streams {
		if stream.Name == resourceStream {
			c.Created, c.Sequence, c.Records = stream.Created.UTC(), stream.State.LastSeq, stream.State.Msgs
		}
	}
	return c, nil
}

// writeCheckpoint puts the stream on the disk before the checkpoint, so that a power cut is never taken for damage.
func (s *Server) writeCheckpoint() error {
	if s.nats == nil || s.nats.log.outOfSpace.Load() {
		return nil
	}
	now, err := s.nats.position()
	if now.Sealed = sealedBlocks(s.opts.StateDir); err != nil || reflect.DeepEqual(now, s.checkpoint) {
		return err
	}
	err = filepath.WalkDir(streamDir(s.opts.StateDir), func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err == nil && entry.Name() == "obs": // The consumers' directory.
			return fs.SkipDir
		case err == nil:
			err = disk.Sync(path)
		}
		if errors.Is(err, fs.ErrNotExist) { // The server removes the blocks that it has emptied.
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	data, err := json.Marshal(now)
	if err == nil {
		err = disk.WriteFile(checkpointPath(s.opts.StateDir), append(data, '\n'))
	}
	if err != nil {
		return err
	}
	if s.checkpoint = now; !now.Created.IsZero() && s.Problem() != "" {
		s.problem.Store(new(""))
		return os.Remove(damageNotePath(s.opts.StateDir))
	}
	return nil
}

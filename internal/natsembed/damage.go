package natsembed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ovsagentd/ovsagentd/internal/disk"
)

// damageError says what is wrong with a store. Any other error of a check says only that the check failed.
type damageError string

func (e damageError) Error() string { return string(e) }

// damageNotePath is the file that tells of a store that was set aside, until there is a new one.
func damageNotePath(stateDir string) string { return filepath.Join(storeDir(stateDir), "damaged.txt") }

func readDamageNote(stateDir string) string {
	note, _ := os.ReadFile(damageNotePath(stateDir)) // There is none as a rule.
	return strings.TrimSpace(string(note))
}

// setAsideIfDamaged moves a store that has lost anything out of the server's way. The agent then sees a store that is
// missing, which closes no port, and not one from which some resources were deleted.
func (s *Server) setAsideIfDamaged() error {
	stateDir := s.opts.StateDir
	if _, err := os.Stat(dataDir(stateDir)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	s.checkpoint = readCheckpoint(stateDir)
	err := checkStore(s.opts, s.checkpoint)
	// On a full disk the server may fail to open a store that is whole.
	if !errors.As(err, new(damageError)) || disk.CheckRoom(stateDir) != nil {
		return err
	}
	aside := filepath.Join(storeDir(stateDir), "damaged-"+time.Now().UTC().Format("20060102T150405.000Z"))
	note := fmt.Sprintf("the embedded store was damaged (%v) and has been moved to %s; ports stay as they are; "+
		"to recover, apply all resources again with 'ovsagentd apply --takeover -f FILE'", err, aside)
	if err := disk.WriteFile(damageNotePath(stateDir), []byte(note+"\n")); err != nil {
		return err
	}
	s.opts.Log.Error().Msg(note)
	s.checkpoint = checkpoint{}
	return os.Rename(dataDir(stateDir), aside)
}

// checkStore reads the whole store, on a server that nobody else can reach. It returns a damageError unless the
// resources are all there that were at the checkpoint.
func checkStore(opts ServerOptions, last checkpoint) error {
	// Given its index, the server would report the sequence that it once had, whatever the blocks hold now.
	if err := os.Remove(filepath.Join(blocksDir(opts.StateDir), "index.db")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	found := sealedBlocks(opts.StateDir)
	private, err := launch(opts, nil)
	if err != nil {
		return err
	}
	defer private.stop()
	nc, err := nats.Connect("", nats.InProcessServer(private), nats.Timeout(startTimeout))
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	resources, err := readStream(ctx, js, resourceStream)
	if err == nil {
		err = resources.compare(last, found, sealedBlocks(opts.StateDir))
	}
	if err != nil {
		return err
	}
	statuses, err := readStream(ctx, js, statusStream)
	if err != nil || statuses.readable >= statuses.State.Msgs {
		return err
	}
	opts.Log.Warn().Msg("emptying the damaged bucket of statuses, which the agent fills again")
	return statuses.stream.Purge(ctx)
}

// reading is what became of reading a stream from end to end. It is the zero value if there is no such stream.
type reading struct {
	server.StreamInfo
	stream   jetstream.Stream
	readable uint64
}

func readStream(ctx context.Context, js jetstream.JetStream, name string) (r reading, err error) {
	if r.stream, err = js.Stream(ctx, name); errors.Is(err, jetstream.ErrStreamNotFound) {
		return reading{}, nil
	} else if err != nil {
		return r, err
	}
	for next := uint64(1); ; r.readable++ {
		msg, err := r.stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(">"))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			break
		} else if err != nil {
			return r, err
		}
		next = msg.Sequence + 1
	}
	// What the server has lost is among the details, and not in the client's own type for this answer. The details also
	// list every value that was ever replaced, which for the statuses is a heartbeat every few seconds.
	request := fmt.Appendf(nil, `{"deleted_details":%t}`, name == resourceStream)
	reply, err := js.Conn().RequestWithContext(ctx, fmt.Sprintf(server.JSApiStreamInfoT, name), request)
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(reply.Data, &r.StreamInfo)
	return r, err
}

// compare judges the stream by its checkpoint, and by its sealed blocks as they were found and as the server kept them.
func (r reading) compare(last checkpoint, found, kept blockSizes) error {
	state := r.State
	// A store that an earlier release has run since may be another one.
	described := !last.Created.IsZero() && last.Created.Equal(r.Created)
	switch {
	case r.stream == nil && !last.Created.IsZero():
		return damageError("its bucket cannot be opened")
	case r.readable < state.Msgs:
		return damageError(fmt.Sprintf("only %d of its %d records can be read", r.readable, state.Msgs))
	case described && state.LastSeq < last.Sequence:
		return damageError(fmt.Sprintf("it ends at write %d of %d", state.LastSeq, last.Sequence))
	// Neither sign is enough alone: the server compacts blocks, and the records of deletions expire.
	case described && state.LastSeq == last.Sequence && r.readable < last.Records && last.Sealed.shrunkTo(found):
		return damageError(fmt.Sprintf("it has %d records of %d", r.readable, last.Records))
	// A write after the checkpoint, at the end of the last block, may have been torn by a power cut or a full disk.
	case state.Lost != nil && (!described || found.shrunkTo(kept)):
		return damageError(fmt.Sprintf("%d bytes of it cannot be read", state.Lost.Bytes))
	}
	return nil
}

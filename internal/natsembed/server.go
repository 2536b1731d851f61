// Package natsembed runs a NATS server inside the daemon, and connects to that server or to an external one.
package natsembed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/disk"
)

const (
	startTimeout = time.Minute
	// syncInterval bounds what a power cut can lose. A killed process loses nothing.
	syncInterval = 2 * time.Second
	// maxStoreBytes is no limit. The server's default is a share of the space that is free when it starts.
	maxStoreBytes = 1 << 50
)

// ServerOptions configures the embedded server.
type ServerOptions struct {
	// StateDir is the daemon's state_path. The store and the endpoint file go in its subdirectory "nats".
	StateDir string
	Log      zerolog.Logger
}

// Server is a NATS server with JetStream. It listens on loopback only and requires a token.
type Server struct {
	opts     ServerOptions
	endpoint endpoint
	lock     *os.File
	// nats is nil while a full disk keeps it from starting.
	nats *instance
	// checkpoint is the one on disk, and checkpointDue asks for the next.
	checkpoint    checkpoint
	checkpointDue chan struct{}
	problem       atomic.Pointer[string]
}

// Start returns once the server accepts connections, or has found the disk too full to start. A damaged store is set
// aside first. The caller runs Run, and then calls Close.
func Start(opts ServerOptions) (*Server, error) {
	lock, err := lockStore(storeDir(opts.StateDir))
	if err != nil {
		return nil, fmt.Errorf("embedded NATS server: %w", err)
	}
	s := &Server{opts: opts, lock: lock, checkpointDue: make(chan struct{}, 1)}
	if s.endpoint, err = chooseEndpoint(opts.StateDir); err == nil {
		err = s.open()
	}
	if err != nil && disk.CheckRoom(opts.StateDir) == nil {
		return nil, errors.Join(fmt.Errorf("embedded NATS server: %w", err), lock.Close())
	}
	if err != nil {
		opts.Log.Error().Err(err).Msg("the disk is full; the embedded NATS server starts when there is room")
	}
	return s, nil
}

// open checks the store and starts the server on it.
func (s *Server) open() (err error) {
	defer func() {
		problem := readDamageNote(s.opts.StateDir)
		if err != nil {
			problem = "the embedded NATS server cannot start: " + err.Error()
		}
		s.problem.Store(&problem)
	}()
	if err := s.setAsideIfDamaged(); err != nil {
		return err
	}
	running, err := launch(s.opts, &s.endpoint)
	if err != nil {
		return err
	}
	// An unchanged file is left alone, since there may be no room for another.
	if stored, _ := readEndpoint(s.opts.StateDir); stored != s.endpoint {
		if err := s.endpoint.write(s.opts.StateDir); err != nil {
			running.stop()
			return fmt.Errorf("write the endpoint file: %w", err)
		}
	}
	s.nats = running
	return nil
}

// Connect is the package's Connect for the daemon itself. With KeepTrying it works before the server does.
func (s *Server) Connect(o Options) (*nats.Conn, error) {
	o.embedded = &s.endpoint
	return Connect(o)
}

// Problem says why the server has no store to serve, and what to do about it. It is empty if all is well.
func (s *Server) Problem() string { return *s.problem.Load() }

// Checkpoint asks Run to put the store on the disk now, and to note how far it goes. It returns at once.
func (s *Server) Checkpoint() {
	select {
	case s.checkpointDue <- struct{}{}:
	default:
	}
}

// Run keeps the checkpoint current, and starts the server again when a disk that was full has room. It returns nil
// when ctx ends.
func (s *Server) Run(ctx context.Context) error {
	// checkpointDelay keeps the disk's work away from the change that asked for it, and gathers a burst into one write.
	const checkpointDelay = 20 * time.Millisecond
	tick := time.NewTicker(syncInterval)
	defer tick.Stop()
	repeated := s.opts.Log.Sample(&zerolog.BurstSampler{Burst: 1, Period: time.Minute})
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-tick.C:
		case <-s.checkpointDue:
			time.Sleep(checkpointDelay)
		}
		if err := errors.Join(s.reviveAfterFullDisk(), s.writeCheckpoint()); err != nil {
			repeated.Error().Err(err).Msg("cannot write to the embedded store")
		}
	}
}

// reviveAfterFullDisk restarts the server, which refuses all writes to a stream once one has failed.
func (s *Server) reviveAfterFullDisk() error {
	if s.nats != nil && !s.nats.log.outOfSpace.Load() {
		return nil
	}
	if err := disk.CheckRoom(s.opts.StateDir); err != nil {
		return err
	}
	s.opts.Log.Info().Msg("the disk has room again; restarting the embedded NATS server")
	s.stop()
	return s.open()
}

func (s *Server) stop() {
	if s.nats != nil {
		s.nats.stop()
		s.nats = nil
	}
}

// Close stops the server and waits until its store is on disk. It may be called more than once, but not during Run.
func (s *Server) Close() error {
	err := s.writeCheckpoint()
	s.stop()
	if unlocked := s.lock.Close(); !errors.Is(unlocked, os.ErrClosed) {
		err = errors.Join(err, unlocked)
	}
	return err
}

// lockStore makes dir private, and keeps a second server out of it.
func lockStore(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("%w; set state_path to a directory that this user can write", err)
	}
	if err := os.Chmod(dir, 0o700); err != nil { //nolint:gosec // A directory needs its search bit.
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("another ovsagentd is using %s; stop it or set state_path", dir), lock.Close())
	}
	return lock, nil
}

// instance is one run of the NATS server.
type instance struct {
	*server.Server
	log *serverLog
}

// launch starts a server on the store. Without an endpoint, only this process can connect to it.
func launch(opts ServerOptions, at *endpoint) (*instance, error) {
	config := &server.Options{
		ServerName: "ovsagentd", Host: loopback, DontListen: at == nil, AuthTimeout: 10, NoSigs: true,
		JetStream: true, JetStreamMaxStore: maxStoreBytes, StoreDir: storeDir(opts.StateDir), SyncInterval: syncInterval,
	}
	if at != nil {
		config.Port, config.Authorization = at.port(), at.Token
	}
	ns, err := server.NewServer(config)
	if err != nil {
		return nil, err
	}
	i := &instance{ns, &serverLog{log: opts.Log.With().Str("component", "nats-server").Logger()}}
	ns.SetLogger(i.log, false, false)
	ns.Start()
	if fatal := i.log.fatal.Load(); fatal != nil {
		err = errors.New(*fatal)
	} else if !ns.ReadyForConnections(startTimeout) {
		err = fmt.Errorf("not ready after %s", startTimeout)
	}
	if err != nil {
		ns.Shutdown()
		return nil, err
	}
	return i, nil
}

func (i *instance) stop() {
	i.Shutdown()
	i.WaitForShutdown()
}

// serverLog passes the server's messages on. Its notices are start-up chatter, so they are debug messages here.
type serverLog struct {
	log   zerolog.Logger
	fatal atomic.Pointer[string]
	// outOfSpace says that a write has failed for lack of room, which the server tells only its log.
	outOfSpace atomic.Bool
}

func (l *serverLog) Noticef(format string, v ...any) { l.log.Debug().Msgf(format, v...) }
func (l *serverLog) Warnf(format string, v ...any) {
	l.trouble(l.log.Warn(), fmt.Sprintf(format, v...))
}
func (l *serverLog) Errorf(format string, v ...any) {
	l.trouble(l.log.Error(), fmt.Sprintf(format, v...))
}
func (l *serverLog) Debugf(string, ...any) {}
func (l *serverLog) Tracef(string, ...any) {}

func (l *serverLog) Fatalf(format string, v ...any) {
	l.fatal.CompareAndSwap(nil, new(fmt.Sprintf(format, v...)))
	l.log.Error().Msgf(format, v...)
}

func (l *serverLog) trouble(event *zerolog.Event, message string) {
	if strings.Contains(message, unix.ENOSPC.Error()) {
		l.outOfSpace.Store(true)
	}
	event.Msg(message)
}

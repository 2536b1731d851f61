// Package natsembed runs a NATS server inside the daemon, and connects to that server or to an external one.
package natsembed

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"
	"golang.org/x/sys/unix"
)

const (
	loopback        = "127.0.0.1"
	endpointVersion = 1
	startTimeout    = time.Minute
	// syncInterval bounds what a power cut can lose. A killed process loses nothing.
	syncInterval = 2 * time.Second
)

// ErrNotRunning says that no daemon has started an embedded server under the state directory.
var ErrNotRunning = errors.New("no embedded NATS server is running")

// endpoint is how commands find the server. It outlives the server, so that a restart keeps the port and the token
// and connected commands carry on.
type endpoint struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	Token   string `json:"token"`
}

func storeDir(stateDir string) string { return filepath.Join(stateDir, "nats") }

func endpointPath(stateDir string) string { return filepath.Join(storeDir(stateDir), "endpoint.json") }

func readEndpoint(stateDir string) (endpoint, error) {
	var e endpoint
	path := endpointPath(stateDir)
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return e, notRunning(stateDir)
	case errors.Is(err, fs.ErrPermission):
		return e, fmt.Errorf("%w; only the daemon's user may use the embedded NATS server, so run as that user", err)
	case err != nil:
		return e, err
	}
	if json.Unmarshal(data, &e) != nil || e.Version != endpointVersion || e.Token == "" || e.port() == 0 {
		return endpoint{}, fmt.Errorf("%s is not an endpoint file of version %d; restart the daemon", path, endpointVersion)
	}
	return e, nil
}

func notRunning(stateDir string) error {
	return fmt.Errorf("%w under %s; start `ovsagentd run`, or set state_path or transport_url", ErrNotRunning, stateDir)
}

// port returns zero unless the endpoint is a port on loopback.
func (e endpoint) port() int {
	u, err := url.Parse(e.URL)
	if err != nil || u.Hostname() != loopback {
		return 0
	}
	port, _ := strconv.Atoi(u.Port()) // Zero if there is none.
	return port
}

func (e endpoint) write(stateDir string) error {
	data, err := json.Marshal(e) //nolint:gosec // The file exists to hold the token, and only its owner can read it.
	if err != nil {
		return err
	}
	f, err := os.CreateTemp(storeDir(stateDir), ".endpoint") // Mode 0600.
	if err != nil {
		return err
	}
	_, err = f.Write(append(data, '\n'))
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return os.Rename(f.Name(), endpointPath(stateDir))
}

// ServerOptions configures the embedded server.
type ServerOptions struct {
	// StateDir is the daemon's state_path. The store and the endpoint file go in its subdirectory "nats".
	StateDir string
	Log      zerolog.Logger
}

// Server is a running NATS server with JetStream. It listens on loopback only and requires a token.
type Server struct {
	nats *server.Server
	lock *os.File
}

// Start returns once the server accepts connections. The caller stops it with Run or Close.
func Start(opts ServerOptions) (*Server, error) {
	lock, err := lockStore(storeDir(opts.StateDir))
	if err != nil {
		return nil, fmt.Errorf("embedded NATS server: %w", err)
	}
	e, err := readEndpoint(opts.StateDir)
	if err != nil {
		e = endpoint{Version: endpointVersion}
	}
	port := e.port()
	if !isFree(port) {
		// Whoever has the old port may have been sent the old token.
		port, e.Token = server.RANDOM_PORT, rand.Text()
	}
	ns, err := launch(opts, port, e.Token)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("embedded NATS server: %w", err), lock.Close())
	}
	s := &Server{nats: ns, lock: lock}
	e.URL = "nats://" + ns.Addr().String()
	if err := e.write(opts.StateDir); err != nil {
		return nil, errors.Join(fmt.Errorf("embedded NATS server: write the endpoint file: %w", err), s.Close())
	}
	return s, nil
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

func isFree(port int) bool {
	if port == 0 {
		return false
	}
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback), Port: port})
	return err == nil && l.Close() == nil
}

func launch(opts ServerOptions, port int, token string) (*server.Server, error) {
	ns, err := server.NewServer(&server.Options{
		ServerName:    "ovsagentd",
		Host:          loopback,
		Port:          port,
		Authorization: token,
		AuthTimeout:   10,
		JetStream:     true,
		StoreDir:      storeDir(opts.StateDir),
		SyncInterval:  syncInterval,
		NoSigs:        true,
	})
	if err != nil {
		return nil, err
	}
	log := &serverLog{log: opts.Log.With().Str("component", "nats-server").Logger()}
	ns.SetLogger(log, false, false)
	ns.Start()
	if fatal := log.fatal.Load(); fatal != nil {
		err = errors.New(*fatal)
	} else if !ns.ReadyForConnections(startTimeout) {
		err = fmt.Errorf("not ready after %s", startTimeout)
	}
	if err != nil {
		ns.Shutdown()
		return nil, err
	}
	return ns, nil
}

// Run serves until ctx ends, and then closes the server.
func (s *Server) Run(ctx context.Context) error {
	<-ctx.Done()
	return s.Close()
}

// Close stops the server and waits until its store is on disk. It may be called more than once.
func (s *Server) Close() error {
	s.nats.Shutdown()
	s.nats.WaitForShutdown()
	if err := s.lock.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

// serverLog passes the server's messages on. Its notices are start-up chatter, so they are debug messages here.
type serverLog struct {
	log   zerolog.Logger
	fatal atomic.Pointer[string]
}

func (l *serverLog) Noticef(format string, v ...any) { l.log.Debug().Msgf(format, v...) }
func (l *serverLog) Warnf(format string, v ...any)   { l.log.Warn().Msgf(format, v...) }
func (l *serverLog) Errorf(format string, v ...any)  { l.log.Error().Msgf(format, v...) }
func (l *serverLog) Debugf(string, ...any)           {}
func (l *serverLog) Tracef(string, ...any)           {}

func (l *serverLog) Fatalf(format string, v ...any) {
	l.fatal.CompareAndSwap(nil, new(fmt.Sprintf(format, v...)))
	l.log.Error().Msgf(format, v...)
}

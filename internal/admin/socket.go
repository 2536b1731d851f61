package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/admin/unixpath"
)

// socketName carries the program's name, because Neutron's agents share one state_path.
const socketName = "ovsagentd.sock"

// SocketPath returns the status socket of a state_path.
func SocketPath(stateDir string) string { return filepath.Join(stateDir, socketName) }

// Listen creates the status socket, which only this user and root can open, in place of any that a killed daemon left.
// Closing the listener removes it.
func Listen(ctx context.Context, stateDir string) (net.Listener, error) {
	return ListenAt(ctx, SocketPath(stateDir))
}

// ListenAt is Listen for any socket of a state_path.
func ListenAt(ctx context.Context, path string) (net.Listener, error) {
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	// Linux gives the file the mode that the socket has when it is bound, so there is no moment of wider access.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(failed, err)
	}}
	l, err := unixpath.With(path, func(name string) (net.Listener, error) { return config.Listen(ctx, "unix", name) })
	if err != nil {
		return nil, fmt.Errorf("create the socket: %w; set state_path to a directory that this user can write", err)
	}
	if u, ok := l.(*net.UnixListener); ok {
		u.SetUnlinkOnClose(false) // The name that it was bound by may be a short one, which no longer resolves.
	}
	return &listener{Listener: l, path: path}, nil
}

type listener struct {
	net.Listener
	path    string
	removed sync.Once
}

func (l *listener) Close() error {
	l.removed.Do(func() { _ = os.Remove(l.path) }) // The next start removes what is left.
	return l.Listener.Close()
}

func removeStale(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return nil //nolint:nilerr // Nothing is there, or binding will say what is wrong.
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s is in the way of the status socket; move it, or change state_path", path)
	}
	conn, err := unixpath.Dial(ctx, path)
	if err == nil {
		_ = conn.Close()
		return fmt.Errorf("another ovsagentd answers on %s; stop it, or give each its own state_path", path)
	}
	if err := os.Remove(path); err != nil {
		return fmt.Errorf("replace the old status socket: %w; remove it, or run as its owner", err)
	}
	return nil
}

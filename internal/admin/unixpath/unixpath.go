// Package unixpath reaches Unix sockets whose paths do not fit in a socket address.
package unixpath

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxLength is the size of sun_path, less its terminator.
const maxLength = 107

// With calls use with a name for path that fits. The name is valid only during the call.
func With[T any](path string, use func(name string) (T, error)) (T, error) {
	name := path
	if len(path) > maxLength || path != "" && path[0] == '@' { // To package net, a leading @ means an abstract socket.
		dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			var none T
			return none, &fs.PathError{Op: "open", Path: filepath.Dir(path), Err: err}
		}
		defer func() { _ = unix.Close(dir) }()
		name = fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path))
	}
	result, err := use(name)
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		err = &fs.PathError{Op: call.Syscall, Path: path, Err: call.Err}
	}
	return result, err
}

// Dial connects to the stream socket at path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return With(path, func(name string) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", name) })
}

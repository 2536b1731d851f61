// Package local is the protocol of the pool's Unix socket, and its client. A connection carries one JSON request, and
// then one JSON reply, whose first byte can come with a descriptor.
package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/admin/unixpath"
	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/plug"
)

// Version is that of the protocol.
const Version = 1

// ErrNotRunning says that no pool listens on the socket.
var ErrNotRunning = errors.New("the pool is not running")

// SocketPath returns the pool's socket in a state_path.
func SocketPath(stateDir string) string { return filepath.Join(stateDir, "pool.sock") }

// Request has one of its verbs.
type Request struct {
	Version int                 `json:"version"`
	Attach  *Attach             `json:"attach,omitempty"`
	Release *api.ReleaseRequest `json:"release,omitempty"`
	// Check names a port that must be attached, open, and configured as it is stored.
	Check string `json:"check,omitempty"`
	// List asks for the ports that were attached with this Owner.
	List string `json:"list,omitempty"`
	// Ready names a network, and asks whether an attach to it could succeed now.
	Ready string `json:"ready,omitempty"`
}

// Attach is an attach, with what only a program on the same host can ask for.
type Attach struct {
	api.AttachRequest
	// Descriptor asks for a tap that is open.
	Descriptor bool `json:"descriptor,omitempty"`
	// Netns is the path of a namespace to use in place of a new one, and Device the name to give the device there.
	Netns  string `json:"netns,omitempty"`
	Device string `json:"device,omitempty"`
	Owner  string `json:"owner,omitempty"`
}

// Reply has Error, or what belongs to the request's verb.
type Reply struct {
	Error    *api.Error   `json:"error,omitempty"`
	Attached *Attached    `json:"attached,omitempty"`
	Changes  []api.Change `json:"changes,omitempty"`
	Ports    []string     `json:"ports,omitempty"`
}

// Attached describes a port that works.
type Attached struct {
	api.AttachReply
	NIC plug.NIC `json:"nic"`
	// HostDevice is the one on the bridge.
	HostDevice string `json:"host_device"`
	// Tap is set if a Descriptor was asked for. Its receiver closes it.
	Tap *os.File `json:"-"`
}

// Ask sends a request to the pool of a state_path. If ctx ends first, the pool takes back what an attach has done.
func Ask(ctx context.Context, stateDir string, req Request) (Reply, error) {
	path := SocketPath(stateDir)
	conn, err := unixpath.Dial(ctx, path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return Reply{}, fmt.Errorf("%w: nothing answers on %s; start it with 'ovsagentd pool' or 'systemctl start ovsagentd-pool'", ErrNotRunning, path)
	case errors.Is(err, fs.ErrPermission):
		return Reply{}, fmt.Errorf("%w; it is open to root only", err)
	case err != nil:
		return Reply{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	req.Version = Version
	var reply Reply
	if err = json.NewEncoder(conn).Encode(req); err == nil {
		reply, err = readReply(conn.(*net.UnixConn))
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return reply, context.Cause(ctx)
	case err != nil:
		return reply, fmt.Errorf("no answer from the pool on %s: %w; see its log", path, err)
	case reply.Error != nil:
		return reply, reply.Error
	}
	// Until it has this byte, the pool cannot know that anybody has learned of the port.
	_, _ = conn.Write([]byte{Received}) // If the pool has gone, the port stays.
	return reply, nil
}

// Received is what a client sends once it has read a reply.
const Received = 6

func readReply(conn *net.UnixConn) (reply Reply, err error) {
	first, control := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	_, controlLength, _, _, err := conn.ReadMsgUnix(first, control)
	if err != nil {
		return reply, err
	}
	var tap *os.File
	if messages, _ := unix.ParseSocketControlMessage(control[:controlLength]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			tap = os.NewFile(uintptr(fds[0]), "tap")
		}
	}
	if err = json.NewDecoder(conn).Decode(&reply); err == nil && reply.Attached != nil {
		reply.Attached.Tap = tap
	} else if tap != nil {
		_ = tap.Close()
	}
	return reply, err
}

// WriteReply is the pool's side of Ask. The reply begins with a space, which carries any descriptor.
func WriteReply(conn *net.UnixConn, reply Reply) error {
	body, err := json.Marshal(reply)
	if err != nil {
		return err
	}
	body = append([]byte{' '}, body...)
	var control []byte
	if reply.Attached != nil && reply.Attached.Tap != nil {
		control = unix.UnixRights(int(reply.Attached.Tap.Fd()))
	}
	n, _, err := conn.WriteMsgUnix(body, control, nil)
	if err == nil && n < len(body) {
		_, err = conn.Write(body[n:])
	}
	return err
}

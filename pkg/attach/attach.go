// Package attach asks this host's pool, which `ovsagentd pool` runs, for a new port with a namespace or a tap.
//
//	vm, err := attach.Client{}.OpenTap(ctx, natskv.Port{Network: "front", SecurityGroups: []string{"web"}})
//	...
//	err = attach.Client{}.Release(ctx, vm.Port.ID)
//
// Each call returns once a frame would pass. One that fails, or whose context ends, leaves nothing behind. A port's ID,
// Host, MAC and addresses may be left out; one with a MAC needs AutoIPs to get addresses. With an ID, the same call can be
// repeated and gives the same result.
package attach

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/pool/local"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// Client speaks to the pool's Unix socket, which is open to root only. It keeps no state, and is safe for concurrent use.
type Client struct {
	// StatePath is the pool's state_path. The default is /var/lib/ovsagentd.
	StatePath string
}

// Attachment is a port that works.
type Attachment struct {
	// Port is as it is stored, with what was allocated.
	Port natskv.Port
	// Netns is the path of the namespace that has Device. It is empty for a tap.
	Netns  string
	Device string
	// MTU is the one for the guest to use.
	MTU int
	// File is set by OpenTap, and is the caller's to close.
	File *os.File
}

// Error is a request's failure, as the pool gives it. Any other error means that the pool did not answer.
type Error struct {
	// Code is one of the API's: invalid, conflict, in_use, exhausted, timeout or unavailable.
	Code    string
	Message string
}

// Error implements error.
func (e *Error) Error() string { return e.Message }

// Namespace makes a port and a network namespace, whose device has the port's MAC, addresses, MTU and routes.
func (c Client) Namespace(ctx context.Context, port natskv.Port) (Attachment, error) {
	return c.attach(ctx, api.IntoNetns, port, false)
}

// Tap makes a port and a tap, for a VM that opens it by name.
func (c Client) Tap(ctx context.Context, port natskv.Port) (Attachment, error) {
	return c.attach(ctx, api.IntoTap, port, false)
}

// OpenTap makes a port and a tap that is open, with the flags IFF_TAP, IFF_NO_PI and IFF_VNET_HDR.
func (c Client) OpenTap(ctx context.Context, port natskv.Port) (Attachment, error) {
	return c.attach(ctx, api.IntoTap, port, true)
}

// Release deletes a port and takes its device back. A port that does not exist is no error.
func (c Client) Release(ctx context.Context, port string) error {
	_, err := c.ask(ctx, local.Request{Release: &api.ReleaseRequest{Port: port}})
	return err
}

func (c Client) attach(ctx context.Context, into api.Into, port natskv.Port, descriptor bool) (Attachment, error) {
	req := local.Attach{AttachRequest: api.AttachRequest{Into: into, Port: &port}, Descriptor: descriptor}
	if deadline, ok := ctx.Deadline(); ok {
		req.Timeout = new(api.Duration(max(time.Until(deadline), 0)))
	}
	reply, err := c.ask(ctx, local.Request{Attach: &req})
	if err != nil {
		return Attachment{}, err
	}
	a := reply.Attached
	return Attachment{Port: a.Port, Netns: a.Netns, Device: a.Device, MTU: a.NIC.MTU, File: a.Tap}, nil
}

func (c Client) ask(ctx context.Context, req local.Request) (local.Reply, error) {
	reply, err := local.Ask(ctx, cmp.Or(c.StatePath, "/var/lib/ovsagentd"), req)
	if e, ok := errors.AsType[*api.Error](err); ok {
		return reply, &Error{Code: string(e.Code), Message: e.Message}
	}
	return reply, err
}

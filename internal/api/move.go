package api

import (
	"context"
	"errors"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// MoveRequest migrates Port to Host, as natskv.Publisher.Move does.
type MoveRequest struct {
	Port string `json:"port"`
	Host string `json:"host"`
	// Wait holds the reply back until the guest has arrived and the move is complete, and not just until Host is ready.
	Wait bool `json:"wait,omitempty"`
	// Resume only goes on with a move that has begun.
	Resume  bool      `json:"resume,omitempty"`
	Timeout *Duration `json:"timeout,omitempty"`
}

// MoveReply has the port as it is stored. It has no migrating_to once the move is over.
type MoveReply struct {
	Port     natskv.Port `json:"port"`
	Warnings []Fault     `json:"warnings,omitempty"`
}

// Move implements Cloud. It looks at least once, however short the timeout.
func (s *Store) Move(ctx context.Context, req MoveRequest) (MoveReply, error) {
	const example = `is required, as in {"port": "web-1", "host": "h2"}`
	switch {
	case req.Port == "":
		return MoveReply{}, refusef("port", example)
	case req.Host == "":
		return MoveReply{}, refusef("host", example)
	}
	var moved natskv.Moved
	err := s.writing(ctx, false, func(ctx context.Context) (err error) {
		options := natskv.MoveOptions{Wait: req.Wait, Resume: req.Resume, Timeout: max(req.Timeout.orDefault(), time.Nanosecond)}
		moved, err = s.publisher.Move(ctx, req.Port, req.Host, options)
		return err
	})
	if invalid, ok := errors.AsType[*natskv.ValidationError](err); ok {
		return MoveReply{}, refuse(moveFaults(invalid.Fields)...)
	}
	return MoveReply{moved.Port, moveFaults(moved.Warnings)}, classify(err)
}

// moveFaults places remarks on the moved port in the request, which has no resources.
func moveFaults(remarks []natskv.FieldError) (faults []Fault) {
	for _, r := range remarks {
		faults = append(faults, Fault{Field: "port", Kind: r.Kind, ID: r.ID, Cause: r.Field + ": " + r.Cause})
	}
	return faults
}

// Move implements Cloud, for a timeout of any length.
func (c Client) Move(ctx context.Context, req MoveRequest) (MoveReply, error) {
	left := req.Timeout.orDefault()
	for end := time.Now().Add(left); ; left = max(time.Until(end), 0) {
		req.Timeout = new(Duration(min(left, waitSlice)))
		reply, err := call[MoveReply](ctx, c.Conn, "move", req, req.Timeout)
		if !HasCode(err, Timeout) || left <= waitSlice {
			return reply, err
		}
		req.Resume = true
	}
}

func (f fallback) Move(ctx context.Context, req MoveRequest) (MoveReply, error) {
	return either(ctx, f, Cloud.Move, req)
}

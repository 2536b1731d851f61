// Package api is the cloud's request interface: its messages, the NATS service that answers them, and a client of that
// service. The commands make the same requests, so they work with or without access to the store. docs/reference/api.md
// is the reference.
package api

import (
	"context"
	"fmt"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

//go:generate go test . -run JSONSchema -update

// Cloud answers requests. Each is safe to repeat. A failure of the request itself is an *Error.
type Cloud interface {
	Apply(context.Context, ApplyRequest) (ApplyReply, error)
	Delete(context.Context, DeleteRequest) (DeleteReply, error)
	Get(context.Context, GetRequest) (View, error)
	Wait(context.Context, WaitRequest) (WaitReply, error)
	Move(context.Context, MoveRequest) (MoveReply, error)
	Watch(context.Context, WatchRequest) (WatchReply, error)
}

// subjectPrefix is followed by the verb.
const subjectPrefix = "ovsagentd.v1."

// ApplyRequest creates or replaces resources.
type ApplyRequest struct {
	Resources *natskv.Resources `json:"resources"`
	DryRun    bool              `json:"dry_run,omitempty"`
	// Wait holds the reply back until the ports that the change reaches are up, for at most Timeout.
	Wait    bool      `json:"wait,omitempty"`
	Timeout *Duration `json:"timeout,omitempty"`
	// Prune is a selector. The stored resources that it matches and Resources lacks are deleted.
	Prune string `json:"prune,omitempty"`
	// KeepPlacement leaves host and migrating_to of the ports that exist as they are stored.
	KeepPlacement bool `json:"keep_placement,omitempty"`
	// Diff asks for the Fields of each change.
	Diff     bool `json:"diff,omitempty"`
	Takeover bool `json:"takeover,omitempty"`
}

// ApplyReply is the outcome of an apply.
type ApplyReply struct {
	Changes []Change `json:"changes"`
	// Resources has them as they are stored, with what was allocated.
	Resources natskv.Resources `json:"resources"`
	Warnings  []Fault          `json:"warnings,omitempty"`
	// PortStates has the ports that were waited for.
	PortStates []natskv.PortState `json:"port_states,omitzero"`
}

// Change is what happened to one resource.
type Change struct {
	natskv.Change
	Fields []resource.Difference `json:"fields,omitempty"`
}

// DeleteRequest removes the resources of one Kind that IDs names, or those of any kinds in Refs.
type DeleteRequest struct {
	Kind   string       `json:"kind,omitempty"`
	IDs    []string     `json:"ids,omitempty"`
	Refs   []natskv.Ref `json:"refs,omitzero"`
	DryRun bool         `json:"dry_run,omitempty"`
}

// DeleteReply is the outcome of a delete.
type DeleteReply struct {
	Changes []Change `json:"changes"`
}

// GetRequest selects part of the cloud. Its zero value selects all of it.
type GetRequest struct {
	Kind string   `json:"kind,omitempty"`
	IDs  []string `json:"ids,omitempty"`
	// Selector, On and Network keep only what has those labels, is on that host, and is on that network.
	Selector string `json:"selector,omitempty"`
	On       string `json:"on,omitempty"`
	Network  string `json:"network,omitempty"`
	// NoStatus leaves out port states and agents, unless Kind asks for them.
	NoStatus bool `json:"no_status,omitempty"`
	// Unverified lists a store even if it is missing or has lost resources. Such a view is no backup.
	Unverified bool `json:"unverified,omitempty"`
}

// View is what get prints. Apply reads it too, and ignores the status.
type View struct {
	natskv.Resources
	PortStates []natskv.PortState `json:"port_states,omitzero"`
	Agents     []natskv.Agent     `json:"agents,omitzero"`
	// Tunnels is there only if the request names that kind.
	Tunnels []natskv.Tunnel `json:"tunnels,omitzero"`
	// Unreadable has the stored resources that are left out because they cannot be decoded.
	Unreadable []Fault `json:"unreadable,omitempty"`
}

// WaitRequest waits until Ports are up, and those that an apply of AffectedBy would wait for.
type WaitRequest struct {
	Ports      []string     `json:"ports,omitempty"`
	AffectedBy []natskv.Ref `json:"affected_by,omitzero"`
	Timeout    *Duration    `json:"timeout,omitempty"`
}

// WaitReply has the ports as they were seen up.
type WaitReply struct {
	PortStates []natskv.PortState `json:"port_states"`
}

// WatchRequest is a get that is answered once its view is not the one that Cursor stands for, or after Timeout.
type WatchRequest struct {
	GetRequest
	Cursor  string    `json:"cursor,omitempty"`
	Timeout *Duration `json:"timeout,omitempty"`
}

// WatchReply has no View if nothing has changed.
type WatchReply struct {
	Cursor string `json:"cursor"`
	View   *View  `json:"view,omitempty"`
}

// DefaultTimeout is that of a request which gives none.
const DefaultTimeout = 30 * time.Second

// Duration is a time that is written as "30s" or "1m30s".
type Duration time.Duration

func (d *Duration) orDefault() time.Duration {
	if d == nil {
		return DefaultTimeout
	}
	return time.Duration(*d)
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	if err != nil || parsed < 0 {
		return fmt.Errorf(`%.40q is not a time such as "500ms", "30s" or "2m"`, text)
	}
	*d = Duration(parsed)
	return nil
}

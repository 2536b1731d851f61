package natskv

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

var errPending = errors.New("natskv: not built yet")

type PublisherOptions struct{ Replicas int }
type Publisher struct{}
type ApplyOptions struct {
	DryRun      bool
	Takeover    bool           // after writing, tell hosts that follow a lost store to follow this one
	IfRevisions map[Ref]uint64 // optional compare-and-swap
}
type DeleteOptions struct{ DryRun bool }
type Action string

const (
	Created   Action = "created"
	Updated   Action = "updated"
	Unchanged Action = "unchanged"
	Deleted   Action = "deleted"
	Absent    Action = "absent" // Delete of something that is not stored; not an error
)

type Change struct {
	Ref
	Action Action `json:"action"`
}
type Listing struct {
	Resources
	Revisions  map[Ref]uint64 `json:"-"`
	Unreadable map[Ref]error  `json:"-"`
}
type PortState struct {
	ID       string          `json:"id"`
	Host     string          `json:"host"`
	State    transport.State `json:"state"`
	Reason   string          `json:"reason"`
	Plugged  bool            `json:"plugged"`
	Current  bool            `json:"current"`
	Revision uint64          `json:"revision"`
	Since    time.Time       `json:"since,omitzero"`
}

func (s PortState) String() string { return s.ID }

type Agent struct {
	Host     string     `json:"host"`
	Alive    bool       `json:"alive"`
	LastSeen time.Time  `json:"last_seen"`
	Version  string     `json:"version"`
	TunnelIP netip.Addr `json:"tunnel_ip,omitzero"`
	SwitchUp bool       `json:"switch_up"`
	Synced   bool       `json:"synced"`
	PortsUp  int        `json:"ports_up"`
	Fresh    bool       `json:"fresh"`
	Problem  string     `json:"problem,omitempty"`
	Store    string     `json:"store"`
}

func NewPublisher(nc *nats.Conn, opts PublisherOptions) *Publisher { return &Publisher{} }
func (p *Publisher) Init(ctx context.Context) error                { return errPending }
func (p *Publisher) Apply(ctx context.Context, r Resources, opts ApplyOptions) ([]Change, error) {
	return nil, errPending
}
func (p *Publisher) Delete(ctx context.Context, refs []Ref, opts DeleteOptions) ([]Change, error) {
	return nil, errPending
}

// Get fails with ErrNotFound.
func (p *Publisher) Get(ctx context.Context, refs ...Ref) (Listing, error) {
	return Listing{}, errPending
}

// List with no kinds lists all.
func (p *Publisher) List(ctx context.Context, kinds ...Kind) (Listing, error) {
	return Listing{}, errPending
}

// PortStates with no ids lists all.
func (p *Publisher) PortStates(ctx context.Context, ids ...string) ([]PortState, error) {
	return nil, errPending
}
func (p *Publisher) Agents(ctx context.Context) ([]Agent, error) { return nil, errPending }

// Wait returns *NotUpError when ctx ends first.
func (p *Publisher) Wait(ctx context.Context, ids ...string) error { return errPending }

type Options struct {
	Host       string
	TunnelIP   netip.Addr
	StateDir   string
	AdoptStore bool
	Version    string
	Log        zerolog.Logger
}
type Health struct {
	Connected   bool
	Fresh       bool
	Since       time.Time
	Reason      string
	Store       string
	Undecodable int
}
type Transport struct{}

func New(nc *nats.Conn, opts Options) (*Transport, error) { return nil, errPending }
func (t *Transport) Run(ctx context.Context) error        { return errPending }
func (t *Transport) Health() Health                       { return Health{} }
func (t *Transport) Watch(ctx context.Context, s transport.Scope, deliver func(transport.Update)) error {
	return errPending
}
func (t *Transport) Report(ctx context.Context, s transport.Status) ([]string, error) {
	return nil, errPending
}

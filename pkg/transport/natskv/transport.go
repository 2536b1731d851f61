package natskv

import (
	"context"
	"net/netip"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/client"
)

// Options configures a Transport.
type Options struct {
	// Host is the name that ports are bound to. It may have dots.
	Host string
	// TunnelIP is where other hosts send this host's tunnelled frames. It is invalid if the host has no tunnels.
	TunnelIP netip.Addr
	// StateDir is where the host remembers which store it follows, the keys that it has read from it and the addresses of
	// its peers. If empty, it remembers only while it runs.
	StateDir string
	// AdoptStore makes the host follow the first store that it finds, even if it followed another before or
	// the store has lost data.
	AdoptStore bool
	// Replicas is as in PublisherOptions, for a host that finds no store and creates it.
	Replicas int
	// Version is the agent's, for its heartbeats.
	Version string
	// Log receives changes of health and undecodable records. Its zero value discards them.
	Log zerolog.Logger
	// PhysicalNetworks are those that the host has a bridge on, so that it serves its own ports' floating IPs there.
	PhysicalNetworks []string
}

// Health says how far a Transport's records can be trusted.
type Health struct {
	Connected bool
	// Fresh says that the host has read the store and is receiving its changes.
	Fresh bool
	// Since is when Fresh last changed.
	Since time.Time
	// Reason says why the host is not fresh.
	Reason string
	// Store is the id of the store that the host follows, or empty before it has found one.
	Store string
	// Undecodable counts the watched records whose latest value cannot be used.
	Undecodable int
}

// Transport is one host's connection to the store. It delivers nothing until Run is called.
type Transport struct {
	client *client.Client
}

var _ transport.Transport = (*Transport)(nil)

// New returns a Transport that uses nc, which need not be connected yet and should reconnect for ever.
func New(nc *nats.Conn, opts Options) (*Transport, error) {
	c, err := client.New(nc, catalog(), client.Options(opts))
	if err != nil {
		return nil, err
	}
	return &Transport{c}, nil
}

// Run follows the store and sends heartbeats until ctx ends, and then returns nil. No failure of NATS ends it.
func (t *Transport) Run(ctx context.Context) error { return t.client.Run(ctx) }

// Watch implements transport.Transport.
func (t *Transport) Watch(s transport.Scope, deliver func(transport.Update)) (stop func()) {
	return t.client.Watch(s, deliver)
}

// Report implements transport.Transport. It never asks for a retry of some ports only. The state of a trunk is that
// of its ports, so Status.Trunks is not stored.
func (t *Transport) Report(ctx context.Context, s transport.Status) (retry []string, err error) {
	return t.client.Report(ctx, s)
}

// Health returns the Transport's condition. It contacts nothing.
func (t *Transport) Health() Health { return Health(t.client.Health()) }

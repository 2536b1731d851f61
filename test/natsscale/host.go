package main

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// host watches what an agent would: its bindings, their ports, and all that those name.
type host struct {
	*natskv.Transport
	link *link
	// spawn starts watching a scope.
	spawn func(transport.Scope)

	mu sync.Mutex
	// answered says, for each watched scope, whether its snapshot has come.
	answered map[transport.Scope]bool
	up       map[string]bool
	expected map[string]chan time.Time
}

// startHost returns a host whose link is still cut.
func startHost(ctx context.Context, wg *sync.WaitGroup, i int, urls []string, stateDir string) (*host, error) {
	h := &host{link: &link{down: true}, answered: map[transport.Scope]bool{}, up: map[string]bool{}, expected: map[string]chan time.Time{}}
	nc, err := natsembed.Connect(natsembed.Options{URLs: urls, KeepTrying: true, Dialer: h.link})
	if err != nil {
		return nil, err
	}
	if h.Transport, err = natskv.New(nc, natskv.Options{Host: hostName(i), TunnelIP: address(100, i+1), StateDir: stateDir}); err != nil {
		nc.Close()
		return nil, err
	}
	// Run ends only with ctx, and returns nil.
	wg.Go(func() {
		defer nc.Close()
		_ = h.Run(ctx)
	})
	h.spawn = func(s transport.Scope) {
		wg.Go(func() { h.Watch(s, func(u transport.Update) { h.deliver(s, u) }) }) // deliver must not call Watch.
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.need(transport.HostScope, "")
	return h, nil
}

func (h *host) need(kind transport.ScopeKind, id string) {
	s := transport.Scope{Kind: kind, ID: id}
	if _, watched := h.answered[s]; !watched {
		h.answered[s] = false
		h.spawn(s)
	}
}

func (h *host) deliver(s transport.Scope, u transport.Update) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.answered[s] = true
	for _, record := range u.Put {
		switch r := record.(type) {
		case transport.Binding:
			h.need(transport.PortScope, r.Port)
			h.need(transport.TrunkScope, r.Port)
		case transport.Port:
			h.deliverPort(r)
		case transport.Group:
			for _, rule := range r.Rules {
				if rule.RemoteGroup != "" {
					h.need(transport.MembersScope, rule.RemoteGroup)
				}
			}
		}
	}
}

func (h *host) deliverPort(p transport.Port) {
	if arrived := h.expected[p.ID]; arrived != nil && p.AdminUp != h.up[p.ID] {
		arrived <- time.Now()
		delete(h.expected, p.ID)
	}
	h.up[p.ID] = p.AdminUp
	h.need(transport.NetworkScope, p.Network)
	h.need(transport.EndpointsScope, p.Network)
	for _, g := range p.Groups {
		h.need(transport.GroupScope, g)
	}
}

// complete reports whether the host has that many ports, and every scope has answered.
func (h *host) complete(ports int) bool {
	fresh := h.Health().Fresh
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, answered := range h.answered {
		if !answered {
			return false
		}
	}
	return fresh && len(h.up) == ports
}

// reportPorts says that every port is up.
func (h *host) reportPorts(ctx context.Context) error {
	h.mu.Lock()
	s := transport.Status{Host: transport.HostStatus{SwitchUp: true, Synced: true, PortsUp: len(h.up)}}
	for id := range h.up {
		s.Ports = append(s.Ports, transport.PortStatus{ID: id, State: transport.Up})
	}
	h.mu.Unlock()
	return until(ctx, func() bool {
		_, err := h.Report(ctx, s)
		return err == nil
	})
}

// expectToggle returns the admin state that the port does not have, and a channel for when it gets it.
func (h *host) expectToggle(port string) (up bool, arrived <-chan time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.expected[port] = make(chan time.Time, 1)
	return !h.up[port], h.expected[port]
}

// link dials a host's connections, counts what they receive, and can be cut.
type link struct {
	received atomic.Int64

	mu   sync.Mutex
	conn net.Conn
	down bool
}

// Dial implements nats.CustomDialer.
func (l *link) Dial(network, address string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		return nil, errors.New("the link is cut")
	}
	conn, err := (&net.Dialer{Timeout: 2 * time.Second}).Dial(network, address)
	if err != nil {
		return nil, err
	}
	l.conn = conn
	return countedConn{conn, &l.received}, nil
}

func (l *link) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down = true; l.conn != nil {
		_ = l.conn.Close() // It may be closed already.
	}
}

func (l *link) restore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.down = false
}

type countedConn struct {
	net.Conn
	received *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(int64(n))
	return n, err
}

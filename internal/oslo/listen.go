package oslo

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
)

// Method handles one call or cast. args is the JSON object of keyword arguments, not yet checked for syntax; the
// method may keep it. The result goes to the caller, if there is one.
//
// A client runs one method at a time, in the order in which the broker sent the messages, across all its listeners.
// A method may use the client, but holds up later messages until it returns. ctx ends with the connection.
type Method func(ctx context.Context, args json.RawMessage) (result any, err error)

// Handle makes a Method that has no result from a function with typed arguments.
func Handle[Args any](f func(context.Context, Args) error) Method {
	return func(ctx context.Context, raw json.RawMessage) (any, error) {
		var args Args
		if err := json.Unmarshal(raw, &args); err != nil {
			return nil, &RemoteError{Class: "TypeError", Module: "builtins", Message: "bad arguments: " + err.Error()}
		}
		return nil, f(ctx, args)
	}
}

// Endpoint is a set of methods at one version. It serves requests of the same major and no greater minor version.
type Endpoint struct {
	Namespace string
	Version   string // empty is 1.0
	Methods   map[string]Method
}

// Listener is a subscription to one topic.
type Listener struct {
	client        *Client
	topic, server string
	endpoints     []Endpoint
	bound, closed chan struct{}
	markBound     func()
	markClosed    func()
}

// Listen serves what is sent to topic: to any one of its servers, to this server, or to all by fanout.
// It does not block, and may be called before or during Run. A client has one listener per topic.
func (c *Client) Listen(topic, server string, endpoints ...Endpoint) (*Listener, error) {
	if topic == "" || server == "" || len(topic) > maxTopicBytes || len(topic)+1+len(server) > maxNameBytes {
		return nil, fmt.Errorf("listen on %q as %q: the topic must have 1 to %d bytes, and with the server fewer than %d",
			topic, server, maxTopicBytes, maxNameBytes)
	}
	l := &Listener{
		client: c, topic: topic, server: server, endpoints: slices.Clone(endpoints),
		bound: make(chan struct{}), closed: make(chan struct{}),
	}
	l.markBound = sync.OnceFunc(func() { close(l.bound) })
	l.markClosed = sync.OnceFunc(func() { close(l.closed) })
	if c.cfg.Ping {
		pong := func(context.Context, json.RawMessage) (any, error) { return "pong", nil }
		l.endpoints = append(l.endpoints, Endpoint{Methods: map[string]Method{"oslo_rpc_server_ping": pong}})
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.ContainsFunc(c.listeners, func(other *Listener) bool { return other.topic == topic }) {
		return nil, fmt.Errorf("listen on %q: the topic already has a listener", topic)
	}
	c.listeners = append(c.listeners, l)
	signal(c.relisten)
	return l, nil
}

// Bound is closed once the listener's queues are first bound and consumed. From then on, whatever is sent to the
// topic either arrives or is followed by a signal on Client.Gaps.
func (l *Listener) Bound() <-chan struct{} { return l.bound }

// Wait waits for Bound.
func (l *Listener) Wait(ctx context.Context) error {
	var err error
	select {
	case <-l.bound:
		return nil
	case <-l.closed:
		err = ErrClosed
	case <-l.client.stopped:
		err = ErrClosed
	case <-ctx.Done():
		err = expired(ctx)
		if obstacle := l.client.Health().Err; obstacle != nil {
			err = fmt.Errorf("%w: %w", err, obstacle)
		}
	}
	return fmt.Errorf("listen on %q: %w", l.topic, err)
}

// Close ends the subscription and has its fanout queue removed. It does not wait for a method that is running.
func (l *Listener) Close() {
	l.markClosed()
	c := l.client
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listeners = slices.DeleteFunc(c.listeners, func(other *Listener) bool { return other == l })
	signal(c.relisten)
}

func (c *Client) currentListeners() []*Listener {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.listeners)
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

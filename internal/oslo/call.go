package oslo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// Target says where a request goes.
type Target struct {
	Topic     string
	Server    string // empty for any one server of the topic
	Fanout    bool   // to every server of the topic; casts only
	Namespace string
	Version   string        // the version that the method needs; empty is 1.0
	Timeout   time.Duration // zero is Config.Timeout
}

// Call runs method on a server, as an administrator, and decodes its result into result unless that is nil.
// args is nil or a value that encodes as a JSON object of keyword arguments.
//
// Until the timeout, Call waits for a connection and for some server to have declared the topic. A request that may
// have reached a server is never sent again. Errors wrap ErrTimeout, ErrDisconnected, ErrClosed, a *RemoteError or
// ctx's error, as fits; a nil error always means that the server answered.
func (c *Client) Call(ctx context.Context, to Target, method string, args, result any) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(to.Timeout, c.cfg.Timeout))
	defer cancel()
	raw, err := c.call(ctx, to, method, args)
	if err == nil && result != nil {
		if err = json.Unmarshal(raw, result); err != nil {
			err = fmt.Errorf("decode the result: %w", err)
		}
	}
	if err != nil {
		return fmt.Errorf("call %s on %s: %w", method, to.Topic, err)
	}
	return nil
}

func (c *Client) call(ctx context.Context, to Target, method string, args any) (json.RawMessage, error) {
	if to.Fanout {
		return nil, errors.New("a fanout cannot be called; use Cast")
	}
	req, err := newRequest(to, method, args)
	if err != nil {
		return nil, err
	}
	for pauses := newBackOff(); ; {
		s, err := c.awaitSession(ctx)
		if err != nil {
			return nil, err
		}
		raw, err := s.call(ctx, to, req)
		if !errors.Is(err, errUnroutable) {
			return raw, err
		}
		// No server saw it. This is usual after a broker's restart, while the servers are still reconnecting.
		if !sleep(ctx, pauses.NextBackOff()) {
			return nil, fmt.Errorf("%w: %w", expired(ctx), err)
		}
	}
}

// Cast sends a request that has no reply, and waits until the broker has taken it.
func (c *Client) Cast(ctx context.Context, to Target, method string, args any) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(to.Timeout, c.cfg.Timeout))
	defer cancel()
	if err := c.cast(ctx, to, method, args); err != nil {
		return fmt.Errorf("cast %s on %s: %w", method, to.Topic, err)
	}
	return nil
}

func (c *Client) cast(ctx context.Context, to Target, method string, args any) error {
	req, err := newRequest(to, method, args)
	if err != nil {
		return err
	}
	s, err := c.awaitSession(ctx)
	if err != nil {
		return err
	}
	return s.cast(ctx, to, req)
}

// routingKey is the key of a request that is no fanout.
func (t Target) routingKey() string {
	if t.Server == "" {
		return t.Topic
	}
	return t.Topic + "." + t.Server
}

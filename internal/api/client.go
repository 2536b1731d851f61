package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
)

const (
	// attempts is how often a request is sent that no instance answers.
	attempts   = 3
	retryPause = 200 * time.Millisecond
	// waitSlice is the longest that one request waits. An instance that dies with it then costs little time.
	waitSlice = 10 * time.Second
)

// Client is the Cloud that asks the service. It needs only to publish to ovsagentd.v1.> and to receive replies.
type Client struct{ Conn *nats.Conn }

// Apply implements Cloud.
func (c Client) Apply(ctx context.Context, req ApplyRequest) (ApplyReply, error) {
	return call[ApplyReply](ctx, c.Conn, "apply", req, req.Timeout)
}

// Delete implements Cloud.
func (c Client) Delete(ctx context.Context, req DeleteRequest) (DeleteReply, error) {
	return call[DeleteReply](ctx, c.Conn, "delete", req, nil)
}

// Get implements Cloud.
func (c Client) Get(ctx context.Context, req GetRequest) (View, error) {
	return call[View](ctx, c.Conn, "get", req, nil)
}

// Wait implements Cloud, for a timeout of any length.
func (c Client) Wait(ctx context.Context, req WaitRequest) (WaitReply, error) {
	whole := req.Timeout.orDefault()
	for left, end := whole, time.Now().Add(whole); ; left = max(time.Until(end), 0) {
		req.Timeout = new(Duration(min(left, waitSlice)))
		reply, err := call[WaitReply](ctx, c.Conn, "wait", req, req.Timeout)
		if !HasCode(err, Timeout) {
			return reply, err
		}
		if e := asError(err); left <= waitSlice {
			e.Message = strings.Replace(e.Message, "after "+req.Timeout.orDefault().String(), "after "+whole.String(), 1)
			return reply, e
		}
	}
}

// Watch implements Cloud. It may return before the timeout with nothing changed.
func (c Client) Watch(ctx context.Context, req WatchRequest) (WatchReply, error) {
	req.Timeout = new(Duration(min(req.Timeout.orDefault(), waitSlice)))
	return call[WatchReply](ctx, c.Conn, "watch", req, req.Timeout)
}

// call sends a request, and again if its instance has gone or cannot take it.
func call[Reply, Request any](ctx context.Context, nc *nats.Conn, verb string, req Request, timeout *Duration) (reply Reply, err error) {
	msg := &nats.Msg{Subject: subjectPrefix + verb, Header: nats.Header{partsHeader: {"yes"}}}
	if msg.Data, err = json.Marshal(req); err != nil {
		return reply, err
	}
	for attempt := 1; ; attempt++ {
		body, err := exchange(ctx, nc, msg, timeout.orDefault()+2*storeTime)
		switch e, answered := errors.AsType[*Error](err); {
		case err == nil:
			return reply, json.Unmarshal(body, &reply)
		case errors.Is(err, nats.ErrMaxPayload):
			return reply, refusef("", "has %d bytes, and the NATS server's max_payload allows %d; split it", len(msg.Data), nc.MaxPayload())
		case attempt < attempts && ctx.Err() == nil && (!answered || e.Retry):
			pause(ctx, retryPause)
		case ctx.Err() != nil:
			return reply, classify(context.Cause(ctx))
		case answered:
			return reply, e
		default:
			return reply, &Error{Code: Unavailable, Message: fmt.Sprintf("no answer on %s: %v; check that 'ovsagentd api' is running", msg.Subject, err)}
		}
	}
}

// exchange returns the body of a reply, joined from its parts, or the *Error that it holds.
func exchange(ctx context.Context, nc *nats.Conn, msg *nats.Msg, patience time.Duration) (body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	msg.Reply = nc.NewInbox()
	sub, err := nc.SubscribeSync(msg.Reply)
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }() // It fails only if the connection is gone.
	if err := nc.PublishMsg(msg); err != nil {
		return nil, err
	}
	for {
		part, err := sub.NextMsgWithContext(ctx)
		if err != nil {
			return nil, err
		}
		body = append(body, part.Data...)
		if follow := part.Header.Get(partsHeader); follow != "" && follow != "0" {
			continue
		}
		if part.Header.Get(micro.ErrorCodeHeader) == "" {
			return body, nil
		}
		var failure errorReply
		if err := json.Unmarshal(body, &failure); err != nil || failure.Error == nil {
			return nil, fmt.Errorf("the reply is an error of another form: %.200q", part.Header.Get(micro.ErrorHeader))
		}
		return nil, failure.Error
	}
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

package api

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"
)

// fallback asks the store until the server denies that, and from then on the service. The server says what a user may do
// only by refusing it, and asking first would cost every other user a round trip.
type fallback struct {
	store  *Store
	client Client
	// Each ends, with the server's refusal as its cause, when that way turns out to be closed.
	storeAllowed, serviceAllowed context.Context //nolint:containedctx // They are signals, and belong to no call.
}

// WithFallback returns a Cloud that uses the service if the user of nc has no permission for what store asks. It replaces
// the error handler of nc, which must be store's connection.
func WithFallback(nc *nats.Conn, store *Store) Cloud {
	storeAllowed, denyStore := context.WithCancelCause(context.Background())
	serviceAllowed, denyService := context.WithCancelCause(context.Background())
	nc.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
		if !errors.Is(err, nats.ErrPermissionViolation) {
			return
		}
		denyStore(err)
		if text := err.Error(); strings.Contains(text, `"`+subjectPrefix) || strings.Contains(text, "Subscription") {
			denyService(err)
		}
	})
	return fallback{store, Client{nc}, storeAllowed, serviceAllowed}
}

func (f fallback) Apply(ctx context.Context, req ApplyRequest) (ApplyReply, error) {
	return either(ctx, f, Cloud.Apply, req)
}

func (f fallback) Delete(ctx context.Context, req DeleteRequest) (DeleteReply, error) {
	return either(ctx, f, Cloud.Delete, req)
}

func (f fallback) Get(ctx context.Context, req GetRequest) (View, error) {
	return either(ctx, f, Cloud.Get, req)
}

func (f fallback) Wait(ctx context.Context, req WaitRequest) (WaitReply, error) {
	return either(ctx, f, Cloud.Wait, req)
}

func (f fallback) Watch(ctx context.Context, req WatchRequest) (WatchReply, error) {
	return either(ctx, f, Cloud.Watch, req)
}

func either[Request, Reply any](ctx context.Context, f fallback, ask func(Cloud, context.Context, Request) (Reply, error), req Request) (reply Reply, err error) {
	try := func(cloud Cloud, allowed context.Context) (denied bool) {
		if allowed.Err() != nil {
			return true
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(allowed, cancel)()
		reply, err = ask(cloud, ctx, req)
		return err != nil && allowed.Err() != nil
	}
	if try(f.store, f.storeAllowed) && try(f.client, f.serviceAllowed) {
		return reply, &Error{Code: Unavailable, Message: fmt.Sprintf("this NATS user may use neither the store nor the API: %v; %v",
			context.Cause(f.storeAllowed), context.Cause(f.serviceAllowed))}
	}
	return reply, err
}

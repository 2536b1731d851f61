package pool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/pool/local"
)

const (
	maxRequestBytes = 1 << 20
	// clientPatience is how long a client gets to send its request, and to take the reply.
	clientPatience = 10 * time.Second
)

// Serve answers on the pool's socket until ctx ends, and closes it. A release of a port that is not here goes to elsewhere.
func (p *Pool) Serve(ctx context.Context, l net.Listener, elsewhere api.Pool) {
	var serving sync.WaitGroup
	defer serving.Wait()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	for ctx.Err() == nil {
		if conn, err := l.Accept(); err == nil {
			serving.Go(func() { p.serve(ctx, conn.(*net.UnixConn), elsewhere) })
		} else if ctx.Err() == nil {
			p.log.Warn().Err(err).Msg("cannot accept a request")
			pause(ctx, retryInterval)
		}
	}
}

func (p *Pool) serve(ctx context.Context, conn *net.UnixConn, elsewhere api.Pool) {
	defer conn.Close()
	var req local.Request
	decoder := json.NewDecoder(io.LimitReader(conn, maxRequestBytes))
	decoder.DisallowUnknownFields()
	_ = conn.SetReadDeadline(time.Now().Add(clientPatience)) // Deadlines fail only on a closed connection.
	if err := decoder.Decode(&req); err != nil {
		_ = local.WriteReply(conn, local.Reply{Error: failure(api.Invalid, "request: %v", err)})
		return
	}
	_ = conn.SetReadDeadline(time.Time{})

	// A client that hangs up cancels its request.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	hungUp := make(chan bool, 1)
	go func() {
		defer cancel()
		rest, err := io.ReadAll(io.LimitReader(conn, maxRequestBytes))
		hungUp <- !slices.Contains(rest, local.Received) && !errors.Is(err, os.ErrDeadlineExceeded)
	}()
	var (
		reply local.Reply
		isNew bool
	)
	if req.Release != nil && req.Release.Check() == nil && !p.Has(req.Release.Port) {
		released, err := elsewhere.Release(ctx, *req.Release)
		reply = replyOf(local.Reply{Changes: released.Changes}, err)
	} else {
		reply, isNew = p.answer(ctx, req)
	}
	_ = conn.SetDeadline(time.Now().Add(clientPatience))
	_ = local.WriteReply(conn, reply) // Then the client has hung up.
	if reply.Attached != nil && reply.Attached.Tap != nil {
		_ = reply.Attached.Tap.Close()
	}
	if <-hungUp && isNew {
		if _, err := p.release(context.WithoutCancel(ctx), reply.Attached.Port.ID); err != nil {
			p.log.Warn().Err(err).Msg("cannot release the port of a client that has gone")
		}
	}
}

func replyOf(reply local.Reply, err error) local.Reply {
	if err != nil {
		return local.Reply{Error: api.PoolError(err)}
	}
	return reply
}

// Ask is local.Ask for the process that has the pool.
func (p *Pool) Ask(ctx context.Context, req local.Request) (local.Reply, error) {
	req.Version = local.Version
	reply, _ := p.answer(ctx, req)
	if reply.Error != nil {
		return reply, reply.Error
	}
	return reply, nil
}

// answer also reports whether it has made a port.
func (p *Pool) answer(ctx context.Context, req local.Request) (_ local.Reply, isNew bool) {
	switch {
	case req.Version != local.Version:
		return replyOf(local.Reply{}, fmt.Errorf("the pool speaks version %d, and the request is of %d; restart the pool", local.Version, req.Version)), false
	case req.Attach != nil:
		attached, isNew, err := p.attach(ctx, *req.Attach)
		return replyOf(local.Reply{Attached: &attached}, err), isNew
	case req.Release != nil:
		released, err := p.Release(ctx, *req.Release)
		return replyOf(local.Reply{Changes: released.Changes}, err), false
	case req.Check != "":
		return replyOf(local.Reply{}, p.Check(ctx, req.Check)), false
	case req.Ready != "":
		return replyOf(local.Reply{}, p.ready(ctx, req.Ready)), false
	case req.List != "":
		return local.Reply{Ports: p.List(req.List)}, false
	}
	return local.Reply{Error: failure(api.Invalid, "request: has no verb")}, false
}

package cni

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/daemon"
	"github.com/ovsagentd/ovsagentd/internal/pool"
	"github.com/ovsagentd/ovsagentd/internal/pool/local"
)

type asker func(context.Context, local.Request) (local.Reply, error)

// connection reaches the host's pool. If none is running, this process is the pool for as long as it lives, with no warm
// devices; other runs of the plugin then wait their turn.
type connection struct {
	cfg  *config.Config
	own  *pool.Pool
	nats *nats.Conn
}

func (c *connection) ask(ctx context.Context, req local.Request) (local.Reply, error) {
	for c.own == nil {
		reply, err := local.Ask(ctx, c.cfg.StatePath, req)
		if !errors.Is(err, local.ErrNotRunning) {
			return reply, err
		}
		c.own, c.nats, err = daemon.OpenPool(ctx, c.cfg, pool.Size{MTU: pool.DefaultMTU}, zerolog.Nop())
		if err == nil {
			break
		} else if !errors.Is(err, pool.ErrInUse) {
			return reply, err
		}
		select {
		case <-ctx.Done():
			return reply, fmt.Errorf("%w, and does not answer on %s", err, local.SocketPath(c.cfg.StatePath))
		case <-time.After(25 * time.Millisecond):
		}
	}
	return c.own.Ask(ctx, req)
}

func (c *connection) close(ctx context.Context) {
	if c.own != nil {
		_ = c.own.Tidy(ctx) // What it leaves is for the next run.
		c.own.Close()
		c.nats.Close()
	}
}

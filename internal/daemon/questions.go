package daemon

import (
	"context"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/ask"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// questions returns the answers that this host gives to other machines.
func questions(agent *reconcile.Agent, status admin.StatusFunc) *ask.Server {
	s := new(ask.Server)
	admin.AskStatus.Answer(s, func(ctx context.Context, _ struct{}) (admin.Status, error) { return status(ctx) })
	admin.AskTrace.Answer(s, agent.TracePart)
	admin.AskProbe.Answer(s, func(ctx context.Context, p admin.Probe) (transport.Tunnel, error) {
		return agent.ProbeTunnel(ctx, p.Address, p.Type)
	})
	admin.AskConnections.Answer(s, agent.Connections)
	admin.AskConfirmation.Answer(s, agent.ConfirmConnections)
	return s
}

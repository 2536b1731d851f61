package daemon

import (
	"context"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/ask"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

// questions returns the answers that this host gives to other machines.
func questions(agent *reconcile.Agent, status admin.StatusFunc) *ask.Server {
	s := new(ask.Server)
	admin.AskStatus.Answer(s, func(ctx context.Context, _ struct{}) (admin.Status, error) { return status(ctx) })
	admin.AskTrace.Answer(s, agent.TracePart)
	return s
}

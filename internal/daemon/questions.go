package daemon

import (
	"context"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/ask"
)

// questions returns the answers that this host gives to other machines.
func questions(status admin.StatusFunc) *ask.Server {
	s := new(ask.Server)
	admin.AskStatus.Answer(s, func(ctx context.Context, _ struct{}) (admin.Status, error) { return status(ctx) })
	return s
}

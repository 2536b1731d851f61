package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"github.com/ovsagentd/ovsagentd/internal/ask"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

const (
	// AskConnections is Client.Connections for another machine.
	AskConnections ask.Question[reconcile.ConnectionQuery, reconcile.Connections] = "connections"
	// AskConfirmation asks the host of a connection's other end whether its port has it too.
	AskConfirmation ask.Question[reconcile.ConnectionInquiry, reconcile.ConnectionConfirmation] = "confirm-connections"
)

// Connections returns a port's tracked connections.
func (c Client) Connections(ctx context.Context, q reconcile.ConnectionQuery) (reconcile.Connections, error) {
	query, err := json.Marshal(q)
	if err != nil {
		return reconcile.Connections{}, err
	}
	return get[reconcile.Connections](ctx, c, "connections", url.Values{"query": {string(query)}})
}

func connectionsHandler(agent *reconcile.Agent) http.Handler {
	return answer(func(ctx context.Context, r *http.Request) (reconcile.Connections, error) {
		var q reconcile.ConnectionQuery
		if err := json.Unmarshal([]byte(r.FormValue("query")), &q); err != nil {
			return reconcile.Connections{}, fmt.Errorf("read the query: %w", err)
		}
		return agent.Connections(ctx, q)
	})
}

package reconcile

import (
	"context"
	"maps"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/openflow"
	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// underNeutron reports whether the host may have had Neutron's agent, and may have it again.
func (c Config) underNeutron() bool { return c.ControlPlane == "neutron" }

// prepareRollback gives the bridges a controller if no port is working, since that erases their flows: see
// ovsdb.EnsureController. A bridge that has yet to be made, or to be made secure, gets its own in that step.
func (c Config) prepareRollback(ctx context.Context, db monitor.Update) error {
	ctx, cancel := context.WithTimeout(ctx, c.OVSDB.Timeout)
	defer cancel()
	entries, err := openflow.Peek(ctx, c.driver().Socket(c.IntegrationBridge), c.OVSDB.Timeout, 0)
	if err != nil || len(entries) > 0 {
		return err
	}
	bridges := append(slices.Collect(maps.Values(c.BridgeMappings)), c.IntegrationBridge)
	if len(c.Tunnels.Types) > 0 {
		bridges = append(bridges, c.TunnelBridge)
	}
	var ops []ovsdb.Operation
	for _, name := range bridges {
		if b := db.Bridges.Put[name]; b.FailMode == "secure" && len(b.Controllers) == 0 {
			ops = append(ops, ovsdb.EnsureController(name)...)
		}
	}
	if len(ops) == 0 {
		return nil
	}
	return ovsdb.Commit(ctx, c.OVSDB.Endpoint, c.OVSDB.TLS, ops...)
}

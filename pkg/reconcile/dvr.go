package reconcile

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// routerPort returns the flows that p needs if it is an interface of a distributed router.
func (r *reconciler) routerPort(v *view, p transport.Port, vlan pipeline.VLAN) ([]flows.Flow, condition) {
	if !p.DistributedRouter {
		return nil, up()
	}
	w := r.scopes.read(v, hostScope())
	own, ok := w.records.at(v, transport.RouterMAC{Local: true}.Key()).(transport.RouterMAC)
	switch {
	case !w.known:
		return nil, waiting("this host's router MAC")
	case !ok:
		// Its addresses are on every host, and must not reach the wire as they are.
		return nil, failed("it belongs to a distributed router, and agent.enable_distributed_routing is off")
	}
	return pipeline.RouterPort(vlan, p.MAC, p.IPs, own.MAC), up()
}

func (r *reconciler) reconcileRouterMAC(v *view, m transport.RouterMAC) {
	if m.Local {
		return
	}
	v.install(r.integration, pipeline.RemoteRouter(m.MAC)...)
	if r.tunnel != nil {
		v.install(r.tunnel, pipeline.UnlearnedRouter(m.MAC)...)
	}
}

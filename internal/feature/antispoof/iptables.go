package antispoof

import (
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/match"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// likeIPTables lets a port send what Neutron's iptables driver does and its openvswitch driver does not: frames that
// are neither IP nor ARP, and, if the port has no fixed address, IP from any.
func likeIPTables(h *wish.Host) {
	h.Integration.Fixed = append(h.Integration.Fixed, unowned.Flow(pipeline.Low, pipeline.Filtered.On()).Do(pipeline.Accepted.Goto()))
	h.Hooks.Prepare = append(h.Hooks.Prepare, func(_ *wish.View, p wish.Port) (all []flows.Flow, _ wish.Condition) {
		if p.Wire.Secured && len(p.Record.IPs) == 0 {
			for _, f := range match.Families() {
				all = append(all, pipeline.Source.Flow(pipeline.Low+1, p.Wire.Is(), match.FromMAC(p.Wire.MAC), f.Is()).Do(pipeline.Owned.Goto()))
			}
		}
		return all, wish.Up()
	})
}

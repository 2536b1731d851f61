package takeover

import (
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// Flooding returns the values of igmp_flood and igmp_flood_unregistered. Zed has neither option and floods, while later
// releases by default do not, so a file that leaves them out does not tell what the host does. The switch does. Where
// it does not either, unregistered groups are flooded: without a querier, every membership runs out.
func Flooding(cfg *config.Config, db monitor.Update) (toUplinks, unregistered bool) {
	toUplinks, unregistered = cfg.OVS.IGMPFlood, cfg.OVS.IGMPFloodUnregistered
	bridge := cfg.OVS.IntegrationBridge
	if cfg.Origin("ovs.igmp_flood_unregistered") == config.OriginDefault {
		unregistered = db.Bridges.Put[bridge].OtherConfig["mcast-snooping-disable-flood-unregistered"] != "true"
	}
	if cfg.Origin("ovs.igmp_flood") == config.OriginDefault {
		for _, i := range db.Interfaces.Put {
			toUplinks = toUplinks || i.Bridge == bridge && i.Type == "patch" && i.Port.OtherConfig["mcast-snooping-flood"] == "true"
		}
	}
	return toUplinks, unregistered
}

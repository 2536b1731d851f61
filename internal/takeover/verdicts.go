package takeover

import (
	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/neutron"
)

// Changes says how the verdicts on a secured port's packets would change with groups. hybridPlug says that the port
// is plugged through a Linux bridge.
func (o Outgoing) Changes(groups config.SecurityGroup, p neutron.SecuredPort, hybridPlug bool) (changes []string) {
	was, will := o.Driver, OpenVSwitch
	if !o.Filtering || was == Hybrid && !hybridPlug {
		was = Noop
	}
	if !groups.Enabled {
		will = Noop
	} else if groups.Hybrid {
		will = Hybrid
	}
	switch {
	case !o.Present:
		return nil
	case was == Noop && will == Noop:
		return []string{"the source addresses of its IP packets are not checked now, and would be; if it routes for others, " +
			"give it an address pair or turn its port security off"}
	case will == Noop:
		return []string{"its security groups would no longer be enforced"}
	case was == Noop:
		changes = append(changes, "its security groups are not enforced now, and would be")
	case was == Hybrid && will == OpenVSwitch:
		changes = append(changes, "broadcast and multicast would need no ingress rule, ICMPv6 would need an egress rule, "+
			"and other ethertypes than IP and ARP would need permitted_ethertypes")
	case was == OpenVSwitch && will == Hybrid:
		changes = append(changes, "broadcast and multicast would need an ingress rule, and outgoing ICMPv6 and other "+
			"ethertypes than IP would need none")
	}
	for _, g := range p.Groups {
		note := func(applies bool, change string) {
			if applies {
				changes = append(changes, "security group "+g.ID+" "+change)
			}
		}
		note(g.Problem != "", "cannot be read, so the port would close: "+g.Problem)
		note(g.Stateless && was == OpenVSwitch, "is stateless, which the openvswitch driver ignores; replies would need rules of their own")
		note(g.NamesAddressGroup && was == Hybrid, "has a rule with an address group, which Zed's iptables driver takes for any "+
			"address; only the group's addresses would match")
		const unmatched = "has a port range for DCCP or UDP-Lite, which the switch cannot match; "
		note(g.UnmatchedPorts && will == Hybrid, unmatched+"the rule would allow nothing")
		note(g.UnmatchedPorts && was == Hybrid && will == OpenVSwitch, unmatched+"every port of that protocol would be allowed")
	}
	return changes
}

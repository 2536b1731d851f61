package pipeline

import "github.com/ovsagentd/ovsagentd/pkg/flows"

// Uplink joins a segment to a patch port of br-int. Frames leave under the local VLAN and arrive under tag: the local
// VLAN from br-tun, the provider's from a physical bridge, or zero for a flat network. Neutron's agent does the
// same, so each bridge can be taken over alone.
func Uplink(vlan VLAN, patch flows.OFPort, tag uint16, o Options) []flows.Flow {
	all := []flows.Flow{
		Classify.flow(prioNormal, inPort(patch), tagged(tag)).Do(
			untag(tag), vlan.load(), flows.Load(regFlags, flagFromUplink.bit()|flagSnoop.when(o.IGMPSnooping)),
			uplinkKey.load(regPort), FromUplink.next()),
		ToUplink.flow(prioNormal, vlan.is()).Do(outputTagged(patch, uint16(vlan))),
	}
	if o.IGMPSnooping {
		all = append(all, Snooped.flow(prioNormal, vlan.is(), flagFromUplink.on()).Do(outputTagged(flows.Normal, uint16(vlan))))
	}
	return all
}

// Physical returns the fixed flows of a physical bridge, which stays an ordinary learning switch for all but its patch
// port. With patch zero, there is none yet.
func Physical(patch flows.OFPort) []flows.Flow {
	all := []flows.Flow{Entry.otherwise(flows.Output(flows.Normal)), physOut.otherwise()}
	if patch != 0 {
		all = append(all, Entry.flow(prioEntry, inPort(patch)).Do(physOut.next()))
	}
	return all
}

// Provider returns the flow by which a physical bridge gives a segment its VLAN id on the wire, or with zero none.
func Provider(vlan VLAN, id uint16) []flows.Flow {
	retag := flows.PopVLAN()
	if id != 0 {
		retag = flows.Load(flows.VLANVID, 0x1000|uint64(id))
	}
	return []flows.Flow{physOut.flow(prioNormal, tagged(uint16(vlan))).Do(retag, flows.Output(flows.Normal))}
}

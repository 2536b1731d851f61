package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/cloud"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// ovnPlane writes resources into OVN's northbound database, in the rows that Neutron's driver uses.
type ovnPlane struct {
	ovnCentral
	// subnets has the one subnet of each network.
	subnets map[string]natskv.Subnet
}

// startOVNSite leaves ovn-northd running, as a router cannot do without it.
func startOVNSite(t *step, l *lab.Lab, configs []lab.HostConfig) *site {
	var hosts []*lab.Host
	for _, config := range configs {
		hosts = append(hosts, labtest.Host(t, l, config))
	}
	central := startOVNDatabases(t, hosts[0])
	declareDefaultGroup(func(args ...string) { central.nbctl(t, args...) })
	central.nbctl(t, "acl-add", "sg", "to-lport", "1002", "outport == @sg && ip4 && ip4.src == "+publicSubnet, "allow-related")
	central.startNorthd(t)
	s := &site{controlPlane: ovnPlane{central, map[string]natskv.Subnet{}}, beds: map[string]*bed{}}
	for _, h := range hosts {
		// Without ovn-monitor-all, a chassis needs more round trips to learn of a router and of the networks behind it.
		s.beds[h.Name] = central.addChassis(t, h, "external_ids:ovn-monitor-all=true",
			"external_ids:ovn-bridge-mappings="+cloud.PhysicalNetwork+":"+lab.ProviderBridge)
	}
	return s
}

// prepare connects, and encodes one transaction.
func (o ovnPlane) prepare(t *step, r natskv.Resources) func() error {
	request := labtest.Get(json.Marshal(object{"id": 0, "method": "transact", "params": append(array{"OVN_Northbound"}, o.operations(r)...)}))(t)
	s := (&plugger{socket: o.socket("nb")}).dial(t)
	s.call(t, "echo", "accepted")
	return func() error {
		defer s.close()
		return s.commit(request)
	}
}

// commit sends an encoded transaction and reads its reply. Unlike call, it may be used outside the step's goroutine.
func (s *session) commit(request []byte) error {
	if err := s.conn.SetDeadline(time.Now().Add(lab.Patience)); err != nil {
		return err
	}
	if _, err := s.conn.Write(request); err != nil {
		return err
	}
	var reply struct {
		Result []outcome
		Error  json.RawMessage
	}
	// The server's probes have no error member.
	for reply.Error == nil {
		if err := s.decoder.Decode(&reply); err != nil {
			return fmt.Errorf("wait for the reply to a transaction: %w", err)
		}
	}
	if string(reply.Error) != "null" {
		return fmt.Errorf("OVSDB refused a request: %s", reply.Error)
	}
	for _, o := range reply.Result {
		if o.Error != "" {
			return fmt.Errorf("OVSDB refused a transaction: %s: %s", o.Error, o.Details)
		}
	}
	return nil
}

func (o ovnPlane) operations(r natskv.Resources) array {
	var tx transaction
	for _, n := range r.Networks {
		o.subnets[n.ID] = n.Subnets[0]
		tx.insert("Logical_Switch", object{"name": n.ID})
		if n.Type == transport.Flat {
			tx.addSwitchPort(n.ID, object{
				"name": "provnet-" + n.ID, "type": "localnet", "addresses": "unknown", "options": pair("network_name", n.PhysicalNetwork),
			})
		}
	}
	for _, p := range r.Ports {
		addresses := fmt.Sprint(p.MAC, " ", p.IPs[0])
		row := tx.addSwitchPort(p.Network, object{
			"name": p.ID, "addresses": addresses, "port_security": addresses, "options": pair("requested-chassis", p.Host),
		})
		tx.add("Port_Group", "drop_all", "ports", row)
		tx.add("Port_Group", "sg", "ports", row)
	}
	for _, router := range r.Routers {
		o.addRouter(&tx, router)
	}
	for _, f := range r.FloatingIPs {
		// With logical_port and external_mac, it is served by the port's own chassis.
		tx.add("Logical_Router", f.Router, "nat", tx.insert("NAT", object{
			"type": "dnat_and_snat", "external_ip": f.IP, "logical_ip": f.FixedIP, "logical_port": f.Port, "external_mac": o.floatingMAC(f).String(),
		}))
	}
	return tx.operations
}

func (o ovnPlane) addRouter(tx *transaction, r natskv.Router) {
	tx.insert("Logical_Router", object{"name": r.ID, "options": array{"map", array{
		array{"dynamic_neigh_routers", "true"}, array{"always_learn_from_arp_request", "false"},
	}}})
	join := func(network string, ip netip.Addr, row object) {
		name := r.ID + "-" + network
		row["name"], row["mac"], row["networks"] = "lrp-"+name, routerMAC(r.ID).String(), netip.PrefixFrom(ip, o.subnets[network].CIDR.Bits())
		tx.add("Logical_Router", r.ID, "ports", tx.insert("Logical_Router_Port", row))
		tx.addSwitchPort(network, object{"name": name, "type": "router", "addresses": "router", "options": pair("router-port", "lrp-"+name)})
	}
	for _, network := range r.Networks {
		join(network, o.subnets[network].Gateway, object{})
	}
	outside := r.External
	if outside == nil {
		return
	}
	join(outside.Network, outside.IP, object{
		"gateway_chassis": tx.insert("Gateway_Chassis", object{"name": r.ID, "chassis_name": outside.Hosts[0], "priority": 1}),
	})
	tx.add("Logical_Router", r.ID, "static_routes",
		tx.insert("Logical_Router_Static_Route", object{"ip_prefix": "0.0.0.0/0", "nexthop": o.subnets[outside.Network].Gateway}))
	for _, network := range r.Networks {
		tx.add("Logical_Router", r.ID, "nat", tx.insert("NAT", object{"type": "snat", "external_ip": outside.IP, "logical_ip": o.subnets[network].CIDR.String()}))
	}
}

// remove takes a router only together with its networks, whose switches have the ports.
func (o ovnPlane) remove(t *step, r natskv.Resources) {
	args := []string{"--wait=hv"}
	for _, f := range r.FloatingIPs {
		args = append(args, "--", "lr-nat-del", f.Router, "dnat_and_snat", f.IP.String())
	}
	for _, router := range r.Routers {
		args = append(args, "--", "lr-del", router.ID)
	}
	for _, n := range r.Networks {
		args = append(args, "--", "ls-del", n.ID)
	}
	o.nbctl(t, args...)
}

func (ovnPlane) floatingMAC(f natskv.FloatingIP) transport.MAC {
	return transport.MAC{0xfa, 0x16, 0x3e, 0xff, 0, f.IP.As4()[3]}
}

// transaction collects OVSDB operations.
type transaction struct{ operations array }

// insert returns a reference to the new row.
func (tx *transaction) insert(table string, row object) array {
	name := fmt.Sprint("row", len(tx.operations))
	tx.operations = append(tx.operations, object{"op": "insert", "table": table, "uuid-name": name, "row": row})
	return array{"named-uuid", name}
}

// add puts a reference into a column of the row that has the name.
func (tx *transaction) add(table, name, column string, ref array) {
	tx.operations = append(tx.operations, object{
		"op": "mutate", "table": table, "where": array{array{"name", "==", name}}, "mutations": array{array{column, "insert", ref}},
	})
}

func (tx *transaction) addSwitchPort(network string, row object) array {
	ref := tx.insert("Logical_Switch_Port", row)
	tx.add("Logical_Switch", network, "ports", ref)
	return ref
}

// pair is an OVSDB map with one key.
func pair(key, value string) array { return array{"map", array{array{key, value}}} }

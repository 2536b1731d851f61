package neutronrig

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Network makes a network with a subnet, without DHCP, for each CIDR. There can be one flat network at a time.
func (r *Rig) Network(t testing.TB, kind transport.NetworkType, cidrs ...string) Network {
	t.Helper()
	n := Network{Type: kind}
	if kind == transport.VLAN || kind == transport.Flat {
		n.PhysicalNetwork = PhysicalNetwork
	}
	n = Create(t, r, n)
	for _, cidr := range cidrs {
		s := Subnet{Network: n.ID, IPVersion: 4, CIDR: netip.MustParsePrefix(cidr)}
		if s.CIDR.Addr().Is6() {
			s.IPVersion = 6
		}
		n.Subnets = append(n.Subnets, Create(t, r, s).ID)
	}
	return n
}

// Group makes a security group that allows all egress, and whatever the rules allow.
func (r *Rig) Group(t testing.TB, rules ...Rule) SecurityGroup {
	t.Helper()
	g := Create(t, r, SecurityGroup{Name: "test"})
	for _, rule := range rules {
		rule.Group = g.ID
		g.Rules = append(g.Rules, Create(t, r, rule))
	}
	return g
}

// AddQoSRule adds a rule of a kind such as "bandwidth_limit" or "dscp_marking", and returns its path in the API.
func (a *API) AddQoSRule(t testing.TB, p QoSPolicy, kind string, fields Fields) (path string) {
	t.Helper()
	path = "/qos/policies/" + p.ID + "/" + kind + "_rules"
	var result map[string]struct{ ID string }
	a.Do(t, http.MethodPost, path, Fields{kind + "_rule": fields}, &result)
	return path + "/" + result[kind+"_rule"].ID
}

// Act runs one of a resource's named actions, such as "add_addresses".
func (a *API) Act(t testing.TB, r Resource, action string, body Fields) {
	t.Helper()
	collection, _, id := r.locate()
	a.Do(t, http.MethodPut, collection+"/"+id+"/"+action, body, nil)
}

// AddSubports adds ports to a trunk.
func (a *API) AddSubports(t testing.TB, trunk Trunk, subports ...Subport) {
	t.Helper()
	a.Act(t, trunk, "add_subports", Fields{"sub_ports": subports})
}

// RemoveSubports takes ports off a trunk.
func (a *API) RemoveSubports(t testing.TB, trunk Trunk, subports ...Subport) {
	t.Helper()
	a.Act(t, trunk, "remove_subports", Fields{"sub_ports": subports})
}

// Connect gives a router an interface on each subnet of the networks.
func (a *API) Connect(t testing.TB, router Router, networks ...Network) {
	t.Helper()
	for _, n := range networks {
		for _, subnet := range n.Subnets {
			a.Act(t, router, "add_router_interface", Fields{"subnet_id": subnet})
		}
	}
}

// BeginMigration does what Nova does before it moves a VM: it adds an inactive binding and sets migrating_to.
func (r *Rig) BeginMigration(t testing.TB, port, toHost string) {
	t.Helper()
	r.Do(t, http.MethodPost, "/ports/"+port+"/bindings", Fields{"binding": Fields{"host": toHost}}, nil)
	Update(t, r, Port{ID: port}, Fields{"binding:profile": Fields{"migrating_to": toHost}})
}

// FinishMigration does what Nova does once the VM runs on its new host: it activates that binding and drops the old.
func (r *Rig) FinishMigration(t testing.TB, port, toHost string) {
	t.Helper()
	from := Show(t, r, Port{ID: port}).Host
	r.Act(t, Port{ID: port}, "bindings/"+toHost+"/activate", nil)
	r.Do(t, http.MethodDelete, "/ports/"+port+"/bindings/"+from, nil, nil)
}

// WaitStatus waits until each port has a status such as "ACTIVE" or "DOWN".
func (r *Rig) WaitStatus(t testing.TB, status string, ports ...string) {
	t.Helper()
	for _, id := range ports {
		Eventually(t, func() error {
			if now := Show(t, r, Port{ID: id}).Status; now != status {
				return fmt.Errorf("port %s is %s, not %s", id, now, status)
			}
			return nil
		})
	}
}

// Eventually waits until try returns nil. It asks seldom enough to leave the server time for its work.
func Eventually(t testing.TB, try func() error) {
	t.Helper()
	for deadline := time.Now().Add(2 * lab.Patience); ; time.Sleep(150 * time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
}

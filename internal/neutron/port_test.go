package neutron

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func steering(mode string) fields {
	return fields{"hints": wrap("PortHints", fields{"hints": `{"openvswitch": {"other_config": {"tx-steering": "` + mode + `"}}}`})}
}

func segmentOf(uuid, kind string, id int) wire {
	return wrap("NetworkSegment", fields{"id": uuid, "network_type": kind, "segmentation_id": id})
}

func boundOn(s wire) fields {
	return levels(wrap("PortBindingLevel", fields{"host": "h1", "segment": s}))
}

func levels(ls ...wire) fields { return fields{"binding_levels": ls} }

func unboundOn(host, vifType string) fields {
	return fields{"bindings": []wire{binding(host, "ACTIVE", vifType, "{}")}, "binding_levels": []wire{}}
}

func TestRebindingToAnotherHostKeepsRoamingPortsOpen(t *testing.T) {
	for _, c := range []struct {
		owner, from, to string
		open            bool
	}{
		{ownerHAInterface, "h2", "h1", true},
		{ownerGateway, "h2", "h1", true},
		{ownerSubport, "h1", "h2", true},
		{ownerSubport, "h1", "", false},
		{"compute:nova", "h1", "h2", false},
		{"compute:nova", "h2", "h1", false},
	} {
		t.Run(c.owner+" "+c.from+" to "+c.to, func(t *testing.T) {
			w := newWorld(t)
			p := vm("10", c.from, fields{"device_owner": c.owner})
			w.save(p, vm("20", "h1"))
			port := w.known(transport.PortScope, "p10")
			w.commit(p.next(unboundOn(c.to, "unbound")))
			wantEqual(t, len(port.records) == 1, c.open)
			w.commit(p.next().next(unboundOn(c.to, "binding_failed")))
			w.wantKeys(port)
		})
	}
}

func TestMigrationSourceNeverTakesTheTargetsSegment(t *testing.T) {
	w := newWorld(t)
	source, target := bindingLevel("h1", 0, "vlan", 100), bindingLevel("h2", 0, "vlan", 200)
	p := vm("10", "h1", levels(source, target))
	w.save(p, vm("11", "h2", fields{"device_owner": ownerSubport}))
	port, subport := w.known(transport.PortScope, "p10"), w.known(transport.PortScope, "p11")
	w.commit(p.next(levels(target), fields{"bindings": []wire{
		binding("h1", "ACTIVE", "unbound", `{"migrating_to": "h2"}`), binding("h2", "INACTIVE", "ovs", "{}"),
	}}))
	wantEqual(t, only[transport.Port](t, port).Segment.ID, 100)
	w.wantKeys(subport, "p11")

	restarted := newWorld(t)
	restarted.db = w.db
	restarted.wantKeys(restarted.known(transport.PortScope, "p10"))
}

func TestSegmentAddedWithoutAPush(t *testing.T) {
	w := newWorld(t, withoutL2pop)
	old, added := segmentOf("old", "vlan", 100), segmentOf("added", "vlan", 200)
	w.save(like(resNetwork, fields{"segments": []wire{old}}), vm("10", "h1", boundOn(old)))
	w.known(transport.PortScope, "p10")
	endpoints := w.known(transport.EndpointsScope, recordedNetwork)
	w.wantKeys(endpoints)

	w.save(like(resNetwork, fields{"segments": []wire{old, added, segmentOf("tunnel", "vxlan", 7)}}))
	w.commit(vm("11", "h1", boundOn(added)))
	port := w.follow(transport.PortScope, "p11")
	wantEqual(t, only[transport.Port](t, port).Segment.ID, 200)
	w.settle()
	w.wantKeys(endpoints, "peer/10.99.1.12", "peer/10.99.1.13")

	w.commit(vm("12", "h1", boundOn(segmentOf("never listed", "vlan", 300))))
	port = w.follow(transport.PortScope, "p12")
	wantEqual(t, len(w.settle()), 1)
	wantEqual(t, only[transport.Port](t, port).Segment.ID, 300)
}

func TestNewerCopyOfASegmentWins(t *testing.T) {
	w := newWorld(t)
	s := segmentOf("s", "vlan", 100).with(fields{"revision_number": 0.0})
	net := like(resNetwork, fields{"segments": []wire{s}})
	s = s.next(fields{"segmentation_id": 101})
	w.save(net, vm("10", "h1", boundOn(s)))
	port := w.known(transport.PortScope, "p10")
	wantEqual(t, only[transport.Port](t, port).Segment.ID, 101)
	w.commit(net.next(fields{"segments": []wire{segmentOf("other", "vlan", 7), s.next(fields{"segmentation_id": 102})}}))
	wantEqual(t, only[transport.Port](t, port).Segment.ID, 102)
}

func TestPairsAreReadAsUsersTypeThem(t *testing.T) {
	vrrp := []transport.AddressPair{{MAC: mac("00:00:5e:00:01:01"), Prefix: prefix("2001:db8::/16").Masked()}}
	for typed, want := range map[[2]string][]transport.AddressPair{
		{"0:0:5e:0:1:1", "2001:db8::/16"}:      vrrp,
		{"00005e-000101", "2001:db8::/ffff::"}: vrrp,
		{"0:5e00:101", "2001:db8::/016"}:       vrrp,
		{"0:0:5e:0:1:", "10.0.0.1"}:            nil,
		{"0:0:5e:0:1:100", "10.0.0.1"}:         nil,
		{"", "10.0.0.0/255.0.255.0"}:           nil,
		{"", "2001:db8::/255.0.0.0"}:           nil,
		{"", "10.0.0.0/33"}:                    nil,
	} {
		w := newWorld(t)
		pair := wrap("AllowedAddressPair", fields{"mac_address": typed[0], "ip_address": typed[1]})
		w.save(vm("10", "h1", fields{"allowed_address_pairs": []wire{pair}}))
		p := only[transport.Port](t, w.known(transport.PortScope, "p10"))
		wantEqual(t, p.Problem, "")
		wantEqual(t, p.AddressPairs, want)
	}
}

func TestOnlyTheLevelInUseMustBeSupported(t *testing.T) {
	w := newWorld(t)
	p := vm("10", "h1", levels(bindingLevel("h1", 0, "opflex", 0), bindingLevel("h1", 1, "vlan", 100), bindingLevel("h2", 2, "opflex", 0)))
	w.save(p)
	port := w.known(transport.PortScope, "p10")
	got := only[transport.Port](t, port)
	wantEqual(t, []any{got.Problem, got.Segment.ID}, []any{"", uint32(100)})

	w.push("updated", p.next(levels(bindingLevel("h1", 0, "opflex", 0)))) // No pull confirms it.
	w.settle()
	wantEqual(t, only[transport.Port](t, port), got)
}

func TestCopyForOlderAgentsLeavesTheHint(t *testing.T) {
	w := newWorld(t)
	w.save(vm("10", "h1"))
	port := w.known(transport.PortScope, "p10")
	push := func(p wire, version, want string) {
		t.Helper()
		p["versioned_object.version"] = version
		w.push("updated", p)
		wantEqual(t, only[transport.Port](t, port).TxSteering, want)
	}
	p := vm("10", "h1").next()
	push(p.with(steering("hash")), "1.10", "hash")
	push(p.with(), "1.7", "hash")
	push(p.next(), "1.7", "hash")
	push(p.next(fields{"hints": nil}), "1.10", "")
}

package neutron

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const flood = "00:00:00:00:00:00"

func (w *world) castFDB(apply func(*model, fdbEntry), peer string, pairs ...[2]string) {
	w.t.Helper()
	args := fields{"fdb_entries": fields{recordedNetwork: fields{"ports": fields{peer: pairs}}}}
	wantEqual(w.t, w.cast(fdbDecoder(apply), must(json.Marshal(args))), nil)
}

func TestWithoutL2populationEndpointsAreTheFullMesh(t *testing.T) {
	w := newWorld(t, withoutL2pop)
	endpoints := w.known(transport.EndpointsScope, recordedNetwork)
	w.wantKeys(endpoints, "peer/10.99.1.12", "peer/10.99.1.13")
	wantEqual(t, w.cast(tunnelDecoder((*model).tunnelDown), recorded("tunnel_delete")), nil)
	w.wantKeys(endpoints, "peer/10.99.1.12")
}

func TestEndpointsAreCompleteWithoutWaitingForL2population(t *testing.T) {
	w := newWorld(t)
	w.wantKeys(w.known(transport.EndpointsScope, "empty"))

	w.save(vm("10", "h1"), vm("11", "h2"), vm("12", "h3", status("DOWN")))
	endpoints := w.known(transport.EndpointsScope, recordedNetwork)
	wantEqual(t, endpoints.updates, []transport.Update{{Snapshot: true, Put: []transport.Record{
		transport.Endpoint{MAC: mac("fa:16:3e:00:00:11"), IPs: []netip.Addr{addr("10.1.0.11")}, Peer: addr("10.99.1.12")},
		transport.Endpoint{MAC: mac("fa:16:3e:00:00:12"), Peer: addr("10.99.1.13")},
		transport.Peer{Addr: addr("10.99.1.12")}, transport.Peer{Addr: addr("10.99.1.13")},
	}}})
}

func TestMigrationMovesAnEndpointWhateverL2populationSaysLate(t *testing.T) {
	w := newWorld(t)
	p, entry := vm("11", "h2"), [2]string{"fa:16:3e:00:00:11", "10.1.0.11"}
	w.save(p)
	endpoints := w.known(transport.EndpointsScope, recordedNetwork)
	w.commit(p.next(migrating("h2", "h3")))
	w.wantKeys(endpoints, "endpoint/fa:16:3e:00:00:11", "peer/10.99.1.12", "peer/10.99.1.13")
	w.commit(p.next().next(on("h3")))
	w.castFDB((*model).addFDBEntry, "10.99.1.12", entry)
	w.castFDB((*model).removeFDBEntry, "10.99.1.12", entry, [2]string{flood, "0.0.0.0"})
	w.wantKeys(endpoints, "endpoint/fa:16:3e:00:00:11", "peer/10.99.1.13")
	wantEqual(t, endpoints.records["endpoint/fa:16:3e:00:00:11"].(transport.Endpoint).Peer, addr("10.99.1.13"))
}

func TestAnnouncedMACIsRemovedOnlyByThePeerThatHasIt(t *testing.T) {
	w := newWorld(t)
	endpoints := w.known(transport.EndpointsScope, recordedNetwork)
	wantEqual(t, w.cast(fdbDecoder((*model).addFDBEntry), recorded("add_fdb_entries")), nil)
	wantEqual(t, w.cast(decodeFDBUpdate, recorded("update_fdb_entries")), nil)
	const key = "endpoint/fa:16:3e:2e:c3:bc"
	wantEqual(t, endpoints.records[key].(transport.Endpoint).IPs, []netip.Addr{addr("10.1.0.22")})

	entry := [2]string{"fa:16:3e:2e:c3:bc", "10.1.0.22"}
	w.castFDB((*model).addFDBEntry, "10.99.1.13", entry)
	w.castFDB((*model).removeFDBEntry, "10.99.1.12", entry, [2]string{flood, "0.0.0.0"})
	wantEqual(t, only[transport.Endpoint](t, endpoints).Peer, addr("10.99.1.13"))
	w.castFDB((*model).removeFDBEntry, "10.99.1.13", entry)
	w.wantKeys(endpoints)
}

func TestHostUnknownToTunnelSyncIsAwaitedUntilTheMarker(t *testing.T) {
	w := newWorld(t)
	w.save(vm("10", "h1"), vm("11", "linuxbridge"))
	endpoints := w.follow(transport.EndpointsScope, recordedNetwork)
	w.settle()
	w.castFDB((*model).addFDBEntry, "10.99.1.66", [2]string{flood, "0.0.0.0"}) // Left in the queue by an earlier run.
	w.report("p10", transport.Up)
	call := w.nextStatusCalls(w.later())[0]
	w.statusCallEnded(call, nil, failure{})
	w.castFDB((*model).addFDBEntry, "10.99.1.77", [2]string{flood, "0.0.0.0"}, [2]string{"fa:16:3e:00:00:11", "10.1.0.11"})

	mark := func(instance string) {
		args := must(json.Marshal(marker{Instance: instance, Network: call.refresh, Began: call.began}))
		wantEqual(t, w.cast(markerDecoder("this"), args), nil)
	}
	mark("earlier")
	wantEqual(t, endpoints.known, false)
	mark("this")
	w.wantKeys(endpoints, "endpoint/fa:16:3e:00:00:11", "peer/10.99.1.77")
}

func TestNewHostIsLookedUpOnlyWhenItHasAPortHere(t *testing.T) {
	w := newWorld(t)
	endpoints := w.known(transport.EndpointsScope, recordedNetwork)
	w.saveTunnel("h4", "10.99.1.14")
	w.tunnelUp(transport.VXLAN, addr("10.99.1.14"))
	w.flush()
	wantEqual(t, len(w.settle()), 0)
	w.commit(vm("14", "h4"))
	wantEqual(t, len(w.settle()), 1)
	w.wantKeys(endpoints, "endpoint/fa:16:3e:00:00:14", "peer/10.99.1.14")
}

func TestRoutersGetFloodsOnEachOfTheirHosts(t *testing.T) {
	w := newWorld(t, func(s *settings) { s.dvr = true })
	heartbeat := fields{"device_owner": ownerVRRP, "device_id": "router", "network_id": "ha"}
	replicated := vm("10", "h2", fields{"device_owner": ownerHAInterface, "device_id": "router"})
	w.save(like(resSubnet), replicated, vm("20", "h2", heartbeat), vm("21", "h3", heartbeat))
	endpoints, network := w.known(transport.EndpointsScope, recordedNetwork), w.known(transport.NetworkScope, recordedNetwork)
	w.wantKeys(endpoints, "peer/10.99.1.12", "peer/10.99.1.13")

	w.push("deleted", replicated)
	w.commit(vm("11", "h3", fields{
		"device_owner": ownerDVR, "bindings": []wire{binding("", "ACTIVE", "distributed", "{}")},
		"distributed_bindings": []wire{binding("h3", "ACTIVE", "ovs", "{}")},
	}))
	w.wantKeys(endpoints, "peer/10.99.1.13")
	wantEqual(t, only[transport.Network](t, network).Subnets, []transport.Subnet{
		{CIDR: prefix("10.1.0.0/24"), Gateway: addr("10.1.0.1"), RouterMAC: mac("fa:16:3e:00:00:11")},
	})
}

func TestTableIsNotAwaitedWhereNoReportCanAskForIt(t *testing.T) {
	for name, local := range map[string]wire{
		"migration target": vm("10", "h2", migrating("h2", "h1")),
		"standby gateway":  vm("10", "h2", fields{"device_owner": ownerGateway}),
	} {
		for _, watchFirst := range []bool{true, false} {
			t.Run(name, func(t *testing.T) {
				w := newWorld(t)
				w.save(local, vm("11", "dead"))
				w.known(transport.PortScope, "p10")
				var endpoints *mirror
				if watchFirst {
					endpoints = w.follow(transport.EndpointsScope, recordedNetwork)
					w.drainCalls()
					wantEqual(t, endpoints.known, false)
				}
				w.report("p10", transport.Up)
				w.wantSent("up p10")
				if !watchFirst {
					endpoints = w.follow(transport.EndpointsScope, recordedNetwork)
					w.wantSent()
				}
				w.wantKeys(endpoints, "endpoint/fa:16:3e:00:00:10", "peer/10.99.1.12")
			})
		}
	}
}

func TestMACMadeAgainOnAnotherHostOutlivesItsOldPort(t *testing.T) {
	for _, oldID := range []string{"a", "z"} {
		w := newWorld(t)
		old := vm("11", "h2", fields{"id": oldID})
		w.save(old)
		endpoints := w.known(transport.EndpointsScope, recordedNetwork)
		w.commit(vm("11", "h3"))
		w.commit(old.next(status("DOWN")))
		w.push("deleted", old)
		w.castFDB((*model).addFDBEntry, "10.99.1.12", [2]string{"fa:16:3e:00:00:11", "10.1.0.11"})
		w.wantKeys(endpoints, "endpoint/fa:16:3e:00:00:11", "peer/10.99.1.13")
		wantEqual(t, endpoints.records["endpoint/fa:16:3e:00:00:11"].(transport.Endpoint).Peer, addr("10.99.1.13"))
	}
}

func TestWithL2populationAHostIsAdmittedOnlyOnItsOwnNetworks(t *testing.T) {
	w := newWorld(t)
	w.save(vm("11", "h2", fields{"network_id": "red"}), vm("12", "h3"))
	w.wantKeys(w.known(transport.HostScope, ""))
	w.wantKeys(w.known(transport.EndpointsScope, recordedNetwork), "endpoint/fa:16:3e:00:00:12", "peer/10.99.1.13")
}

func TestAnEndpointSaysWhereElseItsMACMayBe(t *testing.T) {
	unsecured := fields{"security": wrap("PortSecurity", fields{"port_security_enabled": false})}
	h2, h3 := addr("10.99.1.12"), addr("10.99.1.13")
	for name, c := range map[string]struct {
		host   string
		change fields
		want   transport.Endpoint
	}{
		"secured":        {"h2", nil, transport.Endpoint{Peer: h2}},
		"unsecured":      {"h2", unsecured, transport.Endpoint{Peer: h2, Movable: true, Borrowable: transport.BorrowableBy(transport.Port{})}},
		"migrating":      {"h2", migrating("h2", "h3"), transport.Endpoint{Peer: h2, Target: h3}},
		"migrating here": {"h2", migrating("h2", "h1"), transport.Endpoint{Peer: h2}},
		"migrating away": {"h1", migrating("h1", "h3"), transport.Endpoint{Peer: h3}},
		"DHCP":           {"h2", fields{"device_owner": "network:dhcp"}, transport.Endpoint{Peer: h2}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.save(vm("11", c.host, c.change))
			got := w.known(transport.EndpointsScope, recordedNetwork).records["endpoint/fa:16:3e:00:00:11"].(transport.Endpoint)
			got.MAC, got.IPs = transport.MAC{}, nil
			wantEqual(t, got, c.want)
		})
	}
}

func TestSubportsFormerHostStaysAdmitted(t *testing.T) {
	w := newWorld(t)
	p := vm("11", "h2", fields{"device_owner": ownerSubport})
	w.save(p)
	endpoints := w.known(transport.EndpointsScope, recordedNetwork)
	w.commit(p.next(on("h3")), p.next().next(on("h3")))
	w.wantKeys(endpoints, "endpoint/fa:16:3e:00:00:11", "peer/10.99.1.12", "peer/10.99.1.13")
}

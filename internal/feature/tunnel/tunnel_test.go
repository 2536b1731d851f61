package tunnel_test

import (
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

const oneNetwork = `
settings: {tunnels: [vxlan], localip: 192.0.2.1}
networks: [{id: red, segment: {type: vxlan, id: 7}}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", adminup: true}]
endpoints: {red: [{mac: "02:00:00:00:01:01", peer: 192.0.2.2}]}
plugs: {a: 1}`

func TestAMACFollowsItsEndpoint(t *testing.T) {
	h := drivetest.New(t, oneNetwork)
	h.Put(wish.EndpointsScope("red"), transport.Endpoint{MAC: transport.MAC{2, 0, 0, 0, 1, 1}, Peer: netip.MustParseAddr("192.0.2.3")})
	if old, now := h.Count("02:00:00:00:01:01", "192.0.2.2"), h.Count("02:00:00:00:01:01", "192.0.2.3"); old != 0 || now != 1 {
		t.Errorf("%d flows lead to the old host, and %d to the new", old, now)
	}
}

func TestAnotherAgentsTunnelPortIsAdmittedUntilItIsRemoved(t *testing.T) {
	h := drivetest.New(t, oneNetwork)
	stray := monitor.Interface{UUID: "u", Name: "vxlan-c0000202", Type: "vxlan", Bridge: "br-tun", OFPort: 9, Port: monitor.Port{UUID: "u"}}
	h.Plug(stray)
	if admitted, edits := h.Count("br-tun table=0", "in_port=9"), h.Edits["interface "+stray.Name]; admitted != 1 || len(edits) != 1 {
		t.Errorf("%d flows admit it, and its edits are %v", admitted, edits)
	}
	h.Unplug(stray)
	if h.Count("br-tun table=0", "in_port=9") != 0 {
		t.Error("its number is still admitted")
	}
}

func TestAPeerIsAdmittedOnlyToItsNetworksUnlessTheMeshIsFull(t *testing.T) {
	h := drivetest.New(t, oneNetwork)
	want := func(when string, toRed, inAll int) {
		t.Helper()
		const peers = "br-tun table=110,"
		if red, all := h.Count(peers, "tun_id="), h.Count(peers, "tun_src="); red != toRed || all != inAll {
			t.Errorf("%s: %d flows admit a peer, %d of them to one network; want %d and %d", when, all, red, inAll, toRed)
		}
	}
	want("with one peer", 1, 1)

	const hosts = 2000
	var mesh []transport.Record
	for addr := netip.MustParseAddr("192.0.2.2"); len(mesh) < hosts; addr = addr.Next() {
		mesh = append(mesh, transport.Peer{Addr: addr})
	}
	h.Put(wish.EndpointsScope("red"), mesh...)
	want("with all on the network", hosts, hosts)
	h.Put(wish.HostScope(), mesh...)
	want("in a full mesh", 0, hosts)
	h.Delete(wish.HostScope(), mesh[0].Key())
	want("with one host out of the mesh", 1, hosts)
}

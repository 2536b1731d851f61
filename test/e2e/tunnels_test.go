package e2e_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// arpReplies captures the answers that say where addr is.
func arpReplies(t *testing.T, vm *lab.VM, addr netip.Addr, at transport.MAC) *lab.Capture {
	t.Helper()
	answer := slices.Concat([]byte{0, 2}, at[:], addr.AsSlice(), vm.MAC[:], vm.IPv4().AsSlice())
	return labtest.Get(vm.Capture(func(f lab.Frame) bool {
		return f.EtherType() == unix.ETH_P_ARP && f.Src() == at && bytes.Contains(f.Payload(), answer)
	}))(t)
}

func TestL2Population(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 3})
	vms := boot(c, vxlan("blue", 1)+vxlan("red", 2),
		port{"a", "blue", "h1", 1, ""}, port{"b", "blue", "h2", 2, ""}, port{"other", "red", "h3", 2, ""})
	a, b := vms[0], vms[1]
	w := listen(t, vms...).underlay(t, c.Host("h1").Node, c.Host("h2").Node, c.Host("h3").Node)

	t.Run("floods go only to hosts on the network", func(t *testing.T) {
		w.awaitBroadcast(t, a, "h2", "b")
		declare(c, "", port{"silent", "blue", "h3", 3, ""})
		w.awaitBroadcast(t, a, "h2", "b", "h3")
		w.want(t, a, unicast(a, mac(nobody)), "h2", "h3")
	})
	// That port has no VM, so only the control plane can have told of it.
	t.Run("unicast goes straight to its host", func(t *testing.T) {
		w.awaitUnicast(t, a, mac(3), "h3")
		w.awaitUnicast(t, a, b.MAC, "h2", "b")
	})
	t.Run("ARP for a remote port is answered on the host", func(t *testing.T) {
		replies := arpReplies(t, a, ipv4(3), mac(3))
		w.want(t, a, arp(a.MAC, a.IPv4(), ipv4(3)))
		labtest.Get(replies.Await(1, lab.Patience))(t)
		w.want(t, a, arp(a.MAC, a.IPv4(), ipv4(nobody)), "h2", "b", "h3")
	})
	t.Run("a host leaves with its last port", func(t *testing.T) {
		c.Delete(natskv.KindPort, "silent")
		w.awaitBroadcast(t, a, "h2", "b")
		w.await(t, a, func() lab.Frame { return arp(a.MAC, a.IPv4(), ipv4(3)) }, "h2", "b")
	})
	t.Run("without the responder ARP is flooded", func(t *testing.T) {
		c.Host("h1").StopAgent()
		c.Host("h1").Configure("agent: {arp_responder: false}")
		c.Host("h1").StartAgent()
		w.await(t, a, func() lab.Frame { return arp(a.MAC, a.IPv4(), b.IPv4()) }, "h2", "b")
		wantTalk(t, a, b)
	})
}

func TestLinuxVXLANPeer(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{})
	h := c.Hosts[0]
	vms := boot(c, vxlan("blue", 77)+vxlan("red", 78)+network("geneve", "type: geneve, segmentation_id: 77"),
		port{"a", "blue", "h1", 1, ""}, port{"red", "red", "h1", 1, ""}, port{"geneve", "geneve", "h1", 1, ""})
	a, w := vms[0], listen(t, vms...)
	gateway, stranger := labtest.Get(c.Lab.AddNode("gateway"))(t), labtest.Get(c.Lab.AddNode("stranger"))(t)
	known := labtest.Get(gateway.AddVXLANVM(machine("known", 8), 77, h.IPv4))(t)
	unknown := labtest.Get(stranger.AddVXLANVM(machine("unknown", 9), 77, h.IPv4))(t)
	c.Applyf("hosts: [{id: gateway, tunnel_ip: %s, networks: [blue]}]", gateway.IPv4)

	t.Run("a listed peer is on the network", func(t *testing.T) {
		wantTalk(t, a, known)
		wantTalk(t, known, a)
	})
	t.Run("a peer's tags lead nowhere", func(t *testing.T) {
		red := localVLAN(t, c.VM("red"))
		w.wantDropped(t, known, map[string]lab.Frame{
			"a tagged frame":             broadcast(known).Tagged(red),
			"a tag under a priority tag": broadcast(known).Tagged(red).Tagged(0),
		}, broadcast(known), "a")
	})
	t.Run("an unlisted sender is not heard", func(t *testing.T) {
		w := listen(t, a).underlay(t, h.Node)
		w.awaitBroadcast(t, unknown, "h1")
		w.want(t, unknown, unicast(unknown, a.MAC), "h1")
		w.want(t, known, unicast(known, a.MAC), "h1", "a")
	})
	t.Run("a deleted peer is not heard", func(t *testing.T) {
		c.Delete(natskv.KindHost, "gateway")
		listen(t, a).underlay(t, h.Node).awaitBroadcast(t, known, "h1")
	})
}

// outerHeader is what the tunnel options decide of a VXLAN packet over IPv4.
type outerHeader struct {
	DSCP                   byte
	DontFragment, Checksum bool
	Port                   uint16
}

func TestTunnelOptions(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	vms := boot(c, vxlan("blue", 1)+"---\nqos_policies: [{id: marked, dscp: 26}]\n",
		port{"a", "blue", "h1", 1, "qos_policy: marked"}, port{"b", "blue", "h2", 2, ""})
	a, b := vms[0], vms[1]
	w := listen(t, b).underlay(t, c.Host("h2").Node)
	for _, step := range []struct {
		options string
		want    outerHeader
	}{
		{"", outerHeader{DontFragment: true, Port: 4789}},
		{"dscp: 10, dont_fragment: false, tunnel_csum: true, vxlan_udp_port: 8472", outerHeader{DSCP: 10, Checksum: true, Port: 8472}},
		{"dscp_inherit: true, dont_fragment: true, tunnel_csum: false", outerHeader{DSCP: 26, DontFragment: true, Port: 8472}},
	} {
		for _, h := range c.Hosts {
			if step.options != "" {
				h.StopAgent()
				h.Configure("agent: {" + step.options + "}")
				h.StartAgent()
			}
		}
		labtest.Eventually(t, func() error {
			ip := w.copies("h2", w.awaitUnicast(t, a, b.MAC, "h2", "b"))[0].Payload()
			udp := ip[20:]
			got := outerHeader{ip[1] >> 2, ip[6]&0x40 != 0, binary.BigEndian.Uint16(udp[6:]) != 0, binary.BigEndian.Uint16(udp[2:])}
			if got != step.want {
				return fmt.Errorf("with {%s} the outer header is %+v, want %+v", step.options, got, step.want)
			}
			return nil
		})
		wantTalk(t, a, b)
	}
}

//go:build neutron

package neutron_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// handover is a host with running VMs that changes hands, and a peer that stays with Neutron's agent.
type handover struct {
	*pair
	// guarded allows the streams and TCP port 80 only, and so is the neighbour on the same host.
	guarded, neighbour, remote *lab.VM
	onVLAN, vlanRemote         *lab.VM
	trunk                      trunked
	subport                    *lab.VM
	limited                    *lab.VM
	// tags are the local VLANs that Neutron's agent chose, by device.
	tags map[string]string
}

func testTakeover(t *testing.T, c *cloud) {
	// With several tunnel types, a rollback loses what arrives between the Python agent adding a tunnel port and its flow.
	const oneType = "agent.tunnel_types=vxlan"
	h := &handover{pair: &pair{cloud: c, ours: c.addHost(t, oneType), theirs: c.addHost(t, oneType)}}
	h.ours.launch(t, neutronrig.PythonAgent)
	h.theirs.launch(t, neutronrig.PythonAgent)
	blue, red := c.Network(t, transport.VXLAN, "10.0.0.0/24", "fd00::/64"), c.Network(t, transport.VLAN)
	// The two networks share a prefix, so that frames between them need no router.
	neutronrig.Create(t, c.Rig, neutronrig.Subnet{Network: red.ID, IPVersion: 4, CIDR: netip.MustParsePrefix("10.0.0.0/16")})
	redPort := func(ip string) neutronrig.Port {
		p := c.openPort(red)
		p.FixedIPs = []neutronrig.FixedIP{{IP: netip.MustParseAddr(ip)}}
		return p
	}
	guard := c.Group(t, allowStreams(), allowTCP(80, 80))
	limited := c.openPort(blue)
	policy := neutronrig.Create(t, c.Rig, neutronrig.QoSPolicy{Name: "inherited"})
	c.limit(t, policy, "egress", 2000)
	c.limit(t, policy, "ingress", 3000)
	limited.QoSPolicy = policy.ID
	h.ours.waitInSync(t)
	h.theirs.waitInSync(t)

	h.guarded, h.neighbour = h.ours.plug(t, portIn(blue, guard)), h.ours.plug(t, portIn(blue, guard))
	h.onVLAN, h.limited = h.ours.plug(t, redPort("10.0.1.1")), h.ours.plug(t, limited)
	h.remote, h.vlanRemote = h.theirs.plug(t, c.openPort(blue)), h.theirs.plug(t, redPort("10.0.1.2"))
	h.trunk, h.subport = h.ours.bootTrunk(t, c.openPort(blue), redPort("10.0.1.3"), 10)
	c.waitActive(t, h.guarded, h.neighbour, h.onVLAN, h.limited, h.remote, h.vlanRemote)
	h.tags = h.localVLANs(t)

	runAll(t, h, []scenario[*handover]{
		{"check passes, and wrong starts are refused", testRefusals},
		{"takeover loses and leaks nothing", func(t *testing.T, h *handover) { h.changeHands(t, c.binary) }},
		{"inherited QoS limits follow their policy", testInheritedLimits},
		{"rollback loses and leaks nothing", func(t *testing.T, h *handover) {
			// This network's local VLAN is ovsagentd's choice.
			late, peer := h.bootBoth(t, c.openPort(c.Network(t, transport.VXLAN, "10.0.2.0/24")))
			wantTalk(t, late, peer)
			labtest.Eventually(t, func() error {
				if h.ours.vsctl(t, "get", "Port", late.Device, "tag") == "[]" {
					return errors.New("the port has no tag")
				}
				return nil
			})
			h.tags = h.localVLANs(t)
			h.changeHands(t, neutronrig.PythonAgent, [2]*lab.VM{late, peer})
			wantTalk(t, h.ours.Boot(t, c.openPort(blue)), h.remote)
		}},
		{"a second takeover loses and leaks nothing", func(t *testing.T, h *handover) { h.changeHands(t, c.binary) }},
	})
}

// localVLANs returns the tags of the ports on br-int that have one.
func (h *handover) localVLANs(t *testing.T) map[string]string {
	t.Helper()
	tags := map[string]string{}
	for port := range strings.FieldsSeq(h.ours.vsctl(t, "list-ports", lab.IntegrationBridge)) {
		if tag := h.ours.vsctl(t, "get", "Port", port, "tag"); tag != "[]" {
			tags[port] = tag
		}
	}
	return tags
}

// changeHands replaces the host's agent under traffic, which includes that between the pairs in more.
func (h *handover) changeHands(t *testing.T, program string, more ...[2]*lab.VM) {
	t.Helper()
	traffic := newTraffic(t)
	for _, ends := range append(more, [][2]*lab.VM{
		{h.guarded, h.remote}, {h.guarded, h.neighbour}, {h.onVLAN, h.vlanRemote}, {h.trunk.VM, h.remote}, {h.subport, h.vlanRemote},
	}...) {
		traffic.allow(t, ends[0], ends[1])
		traffic.allow(t, ends[1], ends[0])
		traffic.connect(t, ends[0], ends[1])
	}
	traffic.connect(t, h.remote, h.guarded)
	traffic.forbid(t, h.remote, h.guarded)
	traffic.forbid(t, h.neighbour, h.guarded)
	traffic.forbid(t, h.onVLAN, h.limited)
	traffic.forbid(t, h.vlanRemote, h.trunk.VM)
	// Only its conntrack entry lets this stream in: the group has no rule for it.
	replies := replyStream(t, h.guarded, h.remote)
	before := h.reports(t, h.guarded)

	h.ours.stop(t)
	h.ours.launch(t, program)
	h.ours.waitInSync(t)

	labtest.Must(t, h.trunk.FlushNeighbours()) // Neighbour discovery needs the flood lists.
	labtest.Must(t, h.remote.FlushNeighbours())
	wantTalk(t, h.trunk.VM, h.remote)
	replies()
	traffic.finish(t)
	now := h.localVLANs(t)
	for port, tag := range h.tags {
		if now[port] != tag {
			t.Errorf("the local VLAN of %s went from %s to %q", port, tag, now[port])
		}
	}
	if told := strings.TrimPrefix(h.reports(t, h.guarded), before); strings.Contains(told, "down") {
		t.Errorf("the server was told %q of a working port", told)
	}
	h.waitActive(t, h.guarded, h.onVLAN, h.trunk.VM, h.subport)
	h.WaitTrunk(t, "ACTIVE", h.trunk.trunk)
}

// replyStream opens a TCP connection on which the client then stays silent. The result ends the test unless the
// server can still speak first, which takes the connection's conntrack entry.
func replyStream(t *testing.T, client, server *lab.VM) (wantAlive func()) {
	t.Helper()
	var listener net.Listener
	var near net.Conn
	labtest.Must(t, server.Do(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", netip.AddrPortFrom(server.IPv4(), 0).String())
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	labtest.Must(t, client.Do(func() (err error) {
		near, err = (&net.Dialer{Timeout: lab.Patience, KeepAlive: -1}).DialContext(t.Context(), "tcp", listener.Addr().String())
		return err
	}))
	far := labtest.Get(listener.Accept())(t)
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return func() {
		t.Helper()
		labtest.Must(t, near.SetDeadline(time.Now().Add(lab.Patience)))
		labtest.Get(far.Write([]byte{1}))(t)
		labtest.Get(near.Read(make([]byte, 1)))(t)
	}
}

func testRefusals(t *testing.T, h *handover) {
	h.ours.wantCommand(t, []string{"check"}, 0, "neutron-server answers", "neutron-openvswitch-agent")
	h.ours.wantCommand(t, []string{"run"}, 1, "neutron-openvswitch-agent", "stop it first")
	h.ours.stop(t)
	wantNoWrites := h.ours.watchWrites(t)
	h.ours.wantCommand(t, []string{"check", "--host", "elsewhere", "--set", "agent.tunnel_types=gre"}, 1, `"elsewhere"`, "vxlan")
	h.ours.wantCommand(t, []string{"check", "--set", "securitygroup.firewall_driver=iptables"}, 1, "firewall_driver")
	h.ours.wantCommand(t, []string{"run", "--set", "agent.extensions=qos,local_ip", "--set", "agent.baremetal_smartnic=true"}, 1,
		`the extension "local_ip"`, "agent.baremetal_smartnic")
	h.ours.wantCommand(t, []string{"run", "--host", "elsewhere"}, 1, `"elsewhere"`, "--takeover")
	wantNoWrites()
	if agents := neutronrig.List[neutronrig.Agent](t, h.Rig, "host=elsewhere"); len(agents) > 0 {
		t.Errorf("the refused agent has registered, so ports can be bound to it: %+v", agents)
	}
}

func testInheritedLimits(t *testing.T, h *handover) {
	wantKbps(t, h.limited, h.remote, 2000)
	wantKbps(t, h.remote, h.limited, 3000)
	h.updatePort(t, h.limited, neutronrig.Fields{"qos_policy_id": nil})
	labtest.Eventually(t, func() error {
		left := h.ours.vsctl(t, "get", "Interface", h.limited.Device, "ingress_policing_rate", "--", "get", "Port", h.limited.Device, "qos")
		if left += h.ours.vsctl(t, "list", "QoS") + h.ours.vsctl(t, "list", "Queue"); left != "0\n[]" {
			return fmt.Errorf("the Python agent's limits are still there:\n%s", left)
		}
		return nil
	})
	wantKbps(t, h.limited, h.remote, offeredKbps)
	wantKbps(t, h.remote, h.limited, offeredKbps)
}

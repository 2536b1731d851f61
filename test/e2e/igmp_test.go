package e2e_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// join makes a VM's kernel a member of a group, and so report it, until the socket is closed.
func join(t *testing.T, vm *lab.VM, group netip.Addr) (socket *net.UDPConn) {
	t.Helper()
	labtest.Must(t, vm.Do(func() error {
		nic, err := net.InterfaceByName("eth0")
		if err == nil {
			socket, err = net.ListenMulticastUDP("udp4", nic, net.UDPAddrFromAddrPort(netip.AddrPortFrom(group, 9)))
		}
		return err
	}))
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func multicast(from *lab.VM, group netip.Addr) func() lab.Frame {
	g := group.As4()
	return func() lab.Frame {
		return lab.UDPFrame(from.MAC, transport.MAC{1, 0, 0x5e, g[1] & 0x7f, g[2], g[3]},
			netip.AddrPortFrom(from.IPv4(), 9), netip.AddrPortFrom(group, 9), token())
	}
}

func TestIGMPSnooping(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true, Config: "ovs: {igmp_snooping_enable: true}"})
	group := netip.MustParseAddr("239.1.2.3")
	// Another network is in the same group throughout.
	other := boot(c, vxlan("red", 9), port{"other", "red", "h1", 2, ""})[0]
	localVLAN(t, other)
	join(t, other, group)

	for id, resource := range map[string]string{"tun": vxlan("tun", 1), "wire": vlan("wire", 100)} {
		t.Run(id, func(t *testing.T) {
			near, idle, far, farIdle := id+"-near", id+"-idle", id+"-far", id+"-idle2"
			vms := boot(c, resource, port{id, id, "h1", 1, ""}, port{near, id, "h1", 2, ""}, port{idle, id, "h1", 3, ""},
				port{far, id, "h2", 4, ""}, port{farIdle, id, "h2", 5, ""})
			sender, w := vms[0], listen(t, append(vms, other)...)
			for _, vm := range vms {
				localVLAN(t, vm)
			}
			w.await(t, sender, multicast(sender, netip.MustParseAddr("224.0.0.18")), near, idle, far, farIdle)
			w.await(t, sender, multicast(sender, group))

			// No querier asks again for a report that came too early, so each try joins anew.
			var sockets []*net.UDPConn
			labtest.Eventually(t, func() error {
				for _, s := range sockets {
					labtest.Must(t, s.Close())
				}
				sockets = []*net.UDPConn{join(t, c.VM(near), group), join(t, c.VM(far), group)}
				return lab.Until(3*time.Second, func() error {
					return w.check(sender, multicast(sender, group)(), labtest.Silence, []string{near, far})
				})
			})
			labtest.Must(t, sockets[0].Close())
			w.await(t, sender, multicast(sender, group), far)
			wantTalk(t, sender, c.VM(far))
		})
	}

	t.Run("without snooping a group is flooded", func(t *testing.T) {
		for _, h := range c.Hosts {
			h.StopAgent()
			h.Configure("ovs: {igmp_snooping_enable: false}")
			h.StartAgent()
		}
		w := listen(t, other, c.VM("tun-idle"), c.VM("tun-idle2"))
		w.await(t, c.VM("tun"), multicast(c.VM("tun"), group), "tun-idle", "tun-idle2")
	})
}

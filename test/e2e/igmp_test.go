package e2e_test

import (
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/feature/igmp"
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
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true, Config: snooping})
	group := netip.MustParseAddr("239.1.2.3")
	// Another network is in the same group throughout.
	other := boot(c, vxlan("red", 9), port{"other", "red", "h1", 2, ""})[0]
	join(t, other, group)

	for id, resource := range map[string]string{"tun": vxlan("tun", 1), "wire": vlan("wire", 100)} {
		t.Run(id, func(t *testing.T) {
			near, idle, far, farIdle := id+"-near", id+"-idle", id+"-far", id+"-idle2"
			vms := boot(c, resource, port{id, id, "h1", 1, ""}, port{near, id, "h1", 2, ""}, port{idle, id, "h1", 3, ""},
				port{far, id, "h2", 4, ""}, port{farIdle, id, "h2", 5, ""})
			sender, w := vms[0], listen(t, append(vms, other)...)
			w.await(t, sender, multicast(sender, netip.MustParseAddr("224.0.0.18")), near, idle, far, farIdle)
			w.await(t, sender, multicast(sender, group))

			socket := join(t, c.VM(near), group)
			join(t, c.VM(far), group)
			w.await(t, sender, multicast(sender, group), near, far)
			labtest.Must(t, socket.Close())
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

const snooping = "ovs: {igmp_snooping_enable: true}"

// query is a router's, about one group or with 0.0.0.0 about all.
func query(from *lab.VM, group netip.Addr) lab.Frame {
	to := group
	if group.IsUnspecified() {
		to = netip.MustParseAddr("224.0.0.1")
	}
	return igmpFrame(from, to, 0x11, group)
}

func igmpFrame(from *lab.VM, to netip.Addr, kind byte, group netip.Addr) lab.Frame {
	message := append([]byte{kind, 1, 0, 0}, group.AsSlice()...)
	return append(lab.IPFrame(from.MAC, multicast(from, to)().Dst(), from.IPv4(), to, 2, message), token()...)
}

func TestSnoopingKeepsToTheRulesAndToPorts(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Config: snooping})
	group := netip.MustParseAddr("239.1.2.3")
	const listener = "---\nsecurity_groups: [{id: listener, rules: [{direction: ingress, protocol: udp, port_range_min: %d}]}]\n"
	vms := boot(c, vxlan("blue", 1)+fmt.Sprintf(listener, 9), port{"sender", "blue", "h1", 1, ""},
		port{"allowed", "blue", "h1", 2, "security_groups: [listener]"}, port{"shut", "blue", "h1", 3, "security_groups: []"},
		port{"open", "blue", "h1", 4, unsecured}, port{"idle", "blue", "h1", 5, ""}, port{"router", "blue", "h1", 6, ""})
	sender, allowed, idle, router, h := vms[0], vms[1], vms[4], vms[5], c.Host("h1")
	stranger := labtest.Get(h.AddVM(machine("stranger", 9)))(t)
	vsctl(t, sender.Host, "add-port", "br-int", stranger.Device)
	w := listen(t, append(vms, stranger)...)
	for _, vm := range vms[1:4] {
		join(t, vm, group)
	}

	t.Run("a member needs an ingress rule, and no egress rule", func(t *testing.T) {
		w.await(t, sender, multicast(sender, group), "allowed", "open")
		c.Applyf(listener, 10)
		w.await(t, sender, multicast(sender, group), "open")
		c.Applyf(listener, 9)
		w.await(t, sender, multicast(sender, group), "allowed", "open")
	})
	t.Run("a query reaches every port and no other device", func(t *testing.T) {
		w.want(t, router, query(router, netip.IPv4Unspecified()), "sender", "allowed", "shut", "open", "idle")
	})
	t.Run("a router gets every group and the reports, and can ask a group's members", func(t *testing.T) {
		w.await(t, sender, multicast(sender, group), "allowed", "open", "router")
		w.want(t, sender, multicast(sender, group.Next())(), "router")
		w.want(t, allowed, igmpFrame(allowed, group, 0x16, group), "router")
		w.want(t, router, query(router, group), "allowed", "shut", "open")
	})
	t.Run("a port that joins too many groups gets them all", func(t *testing.T) {
		many := netip.MustParseAddr("239.9.0.0")
		for range igmp.MaxGroups + 1 {
			many = many.Next()
			labtest.Must(t, idle.Send(igmpFrame(idle, many, 0x16, many)))
			time.Sleep(labtest.Pace)
		}
		w.await(t, sender, multicast(sender, many), "idle", "router")
	})
}

func TestAStreamNeedsNeitherAQuerierNorTheAgent(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Config: snooping})
	group := netip.MustParseAddr("239.1.2.3")
	vms := boot(c, vxlan("blue", 1), port{"sender", "blue", "h1", 1, ""}, port{"near", "blue", "h1", 2, ""},
		port{"far", "blue", "h2", 3, ""}, port{"late", "blue", "h1", 4, ""}, port{"idle", "blue", "h1", 5, ""})
	sender, near, far, late, h := vms[0], vms[1], vms[2], vms[3], c.Host("h1")
	labtest.Get(near.Exec("sh", "-c", "echo 2 >/proc/sys/net/ipv4/conf/eth0/force_igmp_version"))(t)
	w := listen(t, vms...)
	join(t, near, group)
	join(t, far, group)
	w.await(t, sender, multicast(sender, group), "near", "far")

	frame := multicast(sender, group)()
	stop := labtest.Repeat(t, sender, frame)
	// Each step loses the memberships, and only a query brings them back.
	labtest.Get(h.Appctl("mdb/flush"))(t)
	h.KillAgent()
	h.StartAgent()
	w.await(t, sender, multicast(sender, group), "near", "far")

	h.StopAgent()
	join(t, late, group)
	w.await(t, sender, multicast(sender, group), "near", "far", "late", "idle")
	h.StartAgent()
	w.await(t, sender, multicast(sender, group), "near", "far", "late")

	sent := stop()
	w.want(t, sender, multicast(sender, group)(), "near", "far", "late")
	for _, member := range []string{"near", "far"} {
		if got := len(w.copies(member, frame)); got != sent {
			t.Errorf("%s got %d of %d datagrams", member, got, sent)
		}
	}
}

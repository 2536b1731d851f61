// Package migration_test moves guests between hosts under traffic. Most tests stand in for a hypervisor with a second
// namespace, the twin, which has the guest's addresses. The one with the qemu tag migrates a real guest.
package migration_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

const (
	tunnel   = "type: vxlan, segmentation_id: 7"
	provider = "type: vlan, physical_network: physnet1, segmentation_id: 7"
	// The guest's group allows these ports, from the first on.
	allowedPort, forbiddenPort = 5000, 22
)

// network returns a network 10.N.0.0/24 with the port NAME-guest on h1, and a client NAME-HOST on each of three hosts.
func network(name, segment string, n int) string {
	return fmt.Sprintf(`
networks: [{id: %[1]s, %[2]s, mtu: 1450, subnets: [{cidr: 10.%[3]d.0.0/24}]}]
security_groups:
  - {id: %[1]s-client, rules: [{direction: egress}]}
  - id: %[1]s-server
    rules:
      - {direction: ingress, protocol: icmp}
      - {direction: ingress, protocol: tcp, port_range_min: 5000}
      - {direction: ingress, protocol: udp, port_range_min: 5000, port_range_max: 5009}
ports:
  - {id: %[1]s-guest, network: %[1]s, host: h1, mac: "fa:16:3e:00:0%[3]d:09", ips: [10.%[3]d.0.9], security_groups: [%[1]s-server]}
  - {id: %[1]s-h1, network: %[1]s, host: h1, mac: "fa:16:3e:00:0%[3]d:01", ips: [10.%[3]d.0.1], security_groups: [%[1]s-client]}
  - {id: %[1]s-h2, network: %[1]s, host: h2, mac: "fa:16:3e:00:0%[3]d:02", ips: [10.%[3]d.0.2], port_security: false}
  - {id: %[1]s-h3, network: %[1]s, host: h3, mac: "fa:16:3e:00:0%[3]d:03", ips: [10.%[3]d.0.3], security_groups: [%[1]s-client]}
`, name, segment, n)
}

func startClients(c *cloudtest.Cloud, network string) []*lab.VM {
	return []*lab.VM{c.UpVM(network + "-h1"), c.UpVM(network + "-h2"), c.UpVM(network + "-h3")}
}

const guestPort = "net-guest"

// scene is a guest on h1 that is to go to h2, with a client on each of them and on a third host.
type scene struct {
	*cloudtest.Cloud
	t       *testing.T
	segment string
	guest   *lab.VM
	clients []*lab.VM
}

func newScene(t *testing.T, c *cloudtest.Cloud, segment string) *scene {
	c.Apply(network("net", segment, 0))
	s := &scene{Cloud: c, t: t, segment: segment, guest: c.UpVM(guestPort), clients: startClients(c, "net")}
	s.wantAnsweredBy(s.guest)
	return s
}

func onEachKindOfNetwork(t *testing.T, test func(*testing.T, *scene)) {
	t.Parallel()
	for name, segment := range map[string]string{"tunnel": tunnel, "provider": provider} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newScene(t, cloudtest.New(t, cloudtest.Options{Hosts: 3, Provider: true}), segment))
		})
	}
}

// begin starts the move, and plugs the twin.
func (s *scene) begin() (twin *lab.VM) {
	s.t.Helper()
	s.Host("h2").CLI("move", guestPort, "h2")
	twin = s.plugTwin()
	s.Host("h2").WaitInstalled(twin, true)
	return twin
}

func (s *scene) plugTwin() (twin *lab.VM) {
	s.t.Helper()
	config, _ := s.VMConfig(guestPort)
	config.Name, config.Port = "twin", guestPort
	twin = labtest.Get(s.Host("h2").AddVM(config))(s.t)
	labtest.Must(s.t, twin.Plug())
	return twin
}

// silence takes a VM's addresses away. IPv6 goes first, or it would report a second later that it has left its groups.
const silence = "echo 1 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6; ip address flush eth0"

// switchOver does what a hypervisor does: it leaves the source's device plugged but silent, and announces the guest.
func (s *scene) switchOver(twin *lab.VM) {
	s.t.Helper()
	labtest.Get(s.guest.Exec("sh", "-ec", silence))(s.t)
	// A real guest is paused for longer than its last frames take. On a physical network, they would overrule the announcement.
	labtest.WantReach(s.t, s.clients[0], lab.Ping(s.clients[1]))
	labtest.Must(s.t, twin.Send(announcement(twin)))
}

// announcement is the RARP that QEMU sends.
func announcement(vm *lab.VM) lab.Frame {
	const rarp = 0x8035
	none := netip.IPv4Unspecified()
	return lab.EthernetFrame(vm.MAC, lab.Broadcast(), rarp, lab.ARPRequest(vm.MAC, none, none).Payload())
}

// datagram is a frame for an allowed port of the guest, which nothing there answers.
func datagram(from, to *lab.VM, text string) lab.Frame {
	return lab.UDPFrame(from.MAC, to.MAC, netip.AddrPortFrom(from.IPv4(), 4000), netip.AddrPortFrom(to.IPv4(), allowedPort+9), []byte(text))
}

func (s *scene) wantAnsweredBy(vm *lab.VM) {
	s.t.Helper()
	for _, client := range s.clients {
		labtest.WantReach(s.t, client, lab.UDP(vm, allowedPort))
	}
}

// startStreams sends from each client to vm. The function that it returns requires that all has arrived, once.
// Devices must be plugged before: a userspace datapath then forgets its tunnel peers' MACs, and drops the packet that asks again.
func (s *scene) startStreams(vm *lab.VM) (wantAllArrived func()) {
	s.wantAnsweredBy(vm)
	var streams []*lab.Stream
	for i, client := range s.clients {
		streams = append(streams, labtest.Get(client.Stream(lab.UDP(vm, uint16(allowedPort+1+i)), labtest.Pace))(s.t))
	}
	return func() {
		s.t.Helper()
		for i, stream := range streams {
			labtest.Must(s.t, stream.Await(10, lab.Patience))
			if counts := stream.Stop(); counts.Lost() > 0 || counts.Duplicates > 0 {
				s.t.Errorf("from %s to %s: %v", s.clients[i].Name, vm.Name, counts)
			}
		}
	}
}

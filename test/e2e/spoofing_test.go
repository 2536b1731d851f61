package e2e_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestAntiSpoofing(t *testing.T) {
	for name, config := range map[string]string{
		"with the guard":       "guard: {enabled: true}",
		"without the guard":    "guard: {enabled: false}",
		"without the firewall": "guard: {enabled: false}\nsecuritygroup: {enable_security_group: false}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := cloudtest.New(t, cloudtest.Options{Config: config})
			pairs := fmt.Sprintf("allowed_address_pairs: [{ip: 10.0.0.64/28}, {ip: 'fd00::40/124'}, {ip: %s, mac: '%s'}]", ipv4(100), mac(100))
			sender := port{"a", "blue", "h1", 1, ""}
			vms := boot(c, vxlan("blue", 1), sender.with(pairs), port{"b", "blue", "h1", 2, unsecured}, port{"c", "blue", "h1", 3, ""})
			a, b, w := vms[0], vms[1], listen(t, vms[1])
			if name == "with the guard" {
				waitGuarded(t, c.Hosts[0], a, true)
			}

			forgedARP := arp(a.MAC, a.IPv4(), ipv4(nobody))
			forgedARP[27] = 3 // The last byte of the sender's MAC in the ARP itself.
			w.wantDropped(t, a, map[string]lab.Frame{
				"an unknown MAC":               datagram(mac(nobody), b.MAC, a.IPv4()),
				"another port's MAC and IP":    datagram(mac(3), b.MAC, ipv4(3)),
				"a group MAC":                  datagram(lab.Broadcast(), b.MAC, a.IPv4()),
				"another IPv4 address":         datagram(a.MAC, b.MAC, ipv4(3)),
				"no IPv4 address":              datagram(a.MAC, b.MAC, netip.IPv4Unspecified()),
				"another IPv6 address":         datagram(a.MAC, b.MAC, ipv6(3)),
				"another link-local address":   datagram(a.MAC, b.MAC, netip.MustParseAddr("fe80::f816:3eff:fe00:3")),
				"the address after a prefix":   datagram(a.MAC, b.MAC, ipv4(80)),
				"a pair's IP with its own MAC": datagram(a.MAC, b.MAC, ipv4(100)),
				"its own IP with a pair's MAC": datagram(mac(100), b.MAC, a.IPv4()),
				"ARP from an unknown MAC":      arp(mac(nobody), a.IPv4(), ipv4(nobody)),
				"ARP for another address":      arp(a.MAC, ipv4(3), ipv4(3)),
				"ARP for another MAC":          forgedARP,
				"ND for another address":       advert(a.MAC, b.MAC, a.IPv6(), ipv6(3)),
				"ND from another address":      advert(a.MAC, b.MAC, ipv6(3), a.IPv6()),
			}, unicast(a, b.MAC), "b")

			for _, f := range []lab.Frame{
				datagram(a.MAC, b.MAC, a.IPv6()),
				datagram(a.MAC, b.MAC, netip.MustParseAddr("fe80::f816:3eff:fe00:1")),
				datagram(a.MAC, b.MAC, ipv4(79)),
				datagram(a.MAC, b.MAC, ipv6(79)),
				datagram(mac(100), b.MAC, ipv4(100)),
				arp(a.MAC, a.IPv4(), a.IPv4()),
				arp(mac(100), ipv4(100), ipv4(100)),
				advert(a.MAC, b.MAC, a.IPv6(), a.IPv6()),
				advert(a.MAC, b.MAC, a.IPv6(), ipv6(79)),
			} {
				w.want(t, a, f, "b")
			}

			boot(c, "", sender)
			w.await(t, a, func() lab.Frame { return datagram(mac(100), b.MAC, ipv4(100)) })
			w.await(t, a, func() lab.Frame { return datagram(a.MAC, b.MAC, ipv4(79)) })
			boot(c, "", sender.with(unsecured))
			w.await(t, a, func() lab.Frame { return datagram(mac(nobody), b.MAC, ipv4(nobody-1)) }, "b")
		})
	}
}

func TestAddressesThatMove(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 3, Provider: true})

	t.Run("a virtual IP follows its announcements", func(t *testing.T) {
		vip, pair := ipv4(100), "allowed_address_pairs: [{ip: 10.0.0.100}]"
		vms := boot(c, vxlan("vip", 1), port{"client", "vip", "h1", 1, ""},
			port{"near", "vip", "h1", 2, pair}, port{"far", "vip", "h2", 3, pair}, port{"beside", "vip", "h2", 4, pair})
		client, holders := vms[0], vms[1:]
		for _, holder := range append(holders, holders[0]) {
			labtest.Must(t, holder.AddAddrs(netip.PrefixFrom(vip, 24)))
			labtest.Eventually(t, func() error {
				labtest.Must(t, holder.Send(arp(holder.MAC, vip, vip)))
				_, err := client.Probe(lab.TCP(holder, 80).At(vip).Within(labtest.Silence))
				return err
			})
			labtest.Get(holder.Exec("ip", "address", "del", "10.0.0.100/24", "dev", "eth0"))(t)
		}
	})

	// The MAC starts beside the client, goes to another host, to a port beside that, to a third host, and back.
	moves := func(t *testing.T, id, resource, fields string) {
		vms := boot(c, resource, port{id + "0", id, "h1", 1, ""}, port{id + "1", id, "h1", 2, fields},
			port{id + "2", id, "h2", 3, fields}, port{id + "3", id, "h2", 4, fields}, port{id + "4", id, "h3", 5, fields})
		client, holders, w := vms[0], vms[1:], listen(t, vms...)
		for _, holder := range append(holders, holders[0]) {
			// The holder goes on announcing, as VRRP does: the switch credits the last holder's frames late, and
			// learns from them again.
			w.await(t, client, func() lab.Frame {
				labtest.Must(t, holder.Send(arp(mac(100), ipv4(100), ipv4(100))))
				time.Sleep(linger)
				return unicast(client, mac(100))
			}, holder.Name)
			w.want(t, holder, datagram(mac(100), client.MAC, ipv4(100)), client.Name)
		}
	}
	pairMAC := fmt.Sprintf("allowed_address_pairs: [{ip: %s, mac: '%s'}]", ipv4(100), mac(100))
	t.Run("a pair's MAC moves over tunnels", func(t *testing.T) { moves(t, "pair", vxlan("pair", 2), pairMAC) })
	t.Run("a pair's MAC moves over a VLAN", func(t *testing.T) { moves(t, "wire", vlan("wire", 2), pairMAC) })
	t.Run("any MAC is learned without port security", func(t *testing.T) { moves(t, "open", vxlan("open", 3), unsecured) })

	t.Run("a port's own MAC cannot be drawn to another host or port", func(t *testing.T) {
		client, owner := c.VM("open0"), boot(c, "", port{"owner", "open", "h2", 6, ""})[0]
		w := listen(t, owner, c.VM("open2"), c.VM("open4"))
		w.awaitUnicast(t, client, owner.MAC, "owner")
		for _, id := range []string{"open2", "open4"} {
			listen(t, client).await(t, c.VM(id), func() lab.Frame { return datagram(owner.MAC, client.MAC, owner.IPv4()) }, "open0")
			w.want(t, client, unicast(client, owner.MAC), "owner")
		}
	})
}

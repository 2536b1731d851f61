//go:build limits

package isolation_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// What ports say when a broadcast has no room for everybody.
const fallsShort, leftOut = "its broadcasts may not reach everybody", "it gets no broadcasts"

// flood sends a broadcast, and returns an error unless from least to most receivers get it, once each.
func flood(from *lab.VM, least, most int, capture func(text string) []*lab.Capture) error {
	text := rand.Text()
	captures := capture(text)
	defer func() {
		for _, c := range captures {
			c.Stop()
		}
	}()
	if err := from.Send(labtest.Shout(from, text)); err != nil {
		return err
	}
	return lab.Until(lab.Patience/20, func() error {
		copies, distinct := 0, map[string]bool{}
		for i, c := range captures {
			for _, frame := range c.Frames() {
				copies, distinct[fmt.Sprint(i, " ", string(frame))] = copies+1, true
			}
		}
		if copies != len(distinct) || copies < least || copies > most {
			return fmt.Errorf("a broadcast made %d copies for %d receivers, want %d to %d", copies, len(distinct), least, most)
		}
		return nil
	})
}

// checkSender returns an error unless the sender is up, and says that its broadcasts fall short only if they should.
func checkSender(ports []reconcile.Port, short bool) error {
	for _, p := range ports {
		if p.ID == "sender" && p.State == transport.Up && (short && strings.Contains(p.Reason, fallsShort) || !short && p.Reason == "") {
			return nil
		} else if p.ID == "sender" {
			return fmt.Errorf("the sender is %s, and says %q", p.State, p.Reason)
		}
	}
	return errors.New("the sender is not listed")
}

func TestAtTheLimitAFloodReachesEverySubportThatDoesNotSayOtherwise(t *testing.T) {
	t.Parallel()
	// Eight such trunks and the sender just fit.
	const subportsPerTrunk, trunksThatFit, room = 399, 8, 3200
	s := newSite(t, cloudtest.Options{}, port("sender", "red", 1, in("open")))
	s.boot("sender")
	var parents []*lab.VM
	listen := func(text string) (captures []*lab.Capture) {
		for _, vm := range parents {
			captures = append(captures, labtest.Listen(t, vm, text))
		}
		return captures
	}
	for _, trunks := range []int{trunksThatFit, 13} {
		for len(parents) < trunks {
			parents = append(parents, s.bootTrunk(len(parents), subportsPerTrunk))
		}
		labtest.Eventually(t, func() error {
			ports, up, receivers := cloudtest.JSON[[]reconcile.Port](s.h1, "ports"), 0, 0
			for _, p := range ports {
				if strings.HasPrefix(p.ID, "sub") && p.State == transport.Up {
					if up++; !strings.Contains(p.Reason, leftOut) {
						receivers++
					}
				}
			}
			if up != trunks*subportsPerTrunk || receivers < room*9/10 || trunks == trunksThatFit && receivers != up {
				return fmt.Errorf("of %d subports %d are up, and %d say that they get broadcasts", trunks*subportsPerTrunk, up, receivers)
			}
			return errors.Join(checkSender(ports, trunks > trunksThatFit), flood(s.VM("sender"), receivers, receivers, listen))
		})
	}
}

// bootTrunk adds the nth trunk, whose parent is on blue and whose subports are on red.
func (s *site) bootTrunk(n, subports int) *lab.VM {
	s.t.Helper()
	parent := fmt.Sprint("parent", n)
	var ports, members []string
	for vlan := 1; vlan <= subports; vlan++ {
		id := fmt.Sprint("sub", n, "-", vlan)
		ports = append(ports, fmt.Sprintf("{id: %s, network: red, mac: '%s'}", id, mac(10+n*subports+vlan)))
		members = append(members, fmt.Sprintf("{port: %s, vlan: %d}", id, vlan))
	}
	s.store(port(parent, "blue", 1+n, unsecured), fmt.Sprintf("---\nports: [%s]\ntrunks: [{id: %s, port: %[2]s, subports: [%s]}]\n",
		strings.Join(ports, ", "), parent, strings.Join(members, ", ")))
	return s.UpVM(parent)
}

func TestAtTheLimitAFloodReachesEveryPeerOrThePortsSayWhyNot(t *testing.T) {
	t.Parallel()
	const room = 761
	s := newSite(t, cloudtest.Options{}, port("sender", "red", 1, in("open")))
	// The peers are behind a router in the lab, which counts their frames and forwards none.
	router := labtest.Get(s.Lab.AddNode("router"))(t)
	labtest.Get(s.h1.Appctl("ovs/route/add", "10.255.0.0/16", lab.UnderlayBridge, router.IPv4.String()))(t)
	s.boot("sender")
	listen := func(text string) []*lab.Capture {
		return []*lab.Capture{labtest.Get(router.CaptureOn("eth0", lab.Containing(text)))(t)}
	}
	for _, peers := range []int{room, 2000} {
		var hosts []string
		for n := range peers {
			addr := netip.AddrFrom4([4]byte{10, 255, byte(n / 250), byte(1 + n%250)})
			hosts = append(hosts, fmt.Sprintf("{id: peer%d, tunnel_ip: %s, networks: [red]}", n, addr))
		}
		s.store("hosts: [" + strings.Join(hosts, ", ") + "]")
		labtest.Eventually(t, func() error {
			return errors.Join(checkSender(cloudtest.JSON[[]reconcile.Port](s.h1, "ports"), peers > room), flood(s.VM("sender"), room, peers, listen))
		})
	}
}

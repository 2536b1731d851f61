//go:build limits

package isolation_test

import (
	"crypto/rand"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// floodReach sends a broadcast, and returns an error unless the captures get one copy for each of the receivers.
func floodReach(from *lab.VM, receivers int, capture func(text string) []*lab.Capture) error {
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
				copies, distinct[fmt.Sprint(i, []byte(frame))] = copies+1, true
			}
		}
		if copies != receivers || len(distinct) != receivers {
			return fmt.Errorf("a broadcast made %d copies for %d of %d receivers", copies, len(distinct), receivers)
		}
		return nil
	})
}

// wantFlood requires that the sender's floods reach everybody. If mayFallShort, its port may say why they do not.
func (s *site) wantFlood(receivers int, mayFallShort bool, capture func(text string) []*lab.Capture) {
	s.t.Helper()
	labtest.Eventually(s.t, func() error {
		err := floodReach(s.VM("sender"), receivers, capture)
		for _, p := range cloudtest.JSON[[]reconcile.Port](s.h1, "ports") {
			switch {
			case p.ID != "sender" || p.Reason == "":
			case mayFallShort:
				s.t.Log("the sender says:", p.Reason)
				return nil
			default:
				return fmt.Errorf("the sender says: %s", p.Reason)
			}
		}
		return err
	})
}

func TestAtTheLimitAFloodReachesEverySubportOrThePortsSayWhyNot(t *testing.T) {
	t.Parallel()
	const subportsPerTrunk = 400
	s := newSite(t, cloudtest.Options{}, port("sender", "red", 1, in("open")))
	s.boot("sender")
	var parents []*lab.VM
	for _, step := range []struct {
		trunks       int
		mayFallShort bool
	}{{4, false}, {13, true}} {
		for len(parents) < step.trunks {
			parents = append(parents, s.bootTrunk(len(parents), subportsPerTrunk))
		}
		s.wantFlood(step.trunks*subportsPerTrunk, step.mayFallShort, func(text string) (captures []*lab.Capture) {
			for _, vm := range parents {
				captures = append(captures, labtest.Listen(t, vm, text))
			}
			return captures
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
	s := newSite(t, cloudtest.Options{}, port("sender", "red", 1, in("open")))
	// The peers are behind a router in the lab, which counts their frames and forwards none.
	router := labtest.Get(s.Lab.AddNode("router"))(t)
	labtest.Get(s.h1.Appctl("ovs/route/add", "10.255.0.0/16", lab.UnderlayBridge, router.IPv4.String()))(t)
	s.boot("sender")
	for _, step := range []struct {
		peers        int
		mayFallShort bool
	}{{500, false}, {1100, true}, {2000, true}} {
		var hosts []string
		for n := range step.peers {
			hosts = append(hosts, fmt.Sprintf("{id: peer%d, tunnel_ip: %s, networks: [red]}", n, netip.AddrFrom4([4]byte{10, 255, byte(n / 250), byte(1 + n%250)})))
		}
		s.store("hosts: [" + strings.Join(hosts, ", ") + "]")
		s.wantFlood(step.peers, step.mayFallShort, func(text string) []*lab.Capture {
			return []*lab.Capture{labtest.Get(router.CaptureOn("eth0", lab.Containing(text)))(t)}
		})
	}
}

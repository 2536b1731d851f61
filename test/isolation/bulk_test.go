//go:build limits

package isolation_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const (
	// bulkFlows is the least that red's large groups cost together.
	bulkFlows = 30_000
	// slowPace makes the switch take half a minute over them, so that a slow test still sees who goes first.
	slowPace = time.Millisecond
)

// largeGroups returns three groups for red's three ports, of 10,000 flows each. Each admits 10.0.0.9 to UDP port 30.
type largeGroups func() []string

func manyRules() (groups []string) {
	for i, protocol := range []string{"udp", "tcp", "sctp"} {
		groups = append(groups, group(fmt.Sprint("large", i), append(ranges(protocol, bulkFlows/3/masksPerRange), udpIn(30, ""))...))
	}
	return groups
}

func manyMembers() (groups []string) {
	for i := range 3 {
		id, addresses := fmt.Sprint("large", i), []string{ipv4(9).String()}
		for n := 1; n < bulkFlows/3; n++ {
			addresses = append(addresses, remote(i*bulkFlows/3+n).String())
		}
		groups = append(groups, addressGroup(id, addresses...), group(id, udpIn(30, "remote_address_group: "+id)))
	}
	return groups
}

func emptyGroups() []string { return []string{group("large0"), group("large1"), group("large2")} }
func redPorts() []string    { return []string{"red0", "red1", "red2"} }

func bindRed() (ports []string) {
	for i, id := range redPorts() {
		ports = append(ports, port(id, "red", 1+i, in(fmt.Sprint("large", i))))
	}
	return append(ports, port("red-client", "red", 9, unsecured))
}

// wantRedServed requires that red's large groups are in force.
func (s *site) wantRedServed() {
	s.t.Helper()
	s.boot(append(redPorts(), "red-client")...)
	for _, id := range redPorts() {
		s.wantPass(s.VM("red-client"), s.VM(id), 30)
	}
}

// slowDown returns the function that ends the delay. That fails the test if most of red's flows have gone first.
func (sw *slowSwitch) slowDown() (wantAheadOfBulk func()) {
	start := sw.messages.Load()
	sw.perMessage.Store(int64(slowPace))
	return func() {
		sw.s.t.Helper()
		sw.perMessage.Store(0)
		if n := sw.messages.Load() - start; n > bulkFlows*3/4 {
			sw.s.t.Errorf("blue waited for %d messages, while red had about %d flows to write", n, bulkFlows)
		}
	}
}

// awaitBulk makes a change, and waits until the switch is busy with it.
func (sw *slowSwitch) awaitBulk(change func()) {
	sw.s.t.Helper()
	busy := sw.messages.Load() + 500
	change()
	labtest.Eventually(sw.s.t, func() error {
		if sw.messages.Load() < busy {
			return errors.New("the agent has not begun to write")
		}
		return nil
	})
}

func TestAtTheLimitPlugsAndClosesGoAheadOfANeighboursBulk(t *testing.T) {
	for name, c := range map[string]struct {
		// before is nil if red has no ports yet.
		before, after largeGroups
	}{
		"new ports with many rules":    {nil, manyRules},
		"new ports with many members":  {nil, manyMembers},
		"working ports gain rules":     {emptyGroups, manyRules},
		"working ports gain members":   {emptyGroups, manyMembers},
		"working ports lose the rules": {manyRules, fewRules},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, cloudtest.Options{NoAgents: true})
			sw := s.newSlowSwitch()
			s.bootBlue()
			if c.before != nil {
				s.store(append(c.before(), bindRed()...)...)
				s.boot(redPorts()...)
			}
			stream := labtest.Get(s.VM("blue-a").Stream(lab.UDP(s.VM("blue-b"), 5000), 5*labtest.Pace))(t)

			wantAheadOfBulk := sw.slowDown()
			sw.awaitBulk(func() { s.store(append(c.after(), bindRed()...)...) })
			s.wantBlueServed()
			wantAheadOfBulk()

			s.wantRedServed()
			if counts := stream.Stop(); counts.Lost() > 0 {
				t.Errorf("blue's stream: %v", counts)
			}
		})
	}
}

// manySmallGroups costs as much as manyRules, in 750 groups of five ranges.
func manySmallGroups() (all []string) {
	for p := range 15 {
		var ids []string
		for g := range 50 {
			ids = append(ids, fmt.Sprint("small", p, "-", g))
			all = append(all, group(ids[g], ranges("udp", 5)...))
		}
		all = append(all, port(fmt.Sprint("red", p), "red", 1+p, in(ids...)))
	}
	return all
}

// manyPairs costs as much again, in ports with 256 address pairs each.
func manyPairs() (all []string) {
	for p := range 16 {
		var pairs []string
		for n := range 256 {
			pairs = append(pairs, fmt.Sprintf("{ip: %s, mac: '%s'}", remote(p*256+n), mac(1000+p*256+n)))
		}
		all = append(all, port(fmt.Sprint("red", p), "red", 1+p, in("open")+", allowed_address_pairs: ["+strings.Join(pairs, ", ")+"]"))
	}
	return all
}

func TestAtTheLimitAPlugGoesAheadOfBulkInManySmallPieces(t *testing.T) {
	for name, bulk := range map[string]func() []string{"groups": manySmallGroups, "address pairs": manyPairs} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, cloudtest.Options{NoAgents: true}, group("longer", ranges("udp", 6)...))
			sw := s.newSlowSwitch()
			s.bootBlue()
			wantAheadOfBulk := sw.slowDown()
			sw.awaitBulk(func() { s.store(bulk()...) })
			s.store(port("blue-new", "blue", 4, in("longer")))
			s.wantPass(s.VM("blue-a"), s.VM("blue-new"), 30)
			wantAheadOfBulk()

			s.UpVM("red0")
			s.h1.WaitHealth("ok")
			if n := s.flowCount(); n < bulkFlows*9/10 {
				t.Errorf("the switch has only %d flows", n)
			}
		})
	}
}

func fewRules() []string {
	return []string{group("large0", udpIn(30, "")), group("large1", udpIn(30, "")), group("large2", udpIn(30, ""))}
}

func TestAtTheLimitWhatIsShownDuringABulkWriteIsTrue(t *testing.T) {
	t.Parallel()
	s := newSite(t, cloudtest.Options{NoAgents: true})
	sw := s.newSlowSwitch()
	s.bootBlue()
	wantAheadOfBulk := sw.slowDown()
	sw.awaitBulk(func() { s.store(append(manyRules(), bindRed()...)...) })

	s.Delete(natskv.KindPort, "blue-gone")
	s.waitPorts("blue-gone down", func(p reconcile.Port) bool { return p.ID == "blue-gone" && p.State == transport.Down })
	s.passTime(s.VM("blue-a"), s.VM("blue-b")) // The datapath's cache follows the flows a moment later.
	if err := s.cutOff(s.VM("blue-a"), s.VM("blue-gone"), s.VM("blue-b")); err != nil {
		t.Errorf("the port is down, but %v", err)
	}
	labtest.Eventually(t, func() error {
		if cloudtest.JSON[admin.Status](s.h1, "status").Health == "ok" && sw.messages.Load() < bulkFlows {
			return errors.New("health is ok while the switch lacks most of the flows")
		}
		return nil
	})
	wantAheadOfBulk()
	s.wantRedServed()
	s.h1.WaitHealth("ok")
}

// The switch answers nothing while it reads a bundle. Here all the flows take several times the agent's timeout.
func TestAtTheLimitASlowSwitchStillGetsEveryFlow(t *testing.T) {
	t.Parallel()
	s := newSite(t, cloudtest.Options{NoAgents: true, Config: "ovs: {ovsdb_timeout: 2}"})
	sw := s.newSlowSwitch()
	sw.perMessage.Store(int64(slowPace))
	s.store(manyRules()[0], port("red0", "red", 1, in("large0")), port("red-client", "red", 9, unsecured))
	s.boot("red0", "red-client")
	s.wantPass(s.VM("red-client"), s.VM("red0"), 30)
}

func TestAtTheLimitSmallTenantsComeBackFirstAfterASwitchRestart(t *testing.T) {
	for name, reboot := range map[string]bool{"with the agent running": false, "with the agent restarted too": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, cloudtest.Options{NoAgents: true}, append(manyRules(), bindRed()...)...)
			sw := s.newSlowSwitch()
			s.wantRedServed()
			s.bootBlue()
			client := s.VM("red-client")
			forbidden := labtest.Listen(t, s.VM("red0"), "forbidden")
			labtest.Repeat(t, client, datagram(client, s.VM("red0"), 31, "forbidden"))

			wantAheadOfBulk := sw.slowDown()
			if reboot {
				s.h1.KillAgent()
			}
			labtest.Must(t, s.h1.StartVswitchd())
			if reboot {
				sw.launchAgent()
			}
			s.wantPass(s.VM("blue-a"), s.VM("blue-b"), 80)
			wantAheadOfBulk()

			s.wantRedServed()
			labtest.WantSilence(t, "red's port was open before its rules were in force", forbidden)
		})
	}
}

func TestAtTheLimitUnpluggedPortsInManyGroupsTakeNothingFromANeighbour(t *testing.T) {
	t.Parallel()
	const ports, groupsPerPort = 128, 64
	s := newSite(t, cloudtest.Options{})
	s.bootBlue()
	var hoard []string
	for p := range ports {
		var ids []string
		for g := range groupsPerPort {
			ids = append(ids, fmt.Sprint("g", p, "-", g))
			// Every other port's groups have a rule, since an empty group may cost nothing at all.
			hoard = append(hoard, group(ids[g], []string{udpIn(1000+g, "")}[:p%2]...))
		}
		hoard = append(hoard, port(fmt.Sprint("red", p), "red", 1+p, in(ids...)))
	}
	s.store(hoard...)
	s.waitPorts("all of red's ports", func(p reconcile.Port) bool { return p.ID == fmt.Sprint("red", ports-1) })
	s.h1.WaitHealth("ok")

	s.store(group("blue-late", udpIn(80, "")), port("blue-late", "blue", 9, in("blue-late")))
	s.wantPass(s.VM("blue-a"), s.UpVM("blue-late"), 80)
	stream := labtest.Get(s.VM("blue-a").Stream(lab.UDP(s.VM("blue-b"), 5000), 5*labtest.Pace))(t)
	s.restartAgent()
	s.waitFlawless("blue-a", "blue-b", "blue-late")
	s.wantPass(s.VM("blue-a"), s.VM("blue-late"), 80)
	if counts := stream.Stop(); counts.Lost() > 0 {
		t.Errorf("blue's stream across the restart: %v", counts)
	}
}

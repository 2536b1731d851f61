package firewall_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const sharedSet = `
settings: {flowsperport: 9000}
networks: [{id: red, segment: {type: local}}]
groups:
  - {id: web, rules: [{direction: ingress, protocol: 17, portmin: 1, portmax: 1, remoteaddressgroup: admins}]}
  - {id: db}
addressgroups: {admins: [{prefix: 10.9.9.9/32}]}
ports:
  - {id: a, network: red, mac: "02:00:00:00:00:01", groups: [web], portsecurity: true, adminup: true}
  - {id: b, network: red, mac: "02:00:00:00:00:02", groups: [web], portsecurity: true, adminup: true}
plugs: {a: 1, b: 2}`

func admins() transport.Scope { return drivetest.Scope(transport.AddressGroupScope, "admins") }

// putGroup gives a group a rule for each of count TCP ports.
func putGroup(h *drivetest.Host, id, set string, count int) {
	g := transport.Group{ID: id}
	for n := range uint16(count) {
		g.Rules = append(g.Rules, transport.Rule{Direction: transport.Ingress, Protocol: 6, PortMin: n + 1, PortMax: n + 1, RemoteAddressGroup: set})
	}
	h.Put(drivetest.Scope(transport.GroupScope, id), g)
}

func member(n int) transport.Member {
	return transport.Member{Prefix: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 1, byte(n >> 8), byte(n)}), 32)}
}

func putMembers(h *drivetest.Host, count int) {
	var all []transport.Record
	for n := range count {
		all = append(all, member(n))
	}
	h.Put(admins(), all...)
}

// never fails the test if the switch has both kinds of flow after any batch. It returns the count of batches.
func never(t *testing.T, h *drivetest.Host, one, other string) *int {
	batches := new(0)
	h.OnBatch = func() {
		if *batches++; h.Count(one) > 0 && h.Count(other) > 0 {
			t.Errorf("batch %d has both %s and %s", *batches, one, other)
		}
	}
	return batches
}

func TestNewRulesNeverMeetMembersThatAreGoing(t *testing.T) {
	const members = 5000
	h := drivetest.New(t, sharedSet)
	putMembers(h, members)
	batches := never(t, h, "ip_src=10.1.", "tcp_dst=")
	h.Together(func() {
		putGroup(h, "web", "admins", 1)
		for n := range members {
			h.Delete(admins(), member(n).Key())
		}
	})
	if *batches < 2 || countRules(h) != 1 {
		t.Errorf("%d batches left %d rules", *batches, countRules(h))
	}
}

// countRules counts the flows of rules that name a TCP port.
func countRules(h *drivetest.Host) int { return h.Count(pipeline.GroupRegister+"=", "tcp_dst=") }

func TestNewMembersNeverMeetRulesThatAreGoing(t *testing.T) {
	h := drivetest.New(t, sharedSet)
	putGroup(h, "web", "admins", 5000)
	batches := never(t, h, "ip_src=10.1.", "tcp_dst=4")
	h.Together(func() {
		putGroup(h, "web", "admins", 1)
		putMembers(h, 1)
	})
	if *batches < 2 || h.Count("ip_src=10.1.") != 1 {
		t.Errorf("%d batches left %d members", *batches, h.Count("ip_src=10.1."))
	}
}

func TestAPortThatWaitsForANewGroupHoldsBackItsOldOneOnlyForAMoment(t *testing.T) {
	h := drivetest.New(t, sharedSet)
	h.Silence(drivetest.Scope(transport.GroupScope, "db"))
	h.Together(func() {
		regroup(h, "db")
		putGroup(h, "web", "", 1)
	})
	before := h.Wishes.Prepared.Peek("a").Groups
	if countRules(h) != 0 || len(before) != 1 {
		t.Errorf("the rule is in force while the port is in %v", before)
	}
	h.Wait(2 * time.Second)
	if after := h.Wishes.Prepared.Peek("a").Groups; countRules(h) != 1 || len(after) != 0 {
		t.Errorf("the rule has %d flows, and the port is in %v", countRules(h), after)
	}
	h.Want("a", transport.Up, "waiting for security group db")
}

func TestWorkingPortsKeepWhatTheyHaveAndGetNoMoreThanTheBudget(t *testing.T) {
	h := drivetest.New(t, sharedSet)
	putMembers(h, 9500)
	h.Want("a", transport.Up, "limits.flows_per_port")
	if h.Count("ip_src=10.1.") != 0 || h.Count("ip_src=10.9.9.9") != 1 {
		t.Errorf("%d new members have flows", h.Count("ip_src=10.1."))
	}
	h.Delete(admins(), "10.9.9.9/32")
	if h.Count("ip_src=10.9.9.9") != 0 {
		t.Error("a removal waits")
	}

	t.Log("a restart does not let the rest in")
	before := len(h.Lines())
	h.Start()
	h.Wait(time.Second)
	h.Want("a", transport.Up, "limits.flows_per_port")
	if len(h.Lines()) != before || !h.IsOpen(1) {
		t.Errorf("there were %d flows, and now %d", before, len(h.Lines()))
	}

	putGroup(h, "web", "", 1)
	h.Want("a", transport.Up, "")
	putGroup(h, "db", "", 9500)
	regroup(h, "web", "db")
	h.Want("a", transport.Up, "limits.flows_per_port")
	if countRules(h) != 1 {
		t.Errorf("there are %d rules", countRules(h))
	}
}

func TestAProfileDoesNotRunAgainForEachOfItsManySets(t *testing.T) {
	const sets = 1000
	h, g := drivetest.New(t, sharedSet), transport.Group{ID: "db"}
	for n := range uint16(sets) {
		id := fmt.Sprint("set", n)
		h.Put(drivetest.Scope(transport.AddressGroupScope, id), member(int(n)))
		g.Rules = append(g.Rules, transport.Rule{Direction: transport.Ingress, Protocol: 17, PortMin: n + 1, PortMax: n + 1, RemoteAddressGroup: id})
	}
	h.Put(drivetest.Scope(transport.GroupScope, "db"), g)
	before := h.Wishes.Graph.Runs()
	h.ChangePort("a", func(p *transport.Port) { p.Groups = []string{"db"} })
	h.Want("a", transport.Up, "")
	// Each set has five owners of its own.
	if runs, members := h.Wishes.Graph.Runs()-before, h.Count("=10.1."); members != sets || runs > 6*sets {
		t.Errorf("%d members took %d runs", members, runs)
	}
}

func TestTheFirstBatchToARestartedSwitchHasNoLargeGroup(t *testing.T) {
	h := drivetest.New(t, sharedSet)
	putGroup(h, "web", "", 3000)
	// The long lanes stand back in every other batch that has other work, so this is tried after one and after two.
	for round := range 4 {
		h.Together(func() {
			putGroup(h, "db", "", 1+round)
			h.ChangePort("b", func(p *transport.Port) { p.Groups, p.IPs = []string{"db"}, []netip.Addr{member(round).Prefix.Addr()} })
		})
		first := -1
		h.OnBatch = func() {
			if first < 0 && h.Count("table=100") > 0 {
				first = countRules(h)
			}
		}
		h.Erase()
		if first < 0 || first > 1+round || countRules(h) != 3001+round {
			t.Errorf("round %d: the first batch had %d of %d rules", round, first, countRules(h))
		}
	}
}

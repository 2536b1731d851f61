package firewall_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

const twoGroups = `
networks: [{id: red, segment: {type: local}}]
groups:
  - {id: web, rules: [{direction: ingress, protocol: 6, portmin: 80, portmax: 80}]}
  - {id: db, rules: [{direction: ingress, protocol: 6, portmin: 5432, portmax: 5432}]}
  - {id: dns, rules: [{direction: ingress, protocol: 6, portmin: 53, portmax: 53}]}
  - {id: fast, stateless: true}
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", groups: [web], portsecurity: true, adminup: true}]
plugs: {a: 1}`

func regroup(h *drivetest.Host, groups ...string) {
	h.ChangePort("a", func(p *transport.Port) { p.Groups = groups })
}

func TestAGroupWithAnImpossibleRuleFailsItsPorts(t *testing.T) {
	const in = transport.Ingress
	for reason, rule := range map[string]transport.Rule{
		`rule 2: unknown direction "up"`:                        {Direction: "up"},
		"rule web: prefix 10.0.0.0/8 is not of":                 {ID: "web", Direction: in, IPv6: true, RemotePrefix: netip.MustParsePrefix("10.0.0.0/8")},
		"rule 2: the switch cannot match ports of IP protocol":  {Direction: in, Protocol: 136, PortMin: 80, PortMax: 80},
		"rule 2: port range 90 to 80 is empty":                  {Direction: in, Protocol: 6, PortMin: 90, PortMax: 80},
		"rule 2: an ICMP type or code needs the ICMP protocol ": {Direction: in, IPv6: true, Protocol: 1, ICMPType: new(uint8(8))},
	} {
		h := drivetest.New(t, twoGroups)
		h.Put(drivetest.Scope(transport.GroupScope, "web"), transport.Group{ID: "web", Rules: []transport.Rule{{Direction: in}, rule}})
		h.Want("a", transport.Failed, reason)
		if h.IsOpen(1) {
			t.Errorf("%s: the port is open", reason)
		}
	}
}

func TestGroupsThatCannotBeServedFailThePort(t *testing.T) {
	h := drivetest.New(t, twoGroups)
	regroup(h, "web", "fast")
	h.Want("a", transport.Failed, "fast is stateless")
	regroup(h, "web", "none")
	h.Want("a", transport.Failed, "security group none does not exist")
}

func TestAProfileOutlastsItsLastPortUntilTheDatapathHasCaughtUp(t *testing.T) {
	h := drivetest.New(t, twoGroups)
	regroup(h, "db")
	if h.Count("tcp_dst=80") == 0 {
		t.Error("the first profile went at once")
	}
	if h.Count("table=142,priority=70", "resubmit(,142)") == 0 {
		t.Error("a packet with the first profile is not judged by the second")
	}
	h.Wait(time.Second)
	regroup(h, "dns")
	h.Wait(1500 * time.Millisecond)
	if h.Count("tcp_dst=5432") == 0 {
		t.Error("the second profile went when the first was due")
	}
	h.Wait(time.Second)
	if left := h.Count("tcp_dst=80") + h.Count("tcp_dst=5432"); left > 0 {
		t.Errorf("%d flows of former groups are left", left)
	}
}

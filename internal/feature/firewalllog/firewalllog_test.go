package firewalllog_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

const onePort = `
networks: [{id: red, segment: {type: local}}]
groups: [{id: web, rules: [{direction: ingress}]}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", groups: [web], portsecurity: true, adminup: true}]
plugs: {a: 1}`

func setLog(h *drivetest.Host, group string, log transport.Log) {
	rules := []transport.Rule{{Direction: transport.Ingress}}
	h.Put(drivetest.Scope(transport.GroupScope, group), transport.Group{ID: group, Rules: rules, Log: log})
}

func TestTheLogOnlyAddsFlows(t *testing.T) {
	h := drivetest.New(t, onePort)
	before := h.Lines()
	setLog(h, "web", transport.LogAll)
	during := strings.Join(h.Lines(), "\n")
	for _, line := range before {
		if !strings.Contains(during, line) {
			t.Errorf("logging took away %s", line)
		}
	}
	if meters := h.Count("meter {"); meters != 2 {
		t.Errorf("the port has %d meters", meters)
	}
	if setLog(h, "web", ""); len(h.Lines()) != len(before) {
		t.Errorf("%d flows and meters are left over", len(h.Lines())-len(before))
	}
}

func TestAPortDoesWithoutARefusedMeter(t *testing.T) {
	h := drivetest.New(t, onePort)
	h.Bridges["br-int"].RefusesMeters = true
	setLog(h, "web", transport.LogDenied)
	h.Want("a", transport.Up, "firewall log of port a (denied): the switch refused")
	if !h.IsOpen(1) || h.Count("table=166,priority=50") > 0 {
		t.Error("the port is closed, or sends copies without a meter")
	}
}

func TestTheManyPortsOfOneNetworkShareTheRate(t *testing.T) {
	var ports, plugs []string
	for n := 1; n <= 18; n++ {
		network := "red"
		if n == 18 {
			network = "blue"
		}
		ports = append(ports, fmt.Sprintf(`{id: p%d, network: %s, mac: "02:00:00:00:00:%02x", groups: [web], portsecurity: true, adminup: true}`, n, network, n))
		plugs = append(plugs, fmt.Sprintf("p%d: %d", n, n))
	}
	h := drivetest.New(t, fmt.Sprintf(`
networks: [{id: red, segment: {type: local}}, {id: blue, segment: {type: local}}]
groups: [{id: web, log: denied}]
ports: [%s]
plugs: {%s}`, strings.Join(ports, ", "), strings.Join(plugs, ", ")))
	if half, whole := h.Count("meter {", "Rate:50 "), h.Count("meter {", "Rate:100 "); half != 17 || whole != 1 {
		t.Errorf("%d ports have half the rate, and %d all of it", half, whole)
	}
}

func TestTooManyLoggingGroupsLeaveThePortUp(t *testing.T) {
	h := drivetest.New(t, onePort)
	var groups []string
	for n := range 100 {
		groups = append(groups, fmt.Sprintf("g%03d", n))
		setLog(h, groups[n], transport.LogAllowed)
	}
	h.ChangePort("a", func(p *transport.Port) { p.Groups = groups })
	h.Want("a", transport.Up, "what group g083 and 16 more allow is not logged")
}

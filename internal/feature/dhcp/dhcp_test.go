package dhcp_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/feature/dhcp"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

const onePort = `
networks: [{id: red, segment: {type: local}, subnets: [{cidr: 10.0.0.0/24, dhcp: true}]}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.1], dhcp: true, adminup: true}]`

func TestOnlyAnOpenPortHasAResponder(t *testing.T) {
	h := drivetest.New(t, onePort)
	request := wish.Request{Table: dhcp.Table, Port: pipeline.PortKey("a")}
	if _, ok := h.Wishes.Responders.One(request); ok {
		t.Error("an unplugged port is answered")
	}
	h.Plug(drivetest.Device("a", 3))
	if r, _ := h.Wishes.Responders.One(request); r.Plug.OFPort != 3 {
		t.Errorf("its answers go to %+v", r.Plug)
	}
}

func TestAPortWorksWithoutDHCPIfTheSwitchHasNoMeters(t *testing.T) {
	h := drivetest.New(t, onePort)
	h.ChangePort("a", func(p *transport.Port) { p.DHCP = false })
	h.Plug(drivetest.Device("a", 3))
	h.Bridges["br-int"].RefusesMeters = true
	h.ChangePort("a", func(p *transport.Port) { p.DHCP = true })
	h.Want("a", transport.Up, "DHCP of port a: the switch refused")
}

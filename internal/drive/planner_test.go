package drive_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// twoTenants has a plugged port and a bound one for each of two networks.
const twoTenants = `
settings: {qos: true, tunnels: [vxlan], localip: 192.0.2.1}
networks: [{id: red, segment: {type: vxlan, id: 1}}, {id: blue, segment: {type: vxlan, id: 2}}]
policies: [{id: slow, egress: {kbps: 1000}}]
groups:
  - {id: red, rules: [{direction: ingress, protocol: 6, portmin: 81, portmax: 81, remotegroup: red}]}
  - {id: blue, rules: [{direction: ingress, protocol: 6, portmin: 82, portmax: 82}]}
members: {red: [{prefix: 10.1.0.9/32}]}
endpoints: {red: [{mac: "02:00:00:00:01:09", peer: 192.0.2.2}]}
ports:
  - {id: r1, network: red, mac: "02:00:00:00:01:01", ips: [10.1.0.1], groups: [red], qospolicy: slow, portsecurity: true, adminup: true}
  - {id: r2, network: red, mac: "02:00:00:00:01:02", ips: [10.1.0.2], groups: [red], portsecurity: true, adminup: true}
  - {id: b1, network: blue, mac: "02:00:00:00:02:01", ips: [10.2.0.1], groups: [blue], portsecurity: true, adminup: true}
  - {id: b2, network: blue, mac: "02:00:00:00:02:02", ips: [10.2.0.2], groups: [blue], portsecurity: true, adminup: true}
plugs: {r1: 1, b1: 3}`

func containing(text string) func(flows.Flow) bool {
	return func(f flows.Flow) bool { return strings.Contains(f.String(), text) }
}

func TestABatchIsWrittenInAnOrderThatIsSafeToStop(t *testing.T) {
	h := drivetest.New(t, twoTenants)
	h.Writes = nil
	h.Together(func() {
		h.DeletePort("r1")
		h.DeletePort("r2")
		h.ChangePort("b1", func(p *transport.Port) { p.QoSPolicy = "slow" })
	})
	want := []string{"br-tun: flows", "br-int: set meters", "br-int: flows", "br-int: delete meters", "br-int: flush zones"}
	if !slices.Equal(h.Writes, want) {
		t.Errorf("got %q, want %q", h.Writes, want)
	}
}

func TestAZoneIsFlushedBeforeItsFirstPortOpens(t *testing.T) {
	h := drivetest.Prepare(t, drivetest.Parse(t, twoTenants))
	h.OnBatch = func() {
		if (h.IsOpen(1) || h.IsOpen(3)) && !slices.Contains(h.Writes, "br-int: flush zones") {
			t.Errorf("a port is open after %q", h.Writes)
		}
	}
	h.Start()
	h.Want("r1", transport.Up, "")
}

func TestARefusalReachesThePortsThatNeedItAndNoOthers(t *testing.T) {
	for flow, want := range map[string]struct {
		state  transport.State
		reason string
	}{
		"in_port=1,vlan":          {transport.Failed, "plug of port r1: the switch refused"},
		"ip_src=10.1.0.1 actions": {transport.Failed, "addresses of port r1: the switch refused"},
		"tcp_dst=81":              {transport.Failed, "security group red: ingress IPv4 tcp 81 from group red: the switch refused"},
		"tun_id=0x1,":             {transport.Failed, "network red: the switch refused"},
		"ip_src=10.1.0.9":         {transport.Up, "10.1.0.9/32: the switch refused"},
		"02:00:00:00:01:09":       {transport.Up, "endpoint/02:00:00:00:01:09: the switch refused"},
	} {
		t.Run(flow, func(t *testing.T) {
			h := drivetest.New(t, twoTenants)
			sound := h.Lines()
			for _, b := range h.Bridges {
				b.Refuses = containing(flow)
			}
			h.Erase()
			h.Want("r1", want.state, want.reason)
			h.Want("b1", transport.Up, "")
			if h.IsOpen(1) != (want.state == transport.Up) {
				t.Errorf("open: %t", h.IsOpen(1))
			}
			for _, b := range h.Bridges {
				b.Refuses = nil
			}
			h.Wait(time.Second)
			h.Want("r1", transport.Up, "")
			if !slices.Equal(h.Lines(), sound) {
				t.Error("the retry did not bring the flows back")
			}
		})
	}
}

func TestRetriesBackOffAndStartAfreshAfterASuccess(t *testing.T) {
	h := drivetest.New(t, twoTenants)
	brInt := h.Bridges["br-int"]
	for range 2 {
		brInt.Refuses = containing("in_port=1,vlan")
		h.Erase()
		before := h.Counts().Rejections
		for range 7 {
			h.Wait(time.Second)
		}
		if got := h.Counts().Rejections - before; got != 3 {
			t.Errorf("%d retries in 7 s, want those at 1, 3 and 7 s", got)
		}
		brInt.Refuses = nil
		h.Wait(time.Minute)
		h.Want("r1", transport.Up, "")
	}
}

func TestRefusedFixedFlowsFailTheBridge(t *testing.T) {
	h := drivetest.New(t, twoTenants)
	h.Bridges["br-int"].Refuses = containing("table=0,")
	h.Erase()
	if got := h.BridgeStatus("br-int"); got.State != "failed" || got.Problem == "" {
		t.Errorf("the bridge is %+v", got)
	}
	h.Bridges["br-int"].Refuses = nil
	h.Wait(time.Second)
	h.Want("b1", transport.Up, "")
}

func TestOneChangeOfSeveralScopesIsAppliedWhole(t *testing.T) {
	h := wish.NewHost("br-int")
	h.Scopes.Subscribe = func(*wish.Watch) func() { return func() {} }
	var first, second *wish.Watch
	h.Graph.Start("reader", "", func(v *wish.View) {
		first, second = h.Scopes.Read(v, wish.HostScope()), h.Scopes.Read(v, wish.EndpointsScope("red"))
	})
	h.Graph.Settle()
	inbox := drive.NewInbox(nil)
	inbox.Deliver(first, transport.Update{Snapshot: true, More: true})
	if inbox.Apply(h.Scopes) || first.Known {
		t.Error("half of the change was applied")
	}
	inbox.Deliver(second, transport.Update{Snapshot: true})
	if !inbox.Apply(h.Scopes) || !first.Known || !second.Known {
		t.Error("the whole change was not applied")
	}
}

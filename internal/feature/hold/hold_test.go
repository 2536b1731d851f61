package hold_test

import (
	"slices"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Every feature's golden test also checks that its flows are retained. These tests are of when they go.

const scenario = `
settings: {tunnels: [vxlan], localip: 192.0.2.1}
networks: [{id: red, segment: {type: vxlan, id: 1}}]
groups: [{id: web, rules: [{direction: ingress, protocol: 6, portmin: 80, portmax: 80}]}]
trunks: [{id: t, parent: held, subports: [{port: sub, vlan: 7}]}]
ports:
  - {id: held, network: red, mac: "02:00:00:00:00:01", groups: [web], portsecurity: true, adminup: true}
  - {id: sub, parent: held, network: red, mac: "02:00:00:00:00:03", adminup: true}
  - {id: other, network: red, mac: "02:00:00:00:00:02", groups: [web], portsecurity: true, adminup: true}
plugs: {held: 1, other: 2}`

// restartWithout returns a host whose agent has outlasted its hold without the records of some ports.
func restartWithout(t *testing.T, ports ...string) *drivetest.Host {
	h := drivetest.New(t, scenario)
	for _, id := range ports {
		h.Silence(drivetest.Scope(transport.PortScope, id))
	}
	h.Start()
	h.Wait(time.Second)
	h.Want(ports[0], transport.Waiting, "keeps the flows that it had")
	return h
}

func TestARetainedPortFollowsItsGroupEvenAsItsLastUser(t *testing.T) {
	h := restartWithout(t, "held")
	h.DeletePort("other")
	h.Put(drivetest.Scope(transport.GroupScope, "web"),
		transport.Group{ID: "web", Rules: []transport.Rule{{Direction: transport.Ingress, Protocol: 6, PortMin: 443, PortMax: 443}}})
	if h.IsOpen(2) || !h.IsOpen(1) || h.Count("tcp_dst=80") != 0 || h.Count("tcp_dst=443") != 1 {
		t.Errorf("got %q", h.Lines())
	}
}

func TestNothingIsRetainedOfAPortWhoseDeviceIsReplaced(t *testing.T) {
	h := restartWithout(t, "held", "sub")
	h.Plug(drivetest.Device("stranger", 1))
	if left := h.Count("br-int", "in_port=1,") + h.Count("br-int", "output:1,") + h.Count("02:00:00:00:00:01"); left > 0 {
		t.Errorf("%d flows are left", left)
	}
	h.Plug(drivetest.Device("held", 1))
	if h.IsOpen(1) {
		t.Error("the old flows came back")
	}
}

func TestARetainedSubportGoesWithItsBinding(t *testing.T) {
	h := restartWithout(t, "sub")
	if h.Count("in_port=1,vlan_vid=0x1007") != 1 {
		t.Fatal("the subport is closed")
	}
	h.Delete(wish.HostScope(), transport.Binding{Port: "sub"}.Key())
	if h.Count("0x1007") != 0 || !h.IsOpen(1) {
		t.Errorf("got %q", h.Lines())
	}
}

func TestAUsurperIsCutOffFromAnotherAgentsFlows(t *testing.T) {
	h := drivetest.Prepare(t, drivetest.Parse(t, scenario))
	for ofport, id := range map[int]string{1: "held", 2: "other"} {
		d := drivetest.Device(id, ofport)
		d.Port.Tag, d.Port.OtherConfig = 1, map[string]string{"net_uuid": "red", "network_type": "vxlan", "segmentation_id": "1"}
		h.Plug(d)
		h.AddForeign("br-int", flows.New(82, uint16(ofport)).Do(flows.Output(flows.OFPort(ofport))))
	}
	h.Silence(transport.Scope{})
	h.Start()
	h.Plug(drivetest.Device("stranger", 1))
	installed, _ := h.Bridges["br-int"].Dump()
	var got []string
	for _, i := range installed {
		got = append(got, i.Flow.String())
	}
	if want := []string{"table=0,priority=65535,in_port=1 actions=drop", "table=82,priority=2 actions=output:2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if len(h.Edits["interface tap1"]) == 0 {
		t.Error("the device was not given the dead VLAN")
	}
}

func TestAnUnreadableRecordIsNamedAndDoesNotKeepTheHostFromSyncing(t *testing.T) {
	const withPolicy = `
settings: {qos: true}
networks: [{id: red, segment: {type: local}}]
policies: [{id: slow, egress: {kbps: 1000}}]
trunks: [{id: t, parent: parent, subports: [{port: sub, vlan: 7}]}]
ports:
  - {id: parent, network: red, mac: "02:00:00:00:00:01", adminup: true}
  - {id: sub, parent: parent, network: red, qospolicy: slow, mac: "02:00:00:00:00:02", adminup: true}
plugs: {parent: 1}`
	for _, scope := range []transport.Scope{drivetest.Scope(transport.QoSScope, "slow"), drivetest.Scope(transport.TrunkScope, "parent")} {
		t.Run(scope.String(), func(t *testing.T) {
			h := drivetest.New(t, withPolicy)
			before := h.Lines()
			h.Silence(scope)
			h.Start()
			h.Spoil(scope, "not JSON")
			h.Wait(time.Second)
			h.Want("sub", transport.Waiting, "not JSON")
			if !h.InSync() || !slices.Equal(h.Lines(), before) {
				t.Errorf("in sync: %t, with the flows %q", h.InSync(), h.Lines())
			}
		})
	}
}

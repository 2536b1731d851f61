package trunk_test

import (
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

const oneSubport = `
networks: [{id: red, segment: {type: local}}]
ports:
  - {id: parent, network: red, mac: "02:00:00:00:00:01", adminup: true}
  - {id: child, parent: parent, network: red, mac: "02:00:00:00:00:02", adminup: true}
trunks: [{id: t, parent: parent, subports: [{port: child, vlan: 10}]}]`

func TestASubportFollowsItsParentAndItsTrunk(t *testing.T) {
	h := drivetest.New(t, oneSubport)
	h.Want("child", transport.Waiting, "parent port parent to be plugged")
	h.Plug(drivetest.Device("parent", 1))
	h.Want("child", transport.Up, "")
	scope := drivetest.Scope(transport.TrunkScope, "parent")
	h.Put(scope, transport.Trunk{ID: "t", Parent: "parent", Subports: []transport.Subport{{Port: "child", VLAN: 4095}}})
	h.Want("child", transport.Failed, "VLAN 4095 of subport child is not from 1 to 4094")
	h.Delete(scope, "parent")
	h.Want("child", transport.Waiting, "to list it")
}

func TestATrunkOnItsOwnBridgeWaitsForItsPatchPorts(t *testing.T) {
	h := drivetest.New(t, oneSubport)
	parent := drivetest.Device("parent", 1)
	parent.Bridge = "tbr-t"
	h.Plug(parent)
	if got := h.Trunks["t"]; got.State != transport.Waiting || !strings.Contains(got.Reason, "tpi-parent") {
		t.Errorf("the trunk is %+v", got)
	}
	for ofport, name := range map[int]string{2: "tpi-parent", 3: "spi-child"} {
		h.Plug(monitor.Interface{UUID: name, Name: name, Type: "patch", Bridge: "br-int", OFPort: ofport})
	}
	if got := h.Trunks["t"]; got.State != transport.Up {
		t.Errorf("the trunk is %+v", got)
	}
}

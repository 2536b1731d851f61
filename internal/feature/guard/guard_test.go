package guard_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
)

func TestADeviceIsGuardedWhileItHasASecuredPort(t *testing.T) {
	h := drivetest.New(t, `
networks: [{id: red, segment: {type: local}}]
ports:
  - {id: parent, network: red, mac: "02:00:00:00:00:01", adminup: true}
  - {id: child, parent: parent, network: red, mac: "02:00:00:00:00:02", portsecurity: true, adminup: true}
trunks: [{id: t, parent: parent, subports: [{port: child, vlan: 10}]}]
plugs: {parent: 1}`)
	if got := h.Features.Guard.TakeChanges()["tap1"]; len(got) != 2 {
		t.Errorf("got %+v, want the parent and the subport", got)
	}
	h.DeletePort("child")
	if got, changed := h.Features.Guard.TakeChanges()["tap1"]; !changed || got != nil {
		t.Errorf("got %+v, %t, want the guard removed", got, changed)
	}
}

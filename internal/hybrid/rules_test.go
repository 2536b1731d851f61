package hybrid

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

// saved has two ports of Neutron's agent, beside the rules of other programs.
const saved = `*raw
:PREROUTING ACCEPT [0:0]
:neutron-openvswi-PREROUTING - [0:0]
-A PREROUTING -j neutron-openvswi-PREROUTING
-A neutron-openvswi-PREROUTING -m physdev --physdev-in qvbaaaaaaaa-11 -m comment --comment "Set zone" -j CT --zone 4097
-A neutron-openvswi-PREROUTING -i qvbbbbbbbbb-22 -j CT --zone 4098
-A neutron-openvswi-PREROUTING -m physdev --physdev-in zedbbbbb-2222- -j CT --zone 4098
COMMIT
*filter
:FORWARD DROP [0:0]
:DOCKER - [0:0]
:neutron-openvswi-FORWARD - [0:0]
:neutron-openvswi-local - [0:0]
:neutron-openvswi-sg-chain - [0:0]
-A FORWARD -j neutron-openvswi-FORWARD
-A FORWARD -j DOCKER
-A neutron-openvswi-FORWARD -m physdev --physdev-out tapaaaaaaaa-11 --physdev-is-bridged -j neutron-openvswi-sg-chain
COMMIT
`

func TestOnlyTheDriversVerdictsAreRemoved(t *testing.T) {
	want := `*filter
:neutron-openvswi-FORWARD - [0:0]
:neutron-openvswi-sg-chain - [0:0]
-X neutron-openvswi-sg-chain
-A neutron-openvswi-FORWARD -i qbr+ -o qbr+ -j ACCEPT
COMMIT
`
	if diff := cmp.Diff(want, parse(saved).filterEdit(false)); diff != "" {
		t.Error(diff)
	}
	if again := parse(want).filterEdit(true); again != "" {
		t.Errorf("a second edit:\n%s", again)
	}
	if edit := parse("").filterEdit(false); edit != "" {
		t.Errorf("on a host without the driver:\n%s", edit)
	}
}

func TestZonesFollowThePlugs(t *testing.T) {
	r, plugs := parse(saved), Plugs{"qvoaaaaaaaa-11": "aaaaaaaa-1111-4111", "qvocccccccc-33": "not an id\n-F FORWARD"}
	want := `*raw
-D neutron-openvswi-PREROUTING -i qvbbbbbbbbb-22 -j CT --zone 4098
-A neutron-openvswi-PREROUTING -m physdev --physdev-in qvbcccccccc-33 -j CT --zone 4099
-A neutron-openvswi-PREROUTING -m physdev --physdev-in tapcccccccc-33 -j CT --zone 4099
-D neutron-openvswi-PREROUTING -m physdev --physdev-in zedbbbbb-2222- -j CT --zone 4098
-A neutron-openvswi-PREROUTING -m physdev --physdev-in zedaaaaa-1111- -j CT --zone 4097
COMMIT
`
	fresh := r.freshZones(plugs, r.zones)
	zones := map[string]uint16{"qvoaaaaaaaa-11": r.zones["qvoaaaaaaaa-11"], "qvocccccccc-33": fresh["qvocccccccc-33"]}
	if diff := cmp.Diff(want, r.rawEdit(plugs, fresh, hints(plugs, zones))); diff != "" {
		t.Error(diff)
	}
}

package fdb_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/feature/fdb"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestANICKnowsTheOpenPortsOfItsNetwork(t *testing.T) {
	h := drivetest.New(t, `
settings: {provider: true}
networks:
  - {id: red, segment: {type: vlan, id: 7, physicalnetwork: physnet1}}
  - {id: blue, segment: {type: local}}
ports:
  - {id: vm, network: red, mac: "02:00:00:00:00:01", adminup: true}
  - {id: standby, network: red, mac: "02:00:00:00:00:02", adminup: true, replicated: true}
  - {id: other, network: blue, mac: "02:00:00:00:00:03", adminup: true}
plugs: {vm: 1, standby: 2, other: 3}`)
	entry := fdb.Entry{Device: "pf0", MAC: transport.MAC{2, 0, 0, 0, 0, 1}}
	for _, wanted := range []bool{true, false} {
		if diff := cmp.Diff(map[fdb.Entry]bool{entry: wanted}, h.Features.FDB.TakeChanges()); diff != "" {
			t.Error(diff)
		}
		h.ChangePort("vm", func(p *transport.Port) { p.AdminUp = false })
	}
}

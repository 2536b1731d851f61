package dvr_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

func TestARoutersPortIsClosedWithoutThisHostsRouterMAC(t *testing.T) {
	h := drivetest.New(t, `
networks: [{id: red, segment: {type: local}}]
ports: [{id: router, network: red, mac: "02:00:00:00:00:01", distributedrouter: true, adminup: true}]
plugs: {router: 1}`)
	h.Want("router", transport.Failed, "enable_distributed_routing is off")
	h.Put(wish.HostScope(), transport.RouterMAC{MAC: transport.MAC{2, 1}, Local: true})
	h.Want("router", transport.Up, "")
}

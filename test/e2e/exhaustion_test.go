//go:build limits

package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// This stores 8,000 resources, which is too slow under the race detector; ./task test:limits runs it.
func TestAtTheLimitAPortWaitsForTheLastLocalVLAN(t *testing.T) {
	const vlans = 4094
	c := cloudtest.New(t, cloudtest.Options{})
	vms := boot(c, vxlan("blue", 1), port{"a", "blue", "h1", 1, ""}, port{"b", "blue", "h1", 2, ""})

	// A port takes its network's VLAN when it is bound, so these need no devices.
	var networks, ports strings.Builder
	for i := 1; i < vlans; i++ {
		fmt.Fprintf(&networks, "- {id: n%d, type: local}\n", i)
		fmt.Fprintf(&ports, "- {id: p%d, network: n%[1]d, host: h1, mac: '%s', %s}\n", i, mac(1), unsecured)
	}
	c.Applyf("networks:\n%sports:\n%s", &networks, &ports)
	labtest.Eventually(t, func() error {
		records, err := c.Hosts[0].Flows(lab.IntegrationBridge, fmt.Sprint("table=", pipeline.Registry))
		if n := strings.Count(strings.Join(records, "\n"), fmt.Sprintf("priority=%d,", stored.VLANs)); err == nil && n < vlans {
			return fmt.Errorf("%d local VLANs are taken", n)
		}
		return err
	})

	declare(c, vxlan("red", 2), port{"late", "red", "h1", 1, ""})
	c.VM("late")
	c.WaitState("late", transport.Failed, "all 4094 local VLANs are in use")
	wantTalk(t, vms[0], vms[1])
	c.Delete(natskv.KindPort, "p1")
	c.WaitUp("late")
}

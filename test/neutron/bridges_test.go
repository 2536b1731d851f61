//go:build neutron

package neutron_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/hybrid"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// A port keeps its hybrid plug after the driver has become openvswitch, and a reboot leaves iptables as Docker sets it.
func TestHybridPlugsForwardAfterARebootUnderTheOpenVSwitchDriver(t *testing.T) {
	c := cloudtest.New(t, cloudtest.Options{})
	c.Apply(`networks: [{id: blue, type: local, subnets: [{cidr: 10.0.0.0/24}]}]
ports:
  - {id: old, network: blue, host: h1, port_security: false}
  - {id: new, network: blue, host: h1, port_security: false}`)
	h, old, direct := c.Hosts[0], c.UnpluggedVM("old"), c.UpVM("new")
	labtest.Must(t, old.PlugHybrid())
	c.WaitUp("old")
	labtest.WantReach(t, direct, lab.Ping(old))
	labtest.Get(h.Exec("iptables", "-P", "FORWARD", "DROP"))(t)
	labtest.WantBlocked(t, direct, lab.Ping(old))

	labtest.Must(t, h.Do(func() error {
		tables, err := hybrid.Read(t.Context())
		if err != nil {
			return err
		}
		return tables.Retire(t.Context(), hybrid.Plugs{old.Device: old.Port}, false)
	}))
	labtest.WantReach(t, direct, lab.Ping(old))
}

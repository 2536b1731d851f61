package operate_test

import (
	"net"
	"os"
	"slices"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/daemon"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestCheckNamesEveryObstacleAndChangesNothing(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{NoAgents: true, Provider: true})
	h := c.Hosts[0]

	// A fresh host passes, also while something listens where Neutron's agent does.
	var neutron net.Listener
	labtest.Must(t, h.Do(func() (err error) {
		neutron, err = net.Listen("tcp", "127.0.0.1:6633")
		return err
	}))
	before := labtest.Get(h.Vsctl("show"))(t)
	wantResult(t, h.Try("check"), 0, "note host TCP port 6633 is in use", "bridge br-int will be created",
		"bridge br-ex speaks OpenFlow 1.4", "ok switch Open vSwitch ", "has JetStream", "checksum offload", "can run on this host")
	labtest.Must(t, neutron.Close())
	if _, err := os.Stat(h.StateDir); !os.IsNotExist(err) || labtest.Get(h.Vsctl("show"))(t) != before {
		t.Errorf("check made state_path (%v), or changed the database", err)
	}

	c.Apply(onePort)
	h.StartAgent()
	c.UpVM("a")
	flows := h.DumpFlows()
	wantResult(t, h.Try("check"), 0, "note host ovsagentd is running")
	if !cloudtest.JSON[daemon.Report](h, "check", "--host", "other", "--takeover").OK {
		t.Error("--takeover does not accept another host name")
	}

	c.StopNATS()
	wantResult(t, h.Try("check", "--host", "other", "--set", "ovs.local_ip=192.0.2.9", "--set", "ovs.bridge_mappings=physnet1:br-none",
		"--set", "securitygroup.firewall_driver=iptables_hybrid"), 1,
		"obstacle configuration", "iptables_hybrid", "ovs.local_ip 192.0.2.9", "ovs-vsctl add-br br-none", `bound to host "h1"`,
		"obstacle control plane connect to NATS", "5 obstacles")
	wantText(t, h.CLI("status"), "0 repairs", "br-int in sync")
	if !slices.Equal(h.DumpFlows(), flows) {
		t.Error("check changed the flows")
	}

	h.StopAgent()
	h.Vswitchd().Kill()
	wantResult(t, h.Try("check"), 1, "cannot reach bridge br-int")
	h.OVSDB().Kill()
	wantResult(t, h.Try("check", "-o", "json"), 1, `"ok": false`, "cannot read OVSDB")
	wantResult(t, h.Try("check", "--config-file", "missing.yaml"), 1, "obstacle configuration", "missing.yaml")
}

package e2e_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func example(t *testing.T, name string) string {
	t.Helper()
	return labtest.Get(filepath.Abs(filepath.Join("..", "..", "examples", name)))(t)
}

// useExample configures a host by an example, and overrides only where the lab keeps things.
func useExample(t *testing.T, c *cloudtest.Cloud, h *cloudtest.Host, name string) {
	t.Helper()
	h.ConfigFiles = []string{example(t, name)}
	h.Configure(fmt.Sprintf("state_path: %s\novs: {ovsdb_connection: '%s', datapath_type: %s}\nguard: {pin_path: /sys/fs/bpf/%s}",
		h.StateDir, h.OVSDBConnection(), c.Lab.Datapath, h.Netns))
}

func TestOneHostExample(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{NoAgents: true})
	c.StopNATS() // The daemon brings its own.
	h := c.Hosts[0]
	useExample(t, c, h, "one-host.yaml")
	h.LaunchAgent()
	labtest.Must(t, h.Agent.Await(func() error {
		if r := h.Try("apply", "-f", example(t, "resources.yaml")); r.Status != 0 {
			return errors.New(r.Stderr)
		}
		return nil
	}))
	if r := h.TryWithInput(port{"web-3", "blue", "h1", 13, "security_groups: [web]"}.String(), "apply", "-f", "-"); r.Status != 0 {
		t.Fatal(r.Stderr)
	}
	first, second := h.Netns+"-web-1", h.Netns+"-web-3"
	h.CLI("plug", "web-1", "--netns", first)
	h.CLI("plug", "web-3", "--netns", second)
	h.CLI("wait", "port", "web-1", "web-3", "--timeout", lab.Patience.String())
	ping := func() error {
		_, err := h.Exec("ip", "netns", "exec", second, "ping", "-c", "1", "-W", "1", "10.0.0.11")
		return err
	}
	labtest.Eventually(t, ping)

	// The embedded store outlives the daemon.
	h.StopAgent()
	labtest.Eventually(t, ping)
	h.LaunchAgent()
	labtest.Must(t, h.Agent.Await(func() error {
		if r := h.Try("wait", "port", "web-1", "web-3"); r.Status != 0 {
			return errors.New(r.Stderr)
		}
		return nil
	}))
	h.CLI("unplug", "web-1")
	if ping() == nil {
		t.Error("an unplugged port answers")
	}
}

func TestManyHostsExample(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true, NoAgents: true})
	for _, h := range c.Hosts {
		useExample(t, c, h, "many-hosts.yaml")
		h.Configure(fmt.Sprintf("transport_url: %s\nnats: {replicas: 1}", c.URL))
		h.StartAgent("--host", h.Name, "--set", "ovs.local_ip="+h.IPv4.String())
	}
	// The example's gateway is given an address in the lab before any VM can flood to it.
	gateway := labtest.Get(c.Lab.AddNode("gateway"))(t)
	c.Hosts[0].CLI("apply", "-f", example(t, "resources.yaml"))
	c.Applyf("hosts: [{id: gateway, tunnel_ip: %s, networks: [blue]}]", gateway.IPv4)
	office := labtest.Get(gateway.AddVXLANVM(machine("office", 9), 1001, c.Hosts[0].IPv4, c.Hosts[1].IPv4))(t)

	web1, web2 := c.UpVM("web-1"), c.UpVM("web-2")
	c.WaitState("web-1-storage", transport.Up, "")
	labtest.WantReach(t, web2, lab.Ping(web1), lab.TCP(web1, 443), lab.TCP(web1, 8099))
	labtest.WantReach(t, office, lab.TCP(web1, 443))
	labtest.WantBlocked(t, office, lab.TCP(web1, 8099), lab.TCP(web1, 22), lab.Ping(web1))

	storage := c.SubportVM(web1, 100, "web-1-storage")
	labtest.Must(t, storage.AddAddrs(lab.Prefixes("10.1.0.11/24")...))
	cable := labtest.Get(c.Lab.AddProviderVM(lab.VMConfig{Name: "cable"}))(t)
	disk := labtest.Get(cable.AddVLAN(100, lab.VMConfig{Name: "disk", Addrs: lab.Prefixes("10.1.0.1/24")}))(t)
	labtest.WantReach(t, storage, lab.TCP(disk, 3260))
}

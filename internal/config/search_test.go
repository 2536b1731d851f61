package config

import (
	"os"
	"path/filepath"
	"testing"
)

func TestNeutronsDefaultFilesAreReadAsOsloWould(t *testing.T) {
	root := t.TempDir()
	for name, text := range map[string]string{
		"home/neutron.conf.d/1.conf":                  "[DEFAULT]\nhost = default\n[securitygroup]\nfirewall_driver = openvswitch",
		"etc/neutron.conf.d/shadowed.conf":            "",
		"etc/neutron-openvswitch-agent.conf.d/2.conf": "",
		"etc/neutron.conf":                            "",
		"named.ini":                                   "[DEFAULT]\nhost = named",
		"named.d/3.conf":                              "",
		"nats.ini":                                    "[DEFAULT]\ntransport_url = nats://192.0.2.1",
		"rabbit.yaml":                                 "transport_url: rabbit://192.0.2.1",
	} {
		if err := os.MkdirAll(filepath.Join(root, filepath.Dir(name)), 0o700); err != nil {
			t.Fatal(err)
		}
		writeFile(t, filepath.Join(root, name), text)
	}
	t.Chdir(root)
	const first, second = "home/neutron.conf.d/1.conf", "etc/neutron-openvswitch-agent.conf.d/2.conf"
	aFile, aDir := Path{Name: "named.ini"}, Path{Name: "named.d", Dir: true}
	load := func(s Sources) *Config {
		s.Searched = []string{"home", "etc"}
		return mustLoad(t, s)
	}
	for _, c := range []struct {
		sources Sources
		want    []string
	}{
		{Sources{Paths: []Path{aFile}}, []string{first, second, "named.ini"}},
		{Sources{Paths: []Path{aDir}}, []string{"etc/neutron.conf", "named.d/3.conf"}},
		{Sources{Paths: []Path{aFile, aDir}}, []string{"named.ini", "named.d/3.conf"}},
		{Sources{AsNeutronAgent: true}, []string{"etc/neutron.conf", first, second}},
		{Sources{Paths: []Path{{Name: "nats.ini"}}}, []string{"nats.ini"}},
		{Sources{Paths: []Path{{Name: "rabbit.yaml"}}}, []string{"rabbit.yaml"}},
		{Sources{}, nil},
	} {
		wantEqual(t, c.want, load(c.sources).Files)
	}
	if c := load(Sources{Paths: []Path{aFile}}); !c.SecurityGroup.Enabled || c.Host != "named" {
		t.Errorf("firewall %t on host %s; want the default directory's driver and the named file's host", c.SecurityGroup.Enabled, c.Host)
	}
}

func TestTheDeploymentToolsFirewallIsAccepted(t *testing.T) {
	const fdb = "\n[agent]\nextensions = qos,fdb\n[FDB]\nshared_physical_device_mappings = physnet1:eth1,physnet1:eth2"
	for _, driver := range []string{"iptables_hybrid", "neutron.agent.linux.iptables_firewall.OVSHybridIptablesFirewallDriver"} {
		c := mustLoad(t, oneFile(t, "[securitygroup]\nfirewall_driver = "+driver+fdb))
		if warnings, err := c.Check(); err != nil || len(warnings) > 0 {
			t.Errorf("%s: %v, warnings %q", driver, err, warnings)
		}
		wantEqual(t, SecurityGroup{Enabled: true, Hybrid: true, FirewallDriver: driver, FilterMulticast: true}, c.SecurityGroup)
		wantEqual(t, map[string][]string{"physnet1": {"eth1", "eth2"}}, c.Agent.SharedDevices)
	}
}

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestConfigFlagsKeepTheirOrder(t *testing.T) {
	dir := t.TempDir()
	saveConfig(t, dir, "a.conf", "[DEFAULT]\nhost = dir\n")
	file := saveConfig(t, t.TempDir(), "a,b.yaml", "host: file\n")
	for want, args := range map[string][]string{
		"dir":  {"--config-file", file, "config", "--config-dir", dir},
		"file": {"config", "--config-dir", dir, "--config-file", file},
		"flag": {"config", "--set", "host=set", "--host", "flag", "--config-file", file},
	} {
		if got := invoke(t, append(args, "-o", "json")...).object(t)["DEFAULT.host"]; got != want {
			t.Errorf("%q: host is %v, want %s", args, got, want)
		}
	}
}

func TestConfigTakesNeutronsFlags(t *testing.T) {
	got := invoke(t, "config", "-ojson", "-d", "--nodebug", "--logfile=a.log", "--log-dir", "/l", "--use-syslog", "--nouse-json",
		"--log_config=l.conf", "--state_path", "/s", "--watch-log-file", "--set", "agent.tunnel_types=gre,vxlan").object(t)
	for key, want := range map[string]any{
		"DEFAULT.debug": false, "DEFAULT.log_file": "a.log", "DEFAULT.log_dir": "/l", "DEFAULT.use_syslog": true,
		"DEFAULT.log_config_append": "l.conf", "DEFAULT.state_path": "/s", "agent.tunnel_types": []any{"gre", "vxlan"},
		"agent.vxlan_udp_port": 4789.0, "agent.dscp": nil,
	} {
		if diff := cmp.Diff(want, got[key]); diff != "" {
			t.Errorf("%s:\n%s", key, diff)
		}
	}
}

func TestConfigPrintsWhatRunWouldRefuse(t *testing.T) {
	file := saveConfig(t, t.TempDir(), "a.ini",
		"[DEFAULT]\ntransport_url = rabbit://u:hunter2@192.0.2.1/\n[securitygroup]\nfirewall_driver = iptables\n")
	got := invoke(t, "config", "--config-file", file)
	if got.code != exitOK || !strings.Contains(got.stderr, "run would refuse: "+file+":4") ||
		!strings.Contains(got.stdout, "securitygroup.firewall_driver = iptables  ("+file+":4)\n") ||
		!strings.Contains(got.stdout, "rabbit://u:***@192.0.2.1/") || strings.Contains(got.stdout+got.stderr, "hunter2") {
		t.Errorf("got %+v", got)
	}
}

func TestPackagedConfigurationIsReadUnlessAnotherIsNamed(t *testing.T) {
	packaged := saveConfig(t, t.TempDir(), "ovsagentd.yaml", "host: packaged\ntransport_url: nats://192.0.2.1:4222\n")
	other := saveConfig(t, t.TempDir(), "other.yaml", "log_level: warn\n")
	for _, c := range []struct {
		args, environ string
		want          bool
	}{
		{want: true},
		{args: "--debug", want: true},
		{args: "--config-file " + other},
		{args: "--transport-url nats://192.0.2.2"},
		{args: "--state-path /srv"},
		{environ: "OVSAGENTD_CONFIG_FILE=" + other},
		{environ: "OVSAGENTD_TRANSPORT_URL=embedded"},
	} {
		var stdout strings.Builder
		a := &app{stdout: &stdout, stderr: &stdout, environ: strings.Fields(c.environ), defaultConfig: packaged}
		if code := a.execute(t.Context(), strings.Fields("config "+c.args)); code != exitOK || strings.Contains(stdout.String(), "host = packaged") != c.want {
			t.Errorf("%+v: exit %d\n%.300s", c, code, &stdout)
		}
	}
}

func TestNeutronsDefaultDirectoryIsReadUnasked(t *testing.T) {
	home := t.TempDir()
	unnamed := filepath.Join(home, "neutron.conf.d")
	if err := os.Mkdir(unnamed, 0o700); err != nil {
		t.Fatal(err)
	}
	saveConfig(t, unnamed, "firewall.conf", "[securitygroup]\nfirewall_driver = openvswitch\n")
	var stdout strings.Builder
	a := &app{stdout: &stdout, stderr: &stdout, environ: []string{"HOME=" + home}}
	code := a.execute(t.Context(), []string{"config", "--config-file", saveConfig(t, home, "agent.ini", "[DEFAULT]\nhost = h1\n")})
	if code != exitOK || !strings.Contains(stdout.String(), "firewall_driver = openvswitch") {
		t.Errorf("exit %d\n%s", code, &stdout)
	}
}

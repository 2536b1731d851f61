package config

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/rs/zerolog"
	"golang.org/x/text/encoding/unicode"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func writeFile(t *testing.T, name, text string) {
	t.Helper()
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func file(t *testing.T, name, text string) Path {
	t.Helper()
	return Path{Name: filepath.Join(directory(t, map[string]string{name: text}).Name, name)}
}

func directory(t *testing.T, files map[string]string) Path {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		writeFile(t, filepath.Join(dir, name), text)
	}
	return Path{Name: dir, Dir: true}
}

// oneFile is text as a.ini if it starts with a section, and else as a.yaml.
func oneFile(t *testing.T, text string) Sources {
	t.Helper()
	if strings.HasPrefix(text, "[") {
		return Sources{Paths: []Path{file(t, "a.ini", text)}}
	}
	return Sources{Paths: []Path{file(t, "a.yaml", text)}}
}

func mustLoad(t *testing.T, s Sources) *Config {
	t.Helper()
	c, err := Load(s)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func wantEqual[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.Comparer(func(a, b netip.Addr) bool { return a == b })); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// wantEach requires exactly one message for each fragment, in order.
func wantEach(t *testing.T, messages []string, fragments ...string) {
	t.Helper()
	if len(messages) != len(fragments) {
		t.Fatalf("got %q, want one message for each of %q", messages, fragments)
	}
	for i, fragment := range fragments {
		if !strings.Contains(messages[i], fragment) {
			t.Errorf("got %q, want it to contain %q", messages[i], fragment)
		}
	}
}

func TestDefaultsFollowTheControlPlane(t *testing.T) {
	type defaults struct {
		Kind                                       Kind
		State, OVSDB, NATS                         string
		L2Pop, ARP, Firewall, Multicast, QoS, DHCP bool
	}
	onNATS := func(kind Kind, url string) defaults {
		return defaults{kind, "/var/lib/ovsagentd", "unix:/run/x/db.sock", url, true, true, true, true, true, true}
	}
	neutron := defaults{Kind: KindNeutron, State: "/var/lib/neutron", OVSDB: "tcp:127.0.0.1:6640"}
	for text, want := range map[string]defaults{
		"":                                      onNATS(KindEmbedded, ""),
		"transport_url: Embedded":               onNATS(KindEmbedded, ""),
		"transport_url: NATS://a:1, b":          onNATS(KindNATS, "nats://a:1,nats://b"),
		"[DEFAULT]\ntransport_url = tls://a":    onNATS(KindNATS, "tls://a"),
		"transport_url: rabbit://u:p@192.0.2.1": neutron,
		"[DEFAULT]":                             neutron,
	} {
		s := oneFile(t, text)
		s.Environ = []string{"OVS_RUNDIR=/run/x"}
		c := mustLoad(t, s)
		a := c.Agent
		wantEqual(t, want, defaults{
			c.Kind(), c.StatePath, c.OVS.OVSDBConnection, c.NATS.URL, a.L2Population, a.ARPResponder,
			c.SecurityGroup.Enabled, c.SecurityGroup.FilterMulticast, a.HasExtension(ExtensionQoS), a.HasExtension(ExtensionDHCP),
		})
		if _, err := c.Check(); err != nil {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestPrecedence(t *testing.T) {
	yaml, ini := file(t, "a.yml", "host: yaml"), file(t, "b.conf", "[DEFAULT]\nhost=ini")
	confs := directory(t, map[string]string{"9.conf": "[DEFAULT]\nhost=nine", "10.conf": "[DEFAULT]\nhost=ten", "z.yaml": "nonsense"})
	yamls := directory(t, map[string]string{"a.yaml": "host: a", "b.yaml": "host: b", ".c.yaml": "nonsense", "policy.yaml": "x: y"})
	env := []string{"OVSAGENTD_HOST=own", "OS_DEFAULT__HOST=oslo", "OVSAGENTD_SERVICE_PORT=1", "OS_DATABASE__CONNECTION=x"}
	for want, s := range map[string]Sources{
		"ini":   {Paths: []Path{yaml, confs, ini}},
		"yaml":  {Paths: []Path{ini, yaml}, Environ: []string{"OVSAGENTD_CONFIG_FILE=missing"}},
		"nine":  {Paths: []Path{yaml, confs}},
		"b":     {Environ: []string{"OVSAGENTD_CONFIG_FILE=" + yaml.Name, "OVSAGENTD_CONFIG_DIR=" + yamls.Name}},
		"two":   oneFile(t, "host: one\n---\nhost: two"),
		"oslo":  {Paths: []Path{ini}, Environ: env[1:]},
		"own":   {Paths: []Path{ini}, Environ: env},
		"flag2": {Paths: []Path{ini}, Environ: env, Flags: []Flag{{Key: "host", Value: "flag1"}, {Key: "DEFAULT.host", Value: "flag2"}}},
	} {
		wantEqual(t, want, mustLoad(t, s).Host)
	}

	newName, oldName := file(t, "a.ini", "[oslo_messaging_rabbit]\nssl=false"), file(t, "b.ini", "[oslo_messaging_rabbit]\nrabbit_use_ssl=true")
	c := mustLoad(t, Sources{Paths: []Path{newName, oldName}})
	wantEqual(t, true, c.Rabbit.TLS.Enabled)
	wantEqual(t, oldName.Name+":2", c.Origin("oslo_messaging_rabbit.ssl"))
}

func TestTypedValues(t *testing.T) {
	c := mustLoad(t, oneFile(t, `[DEFAULT]
my_ip = 2001:DB8::1
debug = true
log_dir = $state_path/log
rpc_response_timeout = 7
transport_url = rabbit://u:a$$b@192.0.2.1,
  u:p@192.0.2.2/
[ovs]
local_ip = $my_ip
ovsdb_connection = tcp:[::1]
ovsdb_timeout =
[agent]
tunnel_types = vxlan, gre, vxlan
l2_population = true
enable_distributed_routing = true
report_interval = 0.5
dscp = 0
[securitygroup]
firewall_driver = neutron.agent.linux.openvswitch_firewall.firewall.OVSFirewallDriver
permitted_ethertypes = 0x4008,0X88CC
`))
	wantEqual(t, netip.MustParseAddr("2001:db8::1"), c.OVS.LocalIP)
	wantEqual(t, "tcp:[::1]:6640", c.OVS.OVSDBConnection)
	wantEqual(t, 10*time.Second, c.OVS.OVSDBTimeout)
	wantEqual(t, zerolog.DebugLevel, c.Log.Level)
	wantEqual(t, "/var/lib/neutron/log/neutron-openvswitch-agent.log", c.Log.File)
	wantEqual(t, "rabbit://u:a$b@192.0.2.1,u:p@192.0.2.2/", c.Rabbit.URL)
	wantEqual(t, 7*time.Second, c.Rabbit.Timeout)
	wantEqual(t, []uint16{0x4008, 0x88cc}, c.SecurityGroup.PermittedEthertypes)
	wantEqual(t, true, c.SecurityGroup.Enabled)
	wantEqual(t, Agent{
		TunnelTypes: []transport.NetworkType{transport.VXLAN, transport.GRE}, VXLANPort: 4789, DontFragment: true, DSCP: new(uint8),
		L2Population: true, ARPResponder: true, DistributedRouting: true, Extensions: []string{}, ReportInterval: time.Second / 2,
	}, c.Agent)
}

func TestMyIPHasADefault(t *testing.T) {
	if ip := mustLoad(t, oneFile(t, "[ovs]\nlocal_ip = $my_ip")).OVS.LocalIP; !ip.Is4() || ip.IsUnspecified() {
		t.Errorf("local_ip is %s, want an IPv4 address of this host", ip)
	}
}

func TestPlacement(t *testing.T) {
	c := mustLoad(t, oneFile(t, `[DEFAULT]
host = h1
[ovs]
bridge_mappings = p:br-a,q:br-b
resource_provider_bandwidths = br-a:100:,br-b,rp_tunnelled:1:2
resource_provider_hypervisors = br-b:other
resource_provider_default_hypervisor = h1.example.org
resource_provider_inventory_defaults = reserved:5, allocation_ratio:1.5
resource_provider_packet_processing_without_direction = :300
`))
	var want any
	readJSON(t, file(t, "want.json", `{
		"resource_provider_bandwidths": {"br-a": {"egress": 100, "ingress": null}, "br-b": {"egress": null, "ingress": null},
			"rp_tunnelled": {"egress": 1, "ingress": 2}},
		"resource_provider_hypervisors": {"br-a": "h1.example.org", "br-b": "other", "rp_tunnelled": "h1.example.org"},
		"resource_provider_inventory_defaults": {"reserved": 5, "allocation_ratio": 1.5},
		"resource_provider_packet_processing_without_direction": {"h1": {"any": 300}},
		"resource_provider_packet_processing_with_direction": {},
		"resource_provider_packet_processing_inventory_defaults": {"allocation_ratio": 1, "min_unit": 1, "step_size": 1, "reserved": 0}
	}`).Name, &want)
	wantEqual(t, want, asJSON(t, c.ResolvePlacement(t.Context())))
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const (
		yaml = "host: h1\novs:\n  bridge_mappings: [p:br-a, q:br-b]\nagent:\n  tunnel_types: [vxlan, gre]\n  dscp: 10\n  tunnel_csum: true\n"
		ini  = "[DEFAULT]\ntransport_url = embedded\nhost = h1\n[ovs]\nbridge_mappings = p:br-a,q:br-b\n" +
			"[agent]\ntunnel_types = vxlan,gre\ndscp = 10\ntunnel_csum = true\n"
	)
	paths := []Path{
		file(t, "case.YML", "HOST: h1\nOVS: {Bridge_Mappings: {p: br-a, q: br-b}}\nAgent: {tunnel_types: [VXLAN, Gre], dscp: '10', tunnel_csum: Yes}"),
		file(t, "flat.yaml", "DEFAULT: {host: h1}\novs.bridge_mappings:\n- p: br-a\n- q:br-b\nagent.tunnel_types: vxlan, gre\n"+
			"agent: {dscp: 010, tunnel_csum: 'on', extensions: null}\nmetrics:\n"),
	}
	for name, text := range map[string]string{"a.yaml": yaml, "a.ini": ini} {
		utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		for _, saved := range []string{
			"\ufeff" + text, utf16, "# caf\xe9\n" + text, strings.ReplaceAll(text, "\n", " \r\n"), strings.ReplaceAll(text, "\n", "\r"),
		} {
			paths = append(paths, file(t, name, saved))
		}
	}
	want := mustLoad(t, oneFile(t, yaml)).Flat()
	for _, p := range paths {
		wantEqual(t, want, mustLoad(t, Sources{Paths: []Path{p}}).Flat())
	}
}

func TestFileThatIsNotWholeTextIsRefused(t *testing.T) {
	zeros := strings.Repeat("\x00", 30)
	for _, c := range []struct{ name, text, want string }{
		{"a.ini", "[securitygroup]\n" + zeros, "a.ini:2: holds a zero byte"},
		{"a.yaml", "securitygroup:\n" + zeros, "a.yaml:2: holds a zero byte"},
		{"a.ini", zeros, "a.ini:1: holds a zero byte"},
		{"a.ini", "[DEFAULT]\ntransport_url = rabbit://u:s\xe9same@h/", "a.ini:2: transport_url: holds a byte that is not UTF-8"},
	} {
		_, err := Load(Sources{Paths: []Path{file(t, c.name, c.text)}})
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "same") {
			t.Errorf("%q: got %v, want %s", c.text, err, c.want)
		}
	}
}

func TestLoadNamesEachFault(t *testing.T) {
	var bomb strings.Builder
	bomb.WriteString("[DEFAULT]\nhost = " + strings.Repeat("x", 200) + "\n")
	bomb.WriteString("my_ip = " + strings.Repeat("$host", 200) + "\nmy_ipv6 = " + strings.Repeat("$my_ip", 200))

	for text, want := range map[string][]string{
		"ovs:\n  locl_ip: 192.0.2.1":        {"a.yaml:2: ovs.locl_ip: unknown option; did you mean local_ip?"},
		"local_ip: 192.0.2.1":               {"a.yaml:1: local_ip: unknown option; did you mean ovs.local_ip?"},
		"ovs:\n  tunnel_types: [gre]":       {"did you mean agent.tunnel_types?"},
		"ports: [{id: a}]":                  {"a.yaml:1: ports: these are resources"},
		"agnet:\n  dscp: 1":                 {"a.yaml:1: agnet: unknown option; did you mean agent?"},
		"ovs: br-int":                       {"a.yaml:1: ovs: is a section"},
		"host: a\nHost: b":                  {"a.yaml:2: host: is given twice, first on line 1"},
		"host: [a]":                         {"a.yaml:1: host: takes one value"},
		"agent: {extensions: [[qos]]}":      {"agent.extensions: is nested too deeply"},
		"just words":                        {"a.yaml:1: expected settings"},
		"log_level: loud\nguard: {x: 1}":    {"a.yaml:2: guard.x: unknown", `a.yaml:1: log_level: "loud" is not one of debug,`},
		"agent: {report_interval: 30s}":     {"without a unit"},
		"nats: {replicas: 9}":               {`nats.replicas: "9" is out of range; give 0 to 5`},
		"transport_url: ''":                 {"transport_url: is not a control plane"},
		"transport_url: nats://":            {"each server needs a host"},
		"\"\\e[2J\": 1":                     {`\x1b[2j: unknown option`},
		"[agent]\ntunnel_csum = true # c":   {`a.ini:2: agent.tunnel_csum: "true # c" is not true or false; put a comment on a line`},
		"[ovs]\ntunnel_bridge = $nothing":   {"a.ini:2: ovs.tunnel_bridge: $nothing is not an option"},
		"[DEFAULT]\nhost = x$host":          {"a.ini:2: host: $ references lead from host back to itself"},
		"[ovs]\n\x00x":                      {"a.ini:2: holds a zero byte"},
		bomb.String():                       {"a.ini:4: my_ipv6: grows beyond the limit of 64 KiB"},
		strings.Repeat("#", maxFileBytes+1): {"a.yaml: is larger than the limit of 1 MiB"},
		"a: " + strings.Repeat("[", 50) + strings.Repeat("]", 50): {"deeper than the limit"},
	} {
		_, err := Load(oneFile(t, text))
		wantEach(t, Obstacles(err), want...)
	}

	_, err := Load(Sources{
		Paths:   []Path{{Name: "missing.conf"}, {Name: "missing.d", Dir: true}, {Name: "testdata"}},
		Environ: []string{"OVSAGENTD_OVS__LOCALIP=x", "OS_AGENT__DSCP=x"},
		Flags:   []Flag{{Name: "--set", Key: "hots"}},
	})
	wantEach(t, Obstacles(err), "missing.conf: no such file", "missing.d: no such file", "testdata: is a directory",
		"variable OVSAGENTD_OVS__LOCALIP: ovs.localip: unknown", "flag --set: hots: unknown option; did you mean host?",
		"variable OS_AGENT__DSCP: agent.dscp")
}

func TestLoadBoundsItsFaults(t *testing.T) {
	var text strings.Builder
	for i := range 500 {
		fmt.Fprintf(&text, "key%d: 1\n", i)
	}
	_, err := Load(oneFile(t, text.String()))
	wantEqual(t, []string{"and 480 more"}, Obstacles(err)[maxFaults:])
}

func TestSecretsAreNeverShown(t *testing.T) {
	for _, text := range []string{
		"transport_url: nats://u:hunter2@a,nats://hunter2@b",
		"transport_url: nats://u:hunter2/x@a",
		"transport_url: rabbit://u:hunter2@a/v?password=hunter2",
		"transport_url: rabbit://u:hunter2,hunter2@a/",
		"transport_url: rabbit://u:hunter2?x@a/",
		"transport_url: kafka://u:hunter2,hunter2@a/",
		"transport_url: u:hunter2@a",
		"transport_ur: nats://u:hunter2@a",
		"metadata: {metadata_proxy_shared_secret: hunter2}",
		"[DEFAULT]\ntransport_url = rabbit://u:a$hunter2@a/",
		"[DEFAULT]\nhost = a\n transport_url = rabbit://u:hunter2@a/",
		"[DEFAULT]\ndebug = true\n transport_url = rabbit://u:hunter2hunter2hunter2hunter2@a/",
		"[DEFAULT]\ntransport_url = rabbit://u:hunter2@a/\n[agent]\nextensions = $transport_url",
		"[DEFAULT]\n\n transport_url = rabbit://u:hunter2@a/",
	} {
		c, err := Load(oneFile(t, text))
		shown := fmt.Sprint(err)
		if err == nil {
			warnings, err := c.Check()
			shown = fmt.Sprint(c.Flat(), warnings, err)
		}
		if strings.Contains(shown, "hunter2") {
			t.Errorf("%q shows its secret: %s", text, shown)
		}
	}
}

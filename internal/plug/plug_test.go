package plug_test

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/plug"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

const resources = `
networks:
  - id: blue
    type: vxlan
    segmentation_id: 1
    mtu: 1400
    subnets:
      - {cidr: 10.0.0.0/25, gateway: 10.0.0.1, routes: [{destination: 10.9.0.0/16, nexthop: 10.0.0.2}]}
      - {cidr: "fd00::/64", gateway: "fd00::1"}
ports:
  - {id: a, network: blue, host: h1, mac: "fa:16:3e:00:00:0a", ips: [10.0.0.10, "fd00::10"], port_security: false}
  - {id: b, network: blue, host: h1, mac: "fa:16:3e:00:00:0b", ips: [10.0.0.11], port_security: false}
  - {id: far, network: blue, host: h9, mac: "fa:16:3e:00:00:0c", ips: [10.0.0.12], port_security: false}
`

// start returns a host with br-int and no agent, and a namespace name that no other test uses.
func start(t *testing.T) (c *cloudtest.Cloud, h *cloudtest.Host, netns string) {
	t.Helper()
	t.Parallel()
	c = cloudtest.New(t, cloudtest.Options{NoAgents: true})
	c.Apply(resources)
	h = c.Hosts[0]
	labtest.Must(t, h.AddBridge(lab.IntegrationBridge))
	t.Cleanup(func() { _, _ = h.Exec("ip", "netns", "delete", t.Name()) })
	return c, h, t.Name()
}

// traces is everything that a plug can leave on a host.
func traces(t *testing.T, h *cloudtest.Host, netns string) string {
	t.Helper()
	_, err := os.Stat(filepath.Join("/run/netns", netns))
	return strings.Join([]string{
		labtest.Get(h.Vsctl("--bare", "--columns=name", "find", "Port", "tag=4095"))(t),
		labtest.Get(h.Exec("ip", "-brief", "link", "show", "type", "veth"))(t),
		map[bool]string{true: "the namespace exists"}[err == nil],
	}, "\n")
}

func wantIn(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("no %q in:\n%s", part, got)
		}
	}
}

func ip(t *testing.T, h *cloudtest.Host, netns, args string) string {
	t.Helper()
	return labtest.Get(h.Exec("ip", append([]string{"-n", netns}, strings.Fields(args)...)...))(t)
}

func TestNetnsWorksAndUnplugLeavesNothing(t *testing.T) {
	c, h, netns := start(t)
	peer := labtest.Get(h.AddVM(lab.VMConfig{Name: "peer", Addrs: lab.Prefixes("10.0.0.11/25")}))(t)
	labtest.Must(t, peer.Plug())
	labtest.Must(t, peer.Serve(lab.ProtocolTCP, netip.MustParseAddrPort("10.0.0.11:80")))
	before := traces(t, h, netns)

	first := cloudtest.JSON[plug.Result](h, "plug", "a", "--netns", netns)
	if !first.Changed || first.NIC != "eth0" {
		t.Errorf("got %+v", first)
	}
	wantIn(t, ip(t, h, netns, "addr show eth0"), "fa:16:3e:00:00:0a", "mtu 1400", "10.0.0.10/25", "fd00::10/64")
	wantIn(t, ip(t, h, netns, "route"), "default via 10.0.0.1", "10.9.0.0/16 via 10.0.0.2")
	wantIn(t, ip(t, h, netns, "-6 route"), "default via fd00::1")
	wantIn(t, labtest.Get(h.Vsctl("get", "Interface", first.Device, "external_ids"))(t), "iface-id=a", `attached-mac="fa:16:3e:00:00:0a"`)
	// With no agent to do it, the test takes the port off the dead VLAN. TCP shows that checksums are right.
	labtest.Get(h.Vsctl("clear", "Port", first.Device, "tag"))(t)
	wantIn(t, labtest.Get(h.Exec("ip", "netns", "exec", netns, "bash", "-c", "head -n 1 </dev/tcp/10.0.0.11/80"))(t), "peer")

	row := labtest.Get(h.Vsctl("get", "Interface", first.Device, "_uuid"))(t)
	c.Apply(strings.NewReplacer("10.0.0.10,", "10.0.0.20,", "00:0a", "00:aa").Replace(resources))
	wantIn(t, h.CLI("plug", "a", "--netns", netns), "already plugged as eth0")
	addrs := ip(t, h, netns, "addr show eth0")
	wantIn(t, addrs, "10.0.0.20/25", "fa:16:3e:00:00:aa")
	if strings.Contains(addrs, "10.0.0.10/") {
		t.Errorf("the old address stayed:\n%s", addrs)
	}
	wantIn(t, ip(t, h, netns, "route"), "default via 10.0.0.1")
	wantIn(t, labtest.Get(h.Vsctl("get", "Interface", first.Device, "_uuid", "external_ids"))(t), row, "00:aa")

	wantIn(t, h.CLI("plug", "b", "--netns", netns), "as eth1")
	c.StopNATS()
	wantIn(t, h.CLI("unplug", "a"), "port a unplugged")
	wantIn(t, ip(t, h, netns, "addr show eth1"), "10.0.0.11/25")
	h.CLI("unplug", "b")
	wantIn(t, h.CLI("unplug", "b"), "not plugged")
	if diff := cmp.Diff(before, traces(t, h, netns)); diff != "" {
		t.Errorf("left behind:\n%s", diff)
	}
}

func TestAFreshNamespaceSendsNothingFromAnAddressThatItDoesNotOwn(t *testing.T) {
	c, h, netns := start(t)
	c.Apply(`ports: [{id: secured, network: blue, host: h1, mac: "fa:16:3e:00:00:0d", ips: [10.0.0.13, "fd00::13"]}]`)
	h.StartAgent()
	h.CLI("plug", "secured", "--netns", netns)
	c.WaitUp("secured")
	// Its reports of groups and its search for routers come after any probe for an address.
	var counters map[string]uint64
	labtest.Eventually(t, func() error {
		counters = cloudtest.JSON[struct{ Counters map[string]uint64 }](h, "explain", "secured").Counters
		if counters["sent"] < 2 {
			return lab.ErrNoAnswer
		}
		return nil
	})
	if counters["sent_from_unowned_address"] > 0 {
		t.Errorf("explain counts %v", counters)
	}
}

func TestPlugRemakesALostVethAndKeepsTheUsersNamespace(t *testing.T) {
	_, h, netns := start(t)
	labtest.Get(h.Exec("ip", "netns", "add", netns))(t)
	before := traces(t, h, netns)
	first := cloudtest.JSON[plug.Result](h, "plug", "a", "--netns", netns)
	labtest.Get(h.Exec("ip", "link", "delete", first.Device))(t)
	if diff := cmp.Diff(first, cloudtest.JSON[plug.Result](h, "plug", "a", "--netns", netns)); diff != "" {
		t.Errorf("the second plug differs:\n%s", diff)
	}
	wantIn(t, ip(t, h, netns, "addr show eth0"), "10.0.0.10/25")
	h.CLI("unplug", "a")
	wantIn(t, h.CLI("plug", "a", "--netns", "/run/netns/"+netns), "plugged as eth0")
	h.CLI("unplug", "a")
	if diff := cmp.Diff(before, traces(t, h, netns)); diff != "" {
		t.Errorf("not as it was:\n%s", diff)
	}
}

func TestDevice(t *testing.T) {
	c, h, netns := start(t)
	labtest.Must(t, h.AddDevice("tap0"))
	before := traces(t, h, netns)
	r := h.Try("plug", "far", "--device", "tap0")
	wantIn(t, r.Stdout+r.Stderr, "port far plugged as tap0", "stays closed until it is applied with 'host: h1'")
	wantIn(t, h.CLI("plug", "far", "--device", "tap0"), "already plugged")
	h.CLI("unplug", "far")

	c.StopNATS()
	h.CLI("plug", "undeclared", "--device", "tap0", "--mac", "FA-16-3E-00-00-99")
	wantIn(t, labtest.Get(h.Vsctl("get", "Interface", "tap0", "external_ids"))(t), "iface-id=undeclared", "fa:16:3e:00:00:99")
	h.CLI("unplug", "undeclared")
	if diff := cmp.Diff(before, traces(t, h, netns)); diff != "" {
		t.Errorf("not as it was:\n%s", diff)
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	_, h, netns := start(t)
	labtest.Must(t, h.AddDevice("tap0"))
	labtest.Must(t, h.AddDevice("tap1"))
	h.CLI("plug", "a", "--device", "tap0")
	labtest.VM(t, h.Host.Host, "nova")
	before := traces(t, h, netns)
	refused := func(status int, args, message string) {
		t.Helper()
		r := h.Try(strings.Fields(args)...)
		if r.Status != status || !strings.Contains(r.Stderr, message) {
			t.Errorf("%s: got %+v, want status %d and %q", args, r, status, message)
		}
		if diff := cmp.Diff(before, traces(t, h, netns)); diff != "" {
			t.Fatalf("%s left behind:\n%s", args, diff)
		}
	}
	refused(2, "plug b", "either --device or --netns")
	refused(2, "plug b --device tap1 --mac ff:ff:ff:ff:ff:ff", "not a unicast")
	refused(1, "plug missing --netns "+netns, "declare it first")
	refused(1, "plug b --device absent", "create it first")
	refused(1, "plug b --device mgmt0", "would cut off")
	refused(1, "plug b --device tap0", "unplug a")
	refused(1, "plug a --netns "+netns, "already plugged as device tap0")
	refused(1, "plug b --netns ../x", "without slashes")
	refused(1, "plug b --netns "+h.ConfigFiles[0], "not a network namespace")
	refused(1, "plug b --netns "+h.Netns, "the host's own")
	refused(1, "plug b --netns "+netns+" --set ovs.integration_bridge=br-none", "'ovsagentd run' creates it")
	refused(1, "unplug nova", "by another program")

	h.Vswitchd().Kill()
	refused(1, "plug b --netns "+netns+" --set ovs.ovsdb_timeout=3", "no answer from ovs-vswitchd")
}

func TestNICOfWithoutSubnets(t *testing.T) {
	ips := []netip.Addr{netip.MustParseAddr("10.0.0.5"), netip.MustParseAddr("fd00::5")}
	got := plug.NICOf(natskv.Port{ID: "p", IPs: ips}, natskv.Network{Type: transport.VXLAN})
	want := plug.NIC{Port: "p", MTU: 1430, Addrs: lab.Prefixes("10.0.0.5/24", "fd00::5/64")}
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Prefix{})); diff != "" {
		t.Error(diff)
	}
}

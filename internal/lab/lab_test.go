package lab_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// learningHost is a host whose br-int is a plain learning switch.
func learningHost(t *testing.T, l *lab.Lab, name string) *lab.Host {
	t.Helper()
	h := labtest.Host(t, l, lab.HostConfig{Name: name, Provider: true})
	labtest.Must(t, h.AddBridge(lab.IntegrationBridge))
	return h
}

func tunnel(t *testing.T, h *lab.Host, local, remote netip.Addr) {
	t.Helper()
	labtest.Get(h.Vsctl("add-port", lab.IntegrationBridge, "tun", "--", "set", "Interface", "tun", "type=vxlan",
		"options:key=7", fmt.Sprintf("options:local_ip=%q", local), fmt.Sprintf("options:remote_ip=%q", remote)))(t)
}

func pair(t *testing.T) (h *lab.Host, a, b *lab.VM) {
	t.Helper()
	h = learningHost(t, labtest.New(t), "h1")
	return h, labtest.VM(t, h, "a", "10.0.0.1/24", "fd00::1/64"), labtest.VM(t, h, "b", "10.0.0.2/24", "fd00::2/64")
}

func allProbes(to *lab.VM) []lab.Probe {
	return []lab.Probe{
		lab.Ping(to), lab.TCP(to, 80), lab.UDP(to, 53), lab.Ping(to).V6(), lab.TCP(to, 80).V6(), lab.UDP(to, 53).V6(),
	}
}

func TestTunnelsLoseNoFirstPacket(t *testing.T) {
	t.Parallel()
	for _, datapath := range []lab.Datapath{"", lab.Dummy} {
		for _, family := range []string{"IPv4", "IPv6"} {
			t.Run(string(datapath)+family, func(t *testing.T) {
				t.Parallel()
				labtest.Require(t)
				l := labtest.Get(lab.New(lab.Options{Datapath: datapath}))(t)
				defer func() { labtest.Must(t, l.Close()) }()
				h1, h2 := learningHost(t, l, "h1"), learningHost(t, l, "h2")
				ip1, ip2 := h1.IPv4, h2.IPv4
				if family == "IPv6" {
					ip1, ip2 = h1.IPv6, h2.IPv6
				}
				tunnel(t, h1, ip1, ip2)
				tunnel(t, h2, ip2, ip1)
				a, b := labtest.VM(t, h1, "a", "10.0.0.1/24", "fd00::1/64"), labtest.VM(t, h2, "b", "10.0.0.2/24", "fd00::2/64")
				oneFrame := func() {
					got := labtest.Get(b.Capture(lab.Containing("only once")))(t)
					labtest.Must(t, a.Send(lab.EthernetFrame(a.MAC, b.MAC, 0x88b5, []byte("only once"))))
					labtest.Get(got.Await(1, lab.Patience))(t)
				}
				oneFrame()
				labtest.WantReach(t, a, allProbes(b)...)

				h1.Vswitchd().Kill()
				labtest.Must(t, h1.StartOVSDB())
				labtest.Must(t, h1.StartVswitchd())
				oneFrame()
				labtest.WantReach(t, a, allProbes(b)...)
				labtest.Must(t, h2.SetUnderlay(false))
				labtest.WantBlocked(t, a, lab.Ping(b))
			})
		}
	}
}

// An address gets its route when its duplicate detection ends, a second or two after it was added. At any change of
// routes a userspace switch reads them all again, and drops tunnelled packets meanwhile.
func TestAHostHasNoAddressThatWaitsForItsRoute(t *testing.T) {
	t.Parallel()
	h := learningHost(t, labtest.New(t), "h1")
	for line := range strings.Lines(labtest.Get(h.Exec("ip", "-6", "-oneline", "address"))(t)) {
		device := strings.Fields(line)[1]
		setting := labtest.Get(h.Exec("cat", "/proc/sys/net/ipv6/conf/"+device+"/accept_dad"))(t)
		if strings.TrimSpace(setting) == "1" {
			t.Errorf("this address has had duplicate detection: %s", line)
		}
	}
}

func TestProbesTellSilenceFromOtherFailures(t *testing.T) {
	t.Parallel()
	h, a, b := pair(t)
	big := lab.Probe{Protocol: lab.ProtocolUDP, To: b, Port: 9, Size: 4000, SourcePort: 4000}
	bulk := lab.Probe{Protocol: lab.ProtocolTCP, To: b, Port: 9, Size: 200_000, SourcePort: 4000, Once: true}
	labtest.WantReach(t, a, append(allProbes(b), big, bulk)...)

	twin := labtest.Get(h.AddVM(lab.VMConfig{Name: "twin", Addrs: lab.Prefixes("10.0.0.2/24")}))(t)
	for name, p := range map[string]lab.Probe{
		"wrong VM by TCP":  lab.TCP(twin, 80),
		"wrong VM by UDP":  lab.UDP(twin, 53),
		"refused":          lab.TCP(nil, 81).At(b.IPv4()),
		"no such source":   lab.Ping(b).From(netip.MustParseAddr("10.0.0.99")),
		"no address given": lab.Ping(nil),
	} {
		if _, err := a.Probe(p); err == nil || errors.Is(err, lab.ErrNoAnswer) {
			t.Errorf("%s: got %v, want an error other than silence", name, err)
		}
	}

	conn := labtest.Get(a.Connect(lab.TCP(b, 22)))(t)
	labtest.Must(t, b.Unplug())
	labtest.WantBlocked(t, a, allProbes(b)...)
	if err := conn.Echo(labtest.Silence); !errors.Is(err, lab.ErrNoAnswer) {
		t.Errorf("echo while unplugged: got %v, want silence", err)
	}
	labtest.Must(t, b.Plug())
	labtest.Must(t, conn.Echo(lab.Patience))
}

func TestStreamCountsLoss(t *testing.T) {
	t.Parallel()
	_, a, b := pair(t)
	labtest.WantReach(t, a, lab.Ping(b))
	whole := labtest.Get(a.Stream(lab.UDP(b, 0), 0))(t)
	labtest.Must(t, whole.Await(20, lab.Patience))
	if c := whole.Stop(); c.Lost() != 0 || c.Duplicates != 0 {
		t.Errorf("undisturbed stream: %s", c)
	}

	cut := labtest.Get(a.Stream(lab.UDP(b, 0), 0))(t)
	labtest.Must(t, cut.Await(1, lab.Patience))
	labtest.Must(t, b.Unplug())
	labtest.WantBlocked(t, a, lab.Ping(b))
	labtest.Must(t, b.Plug())
	labtest.Must(t, cut.Await(5, lab.Patience))
	if c := cut.Stop(); c.Lost() == 0 || c.LongestGap < labtest.Silence/2 {
		t.Errorf("interrupted stream: %s", c)
	}
}

func TestRateOfAMeter(t *testing.T) {
	t.Parallel()
	h, a, b := pair(t)
	labtest.Get(h.Ofctl("add-meter", lab.IntegrationBridge, "meter=1,kbps,burst,band=type=drop,rate=1000,burst_size=200"))(t)
	labtest.Get(h.Ofctl("add-flow", lab.IntegrationBridge, "udp,actions=meter:1,normal"))(t)
	labtest.Eventually(t, func() error {
		rate, err := a.MeasureRate(lab.UDP(b, 0), lab.Load{Duration: time.Second, PacketsPerSecond: 400})
		if err == nil && math.Abs(rate.Kbps-1000) > 150 {
			err = fmt.Errorf("measured %+v behind a meter of 1000 kbps", rate)
		}
		return err
	})
	labtest.Eventually(t, func() error {
		rate, err := a.MeasureRate(lab.TCP(b, 0), lab.Load{WarmUp: time.Millisecond, Duration: 200 * time.Millisecond})
		if err == nil && rate.Kbps < 2000 {
			err = fmt.Errorf("measured %+v for TCP, which has no meter", rate)
		}
		return err
	})
}

func TestProviderWireCarriesTagsAndMovedVMs(t *testing.T) {
	t.Parallel()
	l := labtest.New(t)
	h1, h2 := learningHost(t, l, "h1"), learningHost(t, l, "h2")
	outside := labtest.Get(l.AddProviderVM(lab.VMConfig{Name: "outside"}))(t)
	tagged := labtest.Get(outside.AddVLAN(100, lab.VMConfig{Name: "v100", Addrs: lab.Prefixes("10.0.0.2/24", "fd00::2/64")}))(t)
	other := labtest.Get(outside.AddVLAN(200, lab.VMConfig{Name: "v200", Addrs: lab.Prefixes("10.0.0.3/24")}))(t)
	a := labtest.Get(h1.AddVM(lab.VMConfig{Name: "a", Addrs: lab.Prefixes("10.0.0.1/24", "fd00::1/64")}))(t)
	labtest.Must(t, a.PlugInto(lab.ProviderBridge, "--", "set", "Port", a.Device, "tag=100"))

	wire := labtest.Get(outside.Capture(lab.FromMAC(a.MAC)))(t)
	labtest.WantReach(t, a, allProbes(tagged)...)
	labtest.WantBlocked(t, a, lab.Ping(other))
	for _, f := range labtest.Get(wire.Await(6, lab.Patience))(t) {
		if id, _ := f.VLAN(); id != 100 {
			t.Errorf("on the provider wire: %s, want vlan 100", f)
		}
	}

	b := labtest.VM(t, h2, "b", "10.0.0.4/24")
	labtest.WantBlocked(t, a, lab.Ping(b))
	labtest.Must(t, a.MoveTo(h2))
	labtest.WantReach(t, a, lab.TCP(b, 80))
}

func TestLinuxVXLANPeer(t *testing.T) {
	t.Parallel()
	l := labtest.New(t)
	h, peer := learningHost(t, l, "h1"), labtest.Get(l.AddNode("peer"))(t)
	tunnel(t, h, h.IPv4, peer.IPv4)
	far := labtest.Get(peer.AddVXLANVM(lab.VMConfig{Name: "far", Addrs: lab.Prefixes("10.0.0.2/24")}, 7, h.IPv4))(t)
	labtest.WantReach(t, far, lab.TCP(labtest.VM(t, h, "a", "10.0.0.1/24"), 80))
}

func TestBuiltFramesAreAcceptedByTheKernel(t *testing.T) {
	t.Parallel()
	_, a, b := pair(t)
	for _, ips := range [][2]netip.Addr{{a.IPv4(), b.IPv4()}, {a.IPv6(), b.IPv6()}} {
		to := netip.AddrPortFrom(ips[1], 7)
		labtest.Must(t, b.Serve(lab.ProtocolUDP, to))
		echoes := labtest.Get(a.Capture(lab.Containing("0123456789abcdefb")))(t)
		labtest.Must(t, a.Send(lab.UDPFrame(a.MAC, b.MAC, netip.AddrPortFrom(ips[0], 9), to, []byte("0123456789abcdef?"))))
		labtest.Get(echoes.Await(1, lab.Patience))(t)
	}
}

func TestStopwatchWaitsForTheMarker(t *testing.T) {
	t.Parallel()
	h := learningHost(t, labtest.New(t), "h1")
	watch := labtest.Get(h.NewStopwatch())(t)
	labtest.Must(t, errors.Join(h.AddDevice("bare"), h.AddDevice("managed"), h.AddDevice("ignored")))
	marked := make(chan error)
	go func() {
		_, err := h.Vsctl("wait-until", "Interface", "managed", "ofport>0",
			"--", "set", "Interface", "managed", "external_ids:ovsagentd-installed=true")
		marked <- err
	}()
	timings, err := watch.Plug(t.Context(), lab.Plug{Device: "bare"}, lab.Plug{Device: "managed", Port: "p"})
	labtest.Must(t, errors.Join(err, <-marked))
	if bare, managed := timings[0], timings[1]; bare.OFPort <= 0 || bare.Installed != 0 || managed.Installed <= managed.OFPort {
		t.Errorf("got timings %+v", timings)
	}

	ctx, cancel := context.WithTimeout(t.Context(), labtest.Silence)
	defer cancel()
	if _, err := watch.Plug(ctx, lab.Plug{Device: "ignored", Port: "q"}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a port that nobody installs: got %v, want a timeout", err)
	}
	labtest.Must(t, watch.Unplug(t.Context(), "bare", "managed", "ignored"))
	if ports := labtest.Get(h.Vsctl("list-ports", lab.IntegrationBridge))(t); ports != "" {
		t.Errorf("still plugged: %s", ports)
	}
}

func TestCloseRemovesEverything(t *testing.T) {
	labtest.Require(t)
	before := len(labtest.Get(os.ReadDir("/run/netns"))(t))
	l := labtest.Get(lab.New(lab.Options{}))(t)
	h := learningHost(t, l, "h1")
	labtest.VM(t, h, "a", "10.0.0.1/24")
	labtest.Must(t, l.Close())
	if after := len(labtest.Get(os.ReadDir("/run/netns"))(t)); after != before {
		t.Errorf("%d namespaces before, %d after", before, after)
	}
	if _, err := os.Stat(l.Dir); err == nil || h.Vswitchd().Running() || h.OVSDB().Running() {
		t.Error("the directory or a daemon is still there")
	}
}

func TestCheckNamesThePackage(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if err := lab.Check(); err == nil || !strings.Contains(err.Error(), "apt-get install openvswitch-switch") {
		t.Errorf("got %v", err)
	}
}

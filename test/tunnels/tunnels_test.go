// Package tunnels_test checks what the probes between hosts find, with real packets.
package tunnels_test

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/inet"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline/routing"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

func connect(t *testing.T, c *cloudtest.Cloud) *nats.Conn {
	conn := labtest.Get(nats.Connect(c.URL))(t)
	t.Cleanup(conn.Close)
	return conn
}

// await waits until the tunnels that start on a host, or on any, are exactly as wanted: "FROM TO TYPE" has the state,
// and after it any MTU that passes.
func await(t *testing.T, conn *nats.Conn, on, what string, want map[string]string) {
	t.Helper()
	store, start := api.NewStore(natskv.NewPublisher(conn, natskv.PublisherOptions{}), ""), time.Now()
	labtest.Eventually(t, func() error {
		view, err := store.Get(t.Context(), api.GetRequest{Kind: "tunnels", On: on})
		if got := summary(view); err == nil && !maps.Equal(got, want) {
			return fmt.Errorf("%s: got %v, want %v", what, got, want)
		}
		return err
	})
	t.Logf("%s: shown after %s", what, time.Since(start).Round(100*time.Millisecond))
}

func summary(v api.View) map[string]string {
	all := map[string]string{}
	for _, t := range v.Tunnels {
		all[fmt.Sprint(t.From, " ", t.To, " ", t.Type)] = strings.TrimSuffix(fmt.Sprint(t.State, " ", t.PassingMTU), " 0")
	}
	return all
}

func probe(t *testing.T, conn *nats.Conn, from string, to netip.Addr, kind transport.NetworkType) transport.Tunnel {
	t.Helper()
	return labtest.Get(admin.AskProbe.Ask(t.Context(), conn, from, admin.Probe{Address: to, Type: kind}))(t)
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func TestACutShowsAndAStoppedAgentDoesNot(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 3})
	h1, h2, h3, conn := c.Hosts[0], c.Hosts[1], c.Hosts[2], connect(t, c)
	wantText(t, h1.CLI("get", "tunnels", "-o", "json"), `"tunnels": []`)
	// h3 shares only a router with the others.
	c.Apply(`
networks:
  - {id: red, type: vxlan, subnets: [{cidr: 10.0.0.0/24, gateway: 10.0.0.1}]}
  - {id: blue, type: vxlan, subnets: [{cidr: 10.0.1.0/24, gateway: 10.0.1.1}]}
routers: [{id: r, networks: [red, blue]}]
ports: [{id: a, network: red, host: h1}, {id: b, network: red, host: h2}, {id: c, network: blue, host: h3}]`)
	mesh := func(h3State string) map[string]string {
		return map[string]string{
			"h1 h2 vxlan": "up", "h2 h1 vxlan": "up", "h1 h3 vxlan": h3State, "h2 h3 vxlan": h3State, "h3 h1 vxlan": h3State, "h3 h2 vxlan": h3State,
		}
	}
	await(t, conn, "", "the start", mesh("up"))
	if got := summary(cloudtest.JSON[api.View](h2, "get", "tunnels")); !maps.Equal(got, mesh("up")) {
		t.Errorf("get tunnels -o json has %v", got)
	}

	labtest.Must(t, h3.SetUnderlay(false))
	await(t, conn, "", "the cut", mesh("down"))
	h2.KillAgent()
	wantText(t, h1.CLI("status"), "Health: ok", "Tunnels: 1 up, 1 down, 0 unknown", "to h3: vxlan to "+h3.IPv4.String()+" is down")
	wantText(t, h1.CLI("get", "tunnels", "h3", "--on", "h1"), "h1 h3 "+h3.IPv4.String()+" vxlan down")
	for addr, want := range map[netip.Addr]transport.TunnelState{
		h2.IPv4: transport.TunnelUp, h3.IPv4: transport.TunnelDown, h1.IPv4: transport.TunnelUnknown,
	} {
		if got := probe(t, conn, "h1", addr, ""); got.State != want {
			t.Errorf("a probe of %s on request: %+v, want %s", addr, got, want)
		}
	}

	labtest.Must(t, h3.SetUnderlay(true))
	await(t, conn, "h1", "the repair", map[string]string{"h1 h2 vxlan": "up", "h1 h3 vxlan": "up"})
	c.Delete(natskv.KindPort, "a")
	await(t, conn, "h1", "the last port's end", map[string]string{})
}

func TestSilenceFromTheStartIsDownOnlyIfThePeerCanAnswer(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	h1, conn, linux := c.Hosts[0], connect(t, c), labtest.Get(c.Lab.AddNode("linux"))(t)
	labtest.Must(t, c.Hosts[1].SetUnderlay(false))
	c.Applyf(`
networks: [{id: red, type: vxlan}]
hosts: [{id: linux, tunnel_ip: %s, networks: [red]}]
ports: [{id: b, network: red, host: h2}]`, linux.IPv4)
	await(t, conn, "h2", "the first report", map[string]string{"h2 linux vxlan": "unknown"})

	// A probe on request, as a trace asks for, does not depend on the regular rounds having come to the peer.
	c.Apply("ports: [{id: a, network: red, host: h1}]")
	labtest.Eventually(t, func() error {
		got := probe(t, conn, "h1", c.Hosts[1].IPv4, "")
		if strings.Contains(got.Reason, "not known to run an agent") {
			t.Fatalf("the first probe on request: %+v", got)
		} else if got.State != transport.TunnelDown {
			return fmt.Errorf("a probe on request: %+v, want it down", got)
		}
		return nil
	})
	await(t, conn, "h1", "the silence", map[string]string{"h1 h2 vxlan": "down", "h1 linux vxlan": "unknown"})
	wantText(t, h1.CLI("get", "tunnels", "linux", "--on", "h1"), "not known to run an agent")
}

func TestTooSmallAnMTUIsMeasured(t *testing.T) {
	t.Parallel()
	for family, outerHeader := range map[string]int{"IPv4": 20, "IPv6": 40} {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			c := cloudtest.New(t, cloudtest.Options{Hosts: 2, IPv6: family == "IPv6"})
			h1, h2, conn := c.Hosts[0], c.Hosts[1], connect(t, c)
			const underlay = 1400
			labtest.Must(t, h2.SetUnderlayMTU(underlay))
			c.Apply(`
networks:
  - {id: vxlan, type: vxlan, mtu: 1420, subnets: &s [{cidr: 10.0.0.0/24}]}
  - {id: narrow, type: vxlan, mtu: 1280, subnets: *s}
  - {id: gre, type: gre, mtu: 1410, subnets: *s}
  - {id: geneve, type: geneve, mtu: 1400, subnets: *s}
ports:
  - {id: a, network: vxlan, host: h1, port_security: false}
  - {id: b, network: vxlan, host: h2, port_security: false}
  - {id: c, network: gre, host: h1}
  - {id: d, network: gre, host: h2}
  - {id: e, network: geneve, host: h1}
  - {id: f, network: geneve, host: h2}
  - {id: g, network: narrow, host: h1}
  - {id: h, network: narrow, host: h2}`)
			a, b := c.VM("a"), c.VM("b")
			c.WaitUp("a", "b")
			states := func(vxlanAndGeneve, gre string) map[string]string {
				return map[string]string{
					"h1 h2 vxlan": vxlanAndGeneve, "h1 h2 geneve": vxlanAndGeneve, "h1 h2 gre": gre,
					"h2 h1 vxlan": vxlanAndGeneve, "h2 h1 geneve": vxlanAndGeneve, "h2 h1 gre": gre,
				}
			}
			peer := map[string]netip.Addr{"IPv4": h2.IPv4, "IPv6": h2.IPv6}[family]
			var passes int
			labtest.Eventually(t, func() error {
				const vxlanHeader, roomForATag = 8, 4
				got, fitting := probe(t, conn, "h1", peer, transport.VXLAN), underlay-outerHeader-inet.UDPLen-vxlanHeader-inet.EthernetLen
				if passes = got.PassingMTU; passes != fitting && passes != fitting+roomForATag || got.NeededMTU != 1420 {
					return fmt.Errorf("a probe on request: %+v, want %d to pass", got, fitting)
				}
				return nil
			})
			await(t, conn, "", "the small MTU", states(fmt.Sprint("up ", passes), fmt.Sprint("up ", passes+inet.UDPLen)))
			wantText(t, h1.CLI("status"), "3 with too small an MTU", fmt.Sprintf("packets of %d pass, and the networks need 1420", passes))

			// The figure is the one that guests meet.
			fits, over := lab.Ping(b), lab.Ping(b)
			fits.Size = passes - inet.IPv4Len - 4 // The payload includes the identifier and the sequence number.
			over.Size = fits.Size + 1
			labtest.WantReach(t, a, fits)
			labtest.WantBlocked(t, a, over)

			labtest.Must(t, h2.SetUnderlayMTU(1500))
			await(t, conn, "", "the repair", states("up", "up"))
		})
	}
}

func TestGuestsNeitherSeeNorMakeProbes(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	c.Apply(`
networks: [{id: red, type: vxlan, subnets: [{cidr: 10.0.0.0/24}]}]
ports: [{id: a, network: red, host: h1, port_security: false}, {id: b, network: red, host: h2, port_security: false}]`)
	a, b, conn := c.VM("a"), c.VM("b"), connect(t, c)
	c.WaitUp("a", "b")
	labtest.WantReach(t, a, lab.Ping(b))
	control := func(vm *lab.VM) *lab.Capture {
		return labtest.Get(vm.Capture(func(f lab.Frame) bool {
			p, _ := inet.Parse(f)
			d, err := p.Datagram()
			return err == nil && d.Dst.Port() == routing.ControlPort && d.SrcMAC != vm.MAC
		}))(t)
	}
	atA, atB := control(a), control(b)
	await(t, conn, "", "the start", map[string]string{"h1 h2 vxlan": "up", "h2 h1 vxlan": "up"})
	if got := probe(t, conn, "h1", c.Hosts[1].IPv4, ""); got.State != transport.TunnelUp {
		t.Errorf("a probe on request: %+v", got)
	}

	// What a guest sends in the shape of a probe or an answer is traffic like any other.
	for _, kind := range []uint16{routing.OpEcho, routing.OpEchoed} {
		d := inet.Datagram{SrcMAC: a.MAC, DstMAC: b.MAC, Payload: []byte("a guest's")}
		d.Src, d.Dst = routing.ControlEnds(kind, 1, 1)
		labtest.Must(t, a.Send(d.Frame()))
	}
	labtest.Get(atB.Await(2, lab.Patience))(t)
	labtest.WantReach(t, a, lab.Ping(b))
	if toA, toB := atA.Stop(), atB.Stop(); len(toA) != 0 || len(toB) != 2 {
		t.Errorf("the sender got %d control frames and the receiver %d, want 0 and the sender's 2", len(toA), len(toB))
	}
}

package natskv_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// tenant is a network with a port on h2, and one on h3.
type tenant struct {
	id, segment string
}

func (n tenant) network(fields string) string {
	return fmt.Sprintf(`{'id': '%s', %s%s}`, n.id, n.segment, fields)
}

func (n tenant) port(host int) string {
	return fmt.Sprintf(`{'id': '%s%d', 'network': '%[1]s', 'host': 'h%[2]d', 'mac': '02:00:00:00:00:0%[2]d'}`, n.id, host)
}

// writer stores and removes tenants.
type writer struct {
	create, remove func(*cloud, tenant)
	edit           func(*cloud, tenant, string)
}

func writers() map[string]writer {
	put := func(c *cloud, key, value string) {
		must(c.kv().PutString(c.t.Context(), key, strings.ReplaceAll(value, "'", `"`)))
	}
	portKeys := func(n tenant, host int) []string {
		port := fmt.Sprint(n.id, host)
		return []string{"v1.use.network." + n.id + ".port." + port, fmt.Sprintf("v1.bound.h%d.port.%s", host, port), "v1.port." + port}
	}
	return map[string]writer{
		"publisher": {
			create: func(c *cloud, n tenant) {
				c.apply(`{'networks': [` + n.network("") + `], 'ports': [` + n.port(2) + `,` + n.port(3) + `]}`)
			},
			edit: func(c *cloud, n tenant, fields string) { c.apply(`{'networks': [` + n.network(fields) + `]}`) },
			remove: func(c *cloud, n tenant) {
				c.remove(natskv.KindPort, n.id+"2")
				c.remove(natskv.KindPort, n.id+"3")
				c.remove(natskv.KindNetwork, n.id)
			},
		},
		"plain puts": {
			create: func(c *cloud, n tenant) {
				put(c, "v1.network."+n.id, n.network(""))
				for _, host := range []int{2, 3} {
					keys := portKeys(n, host)
					put(c, keys[0], fmt.Sprintf(`{'host': 'h%d', 'mac': '02:00:00:00:00:0%[1]d'}`, host))
					put(c, keys[1], n.port(host))
					put(c, keys[2], n.port(host))
				}
			},
			edit: func(c *cloud, n tenant, fields string) { put(c, "v1.network."+n.id, n.network(fields)) },
			remove: func(c *cloud, n tenant) {
				for _, key := range append(append(portKeys(n, 2), portKeys(n, 3)...), "v1.network."+n.id) {
					check(c.t, c.kv().Delete(c.t.Context(), key))
				}
			},
		},
	}
}

func (c *cloud) statusKV() jetstream.KeyValue {
	return must(c.js.KeyValue(c.t.Context(), "ovsagentd-status"))
}

// wireAndStop has h2 report its ports of the tenants up, and stops its agent. An agent of the first release leaves the
// same keys, less those of its segments and the heartbeat's features.
func (c *cloud) wireAndStop(released bool, tenants ...tenant) {
	h := c.host("h2", "192.0.2.2")
	for _, n := range tenants {
		network := single[transport.Network](h.watch(transport.NetworkScope, n.id))
		h.report(transport.PortStatus{
			ID: n.id + "2", State: transport.Up, Revision: single[transport.Port](h.watch(transport.PortScope, n.id+"2")).Revision,
			Uses: []transport.Version{{Scope: transport.Scope{Kind: transport.NetworkScope, ID: n.id}, Revision: network.Revision}},
		})
	}
	status, ctx := c.statusKV(), c.t.Context()
	until(c.t, func() bool {
		beat, err := status.Get(ctx, "v1.agent.h2")
		return err == nil && strings.Contains(string(beat.Value()), `"segments"`) && strings.Contains(string(beat.Value()), `"fresh":true`)
	})
	h.stop()
	if !released {
		return
	}
	must(status.PutString(ctx, "v1.agent.h2", `{"version":"1","switch_up":true,"synced":true,"fresh":true,"store":"`+h.Health().Store+`"}`))
	for _, key := range must(status.Keys(ctx)) {
		if strings.HasPrefix(key, "v1.group.h2.") {
			check(c.t, status.Delete(ctx, key))
		}
	}
}

const (
	onlyH3    = "endpoint/02:00:00:00:00:03@192.0.2.3 peer/192.0.2.3"
	h2AndH3   = "endpoint/02:00:00:00:00:02@192.0.2.2 endpoint/02:00:00:00:00:03@192.0.2.3 peer/192.0.2.2 peer/192.0.2.3"
	vxlan7    = `'type': 'vxlan', 'segmentation_id': 7`
	vxlan8    = `'type': 'vxlan', 'segmentation_id': 8`
	vlan7     = `'type': 'vlan', 'physical_network': 'p.1', 'segmentation_id': 7`
	vlan8     = `'type': 'vlan', 'physical_network': 'p.1', 'segmentation_id': 8`
	flatOnOne = `'type': 'flat', 'physical_network': 'p.1'`
)

// reach follows a network on h1, and says whether h2 can exchange frames with it there.
type reach struct {
	tunnel             bool
	network, endpoints *watched
}

func (h *host) reach(n tenant) reach {
	return reach{strings.Contains(n.segment, "vxlan"), h.watch(transport.NetworkScope, n.id), h.watch(transport.EndpointsScope, n.id)}
}

func (r reach) want(withH2 bool) {
	r.network.t.Helper()
	switch {
	case r.tunnel && withH2:
		r.endpoints.want(h2AndH3)
	case r.tunnel:
		r.endpoints.want(onlyH3)
	case withH2:
		await(r.network, func(n transport.Network) bool { return n.Withheld == "" })
	default:
		await(r.network, func(n transport.Network) bool { return strings.Contains(n.Withheld, "delete agent h2") })
	}
}

// eachCase runs a test for each kind of writer, stopped agent and segment, in a cloud where h3 runs.
func eachCase(t *testing.T, segments map[string]string, test func(c *cloud, w writer, released bool, segment, other string)) {
	t.Parallel()
	for writerName, w := range writers() {
		for _, released := range []bool{false, true} {
			for segment, other := range segments {
				t.Run(fmt.Sprint(writerName, " released=", released, " ", strings.Split(segment, "'")[3]), func(t *testing.T) {
					t.Parallel()
					c := newCloud(t)
					c.apply(`{}`)
					c.host("h3", "192.0.2.3").waitFresh()
					test(c, w, released, segment, other)
				})
			}
		}
	}
}

func TestReusedSegmentIsKeptFromAStoppedHost(t *testing.T) {
	eachCase(t, map[string]string{vxlan7: vxlan8, vlan7: vlan8, flatOnOne: vlan8}, func(c *cloud, w writer, released bool, segment, other string) {
		red, green := tenant{"red", segment}, tenant{"green", other}
		w.create(c, red)
		c.wireAndStop(released, red)
		w.create(c, green)
		h1 := c.host("h1", "192.0.2.1")
		moved, again := h1.reach(green), h1.reach(red)
		again.want(true)

		w.remove(c, red)
		again.network.want("")
		w.create(c, red)
		again.want(false)
		w.remove(c, red)

		blue := tenant{"blue", segment}
		w.create(c, blue)
		h1.reach(blue).want(false)
		w.remove(c, blue)

		green.segment = segment
		w.edit(c, green, "")
		moved.want(false)
		eventually(c.t, "true", func() string {
			problem := must(c.Agents(c.t.Context()))[0].Problem
			return fmt.Sprint(strings.Contains(problem, "host h2 may still have the segment of network green for network red"))
		})

		if moved.tunnel { // Its agent comes back, and finds that the switch has nothing to keep.
			c.host("h2", "192.0.2.2").report()
		} else {
			check(c.t, c.ForgetAgent(c.t.Context(), "h2"))
		}
		moved.want(true)
	})
}

func TestEditCutsOffNoStoppedHost(t *testing.T) {
	eachCase(t, map[string]string{vxlan7: vxlan8, vlan7: vlan8}, func(c *cloud, w writer, released bool, segment, other string) {
		red, green := tenant{"red", segment}, tenant{"green", other}
		w.create(c, red)
		w.create(c, green)
		c.wireAndStop(released, red, green)
		h1 := c.host("h1", "192.0.2.1")
		running := h1.reach(red)
		running.want(true)
		h1.Watch(transport.Scope{Kind: transport.NetworkScope, ID: "red"}, func(u transport.Update) {
			if withheld := u.Put[0].(transport.Network).Withheld; withheld != "" {
				c.t.Error("withheld:", withheld)
			}
		})

		w.remove(c, green)
		w.edit(c, red, ", 'mtu': 1400")
		await(running.network, func(n transport.Network) bool { return n.MTU == 1400 })
		c.host("h4", "192.0.2.4").reach(red).want(true)
		running.want(true)
		running.endpoints.wantNothingRemoved()
	})
}

func TestNetworkMadeAgainDuringAnOutageIsKeptFromAStoppedHost(t *testing.T) {
	t.Parallel()
	c, w, red := newCloud(t), writers()["publisher"], tenant{"red", vxlan7}
	w.create(c, red)
	c.host("h3", "192.0.2.3")
	c.wireAndStop(false, red)
	p := startProxy(t, c.node.Addr())
	h1 := startHost(t, p.url, natskv.Options{Host: "h1"})
	r := h1.reach(red)
	r.want(true)
	revision := single[transport.Network](r.network).Revision
	atOnce := make(chan string, 1)
	h1.Watch(transport.Scope{Kind: transport.NetworkScope, ID: "red"}, func(u transport.Update) {
		if !u.Snapshot && !u.More { // Otherwise the endpoints are a part of this change.
			atOnce <- r.endpoints.String()
		}
	})

	p.partition()
	w.remove(c, red)
	w.create(c, red)
	p.heal()
	await(r.network, func(n transport.Network) bool { return n.Revision != revision })
	r.want(false)
	if len(atOnce) > 0 && strings.Contains(<-atOnce, "192.0.2.2") {
		t.Error("the new network began with the old one's peers")
	}
}

func TestRunningHostLetsGoOfASegmentOnceItsPortsAreClosed(t *testing.T) {
	t.Parallel()
	c, w := newCloud(t), writers()["publisher"]
	red, blue := tenant{"red", vlan7}, tenant{"blue", vlan7}
	w.create(c, red)
	h2 := c.host("h2", "192.0.2.2")
	network := h2.watch(transport.NetworkScope, "red")
	h2.report(transport.PortStatus{ID: "red2", State: transport.Up, Uses: []transport.Version{
		{Scope: transport.Scope{Kind: transport.NetworkScope, ID: "red"}, Revision: single[transport.Network](network).Revision},
	}})

	w.remove(c, red)
	network.want("")
	w.create(c, blue)
	h2.reach(blue).want(true) // Its own agent keeps the two apart.
	r := c.host("h1", "192.0.2.1").reach(blue)
	r.want(false)
	h2.report(transport.PortStatus{ID: "red2", State: transport.Down})
	r.want(true)
}

func TestGuessAboutAnOldAgentCutsNoWorkingProviderNetwork(t *testing.T) {
	t.Parallel()
	c, w := newCloud(t), writers()["publisher"]
	red, blue := tenant{"red", vxlan7}, tenant{"blue", vlan7}
	w.create(c, red)
	c.wireAndStop(true, red)
	w.remove(c, red)
	w.create(c, blue)
	revision := must(c.kv().Get(t.Context(), "v1.network.blue")).Revision()
	must(c.statusKV().PutString(t.Context(), "v1.port.h3.blue3",
		fmt.Sprintf(`{"state":"up","uses":[{"kind":"network","id":"blue","revision":%d}]}`, revision)))

	c.host("h3", "192.0.2.3").reach(blue).want(true)
}

func TestPeersOutliveALostStoreAndARestart(t *testing.T) {
	t.Parallel()
	c, w, red := newCloud(t), writers()["publisher"], tenant{"red", vxlan7}
	w.create(c, red)
	c.host("h3", "192.0.2.3")
	c.wireAndStop(false, red)
	opts := natskv.Options{Host: "h1", TunnelIP: netip.MustParseAddr("192.0.2.1"), StateDir: t.TempDir(), AdoptStore: true}
	h1 := startHost(t, c.url, opts)
	h1.reach(red).want(true)
	h1.stop()

	c.wipe()
	w.create(c, red)
	blue := tenant{"blue", vxlan8}
	w.create(c, blue)
	h1 = startHost(t, c.url, opts)
	h1.reach(red).want(true)
	h1.reach(blue).want(false) // Nothing says any more what h2 has on that segment.
	h1.stop()

	must(c.statusKV().PutString(t.Context(), "v1.tunnel.h2", `{"ip":"192.0.2.2"}`))
	check(t, c.ForgetAgent(t.Context(), "h2"))
	startHost(t, c.url, opts).reach(red).want(false)
}

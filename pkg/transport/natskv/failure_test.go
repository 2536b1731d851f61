package natskv_test

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func TestChangesDuringAnOutageApplyAfterIt(t *testing.T) {
	t.Parallel()
	for name, cut := range map[string]func(*cloud, *proxy){
		"partition": func(_ *cloud, p *proxy) { p.partition() },
		"restart": func(c *cloud, p *proxy) {
			p.partition()
			c.node.stop()
			c.node.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCloud(t)
			c.apply(base)
			p := startProxy(t, c.node.Addr())
			h := startHost(t, p.url, natskv.Options{Host: "h1"})
			bindings := h.watch(transport.HostScope, "").want("binding/a binding/b")
			members := h.watch(transport.MembersScope, "web").want("10.0.0.1/32 10.0.0.2/32 10.0.0.3/32")
			group, kept := h.watch(transport.GroupScope, "web").want("web"), h.watch(transport.PortScope, "a").want("a")
			h.waitFresh()

			cut(c, p)
			c.apply(`{'security_groups': [{'id': 'web', 'rules': [{'direction': 'egress'}]}]}`)
			c.remove(natskv.KindPort, "b")
			c.applyAll(manyPorts(1, 1, "h1"))
			// Without its tombstone, only a snapshot shows that the port has gone.
			check(t, c.stream().Purge(t.Context(), jetstream.WithPurgeSubject("$KV.ovsagentd.v1.bound.h1.port.b")))
			h.waitStale("")
			plugged := h.watch(transport.PortScope, "p1")
			h.watch(transport.PortScope, "b").want("b")
			wantEqual(t, "unknown", plugged.String())

			p.heal()
			bindings.want("binding/a binding/p1")
			members.want("10.0.0.1/32 10.0.0.3/32 10.1.0.1/32")
			await(group, func(g transport.Group) bool { return len(g.Rules) == 1 })
			plugged.want("p1")
			h.waitFresh()
			kept.wantNothingRemoved()
			c.remove(natskv.KindPort, "p1")
			plugged.want("")
		})
	}
}

func TestShortOutageCostsOnlyItsChangesAndAppliesThemAsOne(t *testing.T) {
	t.Parallel()
	const members = 600
	c := newCloud(t)
	c.apply(base)
	c.applyAll(manyPorts(0, members, "h2"))
	p := startProxy(t, c.node.Addr())
	h := startHost(t, p.url, natskv.Options{Host: "h1"})
	group := h.watch(transport.MembersScope, "web")
	group.wantCount(members + 3)
	h.waitFresh()
	type delivery struct {
		put, deleted int
		received     uint64
	}
	first := make(chan delivery, 1)
	defer h.Watch(transport.Scope{Kind: transport.MembersScope, ID: "web"}, func(u transport.Update) {
		if !u.Snapshot && len(first) == 0 {
			first <- delivery{len(u.Put), len(u.Delete), h.nc.Stats().InMsgs}
		}
	})()

	p.partition()
	c.remove(natskv.KindPort, "p0")
	c.applyAll(manyPorts(members, 2, "h2"))
	c.remove(natskv.KindPort, "p1")
	c.applyAll(manyPorts(members+2, 1, "h2"))
	h.waitStale("")
	before := h.nc.Stats().InMsgs
	p.heal()
	group.wantCount(members + 4)
	if got := <-first; got.put != 3 || got.deleted != 2 || got.received-before > members/4 {
		t.Errorf("%d puts and %d deletions came after %d messages; want 3 and 2, without reading all %d members again",
			got.put, got.deleted, got.received-before, members)
	}
}

func TestInterruptedCatchUpAppliesNothing(t *testing.T) {
	t.Parallel()
	const groups, prefixes = 8, 10_000 // So much that the server stops half way, for flow control.
	sized := func(n int) (r natskv.Resources) {
		addresses := make([]natskv.Prefix, n)
		for i := range addresses {
			addresses[i].Prefix = netip.MustParsePrefix(fmt.Sprintf("2001:db8:1111:2222:3333:4444:5555:%x/128", 0x1000+i))
		}
		for i := range groups {
			r.AddressGroups = append(r.AddressGroups, natskv.AddressGroup{ID: fmt.Sprint("g", i), Addresses: addresses})
		}
		return r
	}
	c := newCloud(t)
	c.applyAll(sized(1))
	p := startProxy(t, c.node.Addr())
	h := startHost(t, p.url, natskv.Options{Host: "h1"})
	var all []*watched
	for i := range groups {
		all = append(all, h.watch(transport.AddressGroupScope, fmt.Sprint("g", i)))
		all[i].wantCount(1)
	}
	h.waitFresh()

	p.partition()
	h.waitStale("")
	c.applyAll(sized(prefixes))
	var cuts atomic.Int32
	p.intercept(func(sent []byte) bool { return !bytes.Contains(sent, []byte("$JS.FC.")) || cuts.Add(1) < 0 })
	p.heal()
	until(t, func() bool { return cuts.Load() >= 3 })
	for _, w := range all {
		w.wantCount(1)
	}
	p.intercept(nil)
	for _, w := range all {
		w.wantCount(prefixes)
	}
}

func TestPeerAddressFollowsIntoANewStatusBucket(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	kv := must(c.js.KeyValue(t.Context(), "ovsagentd-status"))
	for range 100 { // The address gets a sequence that the new bucket will not reach.
		must(kv.PutString(t.Context(), "v1.tunnel.h2=example=org", `{"ip":"192.0.2.2"}`))
	}
	h := c.host("h1", "192.0.2.1")
	endpoints := h.watch(transport.EndpointsScope, "blue").want("endpoint/fa:16:3e:00:00:03@192.0.2.2 peer/192.0.2.2")
	h.waitFresh()

	check(t, c.js.DeleteKeyValue(t.Context(), "ovsagentd-status"))
	h.waitStale("")
	check(t, c.Init(t.Context()))
	h.waitFresh()
	c.host("h2.example.org", "192.0.2.22")
	endpoints.want("endpoint/fa:16:3e:00:00:03@192.0.2.22 peer/192.0.2.22")
}

func TestDeletedConsumerIsReplaced(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	h := c.host("h1", "192.0.2.1")
	h.waitFresh()
	port := h.watch(transport.PortScope, "a").want("a")
	for name := range c.stream().ConsumerNames(t.Context()).Name() {
		check(t, c.stream().DeleteConsumer(t.Context(), name))
	}
	c.remove(natskv.KindPort, "a")
	port.want("")
}

func TestStoreWithoutOurMarkerIsUnknown(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	h := c.host("h1", "192.0.2.1")
	port := h.watch(transport.PortScope, "a")
	h.waitStale("no ovsagentd store")
	kv := must(c.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "ovsagentd"}))
	must(kv.PutString(t.Context(), "format", `{"version":2,"id":"x"}`))
	h.waitStale("has format 2")
	if _, err := c.Apply(t.Context(), parse(base), natskv.ApplyOptions{}); err == nil {
		t.Error("applied to a store of a later format")
	}
	wantEqual(t, "unknown", port.String())

	check(t, kv.Delete(t.Context(), "format"))
	c.apply(base)
	port.want("a")
	h.waitFresh()
}

func (c *cloud) wipe() {
	check(c.t, c.js.DeleteKeyValue(c.t.Context(), "ovsagentd"))
	check(c.t, c.js.DeleteKeyValue(c.t.Context(), "ovsagentd-status"))
}

const partOfBase = `{'networks': [{'id': 'blue', 'type': 'vxlan', 'segmentation_id': 1001}],
	'ports': [{'id': 'b', 'network': 'blue', 'host': 'h1', 'mac': 'fa:16:3e:00:00:02'}]}`

func TestWipedStoreClosesNothingAndIsFollowedOnceComplete(t *testing.T) {
	t.Parallel()
	for name, wipe := range map[string]func(*cloud){
		"recreated": (*cloud).wipe,
		"purged":    func(c *cloud) { check(c.t, c.stream().Purge(c.t.Context())) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCloud(t)
			c.apply(base)
			h := c.host("h1", "192.0.2.1")
			c.host("h2.example.org", "192.0.2.2")
			port, members := h.watch(transport.PortScope, "a").want("a"), h.watch(transport.MembersScope, "web")
			endpoints := h.watch(transport.EndpointsScope, "blue").want("endpoint/fa:16:3e:00:00:03@192.0.2.2 peer/192.0.2.2")
			members.wantCount(3)
			h.waitFresh()

			wipe(c)
			c.apply(partOfBase)
			h.waitStale("--takeover")
			c.apply(base)
			h.waitFresh()
			c.applyAll(manyPorts(0, 1, "h1"))
			members.wantCount(4)
			for _, w := range []*watched{port, members, endpoints} {
				w.wantNothingRemoved()
			}
		})
	}
}

func TestRestartedAgentFollowsANewStoreOnlyOnTakeover(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"agent", "apply"} {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			c := newCloud(t)
			c.apply(base)
			opts := natskv.Options{Host: "h1", StateDir: t.TempDir()}
			h := startHost(t, c.url, opts)
			h.waitFresh()
			h.stop()
			c.wipe()
			c.apply(partOfBase)

			h = startHost(t, c.url, opts)
			port := h.watch(transport.PortScope, "a")
			h.waitStale("--takeover")
			c.wantNotUp("b", "follows another store")
			wantEqual(t, "unknown", port.String())
			if where == "agent" {
				h.stop()
				h = startHost(t, c.url, natskv.Options{Host: "h1", StateDir: opts.StateDir, AdoptStore: true})
				port = h.watch(transport.PortScope, "a")
			} else {
				must(c.Apply(t.Context(), parse(partOfBase), natskv.ApplyOptions{Takeover: true}))
			}
			port.want("")
			h.waitFresh()

			check(t, c.stream().Purge(t.Context())) // A takeover covers one store, not the next.
			check(t, c.Init(t.Context()))
			h.waitStale("--takeover")
			h.stop()
			startHost(t, c.url, opts).waitStale("--takeover")
		})
	}
}

func TestStatusIsWrittenAgainIntoANewBucket(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	h := c.host("h1", "192.0.2.1")
	h.report(transport.PortStatus{ID: "a", State: transport.Up, Revision: single[transport.Port](h.watch(transport.PortScope, "a")).Revision})
	check(t, c.Wait(t.Context(), "a"))
	h.waitFresh()
	check(t, c.js.DeleteKeyValue(t.Context(), "ovsagentd-status"))
	check(t, c.Init(t.Context()))
	check(t, c.Wait(t.Context(), "a"))
}

func startCluster(t testing.TB) (nodes []*node, urls string) {
	var routes []*url.URL
	var clients []string
	for i := range 3 {
		// JetStream refuses a cluster without routes, so the first node has one to itself.
		opts := &server.Options{
			ServerName: fmt.Sprint("n", i), Routes: slices.Clone(routes),
			Cluster: server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: server.RANDOM_PORT},
		}
		if i == 0 {
			l := must(net.Listen("tcp", "127.0.0.1:0"))
			opts.Cluster.Port, opts.Routes = l.Addr().(*net.TCPAddr).Port, server.RoutesFromStr("nats://"+l.Addr().String())
			check(t, l.Close())
		}
		n := startNode(t, opts)
		nodes, clients = append(nodes, n), append(clients, n.ClientURL())
		routes = append(routes, server.RoutesFromStr("nats://"+n.ClusterAddr().String())...)
	}
	until(t, func() bool {
		return slices.ContainsFunc(nodes, func(n *node) bool { return len(n.JetStreamClusterPeers()) == 3 })
	})
	return nodes, strings.Join(clients, ",")
}

func TestNoAcknowledgedApplyIsLostWithTheLeader(t *testing.T) {
	t.Parallel()
	nodes, urls := startCluster(t)
	c := cloudAt(t, urls, 3)
	c.apply(base)
	var members, endpoints []*watched
	for i, n := range nodes { // One host loses its server, and the others perhaps only their consumer.
		h := startHost(t, n.ClientURL(), natskv.Options{Host: fmt.Sprint("n", i), TunnelIP: netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})})
		members, endpoints = append(members, h.watch(transport.MembersScope, "web")), append(endpoints, h.watch(transport.EndpointsScope, "blue"))
		h.waitFresh()
	}
	const rounds, each = 30, 6
	killed := make(chan struct{})
	for round := range rounds {
		if round == rounds/3 {
			leader := c.stream().CachedInfo().Cluster.Leader
			go func() {
				defer close(killed)
				nodes[slices.IndexFunc(nodes, func(n *node) bool { return n.Name() == leader })].stop()
			}()
		}
		if round == 2*rounds/3 {
			<-killed
		}
		c.applyAll(manyPorts(round*each, each, fmt.Sprint("n", round%3)))
	}
	wantEqual(t, 3+rounds*each, len(must(c.List(t.Context())).Ports))
	for i := range nodes {
		members[i].wantCount(3 + rounds*each)
		members[i].wantNothingRemoved()
		endpoints[i].wantCount(2 + rounds*each*2/3)
		endpoints[i].wantNothingRemoved()
	}
}

// TestHeartbeatFindsWhatNoEventTells takes one heartbeat interval.
func TestHeartbeatFindsWhatNoEventTells(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	status := must(c.js.KeyValue(t.Context(), "ovsagentd-status"))
	must(status.PutString(t.Context(), "v1.port.h1.from-an-earlier-run", `{"state":"up"}`))
	h := c.host("h1", "192.0.2.1")
	port := h.watch(transport.PortScope, "a").want("a")
	h.report(transport.PortStatus{ID: "a", State: transport.Up})
	h.waitFresh()
	check(t, c.stream().Purge(t.Context()))

	h.waitStale("no ovsagentd store")
	eventually(t, "[format v1.agent.h1 v1.port.h1.a v1.tunnel.h1]", func() string { return fmt.Sprint(must(status.Keys(t.Context()))) })
	port.wantNothingRemoved()
}

func TestApplyTakesOnABucketThatAnOperatorMade(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	must(c.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "ovsagentd"}))
	c.apply(base)
	c.host("h1", "192.0.2.1").watch(transport.HostScope, "").want("binding/a binding/b")
}

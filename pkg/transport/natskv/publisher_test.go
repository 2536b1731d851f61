package natskv_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func TestBadResourcesAreRefusedWhole(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	c.apply(`{'trunks': [{'id': 't', 'port': 'a'}], 'networks': [{'id': 'flat', 'type': 'flat', 'physical_network': 'p.1'}]}`)
	before := c.lastSeq()
	port := func(fields string) string {
		return `'ports': [{'id': 'x', 'network': 'blue', 'mac': 'fa:16:3e:00:00:10', ` + fields + `}]`
	}
	network := func(fields string) string { return `'networks': [{'id': 'x', ` + fields + `}]` }
	subnet := func(fields string) string { return network(`'type': 'local', 'subnets': [{'cidr': ` + fields + `}]`) }
	rule := func(fields string) string {
		return `'security_groups': [{'id': 'x', 'rules': [{'direction': 'egress'}, {'direction': 'ingress', ` + fields + `}]}]`
	}
	for _, tc := range []struct{ text, path, cause string }{
		{port(`'id': 'a.b'`), "ports[0].id", "not safe in a NATS subject"},
		{port(`'id': '` + strings.Repeat("x", 129) + `'`), "ports[0].id", "up to 128"},
		{port(`'host': 'h *'`), "ports[0].host", "not safe"},
		{port(`'network': 'red'`), "ports[0].network", "network red does not exist"},
		{port(`'security_groups': ['web', 'db']`), "ports[0].security_groups[1]", "does not exist"},
		{port(`'security_groups': ['web', 'web']`), "ports[0].security_groups[1]", "twice"},
		{port(`'qos_policy': 'q'`), "ports[0].qos_policy", "does not exist"},
		{port(`'mac': '01:00:5e:00:00:01'`), "ports[0].mac", "multicast"},
		{port(`'auto_ips': true, 'ips': ['10.0.0.9']`), "ports[0].ips", "choose one"},
		{port(`'labels': {'a b': 'c'}`), "ports[0].labels", "is no key"},
		{port(`'labels': {'a': '\u001b[2J'}`), "ports[0].labels.a", "control character"},
		{port(`'labels': {'a': '` + strings.Repeat("é", 254) + `'}`), "ports[0].labels.a", "the limit is 253"},
		{port(`'description': '` + strings.Repeat("x", 1025) + `'`), "ports[0].description", "the limit is 1024"},
		{port(`'mac': 'fa:16:3e:00:00:01'`), "ports[0].mac", "already used by port a"},
		{port(`'ips': ['10.0.0.9', '::ffff:10.0.0.2']`), "ports[0].ips[1]", "already used by port b"},
		{port(`'ips': ['224.0.0.1']`), "ports[0].ips[0]", "not a unicast"},
		{port(`'ips': ['fe80::1%eth0']`), "ports[0].ips[0]", "zone"},
		{port(`'ips': [` + strings.Repeat("'10.0.0.9',", 64) + `'10.0.0.9']`), "ports[0].ips", "the limit is 64"},
		{port(`'allowed_address_pairs': [{}]`), "ports[0].allowed_address_pairs[0].ip", "required"},
		{port(`'host': 'h'}, {'id': 'y', 'network': 'blue', 'mac': 'fa:16:3e:00:00:10'`), "ports[1].mac", "already used by port x"},
		{port(`'host': 'h'}, {'id': 'x', 'network': 'blue', 'mac': 'fa:16:3e:00:00:11'`), "ports[1].id", "declared twice"},
		{network(`'type': 'mpls'`), "networks[0].type", "use vxlan"},
		{subnet(`'10.0.0.0/24', 'allocation': [{'first': '10.0.0.9', 'last': '10.0.1.9'}]`), "networks[0].subnets[0].allocation[0].last", "outside"},
		{subnet(`'10.0.0.0/24', 'allocation': [{'first': '10.0.0.9', 'last': '10.0.0.8'}]`), "networks[0].subnets[0].allocation[0].last", "before"},
		{subnet(`'10.0.0.0/24', 'ipv6_mode': 'slaac'`), "networks[0].subnets[0].ipv6_mode", "IPv4 subnet"},
		{subnet(`'fd00::/80', 'ipv6_mode': 'slaac'`), "networks[0].subnets[0].ipv6_mode", "needs a /64"},
		{subnet(`'fd00::/64', 'ipv6_mode': 'auto'`), "networks[0].subnets[0].ipv6_mode", "not a mode"},
		{network(`'type': 'vxlan', 'segmentation_id': 1001`), "networks[0].segmentation_id", "already used by network blue"},
		{network(`'type': 'geneve', 'segmentation_id': 16777216`), "networks[0].segmentation_id", "out of range"},
		{network(`'type': 'vlan', 'physical_network': 'p', 'segmentation_id': 4095`), "networks[0].segmentation_id", "1 to 4094"},
		{network(`'type': 'vlan', 'segmentation_id': 5`), "networks[0].physical_network", "required"},
		{network(`'type': 'flat', 'physical_network': 'p.1'`), "networks[0].physical_network", "already used by network flat"},
		{network(`'type': 'local', 'mtu': -1`), "networks[0].mtu", "out of range"},
		{network(`'type': 'local', 'subnets': [{'cidr': '10.0.0.0/8'}, {'cidr': '10.1.0.0/16'}]`), "networks[0].subnets[1].cidr", "overlaps"},
		{network(`'type': 'local', 'subnets': [{'cidr': '10.0.0.0/8', 'gateway': 'fd00::1'}]`), "networks[0].subnets[0].gateway", "IP version"},
		{rule(`'direction': 'in'`), "security_groups[0].rules[1].direction", "ingress or egress"},
		{rule(`'protocol': 256`), "security_groups[0].rules[1].protocol", "0 to 255"},
		{rule(`'port_range_min': 80`), "security_groups[0].rules[1].port_range_min", "needs protocol"},
		{rule(`'protocol': 'tcp', 'port_range_min': 0`), "security_groups[0].rules[1].port_range_min", "1 to 65535"},
		{rule(`'protocol': 'tcp', 'port_range_min': 9, 'port_range_max': 8`), "security_groups[0].rules[1].port_range_max", "9 to 65535"},
		{rule(`'protocol': 'icmp', 'port_range_max': 8`), "security_groups[0].rules[1].port_range_max", "needs port_range_min"},
		{rule(`'ethertype': 'IPv6', 'remote_ip_prefix': '10.0.0.0/8'`), "security_groups[0].rules[1].remote_ip_prefix", "does not fit"},
		{rule(`'remote_group': 'web', 'remote_ip_prefix': '10.0.0.0/8'`), "security_groups[0].rules[1].remote_group", "only one"},
		{rule(`'remote_address_group': 'office'`), "security_groups[0].rules[1].remote_address_group", "does not exist"},
		{`'qos_policies': [{'id': 'x', 'dscp': 64}]`, "qos_policies[0].dscp", "0 to 63"},
		{`'qos_policies': [{'id': 'x', 'egress_kbps': 1, 'min_egress_kbps': 2}]`, "qos_policies[0].min_egress_kbps", "above"},
		{`'hosts': [{'id': 'x'}]`, "hosts[0].tunnel_ip", "required"},
		{`'trunks': [{'id': 'x', 'port': 'b', 'subports': [{'port': 'a', 'vlan': 1}]}]`, "trunks[0].subports[0].port", "already used by trunk t"},
		{`'trunks': [{'id': 'x', 'port': 'b', 'subports': [{'port': 'b', 'vlan': 1}]}]`, "trunks[0].subports[0].port", "already in this trunk"},
	} {
		_, err := c.Apply(t.Context(), parse(`{'address_groups': [{'id': 'fine'}], `+tc.text+`}`), natskv.ApplyOptions{})
		invalid, ok := errors.AsType[*natskv.ValidationError](err)
		if !ok || len(invalid.Fields) != 1 || invalid.Fields[0].Path() != tc.path || !strings.Contains(invalid.Fields[0].Cause, tc.cause) {
			t.Errorf("%.200s:\ngot %v\nwant %s: %s", tc.text, err, tc.path, tc.cause)
		}
	}
	wantEqual(t, before, c.lastSeq())
}

func TestOnlyChangesAreWritten(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	planned := describeChanges(must(c.Apply(t.Context(), parse(everything), natskv.ApplyOptions{DryRun: true})))
	if _, err := c.js.KeyValue(t.Context(), "ovsagentd"); !errors.Is(err, jetstream.ErrBucketNotFound) {
		t.Fatalf("a dry run made the bucket: %v", err)
	}
	wantEqual(t, planned, c.apply(everything))
	before := c.lastSeq()
	unchanged := strings.ReplaceAll(planned, "created", "unchanged")
	wantEqual(t, unchanged, c.apply(everything))
	wantEqual(t, unchanged, c.applyAll(must(c.List(t.Context())).Resources))
	wantEqual(t, before, c.lastSeq())

	want := c.dump()
	check(t, c.kv().Delete(t.Context(), "v1.use.network.blue.port.a"))
	c.apply(everything)
	wantEqual(t, want, c.dump())
}

func TestDeleteRefusesWhatIsInUse(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(everything)
	for ref, users := range map[natskv.Ref]string{
		{Kind: natskv.KindNetwork, ID: "blue"}:        "[host gw.example.org port a]",
		{Kind: natskv.KindSecurityGroup, ID: "web"}:   "[port a]",
		{Kind: natskv.KindAddressGroup, ID: "office"}: "[security_group web]",
		{Kind: natskv.KindQoSPolicy, ID: "small"}:     "[network blue port a]",
		{Kind: natskv.KindPort, ID: "sub"}:            "[trunk t1]",
	} {
		_, err := c.Delete(t.Context(), []natskv.Ref{ref}, natskv.DeleteOptions{})
		if inUse, ok := errors.AsType[*natskv.InUseError](err); !ok || fmt.Sprint(inUse.Users) != users {
			t.Errorf("delete %s: got %v, want users %s", ref, err, users)
		}
	}
	all := parse(everything).Refs()
	for _, want := range []natskv.Action{natskv.Deleted, natskv.Absent} {
		for _, ch := range must(c.Delete(t.Context(), all, natskv.DeleteOptions{})) {
			wantEqual(t, want, ch.Action)
		}
	}
	wantEqual(t, map[string]string{}, c.dump())
	if _, err := c.Get(t.Context(), all[0]); !errors.Is(err, natskv.ErrNotFound) {
		t.Errorf("get after delete: %v", err)
	}
}

func TestRacingWritersCannotBothClaimAnAddress(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	var writers []*cloud
	for range 6 {
		writers = append(writers, cloudAt(t, c.url, 0))
	}
	const rounds = 10
	var won [rounds]atomic.Int32
	var wg sync.WaitGroup
	for i, w := range writers {
		wg.Go(func() {
			if _, err := w.Apply(t.Context(), parse(base), natskv.ApplyOptions{}); err != nil { // They race to create the store too.
				t.Error(err)
			}
			for round := range rounds {
				r := manyPorts(round, 1, "h1")
				r.Ports[0].ID += fmt.Sprint("-", i)
				_, err := w.Apply(t.Context(), r, natskv.ApplyOptions{})
				if err == nil {
					won[round].Add(1)
				} else if !strings.Contains(err.Error(), "already used") {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	for round := range rounds {
		wantEqual(t, 1, won[round].Load())
	}
	wantEqual(t, 3+rounds, len(must(c.List(t.Context())).Ports))
}

// interceptedWriter returns a Publisher whose connection calls atBatch as its nth batch begins to pass. If atBatch
// returns false the connection is closed for good, as by a kill.
func interceptedWriter(c *cloud, nth int, atBatch func() bool) *natskv.Publisher {
	p := startProxy(c.t, c.node.Addr())
	nc := must(natsembed.Connect(natsembed.Options{URLs: []string{p.url}}))
	c.t.Cleanup(nc.Close)
	const first, conditional = "Nats-Batch-Sequence: 1\r", "Nats-Expected-Last-"
	var tail []byte
	var inBatches bool // Until then, a condition is that of a single put.
	p.intercept(func(data []byte) bool {
		tail = append(tail[max(0, len(tail)-len(first)+1):], data...)
		inBatches = inBatches || bytes.Contains(tail, []byte("Nats-Batch-Id"))
		if !bytes.Contains(tail, []byte(first)) && (inBatches || !bytes.Contains(tail, []byte(conditional))) {
			return true
		}
		if nth--; nth != 0 || atBatch() {
			return true
		}
		go nc.Close()
		return false
	})
	return natskv.NewPublisher(nc, natskv.PublisherOptions{})
}

func TestWriterNoticesAnotherThatChangedItsResource(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	policy := func(id string, kbps int64) natskv.Resources {
		return natskv.Resources{QoSPolicies: []natskv.QoSPolicy{{ID: id, EgressKbps: kbps}}}
	}
	beside := func(r natskv.Resources) *natskv.Publisher {
		return interceptedWriter(c, 1, func() bool { return must(c.Apply(t.Context(), r, natskv.ApplyOptions{})) != nil })
	}
	must(beside(policy("other", 1)).Apply(t.Context(), policy("q", 1), natskv.ApplyOptions{}))
	if _, err := beside(policy("q", 2)).Apply(t.Context(), policy("q", 3), natskv.ApplyOptions{}); !errors.Is(err, natskv.ErrConflict) {
		t.Fatalf("got %v, want a conflict", err)
	}
	ref := natskv.Ref{Kind: natskv.KindQoSPolicy, ID: "q"}
	seen := must(c.Get(t.Context(), ref))
	wantEqual(t, policy("q", 2), seen.Resources)

	must(c.Apply(t.Context(), policy("q", 4), natskv.ApplyOptions{IfRevisions: seen.Revisions}))
	if _, err := c.Apply(t.Context(), policy("q", 5), natskv.ApplyOptions{IfRevisions: seen.Revisions}); !errors.Is(err, natskv.ErrConflict) {
		t.Fatalf("got %v, want a conflict", err)
	}

	user := parse(`{'networks': [{'id': 'red', 'type': 'local', 'qos_policy': 'q'}]}`)
	_, err := beside(user).Delete(t.Context(), []natskv.Ref{ref}, natskv.DeleteOptions{})
	if _, ok := errors.AsType[*natskv.InUseError](err); !ok {
		t.Fatalf("got %v, want the policy to be in use", err)
	}
}

func TestKilledWriterLeavesAValidStoreThatApplyCompletes(t *testing.T) {
	t.Parallel()
	const count = 400
	c, reference := newCloud(t), newCloud(t)
	c.apply(base)
	c.applyAll(manyPorts(0, count, "h1"))
	r := manyPorts(0, count, "h2")
	for i := range count / 2 { // Each port exchanges addresses with one that is far away in the list.
		a, b := &r.Ports[i], &r.Ports[count-1-i]
		a.MAC, a.IPs, b.MAC, b.IPs = b.MAC, b.IPs, a.MAC, a.IPs
	}
	reference.apply(base)
	reference.applyAll(r)

	_, err := interceptedWriter(c, 2, func() bool { return false }).Apply(t.Context(), r, natskv.ApplyOptions{})
	if err == nil || !strings.Contains(err.Error(), "stopped after") {
		t.Fatalf("got %v, want a partial apply", err)
	}
	half := newCloud(t) // What is left is valid, and has exactly the keys that it should.
	half.applyAll(must(c.List(t.Context())).Resources)
	wantEqual(t, half.dump(), c.dump())
	if maps.Equal(c.dump(), reference.dump()) {
		t.Fatal("the writer was not cut short")
	}
	c.applyAll(r)
	wantEqual(t, reference.dump(), c.dump())
}

func TestLargeApplyGetsThroughBesideABusyWriter(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	busy := cloudAt(t, c.url, 0)
	var done atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for i := 0; i < 100_000 && !done.Load(); i++ {
			r := natskv.Resources{QoSPolicies: []natskv.QoSPolicy{{ID: "q", EgressKbps: int64(i)}}}
			must(busy.Apply(t.Context(), r, natskv.ApplyOptions{}))
		}
	})
	_, err := c.Apply(t.Context(), manyPorts(0, 300, "h1"), natskv.ApplyOptions{})
	done.Store(true)
	wg.Wait()
	check(t, err)
	wantEqual(t, 303, len(must(c.List(t.Context())).Ports))
}

func TestApplyReadsOnlyWhatItTouches(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	cost := func(from int) uint64 {
		before := c.nc.Stats().InMsgs
		c.applyAll(manyPorts(from, 2, "h1"))
		return c.nc.Stats().InMsgs - before
	}
	small := cost(0)
	c.applyAll(manyPorts(10, 300, "h1"))
	if large := cost(2); large > 2*small {
		t.Errorf("two ports took %d messages in a small cloud and %d in a large one", small, large)
	}
}

func randomResources(t *rapid.T) natskv.Resources {
	pick := func(label string, from ...string) string { return rapid.SampledFrom(from).Draw(t, label) }
	port := func() string { return pick("port", "a", "b", "c", "d") }
	var r natskv.Resources
	for range rapid.IntRange(0, 3).Draw(t, "ports") {
		n := rapid.ByteRange(1, 8).Draw(t, "address")
		r.Ports = append(r.Ports, natskv.Port{
			ID: port(), Network: pick("network", "blue", "red"), Host: pick("host", "", "h1", "h2", "gw"),
			MAC: transport.MAC{2, 0, 0, 0, 0, n}, IPs: []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, n})},
			SecurityGroups: strings.Fields(pick("groups", "", "web")),
		})
	}
	for range rapid.IntRange(0, 1).Draw(t, "trunks") {
		trunk := natskv.Trunk{ID: pick("trunk", "t", "u"), Port: port()}
		for vlan := range rapid.Int64Range(0, 2).Draw(t, "subports") {
			trunk.Subports = append(trunk.Subports, natskv.Subport{Port: port(), VLAN: vlan + 1})
		}
		r.Trunks = append(r.Trunks, trunk)
	}
	if rapid.IntRange(0, 4).Draw(t, "static") == 0 {
		r.Hosts = []natskv.Host{{
			ID: pick("static", "gw", "h2"), TunnelIP: netip.MustParseAddr(pick("ip", "192.0.2.8", "192.0.2.9")),
			Networks: strings.Fields(pick("networks", "", "blue")),
		}}
	}
	return r
}

// TestAnyHistoryEndsLikeAFreshStart covers both the keys that a Publisher keeps and the records that a host derives.
func TestAnyHistoryEndsLikeAFreshStart(t *testing.T) {
	t.Parallel()
	const fixed = `{'security_groups': [{'id': 'web'}],
		'networks': [{'id': 'blue', 'type': 'vxlan', 'segmentation_id': 1}, {'id': 'red', 'type': 'gre', 'segmentation_id': 1}]}`
	c, reference := newCloud(t), newCloud(t)
	watchAll := func(h *host) func() string {
		var all []*watched
		for _, s := range []transport.Scope{
			{Kind: transport.HostScope}, {Kind: transport.EndpointsScope, ID: "blue"}, {Kind: transport.MembersScope, ID: "web"},
			{Kind: transport.PortScope, ID: "a"}, {Kind: transport.TrunkScope, ID: "a"},
		} {
			all = append(all, h.watch(s.Kind, s.ID))
		}
		return func() string { return fmt.Sprint(all) }
	}
	for _, each := range []*cloud{c, reference} {
		each.apply(fixed)
		each.host("h2", "192.0.2.2").waitFresh()
	}
	followed := watchAll(c.host("h1", "192.0.2.1"))
	rapid.Check(t, func(rt *rapid.T) {
		for range 3 {
			r := randomResources(rt)
			var err error
			if rapid.IntRange(0, 3).Draw(rt, "delete") == 0 {
				_, err = c.Delete(t.Context(), r.Refs(), natskv.DeleteOptions{})
			} else {
				_, err = c.Apply(t.Context(), r, natskv.ApplyOptions{})
			}
			if !errors.As(err, new(*natskv.ValidationError)) && !errors.As(err, new(*natskv.InUseError)) {
				check(t, err)
			}
		}
		must(reference.Delete(t.Context(), must(reference.List(t.Context())).Refs(), natskv.DeleteOptions{}))
		reference.applyAll(must(c.List(t.Context())).Resources)
		wantEqual(t, reference.dump(), c.dump())

		h := reference.host("h1", "192.0.2.1")
		defer h.nc.Close()
		defer h.stop()
		fresh := watchAll(h)
		until(t, func() bool { return !strings.Contains(fresh(), "unknown") })
		eventually(t, fresh(), followed)
	})
}

package natskv_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func (c *cloud) submit(text string) natskv.Applied {
	c.t.Helper()
	applied, err := c.Submit(c.t.Context(), parse(text), natskv.ApplyOptions{})
	check(c.t, err)
	return applied
}

// addPort applies a port that gives no address, on the network n, and returns what it got.
func (c *cloud) addPort(id string) string {
	c.t.Helper()
	return strings.Trim(fmt.Sprint(c.submit(`{'ports': [{'id': '` + id + `', 'network': 'n'}]}`).Resources.Ports[0].IPs), "[]")
}

func networkWith(subnets string) string {
	return `{'networks': [{'id': 'n', 'type': 'vxlan', 'subnets': [` + subnets + `]}]}`
}

func TestWhatIsLeftOutIsAllocatedAndKept(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	const file = `{'networks': [
		{'id': 'n', 'type': 'vxlan', 'subnets': [
			{'cidr': '10.1.0.0/24', 'gateway': '10.1.0.10', 'allocation': [{'first': '10.1.0.10', 'last': '10.1.0.200'}]},
			{'cidr': 'fd00:1::/64', 'ipv6_mode': 'slaac'}]},
		{'id': 'm', 'type': 'gre', 'subnets': [{'cidr': 'fd00:2::/64', 'gateway': 'fd00:2::1', 'dns': ['fd00:2::2']}]},
		{'id': 'v', 'type': 'vlan', 'physical_network': 'p'}, {'id': 'given', 'type': 'vxlan', 'segmentation_id': 1, 'mtu': 9000}],
	'ports': [
		{'id': 'auto', 'network': 'n', 'mac': '52:54:00:12:34:56', 'auto_ips': true}, {'id': 'all', 'network': 'm'},
		{'id': 'given', 'network': 'n', 'ips': ['10.1.0.11']}, {'id': 'mac-only', 'network': 'n', 'mac': '02:00:00:00:00:01'},
		{'id': 'none', 'network': 'n', 'ips': []}]}`
	first := c.submit(file)
	var got []string
	for _, n := range first.Resources.Networks {
		got = append(got, fmt.Sprint(n.ID, " ", n.SegmentationID, " ", n.MTU))
	}
	for _, p := range first.Resources.Ports {
		if got = append(got, fmt.Sprint(p.ID, " ", p.IPs)); p.MAC[0]&3 != 2 {
			t.Errorf("port %s has the MAC %s", p.ID, p.MAC)
		}
	}
	wantEqual(t, []string{
		"n 2 1430", "m 1 1438", "v 2 0", "given 1 9000",
		"auto [10.1.0.12 fd00:1::5054:ff:fe12:3456]", "all [fd00:2::3]", "given [10.1.0.11]", "mac-only []", "none []",
	}, got)
	before := c.lastSeq()
	wantEqual(t, fmt.Sprint(first.Resources), fmt.Sprint(cloudAt(t, c.url, 0).submit(file).Resources))
	c.applyAll(must(c.List(t.Context())).Resources)
	wantEqual(t, before, c.lastSeq())

	changed := c.submit(`{'ports': [{'id': 'auto', 'network': 'n', 'mac': '52:54:00:12:34:57', 'auto_ips': true}]}`)
	wantEqual(t, "[10.1.0.12 fd00:1::5054:ff:fe12:3457]", fmt.Sprint(changed.Resources.Ports[0].IPs))
	_, err := c.Apply(t.Context(), parse(`{'ports': [{'id': 'auto', 'network': 'n'}, {'id': 'x', 'network': 'n', 'ips': ['10.1.0.12']}]}`), natskv.ApplyOptions{})
	if err == nil || !strings.Contains(err.Error(), "port x: 10.1.0.12 on network n is already used by port auto") {
		t.Errorf("got %v, want the kept address to be taken", err)
	}
}

func TestAllocatingPortTakesOneReadAndOneCommit(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(networkWith(`{'cidr': '10.0.0.0/24'}, {'cidr': 'fd00::/64'}`))
	asked := c.recordRequests()
	for i := 1; i <= 3; i++ {
		wantEqual(t, fmt.Sprintf("10.0.0.%d fd00::%[1]d", i), cloudAt(t, c.url, 0).addPort(fmt.Sprint("p", i)))
		wantEqual(t, "read commit", asked.take())
	}
}

func TestFreedValuesComeBackLastAndInOrder(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(networkWith(`{'cidr': '10.0.0.0/29'}`))
	c.apply(`{'ports': [{'id': 'given', 'network': 'n', 'ips': ['10.0.0.1']}]}`)
	c.remove(natskv.KindPort, "given")
	for _, id := range []string{"2", "3", "4", "5"} {
		wantEqual(t, "10.0.0."+id, c.addPort("p"+id))
	}
	c.remove(natskv.KindPort, "p5")
	c.remove(natskv.KindPort, "p2")
	for _, id := range []string{"6", "1", "5", "2"} {
		wantEqual(t, "10.0.0."+id, c.addPort("q"+id))
	}

	before := c.lastSeq()
	_, err := c.Apply(t.Context(), parse(`{'qos_policies': [{'id': 'q'}], 'ports': [{'id': 'late', 'network': 'n'}]}`), natskv.ApplyOptions{})
	if !errors.Is(err, natskv.ErrExhausted) || !strings.Contains(err.Error(), "port late: ips: network n has no free IPv4 address") {
		t.Errorf("got %v, want exhaustion", err)
	}
	wantEqual(t, before, c.lastSeq())

	// A writer that keeps no history frees an address.
	for _, key := range []string{"v1.port.p3", "v1.use.network.n.port.p3", "v1.claim.ip.n.0a000003"} {
		check(t, c.kv().Delete(t.Context(), key))
	}
	wantEqual(t, "10.0.0.3", c.addPort("late"))

	must(c.Delete(t.Context(), must(c.List(t.Context())).Refs(), natskv.DeleteOptions{}))
	if _, err := c.kv().Get(t.Context(), "pool.v1.ip.n"); err == nil {
		t.Error("the network's history outlives it")
	}
	wantEqual(t, 2, c.submit(networkWith("")).Resources.Networks[0].SegmentationID)
}

func TestOnlyUnicastAddressesAreAllocated(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(networkWith(`{'cidr': '224.0.0.0/24'}, {'cidr': '0.0.0.0/32'}, {'cidr': '255.255.255.255/32'}, {'cidr': '10.0.0.0/24'},
		{'cidr': 'ff02::/64'}, {'cidr': '::/127'}`))
	wantEqual(t, "10.0.0.1 ::1", c.addPort("p"))
	c.apply(networkWith(`{'cidr': '128.0.0.0/1', 'allocation': [{'first': '223.255.255.255', 'last': '240.0.0.0'}]}`))
	wantEqual(t, "223.255.255.255 240.0.0.0", c.addPort("q")+" "+c.addPort("r"))

	_, err := c.Apply(t.Context(), parse(networkWith(`{'cidr': 'ff02::/64', 'ipv6_mode': 'slaac'}`)), natskv.ApplyOptions{})
	if err == nil || !strings.Contains(err.Error(), "multicast") {
		t.Errorf("SLAAC in a multicast prefix: %v", err)
	}
}

func TestRacingWritersAreAllocatedDifferentValues(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(networkWith(`{'cidr': '10.0.0.0/27'}`))
	var wg sync.WaitGroup
	for i := range 5 {
		w := cloudAt(t, c.url, 0)
		wg.Go(func() {
			for round := range 7 { // The last writer asks for the same ports as the first.
				id := fmt.Sprint("p", round, "-", i)
				if i == 4 {
					id = fmt.Sprint("p", round, "-0")
				}
				text := `{'networks': [{'id': '` + id + `', 'type': 'vxlan'}], 'ports': [{'id': '` + id + `', 'network': 'n'}]}`
				if _, err := w.Apply(t.Context(), parse(text), natskv.ApplyOptions{}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	stored := must(c.List(t.Context())).Resources
	wantEqual(t, 28, len(stored.Ports))
	fresh := newCloud(t) // It would refuse a value that is there twice.
	fresh.applyAll(stored)
	wantEqual(t, fresh.dump(), c.dump())
}

func TestAllocationCostsTheSameInANearlyFullSubnet(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(networkWith(`{'cidr': '10.1.0.0/20'}`))
	var full natskv.Resources
	for addr, i := netip.MustParseAddr("10.1.0.1"), 0; i < 4090; addr, i = addr.Next(), i+1 {
		if i%64 == 0 {
			full.Ports = append(full.Ports, natskv.Port{ID: fmt.Sprint("p", i), Network: "n"})
		}
		if last := &full.Ports[len(full.Ports)-1]; i != 3000 {
			last.IPs = append(last.IPs, addr)
		}
	}
	c.applyAll(full)
	asked := c.recordRequests()
	wantEqual(t, "10.1.11.185", c.addPort("x"))
	wantEqual(t, "10.1.15.251", c.addPort("y"))
	wantEqual(t, "read commit read commit", asked.take())

	check(t, c.kv().Purge(t.Context(), "pool.v1.ip.n")) // As in a store that the first release filled.
	wantEqual(t, "10.1.15.252", c.addPort("z"))
	asked.take()
	wantEqual(t, "10.1.15.253", c.addPort("w"))
	wantEqual(t, "read commit", asked.take())
}

func TestTunnelNetworkStoredWithoutAnMTUGetsOneOnItsHosts(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(`{}`)
	must(c.kv().PutString(t.Context(), "v1.claim.vxlan.7", `{"id":"n"}`))
	must(c.kv().PutString(t.Context(), "v1.network.n", `{"id":"n","type":"vxlan","segmentation_id":7}`))
	wantEqual(t, "n unchanged", c.apply(`{'networks': [{'id': 'n', 'type': 'vxlan', 'segmentation_id': 7}]}`))
	wantEqual(t, 1430, single[transport.Network](c.host("h1", "192.0.2.1").watch(transport.NetworkScope, "n")).MTU)
}

func warnings(a natskv.Applied) []string {
	var lines []string
	for _, w := range a.Warnings {
		lines = append(lines, w.Error())
	}
	return lines
}

func TestDoubtfulAddressingIsStoredWithAWarning(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	wantEqual(t, []string{"network n: subnets[0].gateway: 10.9.0.1 is outside its subnet 10.0.0.0/24"},
		warnings(c.submit(networkWith(`{'cidr': '10.0.0.0/24', 'gateway': '10.9.0.1'}, {'cidr': '10.2.0.0/31'}, {'cidr': 'fd00::/64', 'gateway': 'fe80::1'}`))))
	wantEqual(t, []string{
		"port p: ips[0]: 10.0.0.0 is the network address of 10.0.0.0/24",
		"port p: ips[1]: 10.0.0.255 is the broadcast address of 10.0.0.0/24",
		"port p: ips[2]: 10.1.0.1 is outside every subnet of network n, so DHCP will not offer it",
	}, warnings(c.submit(`{'ports': [{'id': 'p', 'network': 'n', 'ips': ['10.0.0.0', '10.0.0.255', '10.1.0.1']},
		{'id': 'fine', 'network': 'n', 'ips': ['10.0.0.9', '10.2.0.0', 'fe80::9']}]}`)))
	wantEqual(t, []string{"network n: subnets: this leaves addresses outside every subnet, where DHCP will not renew them: port p"},
		warnings(c.submit(networkWith(`{'cidr': '10.0.0.0/25'}, {'cidr': '10.2.0.0/16'}`))))
}

func TestAddressesThatTheFilterMakesUselessGetAWarning(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(networkWith(`{'cidr': '10.0.0.0/24'}`))
	wantEqual(t, "10.0.0.1", c.addPort("p"))
	c.apply(networkWith(`{'cidr': '10.0.0.0/24', 'gateway': '10.0.0.1'}, {'cidr': 'fd00::/64', 'ipv6_mode': 'slaac'}`))
	wantEqual(t, []string{
		"port p: ips[0]: 10.0.0.1 is the gateway of 10.0.0.0/24, but port security keeps this port from routing",
		"port q: ips[0]: in fd00::/64 the guest makes itself fd00::ff:fe00:1, which port security drops; add that, or use ips: auto",
	}, warnings(c.submit(`{'ports': [{'id': 'p', 'network': 'n'}, {'id': 'q', 'network': 'n', 'mac': '02:00:00:00:00:01', 'ips': ['fd00::5']}]}`)))
	for _, router := range []string{`'port_security': false`, `'allowed_address_pairs': [{'ip': '0.0.0.0/0'}]`} {
		wantEqual(t, 0, len(c.submit(`{'ports': [{'id': 'p', 'network': 'n', 'ips': ['10.0.0.1', 'fd00::1'], `+router+`}]}`).Warnings))
	}
}

func TestNewFieldsStayOutOfTheKeysThatReleasedAgentsRead(t *testing.T) {
	t.Parallel()
	c, plain := newCloud(t), newCloud(t)
	file := func(metadata, addressing string) string {
		return `{'networks': [{'id': 'n', 'type': 'vxlan', 'subnets': [{'cidr': 'fd00::/64'` + addressing + `}]` + metadata + `}],
			'ports': [{'id': 'p', 'network': 'n', 'host': 'h1', 'mac': '02:00:00:00:00:01'` + metadata + `}]}`
	}
	plain.apply(file("", ""))
	rich := c.submit(file(`, 'labels': {'a.b/c': '> * é'}, 'description': 'two\nlines'`, `, 'ipv6_mode': 'slaac'`))
	wantEqual(t, fmt.Sprint(rich.Resources), fmt.Sprint(must(c.List(t.Context())).Resources))
	keys := c.dump()
	for _, k := range []string{"v1.ext.network.n.addressing", "v1.ext.network.n.metadata", "v1.ext.port.p.metadata", "v1.note.network.n.network.n"} {
		wantEqual(t, true, keys[k] != "")
		delete(keys, k)
	}
	wantEqual(t, plain.dump(), keys)

	seen := must(c.List(t.Context()))
	copied := must(c.kv().Get(t.Context(), "v1.bound.h1.port.p")).Revision()
	wantEqual(t, "n updated, p updated", c.apply(file("", "")))
	wantEqual(t, plain.dump(), c.dump())
	wantEqual(t, copied, must(c.kv().Get(t.Context(), "v1.bound.h1.port.p")).Revision())
	if _, err := c.Apply(t.Context(), seen.Resources, natskv.ApplyOptions{IfRevisions: seen.Revisions}); !errors.Is(err, natskv.ErrConflict) {
		t.Errorf("got %v, want a change of labels to be a conflict", err)
	}
}

func TestSelectors(t *testing.T) {
	t.Parallel()
	r := parse(`{'qos_policies': [{'id': 'a', 'labels': {'app': 'shop', 'tier': ''}}, {'id': 'b', 'labels': {'app': 'my blog'}}, {'id': 'c'}]}`)
	for text, want := range map[string]string{
		"app=shop": "a", "app == my blog": "b", "app!=shop": "b c", "app": "a b", "!tier": "b c", "tier=": "a",
		"app in (shop, my blog),!tier": "b", "app notin (shop)": "b c", "app=shop,app=x": "",
	} {
		var ids []string
		for _, ref := range r.Select(must(natskv.ParseSelector(text))).Refs() {
			ids = append(ids, ref.ID)
		}
		if !slices.Equal(ids, strings.Fields(want)) {
			t.Errorf("%q picks %v, want %s", text, ids, want)
		}
	}
	for _, text := range []string{"", " ", "app=shop,", "=shop", "!app=shop", "app in ()", "a b", "app=a=b", "*"} {
		if _, err := natskv.ParseSelector(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestPruneRemovesWhatTheSelectorOwnsInTheSameWrite(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	file := func(name string) natskv.Resources {
		return parse(`{'networks': [{'id': '` + name + `', 'type': 'vxlan', 'segmentation_id': 5, 'labels': {'in': 'git'}}],
			'ports': [{'id': '` + name + `', 'network': '` + name + `', 'labels': {'in': 'git'}}]}`)
	}
	prune := natskv.ApplyOptions{Prune: must(natskv.ParseSelector("in=git"))}
	c.applyAll(file("old"))
	c.apply(`{'qos_policies': [{'id': 'other', 'labels': {'in': 'api'}}], 'ports': [{'id': 'user', 'network': 'old'}]}`)
	if _, err := c.Apply(t.Context(), file("new"), prune); !errors.As(err, new(*natskv.InUseError)) {
		t.Fatalf("got %v, want the network to be in use", err)
	}
	c.remove(natskv.KindPort, "user")
	orphan := natskv.Resources{Ports: file("old").Ports}
	if _, err := c.Apply(t.Context(), orphan, prune); !errors.As(err, new(*natskv.ValidationError)) {
		t.Fatalf("got %v, want the port's network to be missed", err)
	}
	asked := c.recordRequests()
	wantEqual(t, "new created, new created, old deleted, old deleted", describeChanges(must(c.Apply(t.Context(), file("new"), prune))))
	wantEqual(t, 1, strings.Count(asked.take(), "commit"))
	wantEqual(t, "[qos_policy other network new port new]", fmt.Sprint(must(c.List(t.Context())).Refs()))
}

func TestWritersThatKeepRacingForAddressesStopSharingAKey(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(networkWith(`{'cidr': '10.0.0.0/24'}`))
	p := startProxy(t, c.node.Addr())
	slow := cloudAt(t, p.url, 0)
	var overtakes atomic.Int32
	p.intercept(func(data []byte) bool { // The other writer gets in before the first commit of each port.
		if n := overtakes.Load(); bytes.Contains(data, fmt.Appendf(nil, "$KV.ovsagentd.v1.port.slow%d ", n)) {
			overtakes.Add(1)
			must(c.Apply(t.Context(), parse(fmt.Sprintf(`{'ports': [{'id': 'quick%d', 'network': 'n'}]}`, n)), natskv.ApplyOptions{}))
		}
		return true
	})
	wantEqual(t, "10.0.0.2 10.0.0.4", slow.addPort("slow0")+" "+slow.addPort("slow1"))
	asked := c.recordRequests()
	for i := 2; i < 6; i++ {
		wantEqual(t, fmt.Sprint("10.0.0.", i+3), slow.addPort(fmt.Sprint("slow", i)))
		wantEqual(t, 2, strings.Count(asked.take(), "commit"))
	}

	// What the slow writer has set aside and not used comes before a freed address, and is not lost.
	c.remove(natskv.KindPort, "quick0")
	var rest natskv.Resources
	for i := range 254 - 12 {
		rest.Ports = append(rest.Ports, natskv.Port{ID: fmt.Sprint("p", i), Network: "n"})
	}
	c.applyAll(rest)
	wantEqual(t, "10.0.0.1", slow.addPort("last"))
}

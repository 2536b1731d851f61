package natskv_test

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// generations follows address groups that every apply gives one and the same address, and the port that is told its
// number too. At the end of each change it notes whether they agree.
type generations struct {
	mu   sync.Mutex
	of   map[transport.Scope]int
	torn []string
}

func (g *generations) watch(h *host, kind transport.ScopeKind, id string) (stop func()) {
	scope := transport.Scope{Kind: kind, ID: id}
	stopWatch := h.Watch(scope, func(u transport.Update) {
		g.mu.Lock()
		defer g.mu.Unlock()
		for _, r := range u.Put {
			switch r := r.(type) {
			case transport.Member:
				g.of[scope] = int(r.Prefix.Addr().As4()[3])
			case transport.Port:
				g.of[scope] = int(r.MAC[5])
			}
		}
		if all := slices.Sorted(maps.Values(g.of)); !u.More && len(slices.Compact(all)) > 1 {
			g.torn = append(g.torn, fmt.Sprint(g.of))
		}
	})
	return func() {
		stopWatch()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.of, scope)
	}
}

// reached waits until that many scopes are at generation n.
func (g *generations) reached(t *testing.T, scopes, n int) {
	t.Helper()
	eventually(t, fmt.Sprint(slices.Repeat([]int{n}, scopes)), func() string {
		g.mu.Lock()
		defer g.mu.Unlock()
		if len(g.torn) > 0 {
			t.Fatalf("the host was shown a part of an apply: %s", g.torn[0])
		}
		return fmt.Sprint(slices.Collect(maps.Values(g.of)))
	})
}

func generation(n, groups int) natskv.Resources {
	r := natskv.Resources{
		Networks: []natskv.Network{{ID: "n", Type: transport.Local}},
		Ports:    []natskv.Port{{ID: "p", Network: "n", Host: "h1", MAC: transport.MAC{2, 0, 0, 0, 0, byte(n)}}},
	}
	address := natskv.Prefix{Prefix: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(n)}), 32)}
	for i := range groups {
		r.AddressGroups = append(r.AddressGroups, natskv.AddressGroup{ID: fmt.Sprint("g", i), Addresses: []natskv.Prefix{address}})
	}
	return r
}

func TestOneApplyIsOneChange(t *testing.T) {
	t.Parallel()
	// The rest of a small apply is read as it was written. Of a large one the host asks for its own keys.
	for name, groups := range map[string]int{"small": 4, "large": 300} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const rounds = 30
			c := newCloud(t)
			c.applyAll(generation(0, groups))
			h, g := c.host("h1", "192.0.2.1"), &generations{of: map[transport.Scope]int{}}
			g.watch(h, transport.AddressGroupScope, "g0")
			g.watch(h, transport.PortScope, "p")
			g.reached(t, 2, 0)
			var writer sync.WaitGroup
			for n := 1; n <= rounds; n += 2 {
				writer.Go(func() {
					must(c.Apply(t.Context(), generation(n, groups), natskv.ApplyOptions{}))
					must(c.Apply(t.Context(), generation(n+1, groups), natskv.ApplyOptions{}))
				})
				stop := g.watch(h, transport.AddressGroupScope, fmt.Sprint("g", 1+n%3))
				writer.Wait()
				g.reached(t, 3, n+1)
				stop()
			}
		})
	}
}

func TestNewScopeDoesNotRunAheadOfChangesStillToCome(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.applyAll(generation(0, 2))
	h, g := c.host("h1", "192.0.2.1"), &generations{of: map[transport.Scope]int{}}
	g.watch(h, transport.PortScope, "p")
	g.reached(t, 1, 0)
	h.waitFresh()
	for name := range c.stream().ConsumerNames(t.Context()).Name() {
		check(t, c.stream().DeleteConsumer(t.Context(), name)) // Now only a direct read can bring news.
	}
	c.applyAll(generation(1, 2))
	g.watch(h, transport.AddressGroupScope, "g1")
	g.reached(t, 2, 1)
}

func TestCatchUpIsOneChange(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.applyAll(generation(0, 2))
	p := startProxy(t, c.node.Addr())
	h, g := startHost(t, p.url, natskv.Options{Host: "h1"}), &generations{of: map[transport.Scope]int{}}
	g.watch(h, transport.PortScope, "p")
	g.watch(h, transport.AddressGroupScope, "g0")
	g.reached(t, 2, 0)
	h.waitFresh()

	p.partition()
	c.applyAll(generation(1, 2))
	c.applyAll(generation(2, 2))
	g.watch(h, transport.AddressGroupScope, "g1")
	p.heal()
	g.reached(t, 3, 2)
}

func TestAChangeDoesNotWaitForAllOfAnotherTenantsLargeRecords(t *testing.T) {
	t.Parallel()
	const groups, members = 4, 10_000
	c := newCloud(t)
	c.apply(base)
	addresses := make([]natskv.Prefix, members)
	for i := range addresses {
		addresses[i].Prefix = netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 100, byte(i >> 7), byte(i << 1)}), 32)
	}
	for i := range groups {
		c.applyAll(natskv.Resources{AddressGroups: []natskv.AddressGroup{{ID: fmt.Sprint("large", i), Addresses: addresses}}})
	}

	// The groups are asked for while NATS is stalled, so that the host finds them all unread at once.
	var changes, delivered atomic.Int32
	proxy := startProxy(t, c.node.Addr())
	stalled := startHost(t, proxy.url, natskv.Options{Host: "h1"})
	stalled.waitFresh()
	resume := make(chan struct{})
	proxy.intercept(func([]byte) bool { <-resume; return true })
	for i := range groups {
		t.Cleanup(stalled.Watch(transport.Scope{Kind: transport.AddressGroupScope, ID: fmt.Sprint("large", i)}, func(u transport.Update) {
			if !u.More {
				changes.Add(1)
			}
			delivered.Add(1)
		}))
	}
	close(resume)
	until(t, func() bool { return delivered.Load() == groups })
	// Other changes can come only between two of these.
	wantEqual(t, groups, int(changes.Load()))
}

package client

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// usage works out which segments this host's switch may use, for the reports by which other hosts know when it has
// let go of one. A segment counts from when its network is delivered to the agent, until that network is neither
// delivered nor named by the state of any port.
type usage struct {
	// changed is signalled when the result of reports may have changed.
	changed chan struct{}

	mu sync.Mutex
	// dirty says that it may have since the last call.
	dirty bool
	// current has what is delivered of each network.
	current map[string]wiring
	// recent has all that was delivered and may still be named, with the time at which it was last delivered.
	recent map[networkVersion]recentWiring
	// ports has what each port is wired to, and wired counts the ports of each.
	ports map[string]wiring
	wired map[wiring]int
	// kept has the ports that name no network while they wait, but may have kept their flows.
	kept map[string]bool
	// borrowers is keyed by port.
	borrowers map[string]borrowingPort
}

// wiring is a network on a segment. Its zero value is none.
type wiring struct {
	schema.SegmentReport
	segment transport.Segment
}

type networkVersion struct {
	id       string
	revision uint64
}

type recentWiring struct {
	wiring
	until time.Time
}

func (w wiring) version() networkVersion { return networkVersion{w.Network, w.Revision} }

func newUsage() *usage {
	return &usage{
		changed: make(chan struct{}, 1), current: map[string]wiring{}, recent: map[networkVersion]recentWiring{},
		ports: map[string]wiring{}, wired: map[wiring]int{}, kept: map[string]bool{}, borrowers: map[string]borrowingPort{},
	}
}

func (u *usage) touch() {
	u.dirty = true
	kv.Signal(u.changed)
}

// delivered notes what the agent has been told of a network.
func (u *usage) delivered(network string, w wiring) {
	u.mu.Lock()
	defer u.mu.Unlock()
	old, had := u.current[network]
	if old == w {
		return
	}
	if had {
		u.recent[old.version()] = recentWiring{old, time.Now()}
	}
	if u.current[network] = w; w == (wiring{}) {
		delete(u.current, network)
	}
	u.touch()
}

// reported notes the states of ports, which the agent gives only once the switch has acknowledged them.
func (u *usage) reported(s transport.Status) {
	u.mu.Lock()
	defer u.mu.Unlock()
	mayKeep := !s.Host.Synced || !s.Host.SwitchUp || len(s.Host.Awaited) > 0
	for _, p := range s.Ports {
		w, named := u.wiringOf(p)
		if !named && p.State == transport.Waiting && !p.Gone {
			u.kept[p.ID] = true
			continue
		}
		u.wire(p.ID, w)
	}
	if !mayKeep {
		for port := range u.kept {
			u.wire(port, wiring{})
		}
	}
}

func (u *usage) wiringOf(p transport.PortStatus) (w wiring, named bool) {
	i := slices.IndexFunc(p.Uses, func(v transport.Version) bool { return v.Scope.Kind == transport.NetworkScope })
	if i < 0 || p.Gone {
		return wiring{}, false
	}
	version := networkVersion{p.Uses[i].Scope.ID, p.Uses[i].Revision}
	for _, w := range []wiring{u.current[version.id], u.ports[p.ID], u.recent[version].wiring} {
		if w.version() == version {
			return w, true
		}
	}
	return wiring{}, true // The network is local, or withheld.
}

func (u *usage) wire(port string, w wiring) {
	delete(u.kept, port)
	old, had := u.ports[port]
	if old == w {
		return
	}
	if had {
		delete(u.ports, port)
		if u.wired[old]--; u.wired[old] == 0 {
			delete(u.wired, old)
			u.touch()
		}
	}
	if w != (wiring{}) {
		u.ports[port] = w
		if u.wired[w]++; u.wired[w] == 1 {
			u.touch()
		}
	}
}

// reports returns the value of each of the host's segment keys. Of two networks on a segment it names the one that ports
// are wired to, and then the older, since that is the one which others must wait for. Without force it returns
// false if nothing has changed.
func (u *usage) reports(host string, force bool) (map[string][]byte, bool) {
	const reportDelay = 5 * time.Minute // A state that is this late can no longer be matched to its segment.
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.dirty && !force {
		return nil, false
	}
	u.dirty = false
	maps.DeleteFunc(u.recent, func(_ networkVersion, w recentWiring) bool { return time.Since(w.until) > reportDelay })
	byAge := func(a, b wiring) int { return cmp.Compare(a.Revision, b.Revision) }
	values, borrowers := map[string][]byte{}, u.borrowersByNetwork()
	for _, w := range slices.Concat(slices.SortedFunc(maps.Keys(u.wired), byAge), slices.SortedFunc(maps.Values(u.current), byAge)) {
		if key := schema.SegmentStatusKey(host, w.segment); values[key] == nil {
			status := schema.SegmentStatus{SegmentReport: w.SegmentReport}
			if w.segment.Type.IsTunnel() {
				status.Borrowers = borrowers[w.Network]
			}
			values[key] = kv.Encode(status)
		}
	}
	return values, true
}

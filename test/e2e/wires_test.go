package e2e_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const (
	tokenLen = 14
	// linger is how long a stray copy may trail the expected ones and still be caught.
	linger = 50 * time.Millisecond
	// nobody is a machine number that no test gives out.
	nobody = 250
)

// token ends every frame that these tests build, and tells its copies from all other frames.
func token() []byte { return []byte(rand.Text()[:tokenLen]) }

// datagram is a UDP frame that no VM takes for its own, whichever receives it.
func datagram(src, dst transport.MAC, from netip.Addr) lab.Frame {
	to := ipv4(nobody)
	if from.Is6() {
		to = ipv6(nobody)
	}
	return lab.UDPFrame(src, dst, netip.AddrPortFrom(from, 9), netip.AddrPortFrom(to, 9), token())
}

func unicast(from *lab.VM, to transport.MAC) lab.Frame { return datagram(from.MAC, to, from.IPv4()) }
func broadcast(from *lab.VM) lab.Frame                 { return unicast(from, lab.Broadcast()) }

func arp(src transport.MAC, sender, target netip.Addr) lab.Frame {
	return append(lab.ARPRequest(src, sender, target), token()...)
}

// advert is a neighbour advertisement. Its token is in an option of an experimental type.
func advert(src, dst transport.MAC, from, target netip.Addr) lab.Frame {
	message := slices.Concat([]byte{136, 0, 0, 0, 0x20, 0, 0, 0}, target.AsSlice(), []byte{253, 2}, token())
	return lab.IPFrame(src, dst, from, ipv6(nobody), unix.IPPROTO_ICMPV6, message)
}

// wires holds, by name, a capture of all that arrives at each of some places.
type wires map[string]*lab.Capture

func listen(t *testing.T, vms ...*lab.VM) wires {
	t.Helper()
	w := wires{}
	for _, vm := range vms {
		w[vm.Name] = labtest.Get(vm.Capture(nil))(t)
	}
	return w
}

// underlay adds what arrives on a machine's underlay device.
func (w wires) underlay(t *testing.T, nodes ...*lab.Node) wires {
	t.Helper()
	for _, n := range nodes {
		w[n.Name] = labtest.Get(n.CaptureOn("eth0", nil))(t)
	}
	return w
}

// copies returns what has arrived of f at one place, however it was tagged or encapsulated.
func (w wires) copies(place string, f lab.Frame) []lab.Frame {
	macs, token := f[:12], f[len(f)-tokenLen:]
	return slices.DeleteFunc(w[place].Frames(), func(got lab.Frame) bool {
		return !bytes.Contains(got, token) || !bytes.Contains(got, macs)
	})
}

// arrivals names a place once for each copy of f that has arrived there.
func (w wires) arrivals(f lab.Frame) (places []string) {
	for _, place := range slices.Sorted(maps.Keys(w)) {
		places = append(places, slices.Repeat([]string{place}, len(w.copies(place, f)))...)
	}
	return places
}

func (w wires) check(from *lab.VM, f lab.Frame, limit time.Duration, places []string) error {
	if err := from.Send(f); err != nil {
		return err
	}
	// What is missing after the limit is reported below.
	_ = lab.Until(limit, func() error {
		if len(w.arrivals(f)) < len(places) {
			return lab.ErrNoAnswer
		}
		return nil
	})
	time.Sleep(linger)
	if got := w.arrivals(f); !slices.Equal(got, slices.Sorted(slices.Values(places))) {
		return fmt.Errorf("the frame %s from %s arrived at %v, want %v", f, from.Name, got, places)
	}
	return nil
}

// want sends f, and requires one copy at each of the places and none elsewhere.
func (w wires) want(t *testing.T, from *lab.VM, f lab.Frame, places ...string) {
	t.Helper()
	labtest.Must(t, w.check(from, f, lab.Patience, places))
}

// await is want for a change that may not be in force yet. It returns the frame that went the right way.
func (w wires) await(t *testing.T, from *lab.VM, build func() lab.Frame, places ...string) (f lab.Frame) {
	t.Helper()
	limit := 100 * time.Millisecond
	labtest.Eventually(t, func() error {
		f, limit = build(), min(limit+limit/2, 2*time.Second)
		return w.check(from, f, limit, places)
	})
	return f
}

func (w wires) awaitBroadcast(t *testing.T, from *lab.VM, places ...string) lab.Frame {
	t.Helper()
	return w.await(t, from, func() lab.Frame { return broadcast(from) }, places...)
}

func (w wires) awaitUnicast(t *testing.T, from *lab.VM, to transport.MAC, places ...string) lab.Frame {
	t.Helper()
	return w.await(t, from, func() lab.Frame { return unicast(from, to) }, places...)
}

// wantDropped sends the frames and then a good one, which must reach the places. The others must arrive nowhere.
func (w wires) wantDropped(t *testing.T, from *lab.VM, frames map[string]lab.Frame, good lab.Frame, places ...string) {
	t.Helper()
	labtest.Must(t, from.Send(slices.Collect(maps.Values(frames))...))
	w.want(t, from, good, places...)
	for name, f := range frames {
		if got := w.arrivals(f); len(got) > 0 {
			t.Errorf("%s, from %s, arrived at %v", name, from.Name, got)
		}
	}
}

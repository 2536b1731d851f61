package faults_test

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

const pace = labtest.Pace

// traffic is a scene's allowed, denied and broadcast traffic, all running at once.
type traffic struct {
	s       *scene
	allowed map[string]*lab.Stream
	denied  *lab.Stream
	conn    *lab.Conn
	// hearers get a's broadcasts, and leaks must get nothing.
	hearers   map[string]*lab.Capture
	leaks     map[string]*lab.Capture
	stopBlue  func() int
	stopWired func() int
}

func (s *scene) stream(from, to *lab.VM) *lab.Stream {
	s.t.Helper()
	s.lastPort++
	return labtest.Get(from.Stream(lab.UDP(to, s.lastPort), pace))(s.t)
}

// startTraffic returns once packets flow. Broadcasts are counted at b, near and any other hearers.
func (s *scene) startTraffic(hearers ...*lab.VM) *traffic {
	t := s.t
	t.Helper()
	// A userspace datapath forgets its tunnel peers' MACs whenever a device is added, and drops the packet that asks again.
	for _, h := range s.Hosts {
		for range 2 { // The second answer comes from a later pass of its main loop than the news of the device.
			labtest.Get(h.Appctl("version"))(t)
		}
	}
	s.wantForwarding()
	tr := &traffic{
		s: s,
		allowed: map[string]*lab.Stream{
			"a to b": s.stream(s.a, s.b), "b to a": s.stream(s.b, s.a), "a to near": s.stream(s.a, s.near), "p to q": s.stream(s.p, s.q),
		},
		denied:  s.stream(s.stranger, s.a),
		conn:    labtest.Get(s.a.Connect(lab.TCP(s.b, s.lastPort)))(t),
		hearers: map[string]*lab.Capture{},
	}
	blue, wired := fmt.Sprint("on blue ", s.lastPort), fmt.Sprint("on wire ", s.lastPort)
	tr.leaks = map[string]*lab.Capture{
		"red heard another network": labtest.Get(s.spy.Capture(func(f lab.Frame) bool { return f.Src() != s.spy.MAC }))(t),
		"wire heard blue":           labtest.Listen(t, s.p, blue),
		"blue heard wire":           labtest.Listen(t, s.a, wired),
		"the provider wire carried a local VLAN": labtest.Get(s.h2.CaptureOn("eth1", func(f lab.Frame) bool {
			vlan, _ := f.VLAN()
			return lab.Containing(blue)(f) || lab.Containing(wired)(f) && vlan != 100
		}))(t),
	}
	for _, vm := range append(hearers, s.b, s.near) {
		tr.hearers[vm.Name] = labtest.Listen(t, vm, blue)
	}
	tr.stopBlue, tr.stopWired = labtest.Repeat(t, s.a, labtest.Shout(s.a, blue)), labtest.Repeat(t, s.p, labtest.Shout(s.p, wired))
	tr.flowFor(2 * pace)
	return tr
}

// flowFor waits until each allowed stream has delivered that much more.
func (tr *traffic) flowFor(d time.Duration) {
	tr.s.t.Helper()
	goal := map[string]int{}
	for name, stream := range tr.allowed {
		goal[name] = stream.Counts().Received + int(d/pace)
	}
	labtest.Eventually(tr.s.t, func() error {
		for name, stream := range tr.allowed {
			if counts := stream.Counts(); counts.Received < goal[name] {
				return fmt.Errorf("%s has stalled: %v", name, counts)
			}
		}
		return nil
	})
}

// wantNoLeak ends the traffic, which may have had gaps.
func (tr *traffic) wantNoLeak() {
	t := tr.s.t
	t.Helper()
	tr.flowFor(2 * pace)
	tr.stopBlue()
	tr.stopWired()
	if err := tr.conn.Echo(lab.Patience); err != nil {
		t.Errorf("the TCP connection: %v", err)
	}
	_ = tr.conn.Close()
	var stopping sync.WaitGroup
	for _, stream := range tr.allowed {
		stopping.Go(func() { stream.Stop() })
	}
	if counts := tr.denied.Stop(); counts.Received > 0 {
		t.Errorf("the firewall passed what it should deny: %v", counts)
	}
	stopping.Wait()
	for what, capture := range tr.leaks {
		labtest.WantSilence(t, what, capture)
	}
}

// wantNoLoss is wantNoLeak for traffic that nothing may have interrupted.
func (tr *traffic) wantNoLoss() {
	tr.s.t.Helper()
	tr.wantNoLeak()
	tr.wantComplete()
}

// wantNoLossToPlugs is wantNoLoss for a story in which devices come or go. A userspace datapath then drops a few
// tunnelled packets even with no agent running, so on it only the other paths count.
func (tr *traffic) wantNoLossToPlugs() {
	tr.s.t.Helper()
	tr.wantNoLeak()
	if tr.s.Lab.Datapath != lab.System {
		delete(tr.allowed, "a to b")
		delete(tr.allowed, "b to a")
		delete(tr.hearers, "b")
	}
	tr.wantComplete()
}

func (tr *traffic) wantComplete() {
	t := tr.s.t
	t.Helper()
	for name, stream := range tr.allowed {
		if counts := stream.Counts(); counts.Lost() > 0 || counts.Duplicates > 0 {
			t.Errorf("%s: %v", name, counts)
		}
	}
	sent := tr.stopBlue()
	for name, capture := range tr.hearers {
		_, _ = capture.Await(sent, lab.Patience/10)
		if got := len(capture.Stop()); got != sent {
			t.Errorf("%s heard %d of %d broadcasts", name, got, sent)
		}
	}
}

// watchWrites returns a function that lists the changes that h1's switch has been asked for from now on, even those
// that changed nothing. It relies on the switch's log and on the proxy, and not on the agent's word.
func (s *scene) watchWrites() func() []string {
	s.t.Helper()
	openFlow, sent := s.h1.WatchOpenFlow(), len(s.db.requests())
	ovsdb := regexp.MustCompile(`"op":"(insert|update|mutate|delete)".{0,200}`)
	return func() []string {
		return append(openFlow(), ovsdb.FindAllString(s.db.requests()[sent:], -1)...)
	}
}

func wantNoWrites(t *testing.T, writes []string) {
	t.Helper()
	if len(writes) > 0 {
		t.Errorf("%d writes to an unchanged switch:\n%.3000s", len(writes), strings.Join(writes, "\n"))
	}
}

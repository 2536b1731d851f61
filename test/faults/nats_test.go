package faults_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func TestChangesMadeDuringAnOutageApplyAfterIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, "")
	before := s.wiring()
	local, remote := s.addPort("local", "h1", 10, ""), s.addPort("remote", "h2", 11, "")
	s.Delete(natskv.KindPort, "local", "remote")
	s.must(errors.Join(local.Plug(), remote.Plug()))
	traffic := s.startTraffic()
	link := func(up bool) func() { return func() { s.must(s.h1.SetManagement(up)) } }
	for _, outage := range []struct {
		name string
		// The changes are made between begin and end, or after end if there is no server to take them.
		begin, end  func()
		serverIsOff bool
	}{
		{name: "restart", begin: s.StopNATS, end: s.StartNATS, serverIsOff: true},
		{name: "partition", begin: link(false), end: link(true)},
		{name: "restart behind a partition", end: link(true), begin: func() {
			link(false)()
			s.StopNATS()
			s.StartNATS()
		}},
	} {
		s.step(outage.name, func() {
			// The changes take away a local port, a remote member and a rule.
			s.Apply(bluePort("local", "h1", 10, ""))
			s.Apply(bluePort("remote", "h2", 11, ""))
			s.Apply(`security_groups: [{id: web, rules: [
  {direction: egress}, {direction: ingress, remote_group: web}, {direction: ingress, protocol: tcp, port_range_min: 22}]}]`)
			s.WaitUp("a", "local", "remote")
			labtest.WantReach(t, remote, lab.Ping(s.a))
			labtest.WantReach(t, s.stranger, lab.TCP(s.a, 22))
			s.waitHealth("ok")
			during := s.wiring()
			change := func() {
				s.Delete(natskv.KindPort, "local", "remote")
				s.Apply(resources)
			}

			start := time.Now()
			outage.begin()
			s.waitHealth("stale")
			t.Log("stale after", since(start))
			if !outage.serverIsOff {
				change()
			}
			labtest.WantReach(t, local, lab.Ping(s.a))
			s.wantWiring(during)

			outage.end()
			start = time.Now()
			if outage.serverIsOff {
				change()
			}
			s.h1.WaitInstalled(local, false)
			t.Log("caught up after", since(start))
			s.waitWiring(before)
			s.waitHealth("ok")
			labtest.WantBlocked(t, s.stranger, lab.TCP(s.a, 22))
		})
	}
	traffic.wantNoLoss()
}

func TestLostStoreClosesNoPort(t *testing.T) {
	t.Parallel()
	s := newScene(t, "")
	before, writes, traffic := s.wiring(), s.watchWrites(), s.startTraffic()
	onStream := func(do func(context.Context, jetstream.JetStream) error) func() {
		return func() { s.must(do(t.Context(), labtest.Get(jetstream.New(s.connect()))(t))) }
	}
	const other = "networks: [{id: other, type: local}]"
	for _, loss := range []damage{
		{"server wiped", s.WipeNATS},
		{"bucket deleted", onStream(func(ctx context.Context, js jetstream.JetStream) error { return js.DeleteKeyValue(ctx, "ovsagentd") })},
		{"bucket purged", onStream(func(ctx context.Context, js jetstream.JetStream) error {
			return labtest.Get(js.Stream(ctx, "KV_ovsagentd"))(t).Purge(ctx)
		})},
	} {
		s.step(loss.name, func() {
			loss.do()
			s.waitHealth("stale")
			s.Apply(other)
			traffic.flowFor(afterthought)
			s.waitHealth("stale")

			s.Apply(resources)
			start := time.Now()
			s.WaitUp("a", "b", "p", "q")
			t.Log("following the new store after", since(start))
			s.waitHealth("ok")
			wantNoWrites(t, writes())
		})
	}
	s.step("agent restarted on a new store", func() {
		s.WipeNATS()
		s.Apply(other)
		s.h1.KillAgent()
		s.startHeld()
		s.waitHealth("starting")
		traffic.flowFor(afterthought)
		wantNoWrites(t, writes())

		s.Apply(resources)
		s.h1.StopAgent()
		s.h1.StartAgent("--takeover")
		s.WaitUp("a", "b", "p", "q")
		s.wantWiring(before)
	})
	traffic.wantNoLoss()
}

package natskv_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// requests records what any client asks of the desired bucket: each read, and each commit.
type requests struct {
	c    *cloud
	nc   *nats.Conn
	seen chan *nats.Msg
}

func (c *cloud) recordRequests() *requests {
	r := &requests{c: c, nc: connect(c.t, c.url), seen: make(chan *nats.Msg, 1<<16)}
	for _, subject := range []string{"$JS.API.DIRECT.GET.>", "$KV.ovsagentd.>"} {
		must(r.nc.ChanSubscribe(subject, r.seen))
	}
	check(c.t, r.nc.Flush())
	return r
}

// take returns the requests since the last call.
func (r *requests) take() string {
	check(r.c.t, errors.Join(r.c.nc.Flush(), r.nc.Flush()))
	var all []string
	for len(r.seen) > 0 {
		switch msg := <-r.seen; {
		case msg.Reply == "":
		case strings.HasPrefix(msg.Subject, "$KV."):
			all = append(all, "commit")
		default:
			all = append(all, "read")
		}
	}
	return strings.Join(all, " ")
}

func TestOnePortTakesOneReadAndOneCommit(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	asked := c.recordRequests()
	for _, fields := range []string{
		`'host': 'h1', 'ips': ['10.0.0.9'], 'security_groups': ['web']`,
		`'host': 'h2', 'ips': ['10.0.0.9'], 'security_groups': ['web']`,
		`'host': 'h2', 'ips': ['10.0.0.9'], 'security_groups': ['web'], 'admin_up': false`,
		`'ips': ['10.0.0.10']`,
	} {
		cloudAt(t, c.url, 0).apply(`{'ports': [{'id': 'x', 'network': 'blue', 'mac': '02:00:00:00:00:09', ` + fields + `}]}`)
		wantEqual(t, "read commit", asked.take())
	}
	fresh := newCloud(t)
	fresh.applyAll(must(c.List(t.Context())).Resources)
	wantEqual(t, fresh.dump(), c.dump())
}

func TestWriterOfAnotherPortCostsNoSecondTry(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	asked := c.recordRequests()
	w := interceptedWriter(c, 1, func() bool { return c.applyAll(manyPorts(0, 1, "h1")) != "" })
	must(w.Apply(t.Context(), manyPorts(1, 1, "h1"), natskv.ApplyOptions{}))
	wantEqual(t, "read read commit commit", asked.take())
}

// TestEitherOrderOfARaceLeavesAValidStore lets one change slip in between the read and the commit of another.
func TestEitherOrderOfARaceLeavesAValidStore(t *testing.T) {
	t.Parallel()
	const before = `{'networks': [{'id': 'n', 'type': 'local'}, {'id': 'm', 'type': 'local'}], 'security_groups': [{'id': 'g'}], 'qos_policies': [{'id': 'q'}],
		'ports': [{'id': 'p', 'network': 'm', 'host': 'h1', 'mac': '02:00:00:00:00:01'}, {'id': 's', 'network': 'm', 'mac': '02:00:00:00:00:02'}]}`
	type change func(*natskv.Publisher) error
	apply := func(text string) change {
		return func(p *natskv.Publisher) error {
			_, err := p.Apply(t.Context(), parse(text), natskv.ApplyOptions{})
			return err
		}
	}
	remove := func(kind natskv.Kind, id string) change {
		return func(p *natskv.Publisher) error {
			_, err := p.Delete(t.Context(), []natskv.Ref{{Kind: kind, ID: id}}, natskv.DeleteOptions{})
			return err
		}
	}
	port := func(id, fields string) change {
		return apply(`{'ports': [{'id': '` + id + `', 'network': 'n', 'mac': '02:00:00:00:01:01', ` + fields + `}]}`)
	}
	trunk := apply(`{'trunks': [{'id': 't', 'port': 'p', 'subports': [{'port': 's', 'vlan': 5}]}]}`)
	c, fresh := newCloud(t), newCloud(t)
	for name, tc := range map[string]struct {
		changes [2]change
		bothFit bool
	}{
		"a port and its network's deletion": {changes: [2]change{port("x", `'host': 'h1'`), remove(natskv.KindNetwork, "n")}},
		"a port and its group's deletion":   {changes: [2]change{port("x", `'security_groups': ['g']`), remove(natskv.KindSecurityGroup, "g")}},
		"a port and its policy's deletion":  {changes: [2]change{port("s", `'qos_policy': 'q'`), remove(natskv.KindQoSPolicy, "q")}},
		"two ports with one MAC":            {changes: [2]change{port("x", `'host': 'h1'`), port("y", `'host': 'h2'`)}},
		"one port on two hosts":             {changes: [2]change{port("x", `'host': 'h1'`), port("x", `'host': 'h2'`)}},
		"a trunk and a subport's deletion":  {changes: [2]change{trunk, remove(natskv.KindPort, "s")}},
		"a trunk and its parent's move":     {changes: [2]change{trunk, port("p", `'host': 'h2'`)}, bothFit: true},
		"a trunk and a subport's change":    {changes: [2]change{trunk, port("s", `'admin_up': false`)}, bothFit: true},
	} {
		for slow := range 2 {
			for _, each := range []*cloud{c, fresh} {
				must(each.Delete(t.Context(), must(each.List(t.Context())).Refs(), natskv.DeleteOptions{}))
			}
			c.apply(before)
			var quickErr error
			err := tc.changes[slow](interceptedWriter(c, 1, func() bool { quickErr = tc.changes[1-slow](c.Publisher); return true }))
			if quickErr != nil || (err == nil) != tc.bothFit {
				t.Errorf("%s, with change %d overtaken: got %v and %v", name, slow, err, quickErr)
			}
			fresh.applyAll(must(c.List(t.Context())).Resources)
			wantEqual(t, fresh.dump(), c.dump())
		}
	}
}

func TestDeleteGetsItsTurnBesideWritersThatAlwaysOvertakeIt(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	c.apply(`{'networks': [{'id': 'red', 'type': 'local'}]}`)
	p := startProxy(t, c.node.Addr())
	slow := cloudAt(t, p.url, 0)
	var overtaken atomic.Int32
	p.intercept(func(data []byte) bool {
		if bytes.Contains(data, []byte("$KV.ovsagentd.v1.network.red ")) {
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond) // It ends only for a writer that yields.
			defer cancel()
			_, _ = c.Apply(ctx, manyPorts(int(overtaken.Add(1)), 1, "h1"), natskv.ApplyOptions{})
		}
		return true
	})
	slow.remove(natskv.KindNetwork, "red")
	c.applyAll(manyPorts(0, 1, "h1"))
}

func TestWritersOnAClusterReadTheirOwnWrites(t *testing.T) {
	t.Parallel()
	nodes, urls := startCluster(t)
	cloudAt(t, urls, 3).apply(base)
	var wg sync.WaitGroup
	for i, n := range nodes {
		w := cloudAt(t, n.ClientURL(), 3)
		wg.Go(func() {
			for round := range 30 { // A replica that is one write behind would call each of these unchanged.
				changes, err := w.Apply(t.Context(), manyPorts(i, 1, fmt.Sprint("h", round%2)), natskv.ApplyOptions{})
				if err != nil || changes[0].Action == natskv.Unchanged {
					t.Errorf("round %d: %v, %v", round, changes, err)
				}
			}
		})
	}
	wg.Wait()
}

func TestWaitReadsOnlyWhenItsPortsHostReports(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.apply(base)
	status := must(c.js.KeyValue(t.Context(), "ovsagentd-status"))
	waiter := cloudAt(t, c.url, 0)
	asked := c.recordRequests()
	done := make(chan error, 1)
	go func() { done <- waiter.Wait(t.Context(), "a") }()
	var reads string
	eventually(t, "read read read read", func() string { // A look at both buckets before it watches, and one after.
		reads = strings.TrimSpace(reads + " " + asked.take())
		return reads
	})
	for i := range 100 {
		must(status.PutString(t.Context(), fmt.Sprint("v1.agent.other", i), "{}"))
		must(status.PutString(t.Context(), "v1.port.h1.b", "{}"))
	}
	time.Sleep(300 * time.Millisecond) // Silence has no condition to wait on.
	wantEqual(t, "", asked.take())

	h := c.host("h1", "192.0.2.1")
	h.report(transport.PortStatus{ID: "a", State: transport.Up, Revision: single[transport.Port](h.watch(transport.PortScope, "a")).Revision})
	check(t, <-done)
}

// BenchmarkApplyOnePort reports the applies a second of one writer and of eight, each with its own connection and ports.
func BenchmarkApplyOnePort(b *testing.B) {
	for _, servers := range []int{1, 3} {
		for _, writers := range []int{1, 8} {
			b.Run(fmt.Sprintf("servers=%d/writers=%d", servers, writers), func(b *testing.B) {
				var url string
				if servers == 1 {
					url = newCloud(b).url
				} else {
					_, url = startCluster(b)
				}
				var all []*cloud
				for range writers {
					all = append(all, cloudAt(b, url, servers))
				}
				all[0].apply(base)
				b.ResetTimer()
				var next atomic.Int64
				var wg sync.WaitGroup
				for _, w := range all {
					wg.Go(func() {
						for i := int(next.Add(1)); i <= b.N; i = int(next.Add(1)) {
							must(w.Apply(b.Context(), manyPorts(i, 1, "h1"), natskv.ApplyOptions{}))
						}
					})
				}
				wg.Wait()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "applies/s")
			})
		}
	}
}

package main

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/lab/cloud"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const manyWriters = 8

// writers measures applies of one new port each, by one writer and by several. No host takes part.
func writers(t *step, _ subject) {
	c := labtest.Get(cloud.New(t.Context(), labtest.New(t), t.binary))(t)
	t.Cleanup(c.Close)
	labtest.Must(t, c.Apply(t.Context(), `
security_groups: [{id: group}]
networks: [{id: given, type: vxlan}, {id: allocated, type: vxlan, subnets: [{cidr: 10.0.0.0/8}]}]`))
	var all []*natskv.Publisher
	for range manyWriters {
		nc := labtest.Get(nats.Connect(c.URL))(t)
		t.Cleanup(nc.Close)
		all = append(all, natskv.NewPublisher(nc, natskv.PublisherOptions{}))
	}
	var made atomic.Int64
	rate := func(writers []*natskv.Publisher, network string) float64 {
		start, last := time.Now(), made.Load()+int64(t.applies)
		var g errgroup.Group
		for _, w := range writers {
			g.Go(func() (err error) {
				for n := made.Add(1); n <= last && err == nil; n = made.Add(1) {
					_, err = w.Apply(t.Context(), natskv.Resources{Ports: []natskv.Port{writtenPort(n, network)}}, natskv.ApplyOptions{})
				}
				return err
			})
		}
		labtest.Must(t, g.Wait())
		return float64(t.applies) / time.Since(start).Seconds()
	}
	for _, part := range []struct {
		measure measureID
		network string
	}{{applyRate, "given"}, {allocateRate, "allocated"}} {
		var one, many []float64
		for range t.slowSamples {
			one, many = append(one, rate(all[:1], part.network)), append(many, rate(all, part.network))
		}
		t.record(part.measure, manyWriters, ovsagentd, many...)
		t.record(part.measure, manyWriters, oneWriter, one...)
	}
}

// writtenPort has a MAC and an address of its own only on the network "given".
func writtenPort(n int64, network string) natskv.Port {
	p := natskv.Port{ID: fmt.Sprint("p", n), Network: network, Host: hostName, SecurityGroups: []string{"group"}}
	if network == "given" {
		p.MAC = transport.MAC{2, 0, 0, byte(n >> 16), byte(n >> 8), byte(n)}
		p.IPs = []netip.Addr{netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})}
	}
	return p
}

package metrics

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

// CountPorts adds the metrics of each port. Call it before Handler.
func (m *Metrics) CountPorts(count func(context.Context) ([]reconcile.PortCounts, error)) {
	m.optional = append(m.optional, &portCollector{count: count, patience: m.stall})
}

// portCollector reads the switch at each scrape. Scrapes that overlap share one reading.
type portCollector struct {
	count    func(context.Context) ([]reconcile.PortCounts, error)
	patience time.Duration
	reading  singleflight.Group
}

// Describe sends nothing, as for statusCollector.
func (*portCollector) Describe(chan<- *prometheus.Desc) {}

func (c *portCollector) Collect(ch chan<- prometheus.Metric) {
	read, err, _ := c.reading.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), c.patience)
		defer cancel()
		return c.count(ctx)
	})
	out := samples(ch)
	out.flag("port_counters_read", "Whether the switch gave this scrape the counters of the ports.", err == nil)
	const (
		packets = "Frames that a port has sent, and unicast frames that it has received, past its firewall and before its QoS limits."
		bytes   = "The bytes of those frames."
	)
	ports, _ := read.([]reconcile.PortCounts)
	for _, p := range ports {
		out.counter("port_packets_total", packets, p.Sent.Packets, "port", p.Port, "network", p.Network, "direction", "sent")
		out.counter("port_packets_total", packets, p.Received.Packets, "port", p.Port, "network", p.Network, "direction", "received")
		out.counter("port_bytes_total", bytes, p.Sent.Bytes, "port", p.Port, "network", p.Network, "direction", "sent")
		out.counter("port_bytes_total", bytes, p.Received.Bytes, "port", p.Port, "network", p.Network, "direction", "received")
		for cause, n := range p.Dropped {
			out.counter("port_dropped_packets_total", "Frames from or to a port that were dropped.", n,
				"port", p.Port, "network", p.Network, "cause", string(cause))
		}
	}
}

// Package metrics serves Prometheus metrics and health probes. Apart from the histograms, nothing is kept here: each
// request asks the agent, so an idle daemon does no work.
package metrics

import (
	"context"
	"fmt"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/ovsagentd/ovsagentd/internal/admin"
)

const prefix = "ovsagentd_"

// stallTimeout is how long the agent's loop may take to answer. It is within Prometheus's default scrape timeout.
const stallTimeout = 5 * time.Second

// Metrics holds the histograms.
type Metrics struct {
	bind, batchTime, batchSize prometheus.Histogram
	stall                      time.Duration
	optional                   []prometheus.Collector
}

// New returns empty histograms.
func New() *Metrics {
	histogram := func(name, help string, buckets []float64) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets})
	}
	seconds := []float64{.0005, .001, .002, .005, .01, .02, .05, .1, .2, .5, 1, 2, 5, 10, 30}
	return &Metrics{
		bind:      histogram("bind_duration_seconds", "Time from seeing a port's interface to the switch's acknowledgement of its flows.", seconds),
		batchTime: histogram("batch_duration_seconds", "Time that the switch took over a batch of flow changes.", seconds),
		batchSize: histogram("batch_flows", "Flows changed by a batch.", prometheus.ExponentialBuckets(1, 4, 10)),
		stall:     stallTimeout,
	}
}

// OnBind is for reconcile.Config.
func (m *Metrics) OnBind(took time.Duration) { m.bind.Observe(took.Seconds()) }

// OnBatch is for reconcile.Config.
func (m *Metrics) OnBatch(flows int, took time.Duration) {
	m.batchSize.Observe(float64(flows))
	m.batchTime.Observe(took.Seconds())
}

// Handler serves /metrics, /healthz and /readyz, and with profiles /debug/pprof/ too.
func (m *Metrics) Handler(status admin.StatusFunc, profiles bool) http.Handler {
	look := func(ctx context.Context) (admin.Status, error) {
		ctx, cancel := context.WithTimeout(ctx, m.stall)
		defer cancel()
		s, err := status(ctx)
		if err != nil {
			err = fmt.Errorf("the agent's loop does not answer: %w", err)
		}
		return s, err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.bind, m.batchTime, m.batchSize, statusCollector(look),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(m.optional...)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		MaxRequestsInFlight: 8, ErrorHandling: promhttp.ContinueOnError,
	}))
	mux.Handle("GET /healthz", probe(look, func(admin.Status) bool { return true }))
	mux.Handle("GET /readyz", probe(look, func(s admin.Status) bool { return s.Synced }))
	if profiles {
		// Cmdline is left out, because a command line can hold a transport_url with its password.
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return mux
}

// probe says no more than the health's word, since anyone may ask and a reason can name tenants' resources.
func probe(look admin.StatusFunc, passes func(admin.Status) bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch s, err := look(r.Context()); {
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		case !passes(s):
			http.Error(w, string(s.Health), http.StatusServiceUnavailable)
		default:
			_, _ = fmt.Fprintln(w, s.Health) // It fails only if the client has left.
		}
	}
}

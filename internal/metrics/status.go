package metrics

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ovsagentd/ovsagentd/internal/admin"
)

// statusCollector turns the daemon's status into metrics at each scrape.
type statusCollector admin.StatusFunc

// Describe sends nothing, so that registering does not ask an agent which is not running yet.
func (statusCollector) Describe(chan<- *prometheus.Desc) {}

func (look statusCollector) Collect(ch chan<- prometheus.Metric) {
	out := samples(ch)
	s, err := look(context.Background())
	out.flag("loop_responding", "Whether the agent's loop answered this scrape. If not, most other metrics are absent.", err == nil)
	if err != nil {
		return
	}
	out.gauge("info", "The daemon's version and kind of control plane.", 1,
		"version", s.Version, "control_plane", s.ControlPlane.Kind, "ovs_version", s.OVSVersion)
	out.flag("synced", "Whether every bridge has been brought up to date since the start.", s.Synced)
	out.flag("ovsdb_connected", "Whether ovsdb-server is connected.", s.OVSDBConnected)
	out.controlPlane(s)
	out.tunnels(s.Tunnels)
	out.routers(s)
	out.guests(s)
	out.budgets(s)
	out.recovery(s)
	for state, n := range s.Ports {
		out.gauge("ports", "Ports that are bound or plugged here.", float64(n), "state", string(state))
	}
	for _, b := range s.Bridges {
		out.flag("bridge_in_sync", "Whether a bridge is connected and has the flows that it should.", b.State == "in sync", "bridge", b.Name)
		out.gauge("flows", "Flows that the agent wants on a bridge.", float64(b.Flows), "bridge", b.Name)
	}
	out.gauge("local_vlans", "Local VLANs in use, of 4094.", float64(s.LocalVLANs))
	out.gauge("meters", "OpenFlow meters in use.", float64(s.Meters))
	out.flag("guard_loaded", "Whether the eBPF guard is loaded.", s.Guard == "on")
	out.gauge("guarded_devices", "Devices that the eBPF guard is attached to.", float64(s.GuardedDevices))

	c := s.Counts
	out.counter("reconciles_total", "Runs of a reconciler.", c.Reconciles)
	out.counter("flow_changes_total", "Flows added, replaced or deleted.", c.FlowChanges)
	out.counter("ovsdb_writes_total", "OVSDB transactions.", c.OVSDBWrites)
	out.counter("repairs_total", "Times that a bridge was found to differ and was put right.", c.Repairs)
	out.counter("rejections_total", "Batches that the switch refused.", c.Rejections)
	out.counter("clashes_total", "Flows left out because records disagreed on them.", c.Clashes)
	const dhcp, dropped = "DHCP requests that reached the agent.", "Frames that the eBPF guard dropped."
	out.counter("dhcp_requests_total", dhcp, c.DHCPAnswered, "result", "answered")
	out.counter("dhcp_requests_total", dhcp, c.DHCPDropped, "result", "dropped")
	out.counter("guard_passed_frames_total", "Frames that the eBPF guard passed.", c.GuardPassed)
	out.counter("guard_dropped_frames_total", dropped, c.GuardDroppedForeign, "reason", "foreign_mac")
	out.counter("guard_dropped_frames_total", dropped, c.GuardDroppedRate, "reason", "over_rate")
	const records, leftOut = "Firewall log records that were made.", "Firewall log records that are missing, from every output or from one."
	out.counter("firewall_log_records_total", records, c.FirewallLog.Denied, "verdict", "denied")
	out.counter("firewall_log_records_total", records, c.FirewallLog.Allowed, "verdict", "allowed")
	out.counter("firewall_log_left_out_total", leftOut, c.FirewallLog.OverRate, "reason", "over_rate")
	out.counter("firewall_log_left_out_total", leftOut, c.FirewallLog.NotWritten, "reason", "not_written")
	out.counter("firewall_log_left_out_total", leftOut, c.FirewallLog.NotPublished, "reason", "not_published")
}

type samples chan<- prometheus.Metric

func (out samples) controlPlane(s admin.Status) {
	p := s.ControlPlane
	var stale time.Duration
	if !p.Fresh {
		stale = min(time.Since(p.Since), time.Since(s.Started))
	}
	out.flag("control_plane_connected", "Whether NATS or RabbitMQ is connected.", p.Connected)
	out.flag("control_plane_fresh", "Whether the host has read its records and is receiving their changes.", p.Fresh)
	out.gauge("control_plane_stale_seconds", "How long the records have been stale, or 0.", stale.Seconds())
	out.gauge("control_plane_undecodable", "Records that cannot be used (NATS), or messages skipped so far (Neutron).", float64(p.Undecodable))
}

func (out samples) flag(name, help string, set bool, labels ...string) {
	value := 0.0
	if set {
		value = 1
	}
	out.gauge(name, help, value, labels...)
}

func (out samples) gauge(name, help string, value float64, labels ...string) {
	out.send(prometheus.GaugeValue, name, help, value, labels)
}

func (out samples) counter(name, help string, value uint64, labels ...string) {
	out.send(prometheus.CounterValue, name, help, float64(value), labels)
}

// send takes labels as names and values in turn.
func (out samples) send(kind prometheus.ValueType, name, help string, value float64, labels []string) {
	fixed := prometheus.Labels{}
	for i := 0; i+1 < len(labels); i += 2 {
		fixed[labels[i]] = strings.ToValidUTF8(labels[i+1], "?")
	}
	out <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, fixed), kind, value)
}

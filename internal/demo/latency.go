package demo

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const samples = 20

// Latency compares two times, both counted from the OVSDB transaction that plugs a device.
type Latency struct {
	Samples int `json:"samples"`
	// Floor ends when the switch has published the ofport of a device that no agent manages.
	Floor Spread `json:"floor"`
	// Installed ends when a port's Interface has ovsagentd-installed=true.
	Installed Spread `json:"installed"`
}

// Spread summarises samples.
type Spread struct {
	MedianMS float64 `json:"median_ms"`
	MaxMS    float64 `json:"max_ms"`
}

func millis(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

func spreadOf(times []time.Duration) Spread {
	return Spread{MedianMS: millis(lab.Quantile(times, 0.5)), MaxMS: millis(lab.Quantile(times, 1))}
}

// measure takes the two kinds of sample in turn, so that both meet the same load. Each sample has a new port.
func (d *Demo) measure(ctx context.Context) error {
	const device = "timed"
	h := d.hosts["h1"]
	plugs := make([]lab.Plug, samples)
	var declared strings.Builder
	declared.WriteString("ports:\n")
	for i := range plugs {
		plugs[i] = lab.Plug{Device: device, Port: fmt.Sprint("timed-", i), MAC: transport.MAC{0xfa, 0x16, 0x3e, 0, 3, byte(i)}}
		fmt.Fprintf(&declared, "  - {id: %s, network: blue, host: h1, mac: %q, ips: [10.0.0.%d], security_groups: [web]}\n",
			plugs[i].Port, plugs[i].MAC, 100+i)
	}
	if err := errors.Join(d.cloud.Apply(ctx, declared.String()), h.AddDevice(device)); err != nil {
		return err
	}
	watch, err := h.NewStopwatch()
	if err != nil {
		return err
	}
	defer watch.Close()
	if err := watch.Settle(); err != nil {
		return err
	}
	var floor, installed []time.Duration
	for _, managed := range plugs {
		for _, p := range []lab.Plug{{Device: device}, managed} {
			timings, err := watch.Plug(ctx, p)
			if err != nil {
				return err
			}
			if p.Port == "" {
				floor = append(floor, timings[0].OFPort)
			} else {
				installed = append(installed, timings[0].Installed)
			}
			if err := watch.Unplug(ctx, device); err != nil {
				return err
			}
		}
	}
	l := Latency{Samples: samples, Floor: spreadOf(floor), Installed: spreadOf(installed)}
	d.report.Latency = l
	d.printf("  %-52s %9s %9s\n", fmt.Sprintf("from the plug, %d times each", samples), "median", "max")
	d.printf("  %-52s %6.1f ms %6.1f ms\n", "the switch alone gives a port its number (the floor)", l.Floor.MedianMS, l.Floor.MaxMS)
	d.printf("  %-52s %6.1f ms %6.1f ms\n", "ovsagentd has the port installed, firewall included", l.Installed.MedianMS, l.Installed.MaxMS)
	return d.forget(ctx, plugs)
}

// forget deletes the timed ports, which would clutter what a user sees in the shell.
func (d *Demo) forget(ctx context.Context, plugs []lab.Plug) error {
	refs := make([]natskv.Ref, len(plugs))
	for i, p := range plugs {
		refs[i] = natskv.Ref{Kind: natskv.KindPort, ID: p.Port}
	}
	return d.cloud.Publish(func(p *natskv.Publisher) error {
		_, err := p.Delete(ctx, refs, natskv.DeleteOptions{})
		return err
	})
}

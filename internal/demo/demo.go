// Package demo builds a throw-away cloud of two hosts, and shows with real packets what ovsagentd does there.
// Everything that it says is observed, and it fails if the cloud behaves otherwise.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/cloud"
)

// Report is what the demo saw.
type Report struct {
	Datapath lab.Datapath `json:"datapath"`
	// Checks are the things that it showed, in order.
	Checks  []Check `json:"checks"`
	Latency Latency `json:"latency"`
}

// Check is one observation.
type Check struct {
	Name   string `json:"name"`
	Detail string `json:"detail"`
}

// Demo is the running cloud.
type Demo struct {
	out    io.Writer
	lab    *lab.Lab
	cloud  *cloud.Cloud
	hosts  map[string]*cloud.Host
	vms    map[string]*lab.VM
	report Report
}

// New prepares a demo that tells of its progress on out. It works only in a prepared sandbox.
func New(out io.Writer) (*Demo, error) {
	l, err := lab.New(lab.Options{PlainNames: true})
	if err != nil {
		return nil, err
	}
	return &Demo{
		out: out, lab: l, hosts: map[string]*cloud.Host{}, vms: map[string]*lab.VM{}, report: Report{Datapath: l.Datapath},
	}, nil
}

// Run builds the cloud and tours it. The cloud stays up until Close.
func (d *Demo) Run(ctx context.Context) (Report, error) {
	for _, step := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"Starting two hosts in private namespaces", d.start},
		{"Plugging VMs", d.bind},
		{"Sending packets", d.connect},
		{"Two tenants with the same addresses", d.isolate},
		{"A security group", d.filter},
		{"Timing the plug", d.measure},
		{"A new port in one request", d.attach},
		{"Two tiers and a floating IP", d.route},
	} {
		d.printf("%s\n", step.title)
		if err := step.run(ctx); err != nil {
			return d.report, errors.Join(err, d.agentLogs())
		}
		d.printf("\n")
	}
	return d.report, nil
}

// Close removes the cloud.
func (d *Demo) Close() error {
	if d.cloud != nil {
		d.cloud.Close()
	}
	return d.lab.Close()
}

func (d *Demo) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.out, format, args...) }

// saw records and prints an observation.
func (d *Demo) saw(name, format string, args ...any) {
	check := Check{Name: name, Detail: fmt.Sprintf(format, args...)}
	d.report.Checks = append(d.report.Checks, check)
	d.printf("  ok  %s\n", check.Detail)
}

// agentLogs quotes the logs, which are about to vanish with the sandbox.
func (d *Demo) agentLogs() error {
	var errs []error
	for _, name := range hostNames() {
		if h := d.hosts[name]; h != nil && h.Agent != nil && h.Agent.Running() {
			errs = append(errs, fmt.Errorf("the log of the agent on %s ends:\n%s", name, lab.Tail(h.Agent.Log(), 10)))
		}
	}
	return errors.Join(errs...)
}

func hostNames() []string { return []string{"h1", "h2"} }

func (d *Demo) start(ctx context.Context) (err error) {
	if d.cloud, err = cloud.New(ctx, d.lab, ""); err != nil {
		return err
	}
	for _, name := range hostNames() {
		// Plugs are timed on the other host, where one more bridge would slow them.
		h, err := d.cloud.AddHost(cloud.HostConfig{HostConfig: lab.HostConfig{Name: name, Provider: name == gatewayHost}})
		if err != nil {
			return err
		}
		d.hosts[name] = h
		if err := h.Launch(); err != nil {
			return err
		}
	}
	for _, name := range hostNames() {
		h := d.hosts[name]
		if err := h.AwaitReady(ctx); err != nil {
			return err
		}
		version, err := h.Appctl("version")
		if err != nil {
			return err
		}
		d.saw("host", "%s at %s: ovsagentd and %s, %s datapath", name, h.TunnelIP, firstLine(version), d.lab.Datapath)
	}
	return nil
}

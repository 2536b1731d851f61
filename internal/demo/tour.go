package demo

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
)

//go:embed resources.yaml
var resources string

// silence is how long the demo listens for an answer that must not come.
const silence = 400 * time.Millisecond

// The ports of resources.yaml.
const (
	blueWeb    = "blue-web"
	blueClient = "blue-client"
	redWeb     = "red-web"
	redClient  = "red-client"
	redDB      = "red-db"
)

func portNames() []string { return []string{blueWeb, blueClient, redWeb, redClient, redDB} }

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

func (d *Demo) bind(ctx context.Context) error {
	if err := d.cloud.Apply(ctx, resources); err != nil {
		return err
	}
	for _, port := range portNames() {
		config, host, err := d.cloud.VMConfig(ctx, port)
		if err != nil {
			return err
		}
		addr := config.Addrs[0].Addr()
		if port == blueClient {
			config.Addrs, config.Gateways = nil, nil // It asks DHCP.
		}
		if d.vms[port], err = d.hosts[host].AddVM(config); err != nil {
			return err
		}
		watch, err := d.hosts[host].NewStopwatch()
		if err != nil {
			return err
		}
		timings, err := watch.Plug(ctx, d.vms[port].AsPlug())
		watch.Close()
		if err != nil {
			return err
		}
		d.saw("bind", "%-11s  %s on %s, installed %.1f ms after its plug", port, addr, host, millis(timings[0].Installed))
	}
	return d.cloud.WaitUp(ctx, lab.Patience, portNames()...)
}

func (d *Demo) connect(context.Context) error {
	client, web := d.vms[blueClient], d.vms[blueWeb]
	lease, err := client.DHCP(lab.Patience)
	if err != nil {
		return err
	}
	d.saw("dhcp", "%s got %s, gateway %s, from the built-in DHCP", client.Name, lease.Addr, lease.Gateway)
	rtt, err := client.Probe(lab.Ping(web))
	if err != nil {
		return err
	}
	d.saw("ping", "%s on %s pings %s on %s over VXLAN: %.1f ms", client.Name, client.Host.Name, web.Name, web.Host.Name, millis(rtt))
	return nil
}

func (d *Demo) isolate(context.Context) error {
	// Each tenant's VMs listen for any frame from the other's.
	var captures []*lab.Capture
	for _, listener := range d.vms {
		capture, err := listener.Capture(func(f lab.Frame) bool { return d.isForeign(listener, f) })
		if err != nil {
			return err
		}
		defer capture.Stop()
		captures = append(captures, capture)
	}
	for _, pair := range [][2]string{{blueClient, blueWeb}, {redClient, redWeb}} {
		client, web := d.vms[pair[0]], d.vms[pair[1]]
		if _, err := client.Probe(lab.TCP(web, 80)); err != nil {
			return err
		}
		d.saw("tenant", "%s connects to %s:80 and reaches %s", client.Name, web.IPv4(), web.Name)
	}
	db := d.vms[redDB]
	if _, err := d.vms[redClient].Probe(lab.Ping(db)); err != nil {
		return err
	}
	if err := wantSilence(d.vms[blueClient], lab.Ping(db)); err != nil {
		return err
	}
	d.saw("tenant", "%s (%s) answers %s but not %s, on the same host", db.Name, db.IPv4(), redClient, blueClient)
	for _, capture := range captures {
		if frames := capture.Stop(); len(frames) > 0 {
			return fmt.Errorf("a frame crossed between the tenants: %s", frames[0])
		}
	}
	d.saw("isolation", "no VM saw a frame of the other tenant, not even a broadcast")
	return nil
}

func (d *Demo) isForeign(listener *lab.VM, f lab.Frame) bool {
	tenant, _, _ := strings.Cut(listener.Name, "-")
	for _, vm := range d.vms {
		if vm.MAC == f.Src() {
			return !strings.HasPrefix(vm.Name, tenant)
		}
	}
	return false
}

func wantSilence(from *lab.VM, p lab.Probe) error {
	_, err := from.Probe(p.Within(silence))
	switch {
	case err == nil:
		return fmt.Errorf("%s from %s was answered, but should be dropped", p, from.Name)
	case errors.Is(err, lab.ErrNoAnswer):
		return nil
	}
	return err
}

func (d *Demo) filter(ctx context.Context) error {
	client, ssh := d.vms[blueClient], lab.TCP(d.vms[blueWeb], 22)
	if err := wantSilence(client, ssh); err != nil {
		return err
	}
	d.saw("firewall", "%s listens on port 22, but its group allows only ping and port 80: dropped", blueWeb)
	const lastRule = "      - {direction: ingress, protocol: tcp, port_range_min: 80}\n"
	const sshRule = "      - {direction: ingress, protocol: tcp, port_range_min: 22, remote_group: client}\n"
	start := time.Now()
	if err := d.cloud.Apply(ctx, strings.Replace(resources, lastRule, lastRule+sshRule, 1)); err != nil {
		return err
	}
	if err := d.cloud.WaitUp(ctx, lab.Patience, blueWeb); err != nil {
		return err
	}
	if _, err := client.Probe(ssh); err != nil {
		return err
	}
	d.saw("firewall", "a rule for port 22 is applied, and %s is connected %.0f ms later", blueClient, millis(time.Since(start)))
	return nil
}

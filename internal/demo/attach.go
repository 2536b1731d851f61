package demo

import (
	"context"
	"fmt"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/pkg/attach"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// attach shows a port that did not exist, and releases it again.
func (d *Demo) attach(ctx context.Context) error {
	web := d.vms[blueWeb]
	h := d.hosts[web.Host.Name]
	pool, err := h.StartPool("--namespaces=2")
	if err != nil {
		return err
	}
	client, start := attach.Client{StatePath: h.StateDir}, time.Now()
	job, err := client.Namespace(ctx, natskv.Port{ID: "blue-job", Network: "blue", SecurityGroups: []string{"client"}})
	if err != nil {
		return err
	}
	took := time.Since(start)
	vm, err := h.AdoptVM(job.Netns, lab.VMConfig{Name: job.Port.ID, MAC: job.Port.MAC})
	if err != nil {
		return err
	}
	if _, err := vm.Probe(lab.TCP(web, 80)); err != nil {
		return err
	}
	d.saw("attach", "%s got a port, %s and a namespace in %.1f ms, and connects to %s", vm.Name, job.Port.IPs[0], millis(took), web.Name)
	if err := client.Release(ctx, job.Port.ID); err != nil {
		return fmt.Errorf("release %s: %w", job.Port.ID, err)
	}
	return pool.Stop()
}

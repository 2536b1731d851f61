//go:build qemu

package migration_test

import (
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestRealGuestIsMigratedUnderTraffic(t *testing.T) {
	c := cloudtest.New(t, cloudtest.Options{Hosts: 3, Provider: true})
	c.Apply(network("tun", tunnel, 0))
	c.Apply(network("wire", provider, 1))
	ports := []string{"tun-guest", "wire-guest"}
	move := func(to *cloudtest.Host, flags ...string) {
		for _, port := range ports {
			to.CLI(append([]string{"move", port, to.Name}, flags...)...)
		}
	}
	source := startMachine(t, c, c.Hosts[0], ports, false)
	var clients []*client
	for _, port := range ports {
		guest, _ := c.VMConfig(port)
		for _, vm := range startClients(c, strings.TrimSuffix(port, "-guest")) {
			clients = append(clients, &client{VM: vm, guest: guest})
		}
	}
	conns := make([]*lab.Conn, len(clients))
	for i, cl := range clients {
		labtest.Must(t, source.Await(func() (err error) { // The guest is booting.
			conns[i], err = cl.Connect(lab.TCP(nil, allowedPort).At(cl.guest.Addrs[0].Addr()).Within(time.Second))
			return err
		}))
	}

	t.Log("a migration that is cancelled half way")
	move(c.Host("h3"))
	target := startMachine(t, c, c.Host("h3"), ports, true)
	wantLoss := startPings(t, clients)
	source.migrate(target, 1<<20)
	source.awaitMigration("active")
	source.execute("migrate_cancel", "{}")
	source.awaitMigration("cancelled")
	move(source.host)
	wantLoss(0)
	target.remove(ports)

	for _, to := range []*cloudtest.Host{c.Host("h2"), c.Host("h1")} {
		t.Log("a migration to", to.Name)
		move(to)
		target := startMachine(t, c, to, ports, true)
		wantLoss := startPings(t, clients)
		source.migrate(target, 1<<30)
		stopped := time.Duration(source.awaitMigration("completed").Downtime) * time.Millisecond
		t.Log("QEMU stopped the guest for", stopped)
		// The move is completed only afterwards, so the guest's own frames have done this much.
		wantLoss(stopped + maxLoss)

		wantLoss = startPings(t, clients)
		move(to, "--wait")
		c.WaitUp(ports...)
		wantLoss(0)
		for _, conn := range conns {
			labtest.Must(t, conn.Echo(lab.Patience))
		}
		source.remove(ports)
		source = target
	}
}

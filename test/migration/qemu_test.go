//go:build qemu

package migration_test

import (
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const (
	// pingInterval is what one lost ping stands for. A starved sender sends fewer, so a slow machine does not fail.
	pingInterval = 10 * time.Millisecond
	// maxLoss is what the network may lose, besides the time for which QEMU stops the guest.
	maxLoss = 200 * time.Millisecond
)

// client talks to the guest over one of its networks.
type client struct {
	*lab.VM
	guest lab.VMConfig
	conn  *lab.Conn
}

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
	for _, cl := range clients {
		labtest.Must(t, source.Await(func() (err error) { // The guest is booting.
			cl.conn, err = cl.Connect(lab.TCP(nil, allowedPort).At(cl.guest.Addrs[0].Addr()).Within(time.Second))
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
		source.remove(ports)
		source = target
	}
}

// startPings pings the guest from every client. The function that it returns goes on until each has had more answers,
// and then requires that no more than so long was lost and that each client's connection still works.
func startPings(t *testing.T, clients []*client) (wantLoss func(limit time.Duration)) {
	t.Helper()
	stop := make(chan struct{})
	var running sync.WaitGroup
	end := sync.OnceFunc(func() { close(stop); running.Wait() })
	t.Cleanup(end)
	sent, answers := make([]int, len(clients)), make([]*lab.Capture, len(clients))
	token := fmt.Sprint(time.Now().UnixNano())
	for i, cl := range clients {
		answers[i] = labtest.Get(cl.Capture(func(f lab.Frame) bool { return f.Src() == cl.guest.MAC && lab.Containing(token)(f) }))(t)
		running.Go(func() {
			const most = 1 << 16
			for tick := time.Tick(pingInterval); sent[i] < most; sent[i]++ {
				select {
				case <-stop:
					return
				case <-tick:
					_ = cl.Send(cl.ping(uint16(sent[i]), token)) // One that cannot be sent is lost.
				}
			}
		})
	}
	awaitMore := func() {
		for _, heard := range answers {
			labtest.Get(heard.Await(heard.Count()+50, lab.Patience))(t)
		}
	}
	awaitMore()
	return func(limit time.Duration) {
		t.Helper()
		awaitMore()
		end()
		for i, cl := range clients {
			// The echo comes after the answer to the last ping.
			labtest.Must(t, cl.conn.Echo(lab.Patience))
			_, _ = answers[i].Await(sent[i], labtest.Silence)
			answered := map[string]bool{}
			for _, f := range answers[i].Stop() {
				answered[string(f.Payload()[26:28])] = true
			}
			lost := time.Duration(sent[i]-len(answered)) * pingInterval
			if t.Logf("%s lost %v of %d pings", cl.Name, lost, sent[i]); lost > limit {
				t.Errorf("%s lost %v, and the limit is %v", cl.Name, lost, limit)
			}
		}
	}
}

func (cl *client) ping(number uint16, text string) lab.Frame {
	const icmp, echoRequest = 1, 8
	message := append(binary.BigEndian.AppendUint16([]byte{echoRequest, 0, 0, 0, 0, 1}, number), text...)
	return lab.IPFrame(cl.MAC, cl.guest.MAC, cl.IPv4(), cl.guest.Addrs[0].Addr(), icmp, message)
}

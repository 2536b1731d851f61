package migration_test

import (
	"encoding/binary"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

const (
	// pingInterval is what one lost ping stands for. A starved sender sends fewer, so a slow machine does not fail.
	pingInterval = 10 * time.Millisecond
	// maxLoss is what the network may lose, besides the time for which the guest is stopped.
	maxLoss = 200 * time.Millisecond
)

// client talks to the guest over one of its networks.
type client struct {
	*lab.VM
	guest lab.VMConfig
}

// startPings pings the guest from every client. The function that it returns goes on until each has had more answers,
// and then requires that no more than so long was lost.
func startPings(t *testing.T, clients []*client) (wantLoss func(limit time.Duration)) {
	t.Helper()
	for _, cl := range clients { // For the reason that startStreams gives.
		labtest.WantReach(t, cl.VM, lab.Ping(nil).At(cl.guest.Addrs[0].Addr()))
	}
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
		for i, heard := range answers {
			if _, err := heard.Await(heard.Count()+50, lab.Patience); err != nil {
				t.Fatalf("%s: %v", clients[i].Name, err)
			}
		}
	}
	awaitMore()
	return func(limit time.Duration) {
		t.Helper()
		awaitMore()
		end()
		for i, cl := range clients {
			// This is answered after the last ping of the stream.
			labtest.WantReach(t, cl.VM, lab.Ping(nil).At(cl.guest.Addrs[0].Addr()))
			_, _ = answers[i].Await(sent[i], labtest.Silence)
			answered := map[string]bool{}
			for _, f := range answers[i].Stop() {
				answered[string(f.Payload()[26:28])] = true
			}
			lost := time.Duration(sent[i]-len(answered)) * pingInterval
			t.Logf("%s lost %v of %d pings", cl.Name, lost, sent[i])
			if lost > limit {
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

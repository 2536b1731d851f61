//go:build neutron

package oslo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/rs/zerolog"
)

func TestBrokerRestart(t *testing.T) { //nolint:paralleltest // It takes the broker from all other tests.
	v := newVHost(t)
	server, agent := start(t, v.URL(), "server"), start(t, v.URL(), "h1")
	notes := make(chan string, 8)
	server.serve(t, "plugin", nil)
	agent.serve(t, "t", notes)
	var wg sync.WaitGroup
	defer wg.Wait()
	rabbit.Restart(t, func() {
		eventually(t, "the loss was noticed", func() bool { return !agent.Health().Connected })
		wg.Go(func() { agent.wantEcho(t, Target{Topic: "plugin", Timeout: 3 * patience}, "made while down") })
	})
	back := time.Now()
	receive(t, agent.Gaps())
	t.Logf("subscribed again %s after the broker's return", time.Since(back))
	server.fanout(t, "t", "after")
	wantNotes(t, notes, "after")
}

func TestResourceAlarm(t *testing.T) { //nolint:paralleltest // It takes the broker from all other tests.
	agent := start(t, newVHost(t).URL(), "h1")
	agent.serve(t, "t", nil)
	rabbit.Eval(t, "rabbit_alarm:set_alarm({{resource_limit, memory, node()}, []})")
	lift := sync.OnceFunc(func() { rabbit.Eval(t, "rabbit_alarm:clear_alarm({resource_limit, memory, node()})") })
	defer lift()
	eventually(t, "the broker blocked the client", func() bool {
		err := agent.Cast(t.Context(), Target{Topic: "nobody", Timeout: 100 * time.Millisecond}, "note", nil)
		return errors.Is(err, ErrTimeout) && agent.Health().Blocked
	})
	lift()
	agent.wantEcho(t, Target{Topic: "t"}, "after")
	eventually(t, "the block ended", func() bool { return !agent.Health().Blocked })
}

func TestMessagesSentDuringACutArrive(t *testing.T) {
	t.Parallel()
	const quorum = "rabbit_quorum_queue=true&rabbit_transient_quorum_queue=true&rabbit_qos_prefetch_count=2"
	for name, options := range map[string]string{
		"classic": "", "quorum": quorum, "stream": quorum + "&rabbit_stream_fanout=true",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v, proxy := newVHost(t), rabbit.Proxy(t)
			server, agent := start(t, v.URL()+"?"+options, "server"), start(t, v.URL(proxy.Addr)+"?"+options, "h1")
			notes := make(chan string, 8)
			agent.serve(t, "t", notes)
			server.fanout(t, "t", "before")
			wantNotes(t, notes, "before")
			proxy.Cut()
			ch := v.Channel(t)
			eventually(t, "the broker noticed", func() bool {
				q, err := ch.QueueDeclarePassive(agent.cfg.replyQueue(1).name, false, false, false, false, nil)
				return err == nil && q.Consumers == 0
			})
			server.fanout(t, "t", "during")
			proxy.Heal()
			receive(t, agent.Gaps())
			wantNotes(t, notes, "during")
			for i := range 10 { // More than the window, so acknowledgements must be working.
				server.fanout(t, "t", strconv.Itoa(i))
				wantNotes(t, notes, strconv.Itoa(i))
			}
			server.wantEcho(t, Target{Topic: "t", Server: "h1"}, "call")
		})
	}
}

func TestRemovalsAreGaps(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	server, agent := start(t, v.URL(), "server"), start(t, v.URL(), "h1", func(c *Config) { c.auditInterval = time.Second / 4 })
	notes := make(chan string, 8)
	agent.serve(t, "t", notes)
	ch := v.Channel(t)
	recovers := func(what string, err error) {
		t.Helper()
		must(t, err)
		receive(t, agent.Gaps())
		server.fanout(t, "t", what)
		wantNotes(t, notes, what)
		agent.wantEcho(t, Target{Topic: "t", Server: "h1"}, what)
	}
	for _, name := range []string{"t.h1", agent.cfg.fanoutBinding("t", 1).queue.name} {
		_, err := ch.QueueDelete(name, false, false, false)
		recovers(name, err)
	}
	recovers("the fanout exchange", ch.ExchangeDelete("t_fanout", false, false))
	recovers("the control exchange", ch.ExchangeDelete("neutron", false, false))
	_, err := ch.QueueDelete(agent.cfg.replyQueue(1).name, false, false, false)
	recovers("the reply queue", err)
}

func TestExchangeVanishesBetweenDeclareAndBind(t *testing.T) {
	t.Parallel()
	v, proxy := newVHost(t), rabbit.Proxy(t)
	ch := v.Channel(t)
	deleted := make(chan error, 1)
	remove := sync.OnceFunc(func() { deleted <- ch.ExchangeDelete("t_fanout", false, false) })
	proxy.Inspect(func(sent []byte) {
		if bytes.Contains(sent, []byte("t_fanout_")) { // The queue is declared after the exchange.
			remove()
		}
	})
	agent := start(t, v.URL(proxy.Addr), "h1")
	notes := make(chan string, 8)
	agent.serve(t, "t", notes)
	must(t, receive(t, deleted))
	agent.fanout(t, "t", "bound")
	wantNotes(t, notes, "bound")
	if log := agent.logged(); strings.Contains(log, "NOT_FOUND") {
		t.Error("the race was not settled on the spot")
	}
}

// The broker still believes in the stalled connection, and must deliver nothing more to it.
func TestFailoverFromAStalledBroker(t *testing.T) {
	t.Parallel()
	v, first, second := newVHost(t), rabbit.Proxy(t), rabbit.Proxy(t)
	second.Cut()
	server := start(t, v.URL(), "server")
	server.serve(t, "plugin", nil)
	agent := start(t, v.URL(first.Addr, second.Addr), "h1", func(c *Config) { c.StallTimeout = 3 * time.Second })
	notes := make(chan string, 8)
	agent.serve(t, "t", notes)
	queues := len(v.Queues(t))

	first.Stall()
	second.Heal()
	eventually(t, "the agent failed over", func() bool { h := agent.Health(); return h.Connected && h.Broker == second.Addr })
	receive(t, agent.Gaps())
	for i := range 4 {
		agent.wantEcho(t, Target{Topic: "plugin"}, "reply")
		server.wantEcho(t, Target{Topic: "t", Server: "h1"}, "request")
		server.fanout(t, "t", strconv.Itoa(i))
		wantNotes(t, notes, strconv.Itoa(i))
	}
	if got := v.Queues(t); len(got) != queues {
		t.Errorf("queues = %v, want %d as before", got, queues)
	}
}

func TestRestartsLeakNoQueues(t *testing.T) {
	t.Parallel()
	v, proxy := newVHost(t), rabbit.Proxy(t)
	ch := v.Channel(t)
	for range 20 {
		// To the broker, a cut before the stop is a SIGKILL.
		proxy.Heal()
		agent := start(t, v.URL(proxy.Addr), "h1")
		agent.serve(t, "t", nil)
		proxy.Cut()
		agent.stop()
		eventually(t, "the broker noticed", func() bool {
			q, err := ch.QueueDeclarePassive(agent.cfg.replyQueue(1).name, false, false, false, false, nil)
			return err == nil && q.Consumers == 0
		})
	}
	if got := v.Queues(t); len(got) != 4 {
		t.Errorf("after the kills, queues = %v, want 4", got)
	}
	agent := start(t, v.URL(), "h1")
	agent.serve(t, "t", nil)
	agent.stop()
	if got := v.Queues(t); !slices.Equal(got, []string{"t", "t.h1"}) {
		t.Errorf("after a clean stop, queues = %v", got)
	}
}

func TestTwinsDoNotShareQueues(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	server := start(t, v.URL(), "server")
	server.serve(t, "plugin", nil)
	twins := map[*node]chan string{}
	for range 3 {
		twins[start(t, v.URL(), "h1")] = make(chan string, 8)
	}
	for twin, notes := range twins {
		twin.serve(t, "t", notes)
	}
	server.fanout(t, "t", "all")
	for twin, notes := range twins {
		wantNotes(t, notes, "all")
		twin.wantEcho(t, Target{Topic: "plugin"}, "mine")
	}
}

func TestListenBeforeRun(t *testing.T) {
	t.Parallel()
	cfg := DefaultConfig()
	cfg.URL = newVHost(t).URL()
	c, err := New(cfg, zerolog.Nop())
	must(t, err)
	l, err := c.Listen("t", "h1")
	must(t, err)
	if isClosed(l.Bound()) {
		t.Error("bound with no connection")
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- c.Run(ctx) }()
	receive(t, l.Bound())
	cancel()
	must(t, receive(t, done))
	if len(c.Gaps()) != 0 {
		t.Error("the first connection counted as a gap")
	}
}

func TestARefusedListenerSparesTheOthers(t *testing.T) {
	t.Parallel()
	agent := start(t, newVHost(t).URL(), "h1")
	_, err := agent.Listen("amq.reserved", "h1")
	must(t, err)
	agent.serve(t, "t", nil)
	agent.wantEcho(t, Target{Topic: "t"}, "works")
	if h := agent.Health(); !h.Connected || h.Gaps != 0 || !strings.Contains(fmt.Sprint(h.Err), "amq.reserved") {
		t.Errorf("health = %+v", h)
	}
}

// Each row declares by hand what the latest oslo.messaging would. The broker refuses any that differs from ours.
func TestDeclarationsMatchNewerOsloMessaging(t *testing.T) {
	t.Parallel()
	const options = "?rabbit_quorum_queue=true&rabbit_transient_quorum_queue=true&rabbit_quorum_delivery_limit=3" +
		"&use_queue_manager=true&processname=agent&rabbit_transient_queues_ttl=600&rabbit_qos_prefetch_count=1"
	quorum := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 3}
	transient := amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 3, "x-expires": 600000}
	for name, tt := range map[string]struct {
		options, fanout string
		args            amqp.Table
	}{
		"quorum": {"", "t_fanout_h1:agent:1", transient},
		"stream": {"&rabbit_stream_fanout=true", "t_fanout", amqp.Table{"x-queue-type": "stream", "x-max-age": "600s"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newVHost(t)
			ch := v.Channel(t)
			// One is left from before the deployment changed its options.
			_, err := ch.QueueDeclare("reply_h1:agent:1", false, false, false, false, nil)
			must(t, err)
			agent := start(t, v.URL()+options+tt.options, "h1")
			agent.serve(t, "t", nil)
			agent.stop() // Under the queue manager, queues stay for the next run.

			want := []string{"reply_h1:agent:1", "t", "t.h1", tt.fanout}
			if got := v.Queues(t); !slices.Equal(got, want) {
				t.Fatalf("queues = %v, want %v", got, want)
			}
			for i, args := range []amqp.Table{transient, quorum, quorum, tt.args} {
				_, err := ch.QueueDeclare(want[i], true, false, false, false, args)
				must(t, err)
			}
			must(t, ch.ExchangeDeclare("neutron", "topic", true, false, false, false, nil))
			must(t, ch.ExchangeDeclare("t_fanout", "fanout", true, true, false, false, nil))
		})
	}
}

func TestWhatOthersDeclaredDifferentlyIsUsed(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	server := start(t, v.URL()+"?amqp_durable_queues=true", "server")
	server.serve(t, "t", nil)
	agent := start(t, v.URL(), "h1")
	agent.serve(t, "t", nil)
	server.wantEcho(t, Target{Topic: "t", Server: "h1"}, "works")
	if !strings.Contains(agent.logged(), "inequivalent arg 'durable'") {
		t.Error("the difference was not logged")
	}
}

func TestAnInterruptedMethodRunsAgain(t *testing.T) {
	t.Parallel()
	v, proxy := newVHost(t), rabbit.Proxy(t)
	agent := start(t, v.URL(proxy.Addr), "h1")
	notes := make(chan string, 8)
	agent.listen(t, "t", Endpoint{Methods: map[string]Method{"note": Handle(func(ctx context.Context, a note) error {
		notes <- a.Text
		<-ctx.Done()
		return ctx.Err()
	})}})
	must(t, start(t, v.URL(), "server").Cast(t.Context(), Target{Topic: "t", Server: "h1"}, "note", note{"once"}))
	wantNotes(t, notes, "once")
	proxy.Cut()
	proxy.Heal()
	wantNotes(t, notes, "once")
}

// Heartbeats and probes each keep an idle connection talking, and each notices a stall without the other.
func TestIdleThenStalled(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*Config){
		"heartbeats": func(c *Config) { c.Heartbeat, c.StallTimeout = 2*time.Second, time.Hour },
		"probes":     func(c *Config) { c.Heartbeat, c.StallTimeout = time.Hour, 2*time.Second },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v, proxy := newVHost(t), rabbit.Proxy(t)
			agent := start(t, v.URL(proxy.Addr), "h1", edit)
			agent.serve(t, "t", nil)
			sent := make(chan struct{}, 1)
			proxy.Inspect(func([]byte) { signal(sent) })
			receive(t, sent)
			proxy.Stall()
			eventually(t, "the stall was noticed", func() bool { h := agent.Health(); return !h.Connected && h.Err != nil })
		})
	}
}

// BenchmarkReconnect times from a cut until all the topics of an agent are bound again.
func BenchmarkReconnect(b *testing.B) {
	for name, options := range map[string]string{
		"classic": "", "quorum": "?rabbit_quorum_queue=true&rabbit_transient_quorum_queue=true",
	} {
		b.Run(name, func(b *testing.B) {
			v, proxy := newVHost(b), rabbit.Proxy(b)
			agent := start(b, v.URL(proxy.Addr)+options, "h1")
			for i := range 13 {
				agent.serve(b, strconv.Itoa(i), nil)
			}
			for b.Loop() {
				proxy.Cut()
				proxy.Heal()
				receive(b, agent.Gaps())
			}
		})
	}
}

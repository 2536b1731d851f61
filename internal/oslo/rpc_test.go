//go:build neutron

package oslo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ovsagentd/ovsagentd/internal/oslo/rabbittest"
)

func TestConcurrentCallsGetTheirOwnReplies(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	client := start(t, v.URL(), "h1")
	var wg sync.WaitGroup
	for i := range 50 {
		wg.Go(func() { client.wantEcho(t, Target{Topic: "t"}, strconv.Itoa(i)) })
	}
	// The calls wait for the server to appear.
	eventually(t, "the client connected", func() bool { return client.Health().Connected })
	start(t, v.URL(), "server").serve(t, "t", nil)
	wg.Wait()
	if h := client.Health(); h.Gaps != 0 || h.Broker != rabbit.Addr || h.Err != nil {
		t.Errorf("health = %+v", h)
	}
}

func TestAnUnansweredCallIsAnError(t *testing.T) {
	t.Parallel()
	v, proxy := newVHost(t), rabbit.Proxy(t)
	entered := make(chan struct{}, 8)
	start(t, v.URL(), "server").listen(t, "t", Endpoint{Methods: map[string]Method{
		"hang": Handle(func(ctx context.Context, _ struct{}) error { signal(entered); <-ctx.Done(); return nil }),
	}})
	client := start(t, v.URL(proxy.Addr), "h1")
	result := make(chan error)
	go func() { result <- client.Call(t.Context(), Target{Topic: "t"}, "hang", nil, nil) }()
	receive(t, entered)
	wantTimeout := func(topic string) {
		t.Helper()
		err := client.Call(t.Context(), Target{Topic: topic, Timeout: 100 * time.Millisecond}, "hang", nil, nil)
		if !errors.Is(err, ErrTimeout) {
			t.Errorf("call on %s: %v, want a timeout", topic, err)
		}
	}
	wantTimeout("t")
	wantTimeout("nobody")
	proxy.Cut()
	if err := receive(t, result); !errors.Is(err, ErrDisconnected) {
		t.Errorf("call under way: %v, want ErrDisconnected", err)
	}
	wantTimeout("t")
	client.stop()
	if err := client.Call(t.Context(), Target{Topic: "t"}, "hang", nil, nil); !errors.Is(err, ErrClosed) {
		t.Errorf("call after Run: %v, want ErrClosed", err)
	}
}

func TestAMethodCanCall(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	server, agent := start(t, v.URL(), "server"), start(t, v.URL(), "h1")
	server.serve(t, "t", nil)
	agent.listen(t, "relay", Endpoint{Methods: map[string]Method{
		"echo": func(ctx context.Context, args json.RawMessage) (any, error) {
			var result note
			err := agent.Call(ctx, Target{Topic: "t"}, "echo", args, &result)
			return result, err
		},
	}})
	server.wantEcho(t, Target{Topic: "relay", Server: "h1"}, "there and back")
}

// The broker orders nothing between queues, so each cast is confirmed before the next, as oslo.messaging's are.
func TestABacklogKeepsItsOrderAcrossListeners(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	server, agent := start(t, v.URL(), "server"), start(t, v.URL(), "h1")
	notes := make(chan string)
	topics := []string{"a", "b", "c"}
	for _, topic := range topics {
		agent.serve(t, topic, notes)
	}
	var texts []string
	for i := range 300 {
		texts = append(texts, strconv.Itoa(i))
		server.fanout(t, topics[i%7%3], texts[i])
	}
	wantNotes(t, notes, texts...)
}

func TestBadMessagesAndRepeatsAreSkipped(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	// With a window of one, a message left unacknowledged would stop all the rest.
	agent := start(t, v.URL()+"?rabbit_qos_prefetch_count=1", "h1", func(c *Config) { c.MaxMessageBytes = 4096 })
	notes := make(chan string, 8)
	agent.serve(t, "t", notes)
	good := func(id, text string) []byte {
		body, err := encodeEnvelope(request{Method: "note", Args: fmt.Appendf(nil, `{"text":%q}`, text), UniqueID: id})
		must(t, err)
		return body
	}
	huge := good("huge", strings.Repeat("x", 5000))
	bad := []amqp.Publishing{
		{},
		{Body: []byte("\xff\x00")},
		{Body: []byte(`{"oslo.version": "2.0", "oslo.message": "{\"_context_auth_token\": \"` + rabbittest.Password + `"}`)},
		{Body: []byte(`{"oslo.version": "2.0", "oslo.message": "{}"}`)},
		{Body: huge},
		{Body: compress(huge), Headers: amqp.Table{"compression": zlibType}},
		{Body: good("plain", "not zlib"), Headers: amqp.Table{"compression": zlibType}},
	}
	ch := v.Channel(t)
	for _, p := range slices.Concat(bad, []amqp.Publishing{
		{Body: []byte(`{"method": "note", "args": {"text": 7}}`)},
		{Body: good("1", "first")}, {Body: good("1", "repeat")}, {Body: good("2", "second")},
	}) {
		must(t, ch.Publish("t_fanout", "", false, false, p))
	}
	wantNotes(t, notes, "first", "second")
	if h := agent.Health(); h.Skipped != uint64(len(bad)) || h.Gaps != 0 {
		t.Errorf("health = %+v, want %d skipped and no gap", h, len(bad))
	}
}

func TestClosingAListenerRemovesItsQueue(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	agent := start(t, v.URL(), "h1")
	notes := make(chan string, 8)
	l := agent.serve(t, "t", notes)
	if _, err := agent.Listen("t", "h1"); err == nil {
		t.Error("a second listener on the topic was accepted")
	}
	want := []string{agent.cfg.replyQueue(1).name, "t", "t.h1"}
	l.Close()
	eventually(t, "the fanout queue went", func() bool { return slices.Equal(v.Queues(t), want) })
	agent.fanout(t, "t", "unheard")
	agent.serve(t, "t", notes)
	agent.fanout(t, "t", "heard")
	wantNotes(t, notes, "heard")
}

func TestReplyQueueOutlivesAnUnansweredCall(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	asked := make(chan struct{})
	start(t, v.URL(), "server").listen(t, "t", Endpoint{Methods: map[string]Method{
		"stall": func(ctx context.Context, _ json.RawMessage) (any, error) {
			close(asked)
			<-ctx.Done()
			return nil, ctx.Err()
		},
	}})
	agent := start(t, v.URL(), "h1")
	result := make(chan error)
	go func() { result <- agent.Call(t.Context(), Target{Topic: "t"}, "stall", nil, nil) }()
	receive(t, asked)
	agent.stop()
	if err := receive(t, result); err == nil {
		t.Error("the call succeeded")
	}
	if queues, want := v.Queues(t), agent.cfg.replyQueue(1).name; !slices.Contains(queues, want) {
		t.Errorf("the queues are %q, want %s among them", queues, want)
	}
}

func TestLogin(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	start(t, v.URL(), "server").serve(t, "t", nil)
	_, port, _ := net.SplitHostPort(rabbit.TLSAddr)
	secure, misnamed := v.URL(rabbit.TLSAddr)+"?ssl=true", v.URL("localhost:"+port)+"?ssl=true"
	ca := "&ssl_ca_file=" + rabbit.CAFile
	for name, tt := range map[string]struct{ url, obstacle string }{
		"PLAIN":            {url: v.URL() + "?rabbit_login_method=PLAIN"},
		"TLS":              {url: secure + ca},
		"TLS unverified":   {url: misnamed},
		"TLS for any name": {url: misnamed + ca + "&ssl_enforce_hostname_verification=false"},
		"EXTERNAL": {url: "rabbit://" + rabbit.TLSAddr + "/" + v.Name + "?ssl=true&rabbit_login_method=EXTERNAL" + ca +
			"&ssl_cert_file=" + rabbit.CertFile + "&ssl_key_file=" + rabbit.KeyFile},
		"wrong name":     {misnamed + ca, "ssl_enforce_hostname_verification"},
		"wrong CA":       {secure + "&ssl_ca_file=" + rabbit.CertFile, "unknown authority"},
		"wrong password": {strings.Replace(v.URL(), "@", "x@", 1), "check transport_url"},
		"wrong vhost":    {v.URL() + "x", "check transport_url"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := start(t, tt.url, name)
			if tt.obstacle == "" {
				client.wantEcho(t, Target{Topic: "t"}, name)
				return
			}
			eventually(t, "the log named the obstacle", func() bool { return strings.Contains(client.logged(), tt.obstacle) })
			if h := client.Health(); h.Connected || h.Err == nil || strings.Contains(h.Err.Error(), rabbittest.Password) {
				t.Errorf("health = %+v", h)
			}
		})
	}
}

func BenchmarkCall(b *testing.B) {
	v := newVHost(b)
	start(b, v.URL(), "server").serve(b, "t", nil)
	client := start(b, v.URL(), "h1")
	for b.Loop() {
		client.wantEcho(b, Target{Topic: "t"}, "x")
	}
}

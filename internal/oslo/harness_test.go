//go:build neutron

package oslo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/ovsagentd/ovsagentd/internal/oslo/rabbittest"
)

const patience = time.Minute

// rabbit is shared by all tests. It is nil if RabbitMQ is not installed.
var rabbit *rabbittest.Broker //nolint:gochecknoglobals // TestMain has no other way to reach the tests.

func TestMain(m *testing.M) {
	var err error
	rabbit, err = rabbittest.Start(context.Background())
	if err != nil && (!errors.Is(err, rabbittest.ErrNotInstalled) || os.Getenv("CI") == "true") {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		if rabbit != nil {
			rabbit.Close()
		}
		os.Exit(code)
	}))
}

func newVHost(tb testing.TB) rabbittest.VHost {
	tb.Helper()
	if rabbit == nil {
		tb.Skip(rabbittest.ErrNotInstalled)
	}
	return rabbit.VHost(tb)
}

// node is a running client and its log.
type node struct {
	*Client
	stop func()

	mu   sync.Mutex
	text bytes.Buffer
}

func (n *node) Write(p []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.text.Write(p)
}

func (n *node) logged() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.text.String()
}

// start runs a client until the test ends, and then checks that it logged no password.
func start(tb testing.TB, url, host string, edits ...func(*Config)) *node {
	tb.Helper()
	cfg := DefaultConfig()
	cfg.URL, cfg.Hostname = url, host
	for _, edit := range edits {
		edit(&cfg)
	}
	n := &node{}
	var err error
	n.Client, err = New(cfg, zerolog.New(n))
	must(tb, err)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- n.Run(ctx) }()
	n.stop = sync.OnceFunc(func() {
		cancel()
		must(tb, <-done)
	})
	tb.Cleanup(func() {
		n.stop()
		if strings.Contains(n.logged(), rabbittest.Password) {
			tb.Error("the log holds the password")
		}
		if tb.Failed() {
			tb.Logf("log of %s:\n%s", host, n.logged())
		}
	})
	return n
}

type note struct {
	Text string `json:"text"`
}

// serve listens on topic as the node's host. The texts of "note" go to notes, and "echo" returns its arguments.
func (n *node) serve(tb testing.TB, topic string, notes chan<- string) *Listener {
	tb.Helper()
	return n.listen(tb, topic, Endpoint{Version: "1.4", Methods: map[string]Method{
		"note": Handle(func(_ context.Context, a note) error { notes <- a.Text; return nil }),
		"echo": func(_ context.Context, args json.RawMessage) (any, error) { return args, nil },
		"fail": func(context.Context, json.RawMessage) (any, error) {
			return nil, &RemoteError{Class: "ValueError", Module: "builtins", Message: "no such thing"}
		},
	}})
}

func (n *node) listen(tb testing.TB, topic string, endpoints ...Endpoint) *Listener {
	tb.Helper()
	l, err := n.Listen(topic, n.cfg.Hostname, endpoints...)
	must(tb, err)
	ctx, cancel := context.WithTimeout(tb.Context(), patience)
	defer cancel()
	must(tb, l.Wait(ctx))
	return l
}

func (n *node) fanout(tb testing.TB, topic, text string) {
	tb.Helper()
	must(tb, n.Cast(tb.Context(), Target{Topic: topic, Fanout: true}, "note", note{text}))
}

func (n *node) wantEcho(tb testing.TB, to Target, text string) {
	tb.Helper()
	var got note
	if err := n.Call(tb.Context(), to, "echo", note{text}, &got); err != nil || got.Text != text {
		tb.Errorf("echo of %q = %q, %v", text, got.Text, err)
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func receive[T any](tb testing.TB, ch <-chan T) T {
	tb.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(patience):
		tb.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func wantNotes(tb testing.TB, notes <-chan string, texts ...string) {
	tb.Helper()
	for _, want := range texts {
		if got := receive(tb, notes); got != want {
			tb.Fatalf("received %q, want %q", got, want)
		}
	}
}

func eventually(tb testing.TB, what string, holds func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatalf("never saw that %s", what)
		}
	}
}

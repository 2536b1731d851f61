package ask

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const repeat Question[int, string] = "repeat"

// serve returns a connection on which the host h1.example answers repeat.
func serve(t *testing.T) *nats.Conn {
	t.Helper()
	natsServer, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	if err != nil {
		t.Fatal(err)
	}
	natsServer.Start()
	t.Cleanup(natsServer.Shutdown)
	conn, err := nats.Connect("", nats.InProcessServer(natsServer))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	var s Server
	repeat.Answer(&s, func(_ context.Context, n int) (string, error) {
		if n < 0 {
			return "", errors.New("a negative count")
		}
		return strings.Repeat("x", n), nil
	})
	var running sync.WaitGroup
	running.Go(func() {
		if err := s.Run(t.Context(), conn, "h1.example"); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	for conn.NumSubscriptions() == 0 {
		time.Sleep(time.Millisecond)
	}
	return conn
}

func TestAnswersAndRefusals(t *testing.T) {
	conn := serve(t)
	if got, err := repeat.Ask(t.Context(), conn, "h1.example", 3); got != "xxx" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := repeat.Ask(t.Context(), conn, "h2", 3); !errors.Is(err, ErrSilent) || !strings.Contains(err.Error(), "host h2") {
		t.Errorf("an absent host: %v", err)
	}
	_, refused := repeat.Ask(t.Context(), conn, "h1.example", -1)
	_, hugeAnswer := repeat.Ask(t.Context(), conn, "h1.example", 2<<20)
	_, unknown := Question[int, int]("other").Ask(t.Context(), conn, "h1.example", 1)
	_, hugeQuestion := Question[string, int](repeat).Ask(t.Context(), conn, "h1.example", strings.Repeat("x", maxRequest))
	for want, err := range map[string]error{"a negative count": refused, "max_payload": hugeAnswer, "upgrade it": unknown, "the limit is": hugeQuestion} {
		if err == nil || errors.Is(err, ErrSilent) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an answer with %q", err, want)
		}
	}
}

func TestQuestionsOverTheRateAreAskedAgain(t *testing.T) {
	conn := serve(t)
	var r reply
	for asked := 0; !r.Busy; asked++ {
		msg, err := conn.Request(prefix("h1.example")+string(repeat), []byte("1"), Patience)
		if err != nil || asked > 100*burst {
			t.Fatalf("not limited after %d questions: %v", asked, err)
		}
		if err := json.Unmarshal(msg.Data, &r); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := repeat.Ask(t.Context(), conn, "h1.example", 1); got != "x" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestNoAnswerGoesToTheStore(t *testing.T) {
	conn := serve(t)
	const key = "$KV.ovsagentd-status.v1.agent.h1"
	writes, err := conn.SubscribeSync(key)
	if err != nil {
		t.Fatal(err)
	}
	if err := conn.PublishRequest(prefix("h1.example")+string(repeat), key, []byte("1")); err != nil {
		t.Fatal(err)
	}
	if _, err := repeat.Ask(t.Context(), conn, "h1.example", 1); err != nil {
		t.Fatal(err)
	}
	if msg, err := writes.NextMsg(100 * time.Millisecond); err == nil {
		t.Errorf("the host wrote %s", msg.Data)
	}
}

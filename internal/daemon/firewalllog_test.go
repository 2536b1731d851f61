package daemon

import (
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
)

// entries passes each entry of a log on.
type entries chan string

func (e entries) Write(entry []byte) (int, error) {
	e <- string(entry)
	return len(entry), nil
}

func TestAHostThatMayNotPublishRecordsSaysSoOnceAndStops(t *testing.T) {
	permissions := &server.Permissions{Publish: &server.SubjectPermission{Allow: []string{"allowed"}}}
	s, err := server.NewServer(&server.Options{
		DontListen: true, NoSigs: true, Users: []*server.User{{Username: "h1", Password: "test", Permissions: permissions}},
	})
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	defer s.Shutdown()
	s.ReadyForConnections(time.Minute)
	said := make(entries, 10)
	conn, err := nats.Connect("", nats.InProcessServer(s), nats.UserInfo("h1", "test"),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { said <- err.Error() }))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	p := newRecordPublisher(conn, "h1.example", zerolog.New(said))
	for _, err := range []error{p.publish("a", nil), p.publish("b", nil), conn.Publish("other", nil)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, want := range []string{`"ovsagentd.log.v1.h1=example.*"`, `"other"`} {
		if got := <-said; !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	sent := conn.Stats().OutMsgs
	if err := p.publish("a", nil); err != nil || conn.Stats().OutMsgs != sent {
		t.Errorf("the host goes on publishing: %v", err)
	}
}

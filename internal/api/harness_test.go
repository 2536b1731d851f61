package api

import (
	"context"
	"encoding/json"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"go.uber.org/goleak"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is a NATS server, and a client that knows only NATS and JSON.
type site struct {
	t   *testing.T
	url string
	nc  *nats.Conn
}

// newSite starts a server with that max_payload, or with the default if it is zero, and one instance of the service.
func newSite(t *testing.T, maxPayload int32) (*site, *instance) {
	t.Helper()
	ns, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true, MaxPayload: maxPayload,
	})
	check(t, err)
	ns.Start()
	t.Cleanup(ns.WaitForShutdown)
	t.Cleanup(ns.Shutdown)
	if !ns.ReadyForConnections(patience) {
		t.Fatal("the server did not start")
	}
	s := &site{t: t, url: ns.ClientURL()}
	s.nc = s.connect()
	return s, s.startInstance()
}

func (s *site) connect() *nats.Conn {
	nc, err := nats.Connect(s.url)
	check(s.t, err)
	s.t.Cleanup(nc.Close)
	return nc
}

type instance struct {
	nc   *nats.Conn
	stop func()
}

func (s *site) startInstance() *instance {
	nc, ready, done := s.connect(), make(chan struct{}), make(chan error, 1)
	ctx, cancel := context.WithCancel(s.t.Context())
	go func() {
		done <- Serve(ctx, nc, NewStore(natskv.NewPublisher(nc, natskv.PublisherOptions{}), ""), ServiceOptions{Ready: func() { close(ready) }})
	}()
	i := &instance{nc, sync.OnceFunc(func() {
		cancel()
		if <-done != nil {
			s.t.Error("the service failed")
		}
	})}
	s.t.Cleanup(i.stop)
	<-ready
	return i
}

// quoted lets a test write JSON with single quotes.
func quoted(text string) string { return strings.ReplaceAll(text, "'", `"`) }

// send makes a request without waiting, and returns a function that waits for the body of its reply.
func (s *site) send(verb, body string) func() string {
	s.t.Helper()
	sub, err := s.nc.SubscribeSync(s.nc.NewInbox())
	check(s.t, err)
	check(s.t, s.nc.PublishRequest(subjectPrefix+verb, sub.Subject, []byte(quoted(body))))
	return func() string {
		s.t.Helper()
		msg, err := sub.NextMsg(patience)
		check(s.t, err)
		var failure errorReply
		check(s.t, json.Unmarshal(msg.Data, &failure))
		if failure.Error == nil {
			wantFits(s.t, verb+"_request", quoted(body))
			wantFits(s.t, verb+"_reply", string(msg.Data))
			return string(msg.Data)
		}
		wantFits(s.t, "error_reply", string(msg.Data))
		if msg.Header.Get(micro.ErrorCodeHeader) != string(failure.Error.Code) || msg.Header.Get(micro.ErrorHeader) == "" {
			s.t.Errorf("the failure %s has the headers %v", msg.Data, msg.Header)
		}
		return string(msg.Data)
	}
}

// ask makes a request, and requires the texts in its reply. It must succeed unless the first text is an error's code.
func (s *site) ask(verb, body string, texts ...string) string {
	s.t.Helper()
	reply := s.send(verb, body)()
	if strings.HasPrefix(reply, `{"error"`) && (len(texts) == 0 || !strings.HasPrefix(texts[0], "'code'")) {
		s.t.Fatalf("%s %.200s failed: %s", verb, body, reply)
	}
	wantTexts(s.t, reply, texts...)
	return reply
}

func wantTexts(t *testing.T, reply string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(reply, quoted(text)) {
			t.Errorf("no %s in %.2000s", quoted(text), reply)
		}
	}
}

// bringUp plays a host that wires a port once it is stored.
func (s *site) bringUp(host, id string) {
	s.t.Helper()
	tr, err := natskv.New(s.connect(), natskv.Options{Host: host, TunnelIP: netip.MustParseAddr("192.0.2.1")})
	check(s.t, err)
	var running sync.WaitGroup
	running.Go(func() { _ = tr.Run(s.t.Context()) })
	s.t.Cleanup(running.Wait)
	ports := make(chan transport.Record, 8)
	defer tr.Watch(transport.Scope{Kind: transport.PortScope, ID: id}, func(u transport.Update) {
		for _, record := range u.Put {
			ports <- record
		}
	})()
	port, _ := (<-ports).(transport.Port)
	_, err = tr.Report(s.t.Context(), transport.Status{
		Host:  transport.HostStatus{SwitchUp: true, Synced: true},
		Ports: []transport.PortStatus{{ID: id, State: transport.Up, Plugged: true, Revision: port.Revision}},
	})
	check(s.t, err)
}

// awaitWatchers returns once that many requests are waiting for a change of status.
func (s *site) awaitWatchers(count int) {
	s.t.Helper()
	js, err := s.nc.JetStream()
	check(s.t, err)
	for end := time.Now().Add(patience); time.Now().Before(end); time.Sleep(5 * time.Millisecond) {
		if info, err := js.StreamInfo("KV_ovsagentd-status"); err == nil && info.State.Consumers == count {
			return
		}
	}
	s.t.Fatalf("there were never %d watchers", count)
}

package main

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startServer(t *testing.T) string {
	t.Helper()
	s, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true,
	})
	if err != nil {
		t.Fatal(err)
	}
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	return s.ClientURL()
}

// awaitPort returns the port once the host is told of it.
func awaitPort(ctx context.Context, t *testing.T, host transport.Transport, id string) transport.Port {
	t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var port transport.Port
	stop := host.Watch(transport.Scope{Kind: transport.PortScope, ID: id}, func(u transport.Update) {
		if len(u.Put) > 0 {
			port, _ = u.Put[0].(transport.Port)
			cancel()
		}
	})
	<-ctx.Done()
	stop()
	if port.ID != id {
		t.Fatalf("the host never got port %s", id)
	}
	return port
}

func TestDeclaresAPortAndWaitsForIt(t *testing.T) {
	url := startServer(t)
	nc, err := nats.Connect(url)
	if err != nil {
		t.Fatal(err)
	}
	defer nc.Close()
	host, err := natskv.New(nc, natskv.Options{Host: "h1", StateDir: t.TempDir(), Log: zerolog.Nop()})
	if err != nil {
		t.Fatal(err)
	}

	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var out strings.Builder
	done := make(chan error, 1)
	wg.Go(func() { _ = host.Run(ctx) })
	wg.Go(func() { done <- run(ctx, &out, url, "h1") })

	port := awaitPort(ctx, t, host, "vm-1")
	select {
	case err := <-done:
		t.Fatalf("returned before the port was up: %v", err)
	default:
	}
	if _, err := host.Report(ctx, transport.Status{
		Host:  transport.HostStatus{SwitchUp: true, Synced: true, PortsUp: 1},
		Ports: []transport.PortStatus{{ID: port.ID, State: transport.Up, Plugged: true, Revision: port.Revision}},
	}); err != nil {
		t.Fatal(err)
	}
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	if want := "port vm-1 created\nport vm-1 is up on h1\n"; !strings.HasSuffix(out.String(), want) {
		t.Errorf("printed %q, want it to end in %q", out.String(), want)
	}
}

package natskv_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const deadline = 90 * time.Second

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until describe returns want.
func eventually(t testing.TB, want string, describe func() string) {
	t.Helper()
	got := describe()
	for end := time.Now().Add(deadline); got != want; got = describe() {
		if time.Now().After(end) {
			t.Fatalf("got:\n%.2000s\nwant:\n%.2000s", got, want)
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func until(t testing.TB, condition func() bool) {
	t.Helper()
	eventually(t, "true", func() string { return fmt.Sprint(condition()) })
}

// node is a NATS server that can be restarted on the same port and store.
type node struct {
	t    testing.TB
	opts *server.Options
	*server.Server
}

func startNode(t testing.TB, opts *server.Options) *node {
	t.Helper()
	opts.Host, opts.Port, opts.NoSigs, opts.NoLog = "127.0.0.1", server.RANDOM_PORT, true, true
	opts.JetStream, opts.StoreDir = true, t.TempDir()
	n := &node{t: t, opts: opts}
	n.start()
	t.Cleanup(n.stop)
	return n
}

func (n *node) start() {
	n.Server = must(server.NewServer(n.opts.Clone()))
	n.Start()
	if !n.ReadyForConnections(deadline) {
		n.t.Fatal("the NATS server did not start")
	}
	n.opts.Port = n.Addr().(*net.TCPAddr).Port
}

func (n *node) stop() {
	n.Shutdown()
	n.WaitForShutdown()
}

func connect(t testing.TB, urls ...string) *nats.Conn {
	t.Helper()
	nc := must(natsembed.Connect(natsembed.Options{URLs: urls, KeepTrying: true}))
	t.Cleanup(nc.Close)
	until(t, nc.IsConnected)
	return nc
}

// cloud is a server with a control plane.
type cloud struct {
	t    testing.TB
	node *node
	url  string
	nc   *nats.Conn
	js   jetstream.JetStream
	*natskv.Publisher
}

func newCloud(t testing.TB) *cloud {
	n := startNode(t, &server.Options{})
	c := cloudAt(t, n.ClientURL(), 0)
	c.node = n
	return c
}

func cloudAt(t testing.TB, url string, replicas int) *cloud {
	nc := connect(t, url)
	return &cloud{
		t: t, url: url, nc: nc, js: must(jetstream.New(nc)),
		Publisher: natskv.NewPublisher(nc, natskv.PublisherOptions{Replicas: replicas}),
	}
}

// parse reads resources from JSON that is written with single quotes.
func parse(text string) natskv.Resources {
	var r natskv.Resources
	dec := json.NewDecoder(strings.NewReader(strings.ReplaceAll(text, "'", `"`)))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&r); err != nil {
		panic(err)
	}
	return r
}

func (c *cloud) apply(text string) string {
	c.t.Helper()
	return c.applyAll(parse(text))
}

func (c *cloud) applyAll(r natskv.Resources) string {
	c.t.Helper()
	changes, err := c.Apply(c.t.Context(), r, natskv.ApplyOptions{})
	check(c.t, err)
	return describeChanges(changes)
}

func describeChanges(changes []natskv.Change) string {
	var lines []string
	for _, ch := range changes {
		lines = append(lines, ch.ID+" "+string(ch.Action))
	}
	return strings.Join(lines, ", ")
}

func (c *cloud) remove(kind natskv.Kind, id string) {
	c.t.Helper()
	_, err := c.Delete(c.t.Context(), []natskv.Ref{{Kind: kind, ID: id}}, natskv.DeleteOptions{})
	check(c.t, err)
}

func (c *cloud) kv() jetstream.KeyValue { return must(c.js.KeyValue(c.t.Context(), "ovsagentd")) }

func (c *cloud) stream() jetstream.Stream { return must(c.js.Stream(c.t.Context(), "KV_ovsagentd")) }

func (c *cloud) lastSeq() uint64 { return c.stream().CachedInfo().State.LastSeq }

// dump returns every live key but the marker, as the stock key-value client sees it.
func (c *cloud) dump() map[string]string {
	w := must(c.kv().Watch(c.t.Context(), "v1.>", jetstream.IgnoreDeletes()))
	all := map[string]string{}
	for e := range w.Updates() {
		if e == nil {
			break
		}
		all[e.Key()] = string(e.Value())
	}
	check(c.t, w.Stop())
	return all
}

// base has two ports on h1 and one on h2.example.org.
const base = `{
	'networks': [{'id': 'blue', 'type': 'vxlan', 'segmentation_id': 1001}],
	'security_groups': [{'id': 'web', 'rules': [{'direction': 'egress'}, {'direction': 'ingress', 'remote_group': 'web'}]}],
	'ports': [
		{'id': 'a', 'network': 'blue', 'host': 'h1', 'mac': 'fa:16:3e:00:00:01', 'ips': ['10.0.0.1'], 'security_groups': ['web']},
		{'id': 'b', 'network': 'blue', 'host': 'h1', 'mac': 'fa:16:3e:00:00:02', 'ips': ['10.0.0.2'], 'security_groups': ['web']},
		{'id': 'c', 'network': 'blue', 'host': 'h2.example.org', 'mac': 'fa:16:3e:00:00:03', 'ips': ['10.0.0.3'], 'security_groups': ['web']}]}`

// manyPorts returns ports p<from> and up, on network blue and in group web.
func manyPorts(from, count int, host string) natskv.Resources {
	var r natskv.Resources
	for i := from; i < from+count; i++ {
		r.Ports = append(r.Ports, natskv.Port{
			ID: fmt.Sprint("p", i), Network: "blue", Host: host, SecurityGroups: []string{"web"},
			MAC: transport.MAC{2, 0, 0, 0, byte(i >> 8), byte(i)}, IPs: []netip.Addr{netip.AddrFrom4([4]byte{10, 1, byte(i >> 8), byte(i)})},
		})
	}
	return r
}

// host is a running Transport.
type host struct {
	t  testing.TB
	nc *nats.Conn
	*natskv.Transport
	ctx  context.Context
	wg   sync.WaitGroup
	stop func()
}

func (c *cloud) host(name, tunnelIP string) *host {
	return startHost(c.t, c.url, natskv.Options{Host: name, TunnelIP: netip.MustParseAddr(tunnelIP)})
}

func startHost(t testing.TB, url string, opts natskv.Options) *host {
	if os.Getenv("NATSKV_LOG") != "" {
		opts.Log = zerolog.New(zerolog.NewTestWriter(t)).With().Str("host", opts.Host).Logger()
	}
	ctx, cancel := context.WithCancel(context.Background())
	h := &host{t: t, nc: connect(t, url), ctx: ctx}
	h.Transport = must(natskv.New(h.nc, opts))
	h.wg.Go(func() { _ = h.Run(ctx) })
	h.stop = func() {
		cancel()
		h.wg.Wait()
	}
	t.Cleanup(h.stop)
	return h
}

func (h *host) waitFresh() {
	h.t.Helper()
	eventually(h.t, "", func() string { return h.Health().Reason })
}

func (h *host) waitStale(reason string) {
	h.t.Helper()
	until(h.t, func() bool { health := h.Health(); return !health.Fresh && strings.Contains(health.Reason, reason) })
}

func (h *host) report(ports ...transport.PortStatus) {
	h.t.Helper()
	_, err := h.Report(h.ctx, transport.Status{Host: transport.HostStatus{SwitchUp: true, Synced: true}, Ports: ports})
	check(h.t, err)
}

// watched is a scope as the agent would hold it.
type watched struct {
	t       testing.TB
	stop    func()
	mu      sync.Mutex
	records map[string]transport.Record // Nil while unknown.
	removed int
}

func (h *host) watch(kind transport.ScopeKind, id string) *watched {
	w := &watched{t: h.t}
	w.stop = h.Watch(transport.Scope{Kind: kind, ID: id}, w.deliver)
	return w
}

func (w *watched) deliver(u transport.Update) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if u.Snapshot {
		w.removed += len(w.records)
		w.records = map[string]transport.Record{}
	}
	for _, k := range u.Delete {
		w.removed++
		delete(w.records, k)
	}
	for _, r := range u.Put {
		w.records[r.Key()] = r
	}
}

// String lists the keys, with each endpoint's peer.
func (w *watched) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.records == nil {
		return "unknown"
	}
	keys := slices.Sorted(maps.Keys(w.records))
	for i, k := range keys {
		if e, ok := w.records[k].(transport.Endpoint); ok {
			keys[i] += "@" + e.Peer.String()
		}
	}
	return strings.Join(keys, " ")
}

func (w *watched) want(keys string) *watched {
	w.t.Helper()
	eventually(w.t, keys, w.String)
	return w
}

func (w *watched) count() (held, removed int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.records), w.removed
}

func (w *watched) wantCount(n int) {
	w.t.Helper()
	eventually(w.t, fmt.Sprint(n), func() string { held, _ := w.count(); return fmt.Sprint(held) })
}

func (w *watched) wantNothingRemoved() {
	w.t.Helper()
	if _, removed := w.count(); removed > 0 {
		w.t.Fatalf("%d records were removed", removed)
	}
}

// await returns the scope's single record once it meets the condition.
func await[R transport.Record](w *watched, condition func(R) bool) R {
	w.t.Helper()
	var found R
	until(w.t, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, r := range w.records {
			found = r.(R)
			return condition(found)
		}
		return false
	})
	return found
}

func single[R transport.Record](w *watched) R {
	w.t.Helper()
	return await(w, func(R) bool { return true })
}

// proxy stands between clients and a server on loopback.
type proxy struct {
	url string
	mu  sync.Mutex
	// silent makes it swallow all bytes and keep connections open, as a partition does.
	silent bool
	// onSend sees what clients send before it is passed on. If it returns false, the connection is cut.
	onSend func([]byte) bool
	conns  []net.Conn
}

func startProxy(t testing.TB, to net.Addr) *proxy {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	p := &proxy{url: "nats://" + l.Addr().String()}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", to.String())
			if err != nil {
				_ = client.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, client, upstream)
			p.mu.Unlock()
			wg.Go(func() { p.pipe(upstream, client, true) })
			wg.Go(func() { p.pipe(client, upstream, false) })
		}
	})
	t.Cleanup(func() {
		_ = l.Close()
		p.heal()
		wg.Wait()
	})
	return p
}

func (p *proxy) pipe(to io.WriteCloser, from io.Reader, sending bool) {
	defer func() { _ = to.Close() }()
	buf := make([]byte, 4096)
	for {
		n, err := from.Read(buf)
		p.mu.Lock()
		silent, onSend := p.silent, p.onSend
		p.mu.Unlock()
		if err != nil || sending && onSend != nil && !onSend(buf[:n]) {
			return
		}
		if !silent {
			_, _ = to.Write(buf[:n])
		}
	}
}

func (p *proxy) partition() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silent = true
}

// heal ends the partition, and the connections that lost bytes in it.
func (p *proxy) heal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.conns {
		_ = c.Close()
	}
	p.silent, p.conns = false, nil
}

func (p *proxy) intercept(onSend func([]byte) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.onSend = onSend
}

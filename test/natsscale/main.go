// Command natsscale measures many real transport clients, without switches, against a three-node NATS cluster.
//
// It starts the servers as child processes on loopback, stores the cloud, starts the hosts three times, and prints how long an
// apply takes to reach its host, what each host receives, and how long all take to catch up after losing their
// connections at once.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/natsembed"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// shape is the size of the cloud. Each network has a security group that names itself, and its ports are spread over
// neighbouring hosts.
type shape struct {
	hosts, ports, portsPerNetwork, hostsPerNetwork, samples int
}

func main() {
	var s shape
	flag.IntVar(&s.hosts, "hosts", 1000, "transport clients")
	flag.IntVar(&s.ports, "ports", 100_000, "ports in the store")
	flag.IntVar(&s.portsPerNetwork, "ports-per-network", 100, "ports of each network and security group")
	flag.IntVar(&s.hostsPerNetwork, "hosts-per-network", 10, "hosts that share each network")
	flag.IntVar(&s.samples, "samples", 200, "applies to time")
	timeout := flag.Duration("timeout", 20*time.Minute, "limit of the whole run")
	serve := flag.String("serve", "", "run one server with this configuration file (used internally)")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *serve != "" {
		err = runServer(ctx, *serve)
	} else {
		limited, cancel := context.WithTimeout(ctx, *timeout)
		err = run(limited, s)
		cancel()
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "natsscale:", err)
		os.Exit(1)
	}
}

func (s shape) hostOf(port int) int {
	network := port / s.portsPerNetwork
	return (network*s.hostsPerNetwork + port%s.hostsPerNetwork) % s.hosts
}

func hostName(i int) string { return fmt.Sprint("h", i) }

func address(first byte, i int) netip.Addr {
	return netip.AddrFrom4([4]byte{first, byte(i >> 16 & 0xff), byte(i >> 8 & 0xff), byte(i & 0xff)})
}

func (s shape) port(i int, up bool) natskv.Port {
	tenant, ip := fmt.Sprint("n", i/s.portsPerNetwork), address(10, i+1)
	return natskv.Port{
		ID: fmt.Sprint("p", i), Network: tenant, SecurityGroups: []string{tenant}, Host: hostName(s.hostOf(i)),
		MAC: transport.MAC(append([]byte{2, 0}, ip.AsSlice()...)), IPs: []netip.Addr{ip}, AdminUp: &up,
	}
}

func (s shape) resources() natskv.Resources {
	var r natskv.Resources
	for i := range s.ports {
		p := s.port(i, true)
		if r.Ports = append(r.Ports, p); i%s.portsPerNetwork == 0 {
			r.Networks = append(r.Networks, natskv.Network{ID: p.Network, Type: transport.VXLAN, SegmentationID: int64(i + 1)})
			r.SecurityGroups = append(r.SecurityGroups, natskv.SecurityGroup{ID: p.Network, Rules: []natskv.Rule{
				{Direction: transport.Egress}, {Direction: transport.Ingress, RemoteGroup: p.Network},
			}})
		}
	}
	return r
}

// trial is one run.
type trial struct {
	shape
	cluster *cluster
	nc      *nats.Conn
	pub     *natskv.Publisher
	clients []*host
	// stop ends the hosts, and running waits for them.
	stop    context.CancelFunc
	running sync.WaitGroup
}

func run(ctx context.Context, s shape) (err error) {
	if min(s.hosts, s.ports, s.portsPerNetwork, s.hostsPerNetwork, s.samples) < 1 || s.ports >= 1<<24-1 {
		return errors.New("every size must be at least 1, and there must be under 16 million ports")
	}
	c, err := startCluster(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.stop()) }()
	nc, err := natsembed.Connect(natsembed.Options{URLs: c.urls, KeepTrying: true})
	if err != nil {
		return err
	}
	defer nc.Close()
	t := &trial{shape: s, cluster: c, nc: nc, pub: natskv.NewPublisher(nc, natskv.PublisherOptions{Replicas: len(c.urls)})}
	row("cloud", "%d hosts, %d ports, %d ports on %d hosts to a network; %d CPUs",
		s.hosts, s.ports, s.portsPerNetwork, s.hostsPerNetwork, runtime.NumCPU())

	if err := t.store(ctx); err != nil {
		return err
	}
	defer t.stopHosts()
	for _, start := range []struct{ how, files string }{{"first start", "lost"}, {"restart without files", "kept"}, {"restart", "kept"}} {
		t.stopHosts()
		if err := t.startHosts(ctx, start.how, filepath.Join(c.dir, start.files)); err != nil {
			return err
		}
	}
	if err := t.timeApplies(ctx); err != nil {
		return err
	}
	consumers, err := countConsumers(ctx, nc)
	if err != nil {
		return err
	}
	row("consumers", "%d, %.1f a host", consumers, float64(consumers)/float64(s.hosts))
	return t.reconnectAll(ctx)
}

func row(name, format string, args ...any) {
	fmt.Printf("%-38s %s\n", name, fmt.Sprintf(format, args...))
}

func spread(d []time.Duration) string {
	slices.Sort(d)
	at := func(percent int) time.Duration { return d[(len(d)-1)*percent/100].Round(10 * time.Microsecond) }
	return fmt.Sprintf("median %s, p99 %s, max %s, n=%d", at(50), at(99), at(100), len(d))
}

func (t *trial) store(ctx context.Context) error {
	if err := t.pub.Init(ctx); err != nil {
		return err
	}
	r, start := t.resources(), time.Now()
	if _, err := t.pub.Apply(ctx, r, natskv.ApplyOptions{}); err != nil {
		return err
	}
	took := time.Since(start)
	row("first apply", "%s, %.0f ports a second", took.Round(time.Millisecond), float64(t.ports)/took.Seconds())
	return nil
}

func memoryInUse() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}

// received returns the bytes that the average host has read from its socket.
func (t *trial) received() float64 {
	var sum int64
	for _, h := range t.clients {
		sum += h.link.received.Load()
	}
	return float64(sum) / float64(t.hosts)
}

func (t *trial) stopHosts() {
	if t.stop != nil {
		t.stop()
	}
	t.running.Wait()
	t.clients = nil
}

// startHosts starts all hosts at once, once the consumers of their last run have gone.
func (t *trial) startHosts(ctx context.Context, how, dir string) error {
	err := until(ctx, func() bool {
		consumers, err := countConsumers(ctx, t.nc)
		return err == nil && consumers == 0
	})
	if err != nil {
		return err
	}
	ctx, t.stop = context.WithCancel(ctx)
	own := make([]int, t.hosts)
	for i := range t.ports {
		own[t.hostOf(i)]++
	}
	memory, start := memoryInUse(), time.Now()
	serversBefore, hostsBefore := t.cluster.cpu()
	t.clients = make([]*host, t.hosts)
	var starting errgroup.Group
	starting.SetLimit(runtime.NumCPU())
	for i := range t.hosts {
		starting.Go(func() (err error) {
			t.clients[i], err = startHost(ctx, &t.running, i, t.cluster.urls, filepath.Join(dir, hostName(i)))
			return err
		})
	}
	if err := starting.Wait(); err != nil {
		return err
	}
	for _, h := range t.clients {
		h.link.restore()
	}
	for i, h := range t.clients {
		if err := until(ctx, func() bool { return h.complete(own[i]) }); err != nil {
			return fmt.Errorf("host %d did not get its ports (%s): %w", i, h.Health().Reason, err)
		}
	}
	servers, hosts := t.cluster.cpu()
	row(how+": all in sync", "%s; CPU time of the servers %s, of the hosts %s",
		time.Since(start).Round(time.Millisecond), servers-serversBefore, hosts-hostsBefore)
	row("received by a host to get in sync", "%.0f KiB", t.received()/1024)
	row("memory of a host", "%.0f KiB", (memoryInUse()-memory)/float64(t.hosts)/1024)
	for _, h := range t.clients {
		if err := h.reportPorts(ctx); err != nil {
			return err
		}
	}
	return nil
}

// toggle changes a port, and returns a channel that tells when its host has the change.
func (t *trial) toggle(port int) (natskv.Port, <-chan time.Time) {
	up, arrived := t.clients[t.hostOf(port)].expectToggle(fmt.Sprint("p", port))
	return t.port(port, up), arrived
}

func (t *trial) timeApplies(ctx context.Context) error {
	const stride = 7919 // A prime, so that samples land on different hosts.
	var took []time.Duration
	before := t.received()
	for i := range t.samples {
		port, arrived := t.toggle(i * stride % t.ports)
		start := time.Now()
		if _, err := t.pub.Apply(ctx, natskv.Resources{Ports: []natskv.Port{port}}, natskv.ApplyOptions{}); err != nil {
			return err
		}
		select {
		case at := <-arrived:
			took = append(took, at.Sub(start))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	row("apply to the host's delivery", "%s", spread(took))
	row("received by a host meanwhile", "%.1f KiB", (t.received()-before)/1024)
	return nil
}

// reconnectAll cuts every host off, changes one port on each, and lets all back at once.
func (t *trial) reconnectAll(ctx context.Context) error {
	for _, h := range t.clients {
		h.link.cut()
	}
	var r natskv.Resources
	arrivals := map[int]<-chan time.Time{}
	for i := range t.ports {
		if h := t.hostOf(i); arrivals[h] == nil {
			port, arrived := t.toggle(i)
			r.Ports, arrivals[h] = append(r.Ports, port), arrived
		}
	}
	if _, err := t.pub.Apply(ctx, r, natskv.ApplyOptions{}); err != nil {
		return err
	}
	start := time.Now()
	for _, h := range t.clients {
		h.link.restore()
	}
	var took []time.Duration
	for _, arrived := range arrivals {
		select {
		case at := <-arrived:
			took = append(took, at.Sub(start))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	row("all reconnect: missed change lands", "%s", spread(took))
	for _, h := range t.clients {
		if err := until(ctx, func() bool { return h.Health().Fresh }); err != nil {
			return err
		}
	}
	row("all reconnect: every host fresh", "%s", time.Since(start).Round(time.Millisecond))
	return nil
}

func until(ctx context.Context, condition func() bool) error {
	for !condition() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

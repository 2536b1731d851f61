package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const attachClients = 8

// attacher makes ports that do not exist yet.
type attacher interface {
	// firstFrames records the time from a request to the new port's first frame at the receiver.
	firstFrames(t *step, present int, receiver *lab.VM)
	// burst returns a function that makes the nth of count ports and waits until it is installed, and one that removes all.
	burst(t *step, count int) (one func(t *step, n int), removeAll func())
}

// attaches measures new ports beside more and more others. The burst is at the first size.
func attaches(t *step, s subject) {
	sizes := slices.Sorted(slices.Values(t.attachSizes))
	if len(sizes) == 0 {
		return
	}
	declared := numbered(0, max(t.declared, slices.Max(sizes)))
	var (
		b *bed
		a attacher
	)
	if s == ovn {
		b = startOVN(t, declared)
		labtest.Get(b.host.Exec("ovn-appctl", "-t", "ovn-northd", "resume"))(t)
		a = &ovnAttacher{bed: b, next: len(declared)}
	} else {
		agent := startAgent(t, resourcesOf(declared), "")
		conn := labtest.Get(nats.Connect(agent.cloud.URL))(t)
		t.Cleanup(conn.Close)
		b, a = agent.bed, &poolAttacher{agentBed: agent, conn: conn}
	}
	receiver, present := b.addVM(t, declared[0]), 1
	b.fill(t, declared[0])
	for i, size := range sizes {
		b.addDevices(t, declared[present:size])
		b.fill(t, declared[present:size]...)
		present = size
		a.firstFrames(t, size, receiver)
		if i == 0 {
			attachBurst(t, b, a)
		}
	}
}

func attachBurst(t *step, b *bed, a attacher) {
	var rates, slowest, ownCPU, switchCPU []float64
	for range t.slowestSamples() {
		one, removeAll := a.burst(t, t.attachBurst)
		b.settle(t)
		var took []time.Duration
		var total, inSwitch time.Duration
		daemons := append(named("ovs-vswitchd"), named("ovsdb-server")...)
		own := named("ovsagentd").cpuDuring(func() {
			inSwitch = daemons.cpuDuring(func() { took, total = inParallel(t, one) })
		})
		count := float64(len(took))
		rates, slowest = append(rates, count/total.Seconds()), append(slowest, millis(lab.Quantile(took, 0.99)))
		ownCPU, switchCPU = append(ownCPU, millis(own)/count), append(switchCPU, millis(inSwitch)/count)
		removeAll()
	}
	t.record(attachRate, t.attachBurst, b.subject, rates...)
	t.record(attachTail, t.attachBurst, b.subject, slowest...)
	if b.subject == ovsagentd {
		t.record(attachCPU, t.attachBurst, ovsagentd, ownCPU...)
		t.record(attachCPU, t.attachBurst, switchDaemons, switchCPU...)
	}
}

// inParallel has the clients share the requests of a burst, and returns the time of each and of all.
func inParallel(t *step, one func(*step, int)) (took []time.Duration, total time.Duration) {
	took = make([]time.Duration, t.attachBurst)
	clients := make([]*step, attachClients)
	var running sync.WaitGroup
	start := time.Now()
	for c := range clients {
		clients[c] = &step{bench: t.bench, name: t.name}
		running.Go(func() {
			for n := c; n < len(took); n += attachClients {
				begun := time.Now()
				one(clients[c], n)
				took[n] = time.Since(begun)
			}
		})
	}
	running.Wait()
	if slices.ContainsFunc(clients, (*step).Failed) {
		t.Fatal("a client failed")
	}
	return took, time.Since(start)
}

// poolAttacher asks the pool over NATS, and has the addresses allocated.
type poolAttacher struct {
	agentBed
	conn *nats.Conn
	pool *lab.Process
}

func (a *poolAttacher) resize(t *step, warm int) {
	if a.pool != nil {
		labtest.Must(t, a.pool.Stop())
	}
	a.pool = labtest.Get(a.cloudHost.StartPool("--namespaces", strconv.Itoa(warm)))(t)
	a.settle(t)
}

func ask[Reply, Request any](t *step, conn *nats.Conn, verb string, req Request) (reply Reply) {
	msg := labtest.Get(conn.Request("ovsagentd.v1."+verb, labtest.Get(json.Marshal(req))(t), lab.Patience))(t)
	if len(msg.Header) > 0 {
		t.Fatalf("%s: %s", verb, msg.Data)
	}
	labtest.Must(t, json.Unmarshal(msg.Data, &reply))
	return reply
}

func (a *poolAttacher) attach(t *step) api.AttachReply {
	return ask[api.AttachReply](t, a.conn, "attach", api.AttachRequest{
		Into: api.IntoNetns, Port: &natskv.Port{Network: networkName, Host: hostName, SecurityGroups: []string{defaultGroup}},
	})
}

func (a *poolAttacher) release(t *step, ports ...string) {
	for _, port := range ports {
		ask[api.DeleteReply](t, a.conn, "release", api.ReleaseRequest{Port: port})
	}
}

func (a *poolAttacher) firstFrame(t *step, receiver *lab.VM) (ms float64, port string) {
	frames := &probe{in: packetSocket(t, receiver, unix.ETH_P_IP), token: []byte(time.Now().String())}
	a.settle(t)
	start := time.Now()
	got := a.attach(t)
	frames.out = packetSocket(t, labtest.Get(a.host.AdoptVM(got.Netns, lab.VMConfig{Name: got.Port.ID}))(t), 0)
	defer frames.close()
	frames.frame = func(n uint16) lab.Frame {
		return lab.UDPFrame(got.Port.MAC, receiver.MAC, netip.AddrPortFrom(got.Port.IPs[0], n|0x8000), netip.AddrPortFrom(receiver.IPv4(), 9), frames.token)
	}
	return millis(frames.mustArrive(t).Sub(start)), got.Port.ID
}

func (a *poolAttacher) firstFrames(t *step, present int, receiver *lab.VM) {
	reconfigurations := func() float64 {
		a.settle(t)
		return labtest.Get(strconv.ParseFloat(labtest.Get(a.host.Appctl("coverage/read-counter", "bridge_reconfigure"))(t), 64))(t)
	}
	a.resize(t, 2*t.samples)
	var warm, cold []float64
	before := reconfigurations()
	for range t.samples {
		ms, port := a.firstFrame(t, receiver)
		warm = append(warm, ms)
		a.release(t, port)
	}
	time.Sleep(2 * a.deferred) // The devices become warm again meanwhile.
	t.record(attachReconfigurations, present, ovsagentd, (reconfigurations()-before)/float64(t.samples))
	t.record(attachTime, present, ovsagentd, warm...)

	// These stay until the end, since a released one would be warm.
	a.resize(t, 0)
	var ports []string
	for range t.slowSamples {
		ms, port := a.firstFrame(t, receiver)
		cold, ports = append(cold, ms), append(ports, port)
	}
	a.release(t, ports...)
	t.record(attachTime, present, emptyPool, cold...)
}

func (a *poolAttacher) burst(t *step, count int) (one func(*step, int), removeAll func()) {
	a.resize(t, count+count/4)
	ports := make([]string, count)
	return func(t *step, n int) { ports[n] = a.attach(t).Port.ID }, func() {
		a.release(t, ports...)
		time.Sleep(2 * a.deferred)
		a.resize(t, 0)
	}
}

// ovnAttacher writes one northbound transaction with given addresses, and plugs a device that exists already.
type ovnAttacher struct {
	*bed
	next int
}

func (a *ovnAttacher) fresh(count int) []port {
	a.next += count
	return numbered(a.next-count, count)
}

func (a *ovnAttacher) declare(t *step, p port) {
	s := (&plugger{socket: filepath.Join(a.host.Dir, "nb.sock")}).dial(t)
	defer s.close()
	addresses := fmt.Sprint(p.mac, " ", p.ip)
	join := func(table, name string) object {
		return object{
			"op": "mutate", "table": table, "where": array{array{"name", "==", name}},
			"mutations": array{array{"ports", "insert", array{"named-uuid", "port"}}},
		}
	}
	outcomes(t, s.call(t, "transact", "OVN_Northbound",
		object{"op": "insert", "table": "Logical_Switch_Port", "uuid-name": "port", "row": object{"name": p.id, "addresses": addresses, "port_security": addresses}},
		join("Logical_Switch", networkName), join("Port_Group", "drop_all"), join("Port_Group", "sg")))
}

func (a *ovnAttacher) firstFrames(t *step, present int, receiver *lab.VM) {
	var plugged, warm []float64
	for range t.samples {
		plugged, warm = append(plugged, a.firstFrame(t, receiver, false)), append(warm, a.firstFrame(t, receiver, true))
	}
	t.record(attachTime, present, ovn, plugged...)
	t.record(attachTime, present, warmOVN, warm...)
}

func (a *ovnAttacher) firstFrame(t *step, receiver *lab.VM, warm bool) (ms float64) {
	ports := a.fresh(1)
	p := ports[0]
	frames := datagrams(t, a.addVM(t, p), p.ip, receiver, 9)
	defer frames.close()
	if warm {
		a.begin(t, lab.IntegrationBridge, unmanaged(ports)...).await(t, "")
	}
	a.settle(t)
	start := time.Now()
	a.declare(t, p)
	if warm {
		s := a.dial(t)
		defer s.close()
		s.send(t, "transact", "Open_vSwitch", object{
			"op": "update", "table": "Interface", "where": array{array{"name", "==", p.device}},
			"row": object{"external_ids": array{"map", array{array{"iface-id", p.id}}}},
		})
		ms = millis(frames.mustArrive(t).Sub(start))
	} else {
		plug := a.begin(t, lab.IntegrationBridge, p)
		ms = millis(frames.mustArrive(t).Sub(start))
		plug.await(t, a.marker)
	}
	a.remove(t, lab.IntegrationBridge, p)
	return ms
}

func (a *ovnAttacher) burst(t *step, count int) (one func(*step, int), removeAll func()) {
	ports, pluggers := a.fresh(count), make([]*plugger, count)
	a.addDevices(t, ports)
	one = func(t *step, n int) {
		a.declare(t, ports[n])
		pluggers[n] = newPlugger(a.host)
		pluggers[n].begin(t, lab.IntegrationBridge, ports[n]).await(t, a.marker)
	}
	return one, func() {
		for n, p := range ports {
			a.uuids[p.device] = pluggers[n].uuids[p.device]
		}
		a.remove(t, lab.IntegrationBridge, ports...)
	}
}

package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/neutronrig"
)

// pollingInterval is the Python agent's default.
const pollingInterval = 2 * time.Second

// underNeutron gives each agent a host, a network and groups of its own on one server. The Python agent goes first,
// while the database is empty.
func underNeutron(t *step) {
	rig := neutronrig.Start(t, fmt.Sprint("rpc_workers=", t.rpcWorkers))
	if t.wants(neutronSection) {
		for _, s := range t.among(python, ovsagentd) {
			t.run(string(s), func(t *step) { newNeutronBed(t, rig, s).measure(t) })
		}
	}
	if t.wants(throughputSection) {
		t.run("throughput", func(t *step) { neutronThroughput(t, rig) })
	}
}

func neutronThroughput(t *step, rig *neutronrig.Rig) {
	paths, subjects := map[subject]*tcpPath{}, t.among(python, ovsagentd)
	if slices.Contains(subjects, ovsagentd) {
		subjects = append(subjects, unguarded) // It tells the pipeline's cost from the guard's.
	}
	for _, s := range subjects {
		n := newNeutronBed(t, rig, s)
		ports := n.declare(t, n.group, 2)
		paths[s] = newTCPPath(t, n.addVM(t, ports[0]), n.addVM(t, ports[1]))
		n.activate(t, ports...)
		n.quiesce(t)
	}
	compare(t, paths, neutronTCPRate, neutronDatapath)
}

// neutronBed is one L2 agent under neutron-server.
type neutronBed struct {
	*bed
	server
	node    *neutronrig.Host
	program string
	// owner is the step that the agent ends with.
	owner *step
	// group is like a default group, and outside allows only egress.
	network, group, outside string
	// created and plugged count ports.
	created, plugged int
}

func newNeutronBed(t *step, rig *neutronrig.Rig, s subject) *neutronBed {
	n := &neutronBed{server: server{rig}, node: rig.AddHost(t), program: neutronrig.PythonAgent, owner: t}
	settings := []string{fmt.Sprint("agent.polling_interval=", pollingInterval.Seconds())}
	metrics := netip.AddrPortFrom(n.node.ManagementAddr, 9476).String()
	deferred := pollingInterval
	if s != python {
		n.program, deferred = t.binary, t.rest
		settings = append(settings, fmt.Sprint("guard.enabled=", s != unguarded),
			"metrics.listen="+metrics, fmt.Sprint("metrics.pprof=", t.profileDir != ""))
	}
	n.node.Configure(t, settings...)
	agent := n.node.StartAgent(t, n.program)
	n.bed = &bed{plugger: newPlugger(n.node.Host), subject: s, host: n.node.Host, agent: agent, deferred: deferred}
	if s == ovsagentd {
		profile(t, "http://"+metrics)
	}
	n.network, n.group, n.outside = rig.Network(t, transport.VXLAN, subnet).ID, rig.Group(t).ID, rig.Group(t).ID
	for _, family := range []string{"IPv4", "IPv6"} {
		neutronrig.Create(t, rig, neutronrig.Rule{Group: n.group, Direction: transport.Ingress, Ethertype: family, RemoteGroup: n.group})
	}
	return n
}

func (n *neutronBed) measure(t *step) {
	first := append(n.declare(t, n.group, 1), n.declare(t, n.outside, 1)...)
	anchor, outsider := n.addVM(t, first[0]), n.addVM(t, first[1])
	n.activate(t, first...)
	t.run("first ping", func(t *step) { n.firstPings(t, anchor) })
	if !t.run("burst", n.burst) {
		return // The rest needs its ports.
	}
	t.run("rule", func(t *step) { n.rules(t, outsider, anchor) })
	// A restart hides what an agent has amassed, so memory comes first unless it needs more ports.
	more := t.neutronMemoryPorts - t.neutronPorts
	if more <= 0 {
		t.run("memory", func(t *step) { n.footprint(t, t.neutronPorts) })
	}
	if t.run("restart", n.restarts) && more > 0 {
		t.run("memory", func(t *step) {
			ports := n.declare(t, n.group, more)
			n.addDevices(t, ports)
			n.activate(t, ports...)
			n.footprint(t, t.neutronMemoryPorts)
		})
	}
}

// declare makes ports that are bound to the host.
func (n *neutronBed) declare(t *step, group string, count int) []port {
	n.created += count
	return n.createPorts(t, n.network, group, n.node.Name, numbered(n.created-count, count))
}

// activate plugs ports, and returns the time until the server had them all ACTIVE.
func (n *neutronBed) activate(t *step, ports ...port) time.Duration {
	plug := n.begin(t, lab.IntegrationBridge, ports...)
	plug.await(t, "")
	n.plugged += len(ports)
	return n.awaitActive(t, n.network, n.plugged).Sub(plug.start)
}

// quiesce waits until the server and the agent have finished, even with what the agent finds at its next poll.
func (n *neutronBed) quiesce(t *step) {
	const window = 300 * time.Millisecond
	awaitIdle(t, window, 3*lab.Patience)
	time.Sleep(max(0, n.deferred-window))
	awaitIdle(t, window, 3*lab.Patience)
}

// stagger spreads the Python agent's samples evenly over its polling interval.
func (n *neutronBed) stagger(sample, samples int) {
	if n.subject == python {
		time.Sleep(pollingInterval * time.Duration(sample) / time.Duration(samples))
	}
}

func (n *neutronBed) firstPings(t *step, to *lab.VM) {
	ports := n.declare(t, n.group, min(t.samples, 3*t.slowSamples))
	var samples []float64
	for i, p := range ports {
		func() {
			requests := pings(t, n.addVM(t, p), to)
			defer requests.close()
			n.quiesce(t)
			n.stagger(i, len(ports))
			plug := n.begin(t, lab.IntegrationBridge, p)
			n.plugged++
			samples = append(samples, millis(requests.mustArrive(t).Sub(plug.start)))
			plug.await(t, "")
		}()
	}
	t.record(neutronPing, 2, n.subject, samples...)
	n.awaitActive(t, n.network, n.plugged)
}

// burst leaves its ports plugged.
func (n *neutronBed) burst(t *step) {
	ports := n.declare(t, n.group, t.neutronPorts)
	n.addDevices(t, ports)
	var samples, serving []float64
	for i := range t.slowestSamples() {
		if i > 0 {
			n.quiesce(t)
			n.unplug(t, lab.IntegrationBridge, ports...)
			n.plugged -= len(ports)
			n.awaitActive(t, n.network, n.plugged)
		}
		n.quiesce(t)
		serving = append(serving, millis(family(n.Server()).cpuDuring(func() {
			samples = append(samples, millis(n.activate(t, ports...)))
		})))
	}
	t.record(neutronActive, len(ports), n.subject, samples...)
	t.record(neutronServer, len(ports), n.subject, serving...)
}

// rules adds rules to the group of all the ports, each of which admits a sender from outside it.
func (n *neutronBed) rules(t *step, from, to *lab.VM) {
	pushes, count := n.rulePushes(t), t.samples
	if n.subject == python {
		count = t.slowSamples
	}
	var fromPush, fromRequest []float64
	n.quiesce(t)
	for i := range count {
		n.stagger(i, count)
		udpPort := firstRulePort + i
		rule := neutronrig.Rule{Group: n.group, Direction: transport.Ingress, Protocol: "udp", Min: &udpPort, Max: &udpPort}
		start, arrived := datagrams(t, from, from.IPv4(), to, uint16(udpPort)).acrossChange(t, func() error {
			return n.Try(http.MethodPost, "/security-group-rules", neutronrig.Fields{"security_group_rule": rule}, nil)
		})
		fromPush = append(fromPush, millis(arrived.Sub(firstSince(t, pushes, start))))
		fromRequest = append(fromRequest, millis(arrived.Sub(start)))
		awaitIdle(t, 300*time.Millisecond, 3*lab.Patience)
	}
	t.record(neutronRule, t.neutronPorts, n.subject, fromPush...)
	t.record(neutronRuleByAPI, t.neutronPorts, n.subject, fromRequest...)
}

func (n *neutronBed) footprint(t *step, size int) {
	n.quiesce(t)
	time.Sleep(2 * t.rest)
	agent := family(n.agent)
	t.record(neutronRSS, size, n.subject, agent.megabytes("smaps_rollup", "Rss"))
	t.record(neutronPSS, size, n.subject, agent.megabytes("smaps_rollup", "Pss"))
	t.record(neutronIdleCPU, size, n.subject, agent.load(t.idleWindow))
	t.record(neutronFlows, size, n.subject, n.countFlows(t))
}

// restarts kills the agent, and times another from its launch until it has brought the switch up to date.
func (n *neutronBed) restarts(t *step) {
	count, inSync, pause := t.slowSamples, n.agentInSync, 10*time.Millisecond
	if n.subject == python {
		count, inSync, pause = t.slowestSamples(), n.pythonInSync, 200*time.Millisecond
	}
	var samples []float64
	for range count {
		n.quiesce(t)
		labtest.Must(t, syscall.Kill(-n.agent.PID(), syscall.SIGKILL)) // Its helpers are in its process group.
		n.agent.Kill()
		logged, start := len(n.agent.Log()), time.Now()
		n.agent = n.node.LaunchAgent(n.owner, n.program)
		for err := inSync(t, logged); err != nil; err = inSync(t, logged) {
			if !n.agent.Running() || time.Since(start) > 5*lab.Patience {
				t.Fatalf("%v; its log ends:\n%s", err, lab.Tail(n.agent.Log(), 20))
			}
			time.Sleep(pause)
		}
		samples = append(samples, millis(time.Since(start)))
	}
	t.record(neutronRestart, t.neutronPorts, n.subject, samples...)
}

func (n *neutronBed) agentInSync(t *step, _ int) error {
	status, err := admin.Client{StateDir: n.node.Dir}.Status(t.Context())
	if up := status.Ports[transport.Up]; err == nil && (status.Health != admin.Healthy || up < n.plugged) {
		return fmt.Errorf("the agent is %s, with %d of %d ports up", status.Summary(), up, n.plugged)
	}
	return err
}

// pythonInSync looks for the line that follows the agent's first full pass over its ports.
func (n *neutronBed) pythonInSync(_ *step, logged int) error {
	if !strings.Contains(n.agent.Log()[logged:], "Cleaning stale br-int flows") {
		return errors.New("the agent has not come to its stale flows")
	}
	return nil
}

package trace_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/internal/trace"
	"github.com/ovsagentd/ovsagentd/internal/trace/journey"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first random topology")
	seeds     = flag.Uint64("seeds", 2, "how many random topologies to try")
)

const (
	portsInTopology, triesInTopology = 10, 60
	// The guests answer TCP and UDP on these two ports.
	service, otherService = 80, 81
)

type network struct {
	id string
	// n is in its prefixes. Networks of different routers may have the same.
	n              int
	onWire, routed bool
	outside        bool
	router         string
}

type guest struct {
	id string
	network
	v4, v6, floating netip.Addr
	// parent is set for a subport.
	parent string
	down   bool
}

// topology is a random cloud.
type topology struct {
	*rand.Rand
	yaml     map[string][]string
	networks []network
	guests   []guest
	// routerIPs has the routers' external addresses.
	routerIPs []netip.Addr
	// gateways has the first gateway host of each of those routers.
	gateways map[string]string
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func (t *topology) add(kind, format string, args ...any) {
	t.yaml[kind] = append(t.yaml[kind], fmt.Sprintf(format, args...))
}

func (t *topology) String() (text string) {
	for kind, items := range t.yaml {
		text += kind + ":\n  - " + strings.Join(items, "\n  - ") + "\n"
	}
	return text
}

func newTopology(seed uint64) *topology {
	t := &topology{Rand: rand.New(rand.NewPCG(seed, 0)), yaml: map[string][]string{"networks": {public}}, gateways: map[string]string{}}
	for r := range 2 {
		t.addRouter(r)
	}
	t.addNetwork(network{n: 9})
	t.add("security_groups", "{id: open, rules: %s}", anything)
	for _, id := range []string{"a", "b", "stateless"} {
		t.addGroup(id)
	}
	for i := range portsInTopology {
		t.addGuest(i)
	}
	return t
}

func (t *topology) addNetwork(n network) string {
	n.id = fmt.Sprint("net", len(t.networks))
	kind := pick(t.Rand, "vxlan", "geneve", "gre", "vlan")
	if n.onWire = kind == "vlan"; n.onWire {
		kind += ", physical_network: physnet1"
	}
	gateway4, gateway6 := "", ""
	if n.routed {
		gateway4 = fmt.Sprintf(", gateway: 10.%d.0.1", n.n)
	}
	// Without a gateway, a subnet's guests get packets from the router and have no way back.
	if n.routed && t.IntN(4) > 0 {
		gateway6 = fmt.Sprintf(`, gateway: "fd00:%d::1"`, n.n)
	}
	t.add("networks", `{id: %s, type: %s, segmentation_id: %d, mtu: 1400, subnets: [{cidr: 10.%d.0.0/24%s}, {cidr: "fd00:%[4]d::/64"%[6]s}]}`,
		n.id, kind, 10+len(t.networks), n.n, gateway4, gateway6)
	t.networks = append(t.networks, n)
	return n.id
}

func (t *topology) addRouter(r int) {
	n := network{routed: true, outside: r == 0 || t.IntN(4) > 0, router: fmt.Sprint("r", r)}
	first := 1 + r*pick(t.Rand, 0, 2)
	var ids []string
	for i := range 2 - r*t.IntN(2) {
		n.n = first + i
		ids = append(ids, t.addNetwork(n))
	}
	external := ""
	if n.outside {
		ip := addr(fmt.Sprint("203.0.113.", 10+r))
		t.routerIPs = append(t.routerIPs, ip)
		hosts := pick(t.Rand, "h1", "h2", "h1, h2", "h2, h1")
		t.gateways[n.router], _, _ = strings.Cut(hosts, ",")
		external = fmt.Sprintf(", external: {network: public, ip: %s, hosts: [%s]}", ip, hosts)
	}
	t.add("routers", "{id: %s, networks: [%s]%s}", n.router, strings.Join(ids, ", "), external)
}

func (t *topology) addGroup(id string) {
	var rules []string
	if t.IntN(3) > 0 {
		rules = append(rules, "{direction: egress}")
	}
	for range 6 + t.IntN(8) {
		family := pick(t.Rand, "IPv4", "IPv4", "IPv6")
		remotes := []string{"", "", "", ", remote_group: open", ", remote_group: a"}
		if family == "IPv4" {
			remotes = append(remotes, ", remote_ip_prefix: 10.1.0.0/24", ", remote_ip_prefix: 203.0.113.0/24")
		}
		rules = append(rules, fmt.Sprintf("{direction: %s, ethertype: %s%s%s}", pick(t.Rand, "ingress", "egress"), family,
			pick(t.Rand, "", "", ", protocol: icmp", ", protocol: tcp", ", protocol: udp, port_range_min: 80", ", protocol: tcp, port_range_min: 81",
				", protocol: tcp, port_range_min: 1024, port_range_max: 65535"),
			pick(t.Rand, remotes...)))
	}
	t.add("security_groups", "{id: %s, stateful: %t, rules: [%s]}", id, id != "stateless", strings.Join(rules, ", "))
}

func (t *topology) addGuest(i int) {
	g := guest{id: fmt.Sprint("p", i), network: t.networks[i%len(t.networks)]}
	if i >= len(t.networks) {
		g.network = pick(t.Rand, t.networks[:len(t.networks)-1]...)
	}
	g.v4, g.v6 = addr(fmt.Sprintf("10.%d.0.%d", g.n, 10+i)), addr(fmt.Sprintf("fd00:%d::%d", g.n, 10+i))
	ips := fmt.Sprintf(`%s, "%s"`, g.v4, g.v6)
	if i == 1 && t.IntN(2) == 0 {
		g.network, g.v4, g.v6 = network{id: "public", onWire: true}, addr("203.0.113.50"), netip.Addr{}
		ips = g.v4.String()
	}
	place := ", host: " + pick(t.Rand, "h1", "h2", "h3")
	switch {
	case i == portsInTopology-1:
		g.parent, place = "p0", ""
		t.add("trunks", "{id: trunk, port: p0, subports: [{port: %s, vlan: 42}]}", g.id)
	case g.onWire || i == 0:
		place = ", host: " + pick(t.Rand, "h1", "h2")
	case t.IntN(12) == 0:
		g.down, place = true, place+", admin_up: false"
	}
	security := pick(t.Rand, "port_security: false", "security_groups: [open]", "security_groups: [open]", "security_groups: [open]", "security_groups: [open]",
		"security_groups: [a]", "security_groups: [a, b]", "security_groups: [stateless]", "security_groups: [stateless]")
	t.add("ports", "{id: %s, network: %s, ips: [%s], %s%s}", g.id, g.network.id, ips, security, place)
	if g.outside && t.IntN(2) == 0 {
		g.floating = addr(fmt.Sprint("203.0.113.", 100+i))
		t.add("floating_ips", "{id: %s, network: public, ip: %s, port: %[1]s}", g.id, g.floating)
	}
	t.guests = append(t.guests, g)
}

// try is one packet, to be traced and sent.
type try struct {
	journey.Query
	kind string
}

func (t *topology) newTry() try {
	// Most pairs of strangers have no way to each other, which teaches little.
	var from, to guest
	for {
		from, to = pick(t.Rand, t.guests...), pick(t.Rand, t.guests...)
		onPublic := func(g guest) bool { return g.network.id == "public" }
		joined := from.routed && from.router == to.router || (from.outside || onPublic(from)) && (to.floating.IsValid() || onPublic(to))
		if from.id != to.id && (joined || t.IntN(20) == 0) {
			break
		}
	}
	y := try{Query: journey.Query{Packet: trace.Packet{From: from.id, Protocol: pick(t.Rand, trace.ICMP, trace.TCP, trace.UDP)}}}
	switch n := t.IntN(12); {
	case n == 0:
		y.kind, y.To = "outside", addr(farAway)
	case n == 1:
		y.kind, y.Protocol = "router", trace.ICMP
		if y.To = pick(t.Rand, t.routerIPs...); to.routed && from.router == to.router && t.IntN(2) == 0 {
			y.To = addr(fmt.Sprintf("10.%d.0.1", to.n))
		}
	case n < 6 && to.floating.IsValid():
		y.kind, y.To = "floating IP", to.floating
	case n%3 == 0 && from.v6.IsValid() && to.v6.IsValid() && from.router == to.router:
		y.kind, y.ToPort, y.IPv6 = "IPv6", to.id, true
	default:
		y.kind, y.ToPort = "port", to.id
	}
	if y.Protocol != trace.ICMP {
		y.Port = pick[uint16](t.Rand, service, otherService)
	}
	return y
}

func (t *topology) boot(tb *testing.T, c *cloudtest.Cloud, world *lab.VM) map[string]*lab.VM {
	c.Apply(t.String())
	vms, up := map[string]*lab.VM{}, []string{}
	serve := func(vm *lab.VM, ips ...netip.Addr) {
		for _, ip := range slices.DeleteFunc(ips, func(ip netip.Addr) bool { return !ip.IsValid() }) {
			for _, port := range []uint16{service, otherService} {
				labtest.Must(tb, vm.Serve(lab.ProtocolTCP, netip.AddrPortFrom(ip, port)))
				labtest.Must(tb, vm.Serve(lab.ProtocolUDP, netip.AddrPortFrom(ip, port)))
			}
		}
	}
	serve(world, addr(farAway))
	for _, g := range t.guests {
		if g.parent != "" {
			vms[g.id] = c.SubportVM(vms[g.parent], 42, g.id)
		} else {
			vms[g.id] = c.VM(g.id)
		}
		if serve(vms[g.id], g.v4, g.v6); !g.down {
			up = append(up, g.id)
		}
	}
	c.WaitUp(up...)
	return vms
}

// settle waits for what no port's state covers: each router has a gateway, and each floating IP a host.
func (t *topology) settle(tb *testing.T, c *cloudtest.Cloud, world *lab.VM) {
	for router, host := range t.gateways {
		c.Host(host).WaitLog(fmt.Sprintf(`"router":%q,"gateway":true`, router))
	}
	addresses := slices.Clone(t.routerIPs)
	for _, g := range t.guests {
		if g.floating.IsValid() {
			addresses = append(addresses, g.floating)
		}
	}
	for _, ip := range addresses {
		labtest.Eventually(tb, func() error {
			_, _ = world.Probe(lab.Probe{Protocol: lab.ProtocolICMP, Addr: ip, Wait: 50 * time.Millisecond}) // The groups may drop it.
			if entry, err := world.Exec("ip", "neighbour", "show", ip.String()); err != nil || !strings.Contains(entry, "lladdr") {
				return fmt.Errorf("nothing answers for %s: %s %w", ip, entry, err)
			}
			return nil
		})
	}
}

// TestTraceAgreesWithPackets traces each packet before any is sent, when the switches have learned nothing, and again
// afterwards. Add -seeds=100 for a long run.
func TestTraceAgreesWithPackets(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { compare(t, newTopology(seed)) })
	}
}

// isUnheard reports whether the verdict is unknown because no router has yet heard from the outside.
func isUnheard(y try, r journey.Report) bool {
	return y.kind == "outside" && r.Verdict == journey.Unknown && r.LeavesCloud
}

func compare(t *testing.T, top *topology) {
	c, world := newSite(t)
	vms := top.boot(t, c, world)
	top.settle(t, c, world)
	conn := labtest.Get(nats.Connect(c.URL))(t)
	defer conn.Close()
	sources := journey.Sources{Conn: conn, Store: api.NewStore(natskv.NewPublisher(conn, natskv.PublisherOptions{}), "")}

	tries, cold := make([]try, triesInTopology), make([]journey.Report, triesInTopology)
	for i := range tries {
		tries[i] = top.newTry()
		cold[i] = labtest.Get(journey.Trace(t.Context(), sources, tries[i].Query))(t)
	}
	var (
		sending  errgroup.Group
		mu       sync.Mutex
		answered = map[int]bool{}
	)
	sending.SetLimit(20)
	for i, y := range tries {
		sending.Go(func() error {
			probe := lab.Probe{Protocol: lab.Protocol(y.Protocol), Addr: cold[i].Packet.To, Port: y.Port}
			if cold[i].Verdict != trace.Delivered && !isUnheard(y, cold[i]) {
				probe.Wait = 2 * labtest.Silence
			}
			_, err := vms[y.From].Probe(probe)
			mu.Lock()
			defer mu.Unlock()
			answered[i] = err == nil
			return nil
		})
	}
	labtest.Must(t, sending.Wait())

	tally := map[string]int{}
	for i, y := range tries {
		warm := labtest.Get(journey.Trace(t.Context(), sources, y.Query))(t)
		want := map[bool]string{true: trace.Delivered, false: trace.Dropped}[answered[i]]
		if warm.Verdict != want || cold[i].Verdict != want && !isUnheard(y, cold[i]) {
			t.Errorf("%s to %s%s, %s %d: the packets are %s\nbefore: %s [%s] %s\nafter: %s [%s] %s", y.From, y.ToPort, " "+warm.Packet.To.String(), y.Protocol, y.Port,
				want, cold[i].Verdict, way(cold[i]), cold[i].Reason, warm.Verdict, way(warm), warm.Reason)
		}
		if warm.Request.Verdict == trace.Delivered && want == trace.Dropped {
			want = "reply dropped"
		}
		tally[y.kind+" "+want]++
	}
	t.Log(tally)
	if t.Failed() {
		t.Log(top)
	}
}

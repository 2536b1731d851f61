package firewall_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// The size of one random history. Odd ports are on h1, and even ones on h2.
const (
	randomPorts    = 4
	randomGroups   = 4
	randomSets     = 2
	editsPerCheck  = 3
	tracesPerState = 60
	framesPerState = 10
	// spare is the first of the numbers whose addresses and MACs are no port's own.
	spare = 16
)

// The flags -rapid.checks 500 -rapid.seed 0 make a long run with a fresh seed.
func TestRandomRulesGiveTheVerdictsOfAnEvaluator(t *testing.T) {
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	for name, value := range map[string]string{"rapid.checks": "8", "rapid.seed": "1", "rapid.nofailfile": "true"} {
		if !given[name] {
			labtest.Must(t, flag.Set(name, value))
		}
	}
	t.Parallel()
	j := judge{site: newSite(t, cloudtest.Options{Hosts: 2}), tally: map[string]int{}}
	for n := 1; n <= randomPorts; n++ {
		j.store(port(n, hostOf(n)))
	}
	j.boot(1, 2, 3, 4)

	rapid.Check(t, func(t *rapid.T) {
		var o oracle
		for i := range randomSets {
			o.AddressGroups = append(o.AddressGroups, drawSet(t, i))
		}
		for i := range randomGroups {
			o.SecurityGroups = append(o.SecurityGroups, drawGroup(t, i))
		}
		for i := range randomPorts {
			o.Ports = append(o.Ports, drawPort(t, i))
		}
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "packets"), 0))
		j.check(t, o, random)
		for range editsPerCheck {
			drawEdit(t, o)
			j.check(t, o, random)
		}
	})
	t.Log(j.tally)
	// Traced or sent, two families, one host or two, passed or dropped.
	if !t.Failed() && !given["rapid.checks"] && !given["rapid.seed"] && len(j.tally) < 16 {
		t.Errorf("some kinds of verdict were never compared: %v", j.tally)
	}
}

func hostOf(n int) string { return fmt.Sprint("h", 2-n%2) }

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

func drawName(t *rapid.T, prefix string, count int) string {
	return fmt.Sprint(prefix, rapid.IntRange(0, count-1).Draw(t, prefix))
}

// drawPrefix returns a prefix that holds some of the addresses in use.
func drawPrefix(t *rapid.T, f family) natskv.Prefix {
	addr := f(oneOf(t, "address", 1, 2, 3, 4, spare, spare+1, spare+2))
	return natskv.Prefix{Prefix: netip.PrefixFrom(addr, addr.BitLen()-oneOf(t, "host bits", 0, 1, 2, 4, addr.BitLen())).Masked()}
}

func drawFamily(t *rapid.T) family { return families()[rapid.IntRange(0, 1).Draw(t, "family")] }

func drawSet(t *rapid.T, i int) natskv.AddressGroup {
	prefix := rapid.Custom(func(t *rapid.T) natskv.Prefix { return drawPrefix(t, drawFamily(t)) })
	return natskv.AddressGroup{ID: fmt.Sprint("set", i), Addresses: rapid.SliceOfNDistinct(prefix, 0, 5, rapid.ID).Draw(t, "addresses")}
}

func drawGroup(t *rapid.T, i int) natskv.SecurityGroup {
	g := natskv.SecurityGroup{ID: fmt.Sprint("group", i), Rules: rapid.SliceOfN(rapid.Custom(drawRule), 0, 12).Draw(t, "rules")}
	// The last group is stateless. Without wide rules in one direction, few packets would get to meet the other's.
	g.Stateful = new(i < randomGroups-1)
	if wide := oneOf(t, "wide", transport.Egress, "", transport.Ingress); wide != "" {
		g.Rules = append(g.Rules, natskv.Rule{Direction: wide, Ethertype: "IPv4"}, natskv.Rule{Direction: wide, Ethertype: "IPv6"})
	}
	return g
}

func drawRule(t *rapid.T) natskv.Rule {
	f := drawFamily(t)
	r := natskv.Rule{
		Direction: oneOf(t, "direction", transport.Ingress, transport.Egress), Ethertype: pick(f(1), "IPv4", "IPv6"),
		Protocol: oneOf[natskv.Protocol](t, "protocol", "tcp", "", "udp", "icmp", "sctp", "6", "vrrp", "47"),
	}
	switch bounds := rapid.IntRange(0, 3).Draw(t, "bounds"); {
	case bounds == 0:
	case r.Protocol == "icmp":
		r.PortRangeMin = new(oneOf(t, "type", pick[int64](f(1), 8, 128), 0, 13))
		if bounds > 1 {
			r.PortRangeMax = new(oneOf[int64](t, "code", 0, 1))
		}
	case hasPorts(protocolOf(r)):
		r.PortRangeMin = new(rapid.Int64Range(1, 65535).Draw(t, "min"))
		if bounds > 1 {
			r.PortRangeMax = new(rapid.Int64Range(*r.PortRangeMin, 65535).Draw(t, "max"))
		}
	}
	switch oneOf(t, "remote", "group", "any", "prefix", "set") {
	case "group":
		r.RemoteGroup = drawName(t, "group", randomGroups)
	case "prefix":
		r.RemoteIPPrefix = drawPrefix(t, f)
	case "set":
		r.RemoteAddressGroup = drawName(t, "set", randomSets)
	}
	return r
}

func hasPorts(protocol uint8) bool {
	return protocol == unix.IPPROTO_TCP || protocol == unix.IPPROTO_UDP || protocol == unix.IPPROTO_SCTP
}

func drawPort(t *rapid.T, i int) natskv.Port {
	n := i + 1
	p := natskv.Port{ID: idOf(n), Network: "net", Host: hostOf(n), MAC: macOf(n), IPs: []netip.Addr{ipv4Of(n), ipv6Of(n)}}
	switch oneOf(t, "kind", "stateful", "stateful", "stateful", "stateless", "unsecured", "no groups") {
	case "unsecured":
		p.PortSecurity = new(false)
		return p
	case "stateless":
		p.SecurityGroups = []string{fmt.Sprint("group", randomGroups-1)}
	case "stateful":
		name := rapid.Custom(func(t *rapid.T) string { return drawName(t, "group", randomGroups-1) })
		p.SecurityGroups = rapid.SliceOfNDistinct(name, 1, 3, rapid.ID).Draw(t, "groups")
	}
	pair := rapid.Custom(func(t *rapid.T) natskv.AddressPair {
		return natskv.AddressPair{IP: drawPrefix(t, drawFamily(t)), MAC: oneOf(t, "MAC", transport.MAC{}, macOf(spare+n))}
	})
	p.AllowedAddressPairs = rapid.SliceOfNDistinct(pair, 0, 2, rapid.ID).Draw(t, "pairs")
	return p
}

func drawEdit(t *rapid.T, o oracle) {
	i := rapid.IntRange(0, randomGroups-1).Draw(t, "index")
	switch g := &o.SecurityGroups[i]; oneOf(t, "edit", "remove a rule", "port", "add a rule", "address group") {
	case "remove a rule":
		if len(g.Rules) > 0 {
			at := rapid.IntRange(0, len(g.Rules)-1).Draw(t, "rule")
			g.Rules = slices.Delete(g.Rules, at, at+1)
		}
	case "add a rule":
		g.Rules = append(g.Rules, drawRule(t))
	case "port":
		o.Ports[i%randomPorts] = drawPort(t, i%randomPorts)
	case "address group":
		o.AddressGroups[i%randomSets] = drawSet(t, i%randomSets)
	}
}

func choose[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

// aim returns a packet that is on, or just beyond, the edge of one of the rules.
func aim(o oracle, random *rand.Rand) packet {
	order := random.Perm(randomPorts)
	p := packet{src: order[0] + 1, dst: order[1] + 1}
	src, dst := o.Ports[order[0]], o.Ports[order[1]]
	rules := []natskv.Rule{{Ethertype: choose(random, "IPv4", "IPv6")}}
	for _, g := range o.SecurityGroups {
		if slices.Contains(src.SecurityGroups, g.ID) || slices.Contains(dst.SecurityGroups, g.ID) {
			rules = append(rules, g.Rules...)
		}
	}
	r, f := choose(random, rules...), family(ipv4Of)
	if (r.Ethertype == "IPv6") != (random.IntN(8) == 0) {
		f = ipv6Of
	}
	icmp := pick[uint8](f(1), unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6)
	if p.protocol = protocolOf(r); p.protocol == 0 || random.IntN(5) == 0 {
		p.protocol = choose(random, unix.IPPROTO_TCP, unix.IPPROTO_UDP, unix.IPPROTO_SCTP, icmp, 47)
	}
	p.from, p.to = f.at(p.src, 0), f.at(p.dst, 0)
	if random.IntN(4) == 0 {
		p.from.addr, p.from.mac = f(choose(random, 1, 2, 3, 4, spare, spare+1, spare+3)), choose(random, src.MAC, macOf(spare+p.src))
	}
	if random.IntN(6) == 0 {
		p.to.addr = f(choose(random, spare, spare+2, spare+4))
	}
	low := *cmp.Or(r.PortRangeMin, new(int64(80)))
	high := *cmp.Or(r.PortRangeMax, &low)
	if hasPorts(p.protocol) {
		p.to.port = uint16(choose(random, low, high, (low+high)/2, low-1, high+1))
	} else if p.protocol == icmp {
		request := pick[uint8](f(1), 8, 128)
		p.kind, p.code = choose(random, request, request, 0, 13), choose[uint8](random, 0, 0, 1)
	}
	return p
}

// judge compares the switches with an oracle.
type judge struct {
	*site
	// sent gives each real packet a connection of its own.
	sent  uint16
	tally map[string]int
}

func (j *judge) check(t *rapid.T, o oracle, random *rand.Rand) {
	j.Publish(func(ctx context.Context, p *natskv.Publisher) error {
		_, err := p.Apply(ctx, natskv.Resources(o), natskv.ApplyOptions{})
		return err
	})
	j.waitBooted()
	var traced, sent []packet
	for i := range tracesPerState {
		// Most packets are denied, so every other one is the best of several.
		p := aim(o, random)
		for tries := i % 2 * 10; tries > 0 && !o.delivers(p); tries-- {
			p = aim(o, random)
		}
		if traced = append(traced, p); len(sent) < framesPerState && p.frame() != nil {
			sent = append(sent, p)
		}
	}
	// A port's state covers neither the members of its remote groups nor the datapath's cache, so both may lag.
	compare := func(how string, packets []packet, verdict func(packet) bool) {
		err := lab.Until(lab.Patience/3, func() error {
			for _, p := range packets {
				if want := o.delivers(p); verdict(p) != want {
					return fmt.Errorf("%s %s: want delivered=%t", how, p, want)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
		for _, p := range packets {
			j.tally[fmt.Sprint(how, pick(p.to.addr, "/v4", "/v6"), "/local=", p.src%2 == p.dst%2, "/pass=", o.delivers(p))]++
		}
	}
	compare("traced", traced, j.trace)
	compare("sent", sent, func(p packet) bool {
		j.sent++
		p.from.port = 20000 + j.sent%40000
		return j.arrives(p.src, p.dst, p.frame())
	})
}

// frame returns nil unless the packet opens a connection that conntrack can tell from all others.
func (p packet) frame() lab.Frame {
	switch {
	case p.from.addr == p.to.addr:
	case p.protocol == unix.IPPROTO_TCP && p.to.port != 0:
		return tcp(p.from, p.to, tcpSYN)
	case p.protocol == unix.IPPROTO_UDP && p.to.port != 0:
		return udp(p.from, p.to)
	case p.kind == pick[uint8](p.to.addr, 8, 128) && p.code == 0:
		return echo(p.from, p.to)
	}
	return nil
}

// trace follows a packet through the sender's switch and, if it leaves by the tunnel, through the receiver's.
func (j *judge) trace(p packet) bool {
	flow := fmt.Sprintf("dl_src=%s,dl_dst=%s,%s,nw_proto=%d,nw_ttl=64", p.from.mac, p.to.mac,
		fmt.Sprintf(pick(p.to.addr, "ip,nw_src=%s,nw_dst=%s", "ipv6,ipv6_src=%s,ipv6_dst=%s"), p.from.addr, p.to.addr), p.protocol)
	switch name := map[uint8]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_SCTP: "sctp"}[p.protocol]; {
	case name != "":
		flow += fmt.Sprintf(",%s_src=20000,%[1]s_dst=%d", name, p.to.port)
	case p.protocol == pick[uint8](p.to.addr, unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6):
		flow += fmt.Sprintf(",%s_type=%d,%[1]s_code=%[3]d", pick(p.to.addr, "icmp", "icmpv6"), p.kind, p.code)
	}
	src, dst := j.vm(p.src), j.vm(p.dst)
	path := labtest.Get(src.Host.Appctl("ofproto/trace", "--names", "br-int", "in_port="+src.Device+","+flow))(j.t)
	if src.Host != dst.Host {
		if !strings.Contains(path, `bridge("br-tun")`) {
			return false
		}
		tunnel := fmt.Sprintf("in_port=vxlan-flow,tun_id=7,tun_src=%s,tun_dst=%s,", src.Host.IPv4, dst.Host.IPv4)
		path = labtest.Get(dst.Host.Appctl("ofproto/trace", "--names", "br-tun", tunnel+flow))(j.t)
	}
	return strings.Contains(path[strings.LastIndex(path, "Datapath actions:"):], dst.Device)
}

//go:build soak

// Package soak_test plugs and unplugs ports for a long time, and checks that the agent and the switch do not grow.
package soak_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

var cycles = flag.Int("cycles", 10000, "how many ports to declare, plug, use, unplug and delete") //nolint:gochecknoglobals // A flag.

func TestMain(m *testing.M) { cloudtest.Main(m) }

const (
	// Each round has this many pairs of ports. The first pair joins the resident network, and the others get new ones.
	pairs   = 5
	samples = 10
)

const resident = `
networks: [{id: home, type: vxlan, segmentation_id: 1, subnets: [{cidr: 10.0.0.0/24}]}]
security_groups: [{id: home, rules: [{direction: egress}, {direction: ingress, remote_group: home}]}]
qos_policies: [{id: home, egress_kbps: 100000}]
ports:
  - {id: a, network: home, host: h1, mac: "fa:16:3e:00:01:01", ips: [10.0.0.101], security_groups: [home], qos_policy: home}
  - {id: b, network: home, host: h1, mac: "fa:16:3e:00:01:02", ips: [10.0.0.102], security_groups: [home]}
`

// soak is one host under churn.
type soak struct {
	*cloudtest.Cloud
	t       *testing.T
	host    *cloudtest.Host
	plugger *lab.Stopwatch
	vms     []*lab.VM
}

func TestChurnLeavesNothingBehind(t *testing.T) {
	c := cloudtest.New(t, cloudtest.Options{Provider: true})
	s := &soak{Cloud: c, t: t, host: c.Hosts[0]}
	s.plugger = labtest.Get(s.host.NewStopwatch())(t)
	for i := range 2 * pairs {
		s.vms = append(s.vms, labtest.Get(s.host.AddVM(lab.VMConfig{
			Name: fmt.Sprint("vm", i), Addrs: lab.Prefixes(fmt.Sprintf("10.0.0.%d/24", i+1)),
		}))(t))
	}
	c.Apply(resident)
	a, b := c.UpVM("a"), c.UpVM("b")
	conn := labtest.Get(a.Connect(lab.TCP(b, 80)))(t)
	idle := s.measure(0)

	rounds := max(*cycles/len(s.vms), samples)
	all, start := []figures{idle}, time.Now()
	for round := 1; round <= rounds; round++ {
		s.round(round)
		labtest.Must(t, conn.Echo(lab.Patience))
		if round*samples/rounds == len(all) {
			all = append(all, s.settled(round*len(s.vms), idle))
			t.Logf("%d cycles after %v", round*len(s.vms), time.Since(start).Round(time.Second))
		}
	}
	t.Log("\n" + table(all))

	// The first samples are the warm-up. A leak raises even the least of the last ones above all that followed it.
	early, late := all[2:5], all[len(all)-3:]
	for _, limit := range []struct {
		name  string
		of    func(figures) int
		slack int
	}{
		{"resident KiB", func(f figures) int { return f.residentKiB }, 4096},
		{"KiB of heap", func(f figures) int { return f.heapKiB }, 2048},
		{"goroutines", func(f figures) int { return f.goroutines }, 2},
		{"file descriptors", func(f figures) int { return f.descriptors }, 1},
		{"conntrack entries", func(f figures) int { return f.connections }, 2},
	} {
		order := func(a, b figures) int { return limit.of(a) - limit.of(b) }
		if was, is := limit.of(slices.MaxFunc(early, order)), limit.of(slices.MinFunc(late, order)); is > was+limit.slack {
			t.Errorf("%s grew from %d to %d", limit.name, was, is)
		}
	}
}

// round takes a port through its whole life on each VM. No id is ever used twice.
func (s *soak) round(round int) {
	t := s.t
	var networks, groups, policies, ports []string
	var refs []natskv.Ref
	var plugs []lab.Plug
	var devices []string
	for pair := range pairs {
		id, n := fmt.Sprintf("r%d-%d", round, pair), round*pairs+pair
		network, inGroups := "home", "home, "+id
		if pair > 0 {
			network, inGroups = id, id
			segment := []string{"type: vxlan", "type: geneve", "type: gre", "type: vlan, physical_network: physnet1"}[pair-1]
			networks = append(networks, fmt.Sprintf("{id: %s, %s, segmentation_id: %d, subnets: [{cidr: 10.0.0.0/24}]}", id, segment, 2+n%4000))
			refs = append(refs, natskv.Ref{Kind: natskv.KindNetwork, ID: id})
		}
		groups = append(groups, fmt.Sprintf(`{id: %s, rules: [{direction: egress}, {direction: ingress, protocol: udp, remote_group: %[1]s},
  {direction: ingress, protocol: tcp, port_range_min: %d, port_range_max: %d}]}`, id, 1+n%1000, 2000+n%1000))
		policies = append(policies, fmt.Sprintf("{id: %s, egress_kbps: %d, ingress_kbps: 50000, dscp: 26}", id, 10000+n))
		refs = append(refs, natskv.Ref{Kind: natskv.KindSecurityGroup, ID: id}, natskv.Ref{Kind: natskv.KindQoSPolicy, ID: id})
		for _, vm := range s.vms[2*pair:][:2] {
			port := id + "-" + vm.Name
			ports = append(ports, fmt.Sprintf("{id: %s, network: %s, host: h1, mac: %q, ips: [%s], security_groups: [%s], qos_policy: %s}",
				port, network, vm.MAC, vm.IPv4(), inGroups, id))
			refs = append(refs, natskv.Ref{Kind: natskv.KindPort, ID: port})
			plugs, devices = append(plugs, lab.Plug{Device: vm.Device, Port: port, MAC: vm.MAC}), append(devices, vm.Device)
		}
	}
	list := func(items []string) string { return strings.Join(items, ",\n  ") }
	s.Applyf("networks: [%s]\nsecurity_groups: [%s]\nqos_policies: [%s]\nports: [%s]", list(networks), list(groups), list(policies), list(ports))
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	labtest.Get(s.plugger.Plug(ctx, plugs...))(t)
	for pair := range pairs {
		// The resident network outlives the round, and its connections end only by age, so each round uses the same.
		probe := lab.UDP(s.vms[2*pair+1], 53)
		probe.SourcePort = 5353
		labtest.WantReach(t, s.vms[2*pair], probe)
	}

	// Ports are deleted before and after their unplug by turns.
	steps := []func(){
		func() { labtest.Must(t, s.plugger.Unplug(ctx, devices...)) },
		func() {
			s.Publish(func(ctx context.Context, p *natskv.Publisher) error {
				_, err := p.Delete(ctx, refs, natskv.DeleteOptions{})
				return err
			})
		},
	}
	steps[round%2]()
	steps[1-round%2]()
}

// figures is the size of the agent and the switch between two rounds.
type figures struct {
	cycles, residentKiB, heapKiB, goroutines, descriptors, flows, meters, connections int
}

// settled waits until the switch has as many flows and meters as before the first round.
func (s *soak) settled(cycles int, idle figures) (f figures) {
	labtest.Eventually(s.t, func() error {
		if f = s.measure(cycles); f.flows != idle.flows || f.meters != idle.meters {
			return fmt.Errorf("the switch has not returned to its size:\n%s", table([]figures{idle, f}))
		}
		return nil
	})
	return s.measure(cycles)
}

func (s *soak) measure(cycles int) figures {
	t, h := s.t, s.host
	request := labtest.Get(http.NewRequestWithContext(t.Context(), http.MethodGet, h.MetricsURL+"/metrics", nil))(t)
	request.Close = true
	response, err := (&http.Client{Transport: &http.Transport{}, Timeout: lab.Patience}).Do(request)
	labtest.Must(t, err)
	defer func() { _ = response.Body.Close() }()
	metrics := string(labtest.Get(io.ReadAll(response.Body))(t))
	metric := func(name string) int {
		found := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(metrics)
		if found == nil {
			t.Fatal("there is no metric", name)
		}
		return int(labtest.Get(strconv.ParseFloat(found[1], 64))(t))
	}
	return figures{
		cycles: cycles, residentKiB: metric("process_resident_memory_bytes") / 1024, goroutines: metric("go_goroutines"),
		// The collector's goal follows the live heap, and unlike the heap's size it does not swing between collections.
		heapKiB:     metric("go_memstats_next_gc_bytes") / 1024,
		descriptors: len(labtest.Get(os.ReadDir(fmt.Sprintf("/proc/%d/fd", h.Agent.PID())))(t)),
		flows:       len(h.DumpFlows()),
		meters:      strings.Count(labtest.Get(h.Ofctl("dump-meters", "br-int"))(t), "meter="),
		connections: strings.Count(labtest.Get(h.Appctl("dpctl/dump-conntrack"))(t), "orig="),
	}
}

func table(all []figures) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	_, _ = fmt.Fprintln(w, "cycles\tresident KiB\theap goal KiB\tgoroutines\tdescriptors\tflows\tmeters\tconntrack\t")
	for _, f := range all {
		_, _ = fmt.Fprintf(w, "%d\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t\n",
			f.cycles, f.residentKiB, f.heapKiB, f.goroutines, f.descriptors, f.flows, f.meters, f.connections)
	}
	_ = w.Flush()
	return text.String()
}

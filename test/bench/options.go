package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// section is a part of the benchmark that can be run alone.
type section string

const (
	plugSection       section = "plug"
	frameSection      section = "first-frame"
	burstSection      section = "burst"
	attachSection     section = "attach"
	firewallSection   section = "firewall"
	neighbourSection  section = "neighbour"
	writersSection    section = "writers"
	neutronSection    section = "neutron"
	memorySection     section = "memory"
	throughputSection section = "throughput"
	guardSection      section = "guard"
	arpSection        section = "arp"
	routingSection    section = "routing"
)

// These keep every port within the addresses that numbered gives out.
const (
	maxPorts   = 10_000
	maxSamples = 1000
)

// maxRouterNetworks is as many as ovsagentd takes on one router.
const maxRouterNetworks = 128

type options struct {
	binary, out, profileDir string
	sections                []section
	subjects                []subject

	samples, slowSamples                           int
	plugSizes, frameSizes, burstSizes, memorySizes []int
	declared, flowPorts, localPorts, remoteMembers int
	neutronPorts, neutronMemoryPorts, rpcWorkers   int
	floodFrames, iperfSeconds, neighbourFlows      int
	applies, attachBurst                           int
	arpPorts, arpRequests, tapMegabytes            int
	routingTCPSamples                              int
	attachSizes, routerSizes                       []int
	idleWindow, rest                               time.Duration
}

func parseOptions(args []string, help io.Writer) (options, error) {
	o := options{
		sections: []section{
			plugSection, frameSection, burstSection, firewallSection, neighbourSection, neutronSection, memorySection,
			throughputSection, guardSection, writersSection, attachSection, arpSection, routingSection,
		},
		subjects:  []subject{ovsagentd, ovn, python},
		plugSizes: []int{0, 100, 500, 1000}, frameSizes: []int{100, 500}, burstSizes: []int{100, 500}, memorySizes: []int{300, 500},
		attachSizes: []int{100, 1000}, routerSizes: []int{1, 10, 100},
	}
	f := flag.NewFlagSet("bench", flag.ContinueOnError)
	f.SetOutput(help)
	f.StringVar(&o.binary, "binary", "bin/release/ovsagentd", "the ovsagentd to measure")
	f.StringVar(&o.out, "out", "dist/bench", "the directory of the results; new ones are merged into those that it has")
	f.StringVar(&o.profileDir, "cpuprofile", "", "record ovsagentd's CPU and heap profiles into this `directory`; it affects the figures")
	choices(f, &o.sections, "sections", "what to measure; memory includes idle CPU, and an empty list only redraws the results")
	choices(f, &o.subjects, "subjects", "whom to measure; the floor comes with ovsagentd")
	sizes(f, &o.plugSizes, "plug-ports", 0, "ports present at a plug")
	sizes(f, &o.frameSizes, "frame-ports", 1, "ports present at a first frame")
	sizes(f, &o.burstSizes, "burst-ports", 1, "ports in a burst")
	sizes(f, &o.memorySizes, "memory-ports", 0, "ports present when memory is read; idle CPU is taken at the first")
	sizes(f, &o.attachSizes, "attach-ports", 1, "ports present at an attach; its burst is at the fewest")
	list(f, &o.routerSizes, "router-networks", "routing: networks on the router whose flows are counted",
		func(word string) (int, error) { return bounded(word, 1, maxRouterNetworks) })
	count(f, &o.routingTCPSamples, "routing-tcp-n", 8, maxSamples, "routing: samples of TCP on each path")
	count(f, &o.attachBurst, "attach-burst", 200, 1000, "attach: new ports in the burst")
	count(f, &o.samples, "n", 15, maxSamples, "samples of each quick measure")
	count(f, &o.slowSamples, "slow-n", 3, maxSamples, "samples of each slow measure; the slowest get a third of it")
	count(f, &o.declared, "declared", 1100, maxPorts, "ports declared, if the sizes and samples need no more")
	count(f, &o.flowPorts, "flow-ports", 300, maxPorts, "firewall: ports whose flows are counted")
	count(f, &o.localPorts, "local-ports", 100, maxPorts, "firewall: local ports in the group that changes")
	count(f, &o.remoteMembers, "remote-members", 5000, maxPorts, "firewall: its members on other hosts")
	count(f, &o.neighbourFlows, "neighbour-flows", 250_000, 1_000_000, "neighbour: flows that its groups cost")
	count(f, &o.neutronPorts, "neutron-ports", 100, maxPorts, "neutron: ports in the burst, and present afterwards")
	count(f, &o.neutronMemoryPorts, "neutron-memory-ports", 100, maxPorts, "neutron: ports present when memory is read; 300 takes minutes more")
	count(f, &o.applies, "applies", 400, maxPorts, "writers: applies in one sample")
	count(f, &o.rpcWorkers, "rpc-workers", 1, 64, "neutron: the server's rpc_workers")
	count(f, &o.floodFrames, "flood-frames", 150_000, 1_000_000, "guard: frames in a flood")
	count(f, &o.tapMegabytes, "tap-megabytes", 1024, 100_000, "guard: what a sample sends through a tap")
	count(f, &o.arpPorts, "arp-ports", 150, maxPorts-1, "arp: ports that are asked for")
	count(f, &o.arpRequests, "arp-requests", 15_000, 1_000_000, "arp: requests in a sample")
	count(f, &o.iperfSeconds, "iperf-seconds", 1, 30, "throughput and routing: length of a sample")
	f.DurationVar(&o.idleWindow, "idle", time.Minute, "how long idle CPU is watched; a minute covers whole periods of the agents' timers")
	f.DurationVar(&o.rest, "rest", 1400*time.Millisecond, "how long ovsagentd gets for the work that it defers after a plug")
	if err := f.Parse(args); err != nil {
		return o, err
	}
	switch {
	case f.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; see -h", f.Arg(0))
	case o.idleWindow <= 0:
		return o, errors.New("-idle must be above zero")
	}
	var err error
	o.binary, err = filepath.Abs(o.binary)
	return o, err
}

// choices defines a flag whose value is a subset of its default.
func choices[T ~string](f *flag.FlagSet, into *[]T, name, usage string) {
	all := *into
	list(f, into, name, usage, func(word string) (T, error) {
		if !slices.Contains(all, T(word)) {
			return "", fmt.Errorf("%q is not one of %s", word, commas(all))
		}
		return T(word), nil
	})
}

func sizes(f *flag.FlagSet, into *[]int, name string, least int, usage string) {
	list(f, into, name, usage, func(word string) (int, error) { return bounded(word, least, maxPorts) })
}

func count(f *flag.FlagSet, into *int, name string, initial, most int, usage string) {
	*into = initial
	f.Func(name, fmt.Sprintf("%s (default %d)", usage, initial), func(word string) (err error) {
		*into, err = bounded(word, 1, most)
		return err
	})
}

func bounded(word string, least, most int) (int, error) {
	n, err := strconv.Atoi(word)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%q is not a number from %d to %d", word, least, most)
	}
	return n, nil
}

func list[T any](f *flag.FlagSet, into *[]T, name, usage string, parse func(string) (T, error)) {
	f.Func(name, fmt.Sprintf("%s (default %s)", usage, commas(*into)), func(text string) error {
		*into = nil
		for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
			value, err := parse(word)
			if err != nil {
				return err
			}
			*into = append(*into, value)
		}
		return nil
	})
}

func commas[T any](values []T) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", ",")
}

// wants reports whether any of the sections is selected.
func (o options) wants(sections ...section) bool {
	return slices.ContainsFunc(sections, func(s section) bool { return slices.Contains(o.sections, s) })
}

// sizesOf returns sizes if the section is selected.
func (o options) sizesOf(s section, sizes []int) []int {
	if o.wants(s) {
		return sizes
	}
	return nil
}

func (o options) slowestSamples() int { return max(1, o.slowSamples/3) }

func (o options) needsNeutron() bool {
	return o.wants(neutronSection) && len(o.among(ovsagentd, python)) > 0 || o.wants(throughputSection) && len(o.among(python)) > 0
}

// findPrograms fails at once for what would otherwise fail minutes into the run.
func (o options) findPrograms() error {
	if len(o.sections) == 0 {
		return nil
	}
	var errs []error
	for program, needed := range map[string]bool{
		o.binary:         true,
		"iperf3":         o.wants(throughputSection, routingSection),
		"ovn-northd":     len(o.among(ovn)) > 0,
		"ovn-controller": len(o.among(ovn)) > 0,
		"neutron-server": o.needsNeutron(),
	} {
		if _, err := exec.LookPath(program); needed && err != nil {
			errs = append(errs, fmt.Errorf("%s not found; ./task bench builds and installs what is needed", program))
		}
	}
	return errors.Join(errs...)
}

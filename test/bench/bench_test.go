package main

import (
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

func TestTinyRunsAddUpToOneReport(t *testing.T) {
	labtest.Require(t)
	dir := t.TempDir()
	// Under this name the test binary is the agent.
	binary := filepath.Join(dir, "ovsagentd")
	labtest.Must(t, os.Symlink(labtest.Get(os.Executable())(t), binary))
	for _, sections := range []string{"plug,first-frame,memory,burst,attach", "firewall,neighbour,throughput,guard,writers,arp", "routing"} {
		o := labtest.Get(parseOptions(append(strings.Fields(`-subjects ovsagentd -n 1 -slow-n 1 -rest 0 -idle 50ms -declared 8
			-plug-ports 0 -frame-ports 2 -memory-ports 2 -burst-ports 3 -flow-ports 2 -local-ports 2 -remote-members 4
			-neighbour-flows 50 -applies 8 -attach-ports 2 -attach-burst 3 -flood-frames 200
			-tap-megabytes 1 -arp-ports 2 -arp-requests 20 -iperf-seconds 1
			-router-networks 2 -routing-tcp-n 1`), "-sections", sections, "-binary", binary, "-out", dir), io.Discard))(t)
		if err := run(o, io.Discard, t.Output()); err != nil {
			log, _ := os.ReadFile(filepath.Join(dir, logFile))
			t.Fatalf("%v\n%s", err, log)
		}
	}

	r := labtest.Get(loadResults(filepath.Join(dir, resultsFile)))(t)
	var got []string
	for _, s := range r.Series {
		got = append(got, string(s.Measure)+" "+string(s.Subject))
		mayBeZero := slices.Contains([]measureID{idleCPU, neighbourClose, neighbourLoss, attachReconfigurations}, s.Measure) || s.Measure == floodCPU && s.Subject == ovsagentd
		if s.Median <= 0 && !mayBeZero {
			t.Errorf("%s of %s is %v", s.Measure, s.Subject, s)
		}
	}
	want := []string{
		"plug floor", "plug ovsagentd", "first-frame floor", "first-frame ovsagentd", "burst floor", "burst ovsagentd",
		"attach empty-pool", "attach ovsagentd", "attach-rate ovsagentd", "attach-p99 ovsagentd",
		"attach-cpu ovsagentd", "attach-cpu switch", "attach-reconfigurations ovsagentd",
		"rss ovsagentd", "anonymous-memory ovsagentd", "peak-rss ovsagentd", "idle-cpu ovsagentd", "flows ovsagentd",
		"rule ovsagentd", "member ovsagentd", "apply ovsagentd",
		"apply-rate one-writer", "apply-rate ovsagentd", "allocate-rate one-writer", "allocate-rate ovsagentd",
		"neighbour-plug ovsagentd", "neighbour-close ovsagentd", "neighbour-loss ovsagentd", "neighbour-write ovsagentd",
		"tcp floor", "tcp ovsagentd", "datapath-flows floor", "datapath-flows ovsagentd", "flood-cpu ovsagentd", "flood-cpu unguarded",
		"tap-cpu ovsagentd", "tap-cpu unguarded", "tap-cpu xdp", "arp-cpu ovsagentd",
		"router ovsagentd", "floating-ip ovsagentd", "routed-tcp ovsagentd", "snat-tcp ovsagentd", "floating-ip-tcp ovsagentd", "router-flows ovsagentd",
	}
	if len(r.Problems) > 0 { // The guard needs real root, and outside CI is skipped without it.
		want = slices.DeleteFunc(want, func(name string) bool { return name == "flood-cpu ovsagentd" || strings.HasPrefix(name, "tap-cpu") })
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("series (-want +got):\n%s", diff)
	}
	var chart struct {
		Texts []string `xml:"text"`
	}
	labtest.Must(t, xml.Unmarshal(labtest.Get(os.ReadFile(filepath.Join(dir, chartFile)))(t), &chart))
	if heading := burstTime.describe().heading(3); !slices.Contains(chart.Texts, heading) {
		t.Errorf("the chart lacks %q: %q", heading, chart.Texts)
	}
}

func TestTargetsAreJudgedByMediansAtTheirSizes(t *testing.T) {
	r := &results{}
	r.put(newSeries(plugTime, 100, ovsagentd, []float64{999}))
	r.put(newSeries(plugTime, 100, ovsagentd, []float64{90, 11, 10, 13}))
	r.put(newSeries(plugTime, 100, floor, []float64{10}))
	r.put(newSeries(plugTime, 100, ovn, []float64{42}))
	r.put(newSeries(plugTime, 500, ovsagentd, []float64{12}))
	r.put(newSeries(plugTime, 500, ovn, []float64{42}))
	r.put(newSeries(ruleTime, 5000, ovsagentd, []float64{50}))
	table := r.markdown()
	for _, want := range []string{
		"| 12 / 90 (n=4) | 10 (n=1) | OVN 42 (n=1) | at most 1.5x floor: **met** (1.2x); at least 4x below OVN: **missed** (3.5x) |",
		"| at most 1.5x floor: **not measured**; at least 3x below OVN: **met** (3.5x) |",
		"| under 50: **missed** |",
	} {
		if !strings.Contains(table, want) {
			t.Errorf("the table lacks %q:\n%s", want, table)
		}
	}
}

func TestFailedStepLosesNothingElse(t *testing.T) {
	b := &bench{options: options{out: t.TempDir()}, progress: io.Discard}
	path := filepath.Join(b.out, resultsFile)
	b.results = labtest.Get(loadResults(path))(t)
	root, cleaned := &step{bench: b}, false
	root.run("fatal", func(s *step) {
		s.Cleanup(func() { cleaned = true })
		s.record(plugTime, 0, floor, 1)
		s.Fatal("broken")
	})
	root.run("panic", func(*step) { panic("worse") })
	root.run("good", func(s *step) { s.record(plugTime, 0, ovn, 2) })

	saved := labtest.Get(loadResults(path))(t)
	if diff := cmp.Diff(map[string]string{"fatal": "failed: broken", "panic": "failed: panic: worse"}, saved.Problems); diff != "" {
		t.Errorf("problems (-want +got):\n%s", diff)
	}
	if len(saved.Series) != 2 || !cleaned {
		t.Errorf("saved %v; cleaned up: %t", saved.Series, cleaned)
	}
	if err := saved.adopt(machine{CPU: "another"}); err == nil {
		t.Error("figures from two machines were mixed")
	}
}

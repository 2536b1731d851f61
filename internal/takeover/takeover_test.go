package takeover

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/neutron"
	"github.com/ovsagentd/ovsagentd/internal/openflow"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// load returns the configuration of Neutron's agent with these settings, each "section.name=value".
func load(t *testing.T, settings ...string) *config.Config {
	t.Helper()
	sources := config.Sources{AsNeutronAgent: true}
	for _, s := range settings {
		key, value, _ := strings.Cut(s, "=")
		sources.Flags = append(sources.Flags, config.Flag{Name: "--set", Key: key, Value: value})
	}
	cfg, err := config.Load(sources)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestEachLossIsNamed(t *testing.T) {
	const firewall, noop = "securitygroup.firewall_driver=openvswitch", "securitygroup.firewall_driver=noop"
	canary, rebooted := openflow.Flow{Table: canaryTable}, judgeFlows(nil, nil)
	filtering := judgeFlows([]openflow.Flow{canary, {Table: egressRulesTable, Priority: 70}}, nil)
	entry := openflow.Flow{Cookie: pipeline.Entry.Flow(pipeline.Entering).Do(pipeline.Classify.Goto()).Cookie()}
	ours := judgeFlows([]openflow.Flow{entry, {Table: uint8(pipeline.IngressProfile), Priority: pipeline.Normal}}, nil)
	for name, c := range map[string]struct {
		was      Outgoing
		settings []string
		want     string
	}{
		"the same firewall":            {filtering, []string{firewall}, ""},
		"a forgotten driver":           {filtering, nil, "firewall_driver is noop"},
		"groups switched off":          {filtering, []string{firewall, "securitygroup.enable_security_group=false"}, "enable_security_group is false"},
		"never a firewall":             {judgeFlows([]openflow.Flow{canary}, nil), nil, ""},
		"DVR":                          {judgeFlows([]openflow.Flow{{Table: dvrTable}}, nil), nil, "enable_distributed_routing is false"},
		"l2population":                 {judgeFlows([]openflow.Flow{canary}, []openflow.Flow{{Table: arpTable}}), nil, "l2_population is false"},
		"learned MACs":                 {judgeFlows([]openflow.Flow{canary}, []openflow.Flow{{Table: unicastTable, Priority: 1}}), nil, ""},
		"hybrid bindings":              {rebooted.WithBindings(neutron.Bindings{HybridPlug: true}), []string{noop}, "has the iptables_hybrid firewall"},
		"groups, no driver":            {rebooted.WithBindings(neutron.Bindings{Secured: true}), nil, "firewall_driver is not set"},
		"groups, noop chosen":          {rebooted.WithBindings(neutron.Bindings{Secured: true}), []string{noop}, ""},
		"a restart without the driver": {ours, nil, "ports are filtered"},
		"a restart with noop":          {ours, []string{noop}, ""},
		"a restart as ever":            {judgeFlows([]openflow.Flow{entry}, nil), nil, ""},
		"a router's bindings":          {rebooted.WithBindings(neutron.Bindings{Distributed: true}), nil, "enable_distributed_routing is false"},
	} {
		if err := errors.Join(c.was.Losses(load(t, c.settings...))...); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestFloodingFollowsTheSwitchUnlessConfigured(t *testing.T) {
	var fresh, pruning monitor.Update
	pruning.Bridges.Put = map[string]monitor.Bridge{
		"br-int": {OtherConfig: map[string]string{"mcast-snooping-disable-flood-unregistered": "true"}},
	}
	for name, c := range map[string]struct {
		db       monitor.Update
		settings []string
		want     bool
	}{
		"Zed, or a fresh host": {fresh, nil, true},
		"a later release":      {pruning, nil, false},
		"set to false":         {fresh, []string{"ovs.igmp_flood_unregistered=false"}, false},
		"set to true":          {pruning, []string{"ovs.igmp_flood_unregistered=true"}, true},
	} {
		if _, got := Flooding(load(t, c.settings...), c.db); got != c.want {
			t.Errorf("%s: unregistered groups are flooded: %t", name, got)
		}
	}
}

func TestTheRunningAgentsArgumentsAreFound(t *testing.T) {
	const arguments = "--config-file=/a.ini --config-dir /b.d --log-file=/c.log"
	namespace := func(name string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(name), Mode: fs.ModeSymlink} }
	for _, line := range []string{
		"neutron-openvswitch-agent (/usr/bin/python3 /usr/bin/neutron-openvswitch-agent " + arguments + ")",
		strings.ReplaceAll("/usr/bin/python3 /usr/bin/neutron-openvswitch-agent "+arguments+" ", " ", "\x00"),
	} {
		got := Arguments(RunningPaths(fstest.MapFS{
			"self/ns/net": namespace("here"),
			"1/ns/net":    namespace("here"), "1/cmdline": {Data: []byte("neutron-l3-agent --config-file /l3.ini")},
			"2/ns/net": namespace("there"), "2/cmdline": {Data: []byte("neutron-openvswitch-agent --config-file /guest.ini")},
			"3/ns/net": namespace("here"), "3/cmdline": {Data: []byte(line)},
		}))
		if got != "--config-file /a.ini --config-dir /b.d" {
			t.Errorf("%q: got %q", line, got)
		}
	}
}

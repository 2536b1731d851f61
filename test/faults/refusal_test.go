package faults_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

func TestWrongConfigurationIsRefusedAndChangesNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t, "")
	before, writes, traffic := s.wiring(), s.watchWrites(), s.startTraffic()
	refused := func(name, config string, says ...string) {
		s.step(name, func() {
			file := filepath.Join(s.h1.Dir, "wrong.yaml")
			s.must(os.WriteFile(file, []byte(config), 0o600))
			r := s.h1.Try("--config-file="+file, "run")
			for _, text := range says {
				if r.Status != 1 || !strings.Contains(r.Stderr, text) {
					t.Errorf("want exit status 1 and %q, got %+v", text, r)
				}
			}
			wantNoWrites(t, writes())
		})
	}

	refused("a second agent", "host: h1", "another ovsagentd")
	refused("a second agent with a state of its own",
		fmt.Sprintf("{host: h9, state_path: %s/other, metrics: {listen: ''}}", s.h1.Dir), "another ovsagentd")
	s.waitHealth("ok") // The first still has its socket.

	s.h1.StopAgent()
	refused("Neutron", "transport_url: rabbit://guest:guest@127.0.0.1:5672/", "nats", "neutron", "--takeover")
	refused("the embedded server", "transport_url: embedded", "nats", "embedded", "--takeover")
	refused("another host", "host: h2", `"h1"`, `"h2"`, "--takeover")
	refused("no mapping", "ovs: {bridge_mappings: []}", "physnet1", "--takeover")
	refused("no VXLAN", "agent: {tunnel_types: [geneve]}", "vxlan", "--takeover")
	if s.Lab.Datapath != lab.System {
		refused("another datapath", "ovs: {datapath_type: system}", "datapath_type", "--takeover")
	}
	refused("another host's tunnel address", fmt.Sprintf("ovs: {local_ip: %s}", s.h2.TunnelIP), "local_ip")
	s.h1.StartAgent()
	traffic.wantNoLoss()
	wantNoWrites(t, writes())
	s.wantWiring(before)

	s.step("--takeover closes only the ports that cannot be served", func() {
		s.h1.StopAgent()
		s.h1.Configure("agent: {tunnel_types: [geneve]}")
		s.h1.StartAgent("--takeover")
		s.h1.WaitInstalled(s.a, false)
		labtest.WantBlocked(t, s.a, lab.Ping(s.b))
		labtest.WantReach(t, s.p, lab.Ping(s.q))
	})
	s.step("--takeover is needed once", func() {
		s.h1.StopAgent()
		s.h1.Configure("agent: {tunnel_types: [geneve, vxlan]}")
		s.h1.StartAgent()
		s.WaitUp("a")
		s.wantForwarding()
	})
}

// Package faults_test breaks the agent, the switch and NATS under real traffic, and checks what
// docs/reference/failures.md promises. It logs how long each recovery took, and asserts no duration.
package faults_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) == natsProgram {
		serveNATS(os.Args[1])
	}
	cloudtest.Main(m)
}

// In resources a, b and near may talk, stranger may not talk to them, and spy has b's addresses on another network.
const resources = `
networks:
  - {id: blue, type: vxlan, segmentation_id: 1, subnets: [{cidr: 10.0.0.0/24}]}
  - {id: red, type: geneve, segmentation_id: 1, subnets: [{cidr: 10.0.0.0/24}]}
  - {id: wire, type: vlan, physical_network: physnet1, segmentation_id: 100, subnets: [{cidr: 10.1.0.0/24}]}
security_groups:
  - {id: web, rules: [{direction: egress}, {direction: ingress, remote_group: web}]}
qos_policies:
  - {id: roomy, egress_kbps: 500000, ingress_kbps: 600000, dscp: 26}
ports:
  - {id: a, network: blue, host: h1, mac: "fa:16:3e:00:00:01", ips: [10.0.0.1], security_groups: [web], qos_policy: roomy}
  - {id: b, network: blue, host: h2, mac: "fa:16:3e:00:00:02", ips: [10.0.0.2], security_groups: [web]}
  - {id: near, network: blue, host: h1, mac: "fa:16:3e:00:00:05", ips: [10.0.0.5], security_groups: [web]}
  - {id: stranger, network: blue, host: h2, mac: "fa:16:3e:00:00:03", ips: [10.0.0.3], port_security: false}
  - {id: spy, network: red, host: h1, mac: "fa:16:3e:00:00:02", ips: [10.0.0.2], port_security: false}
  - {id: p, network: wire, host: h1, mac: "fa:16:3e:00:01:01", ips: [10.1.0.1], port_security: false}
  - {id: q, network: wire, host: h2, mac: "fa:16:3e:00:01:02", ips: [10.1.0.2], port_security: false}
`

// scene is a cloud of two hosts that runs resources. The faults strike h1.
type scene struct {
	*cloudtest.Cloud
	t                               *testing.T
	h1, h2                          *cloudtest.Host
	a, b, near, stranger, spy, p, q *lab.VM
	// db stands between h1's agent and its ovsdb-server.
	db *proxy
	// lastPort is the last UDP or TCP port that a stream was given.
	lastPort uint16
}

// newScene adds config to that of h1.
func newScene(t *testing.T, config string) *scene {
	t.Helper()
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, Provider: true, NoAgents: true})
	s := &scene{Cloud: c, t: t, h1: c.Hosts[0], h2: c.Hosts[1], lastPort: 5000}
	s.db = newProxy(t, filepath.Join(s.h1.Dir, "proxy.sock"), filepath.Join(s.h1.Dir, "db.sock"))
	s.h1.Configure(fmt.Sprintf("ovs: {ovsdb_connection: %q}", "unix:"+s.db.path))
	if config != "" {
		s.h1.Configure(config)
	}
	s.h1.LaunchAgent()
	s.h2.LaunchAgent()
	c.Apply(resources)
	s.h1.WaitReady()
	s.h2.WaitReady()
	s.a, s.b, s.stranger, s.spy, s.p, s.q = c.VM("a"), c.VM("b"), c.VM("stranger"), c.VM("spy"), c.VM("p"), c.VM("q")
	s.near = c.VM("near")
	c.WaitUp("a", "b", "near", "stranger", "spy", "p", "q")
	for _, pair := range [][2]*lab.VM{{s.a, s.b}, {s.b, s.a}, {s.a, s.near}, {s.stranger, s.a}, {s.p, s.q}, {s.q, s.p}} {
		labtest.Must(t, pair[0].SetNeighbour(pair[1].IPv4(), pair[1].MAC))
	}
	s.wantForwarding()
	for _, vm := range []*lab.VM{s.a, s.near, s.spy, s.p} {
		s.tag(vm)
	}
	return s
}

// step runs one part of a story. The parts share the cloud and build on each other, so they are not subtests.
func (s *scene) step(name string, run func()) {
	s.t.Helper()
	s.t.Log("step:", name)
	run()
	if s.t.Failed() {
		s.t.FailNow()
	}
}

func (s *scene) must(err error) {
	s.t.Helper()
	labtest.Must(s.t, err)
}

func (s *scene) vsctl(command string) string {
	s.t.Helper()
	return labtest.Get(s.h1.Vsctl(strings.Fields(command)...))(s.t)
}

func (s *scene) ofctl(args ...string) string {
	s.t.Helper()
	return labtest.Get(s.h1.Ofctl(args...))(s.t)
}

func (s *scene) wantForwarding() {
	s.t.Helper()
	labtest.WantReach(s.t, s.a, lab.Ping(s.b))
	labtest.WantReach(s.t, s.b, lab.Ping(s.a))
	labtest.WantReach(s.t, s.p, lab.Ping(s.q))
}

// addPort stores port number n of blue, in group web, and returns its VM unplugged. More continues its fields.
func (s *scene) addPort(id, host string, n int, more string) *lab.VM {
	s.t.Helper()
	s.Apply(bluePort(id, host, n, more))
	return s.UnpluggedVM(id)
}

func bluePort(id, host string, n int, more string) string {
	return fmt.Sprintf(`ports: [{id: %s, network: blue, host: %s, mac: "fa:16:3e:00:00:%02x", ips: [10.0.0.%[3]d], security_groups: [web]%s}]`,
		id, host, n, more)
}

// tag waits until the agent has recorded the local VLAN of a port on h1, which is the last that it writes for it.
func (s *scene) tag(vm *lab.VM) (tag string) {
	s.t.Helper()
	labtest.Eventually(s.t, func() error {
		got := strings.Fields(s.vsctl("--if-exists get Port " + vm.Device + " tag other_config:tag"))
		if len(got) != 2 || got[0] != strings.Trim(got[1], `"`) {
			return fmt.Errorf("%s has tag and other_config:tag %q", vm.Device, got)
		}
		tag = got[0]
		return nil
	})
	return tag
}

func (s *scene) wiring() []string {
	s.t.Helper()
	return s.h1.Wiring()
}

func (s *scene) wantWiring(want []string) {
	s.t.Helper()
	if diff := cmp.Diff(want, s.wiring()); diff != "" {
		s.t.Fatalf("the switch has changed (-before +now):\n%s", diff)
	}
}

func (s *scene) waitWiring(want []string) {
	s.t.Helper()
	labtest.Eventually(s.t, func() error {
		if diff := cmp.Diff(want, s.wiring()); diff != "" {
			return fmt.Errorf("the switch differs (-want +got):\n%s", diff)
		}
		return nil
	})
}

// expectLog returns a function that waits until h's agent has logged text n times from now on.
func expectLog(t *testing.T, h *cloudtest.Host, text string, n int) (wait func()) {
	n += strings.Count(h.Agent.Log(), text)
	return func() {
		t.Helper()
		labtest.Must(t, h.Agent.Await(func() error {
			if strings.Count(h.Agent.Log(), text) < n {
				return fmt.Errorf("the agent of %s has not logged %q", h.Name, text)
			}
			return nil
		}))
	}
}

// waitHealth waits until `ovsagentd status` on h1 gives that health.
func (s *scene) waitHealth(want string) {
	s.t.Helper()
	s.h1.WaitHealth(want)
}

func (s *scene) connect() *nats.Conn {
	s.t.Helper()
	conn := labtest.Get(nats.Connect(s.URL, nats.Timeout(lab.Patience), nats.NoReconnect()))(s.t)
	s.t.Cleanup(conn.Close)
	return conn
}

// overwrite puts a value in the store as it is, and returns the one that was there.
func (s *scene) overwrite(key string, value []byte) []byte {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), lab.Patience)
	defer cancel()
	bucket := labtest.Get(labtest.Get(jetstream.New(s.connect()))(s.t).KeyValue(ctx, "ovsagentd"))(s.t)
	old := labtest.Get(bucket.Get(ctx, key))(s.t)
	labtest.Get(bucket.Put(ctx, key, value))(s.t)
	return old.Value()
}

// reports returns a function that lists every state that h1 has reported for a port from now on.
func (s *scene) reports(port string) func() []transport.State {
	s.t.Helper()
	var mu sync.Mutex
	var states []transport.State
	conn := s.connect()
	labtest.Get(conn.Subscribe("$KV.ovsagentd-status.v1.port.h1."+port, func(m *nats.Msg) {
		var status struct {
			State transport.State `json:"state"`
		}
		if json.Unmarshal(m.Data, &status) == nil {
			mu.Lock()
			defer mu.Unlock()
			states = append(states, status.State)
		}
	}))(s.t)
	s.must(conn.Flush())
	return func() []transport.State {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(states)
	}
}

func since(start time.Time) time.Duration { return time.Since(start).Round(time.Millisecond) }

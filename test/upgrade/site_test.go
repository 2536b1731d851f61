//go:build upgrade

// Package upgrade_test replaces the released agent by today's on running hosts, and today's by the released one.
// `./task test:upgrade` builds the release from the git history and runs it.
package upgrade_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

// releasedVariable names the environment variable that holds the absolute path of the released ovsagentd.
const releasedVariable = "OVSAGENTD_RELEASED"

// site is a cloud that runs testdata/cloud.yaml, which the release has stored and wired.
type site struct {
	*cloudtest.Cloud
	t *testing.T
	// released and current are the two programs.
	released, current string
	resources         string
	// plugged lists the ports that have a device of their own.
	plugged []string
}

// newSite puts all ports on h1 if there is one host. Each configuration adds a host.
func newSite(t *testing.T, configs ...string) *site {
	t.Helper()
	released := os.Getenv(releasedVariable)
	if released == "" {
		labtest.Unavailable(t, releasedVariable+" is not set; run ./task test:upgrade")
	}
	c := cloudtest.New(t, cloudtest.Options{Hosts: len(configs), Provider: true, NoAgents: true})
	s := &site{Cloud: c, t: t, released: released, current: c.Binary}
	s.resources = string(labtest.Get(os.ReadFile("testdata/cloud.yaml"))(t))
	if len(configs) == 1 {
		s.resources = strings.ReplaceAll(s.resources, "host: h2", "host: h1")
	}

	// The harness describes VMs from the external store, so that is filled even if no agent follows it.
	c.WipeNATS()
	c.Hosts[0].Binary = released
	c.Hosts[0].Apply(s.resources)
	for i, h := range c.Hosts {
		h.Binary = released
		h.Configure(configs[i])
		h.LaunchAgent()
		h.WaitHealth("ok")
	}
	c.Hosts[0].Apply(s.resources)

	s.plugged = []string{"near", "stranger", "parent"}
	for _, network := range networks() {
		s.plugged = append(s.plugged, network+"-client", network+"-server")
	}
	for _, port := range s.plugged {
		c.VM(port)
	}
	c.SubportVM(c.VM("parent"), 100, "subport")
	s.waitUp()
	return s
}

// networks lists one network of each type. Each has the ports NAME-client and NAME-server.
func networks() []string { return []string{"vxlan", "gre", "geneve", "vlan", "flat", "local"} }

func (s *site) waitUp() {
	s.t.Helper()
	s.Hosts[0].CLI(append([]string{"wait", "port", "subport", "--timeout", lab.Patience.String()}, s.plugged...)...)
}

// localVLANs returns the tag of each port on a host, once the agent has written them all.
func (s *site) localVLANs(h *cloudtest.Host) map[string]string {
	s.t.Helper()
	tags := map[string]string{}
	for _, port := range s.plugged {
		if vm := s.VM(port); vm.Host == h.Host.Host {
			tags[port] = labtest.Get(h.Vsctl("wait-until", "Port", vm.Device, "tag>0", "tag<4095", "--", "get", "Port", vm.Device, "tag"))(s.t)
		}
	}
	return tags
}

// guardPins returns the files that keep a host's guard loaded, by path.
func (s *site) guardPins(h *cloudtest.Host) map[string]fs.FileInfo {
	s.t.Helper()
	paths := labtest.Get(filepath.Glob(filepath.Join("/sys/fs/bpf", h.Netns, "*", "*", "*")))(s.t)
	if len(paths) == 0 {
		labtest.Unavailable(s.t, "the eBPF guard cannot load; run the tests as root")
	}
	pins := map[string]fs.FileInfo{}
	for _, path := range paths {
		pins[path] = labtest.Get(os.Stat(path))(s.t)
	}
	return pins
}

// replaceAgent stops a host's agent and starts program in its place, which must keep the local VLANs and the guard's
// pins. It must write nothing unless its flows differ from those that it found, and the result says whether they do.
func (s *site) replaceAgent(h *cloudtest.Host, program string, tr *traffic) (flowsDiffer bool) {
	t := s.t
	t.Helper()
	vlans, pins, wiring, writes := s.localVLANs(h), s.guardPins(h), h.Wiring(), h.WatchOpenFlow()

	h.StopAgent()
	h.Binary = program
	h.LaunchAgent()
	h.WaitHealth("ok")
	s.waitUp()
	tr.outlastDelayedWrites()

	if diff := cmp.Diff(vlans, s.localVLANs(h)); diff != "" {
		t.Errorf("the local VLANs of %s have changed (-before +after):\n%s", h.Name, diff)
	}
	now := s.guardPins(h)
	for path, pin := range pins {
		if !os.SameFile(pin, now[path]) {
			t.Errorf("the guard's pin %s was not adopted", path)
		}
	}
	flowsDiffer = !cmp.Equal(wiring, h.Wiring())
	if written := writes(); !flowsDiffer && len(written) > 0 {
		t.Errorf("%d writes left the flows of %s as they were:\n%.3000s", len(written), h.Name, strings.Join(written, "\n"))
	}
	tr.wantNewConnections()
	return flowsDiffer
}

// upgrade replaces the released agent by today's, and then restarts that.
func (s *site) upgrade(h *cloudtest.Host, tr *traffic) {
	s.t.Helper()
	s.t.Logf("upgrading %s changed its flows: %t", h.Name, s.replaceAgent(h, s.current, tr))
	upgraded := h.Wiring()
	if s.replaceAgent(h, s.current, tr) {
		s.t.Errorf("a restart changed the flows of %s (-before +after):\n%s", h.Name, cmp.Diff(upgraded, h.Wiring()))
	}
}

func (s *site) rollBack(h *cloudtest.Host, tr *traffic) {
	s.t.Helper()
	s.t.Logf("rolling %s back changed its flows: %t", h.Name, s.replaceAgent(h, s.released, tr))
}

// wantStore requires that a host's program reads the store as the backup has it, and finds the resources unchanged.
func (s *site) wantStore(h *cloudtest.Host, backup string) {
	s.t.Helper()
	if diff := cmp.Diff(backup, h.CLI("get", "-o", "yaml")); diff != "" {
		s.t.Errorf("%s reads the store differently (-release +%[1]s):\n%s", h.Name, diff)
	}
	for line := range strings.Lines(h.Apply(s.resources)) {
		if !strings.Contains(line, "unchanged") {
			s.t.Errorf("applying the same resources on %s says: %s", h.Name, line)
		}
	}
}

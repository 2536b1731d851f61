package faults_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func savedStatePath(h *cloudtest.Host) string {
	return filepath.Join(h.StateDir, "ovsagentd-saved-state.jsonl")
}

// waitSaved waits until the saved state of h has, or lacks, a text.
func waitSaved(t *testing.T, h *cloudtest.Host, text string, want bool) {
	t.Helper()
	labtest.Eventually(t, func() error {
		if data, err := os.ReadFile(savedStatePath(h)); err != nil || strings.Contains(string(data), text) != want {
			return errors.Join(fmt.Errorf("want %q in the saved state: %t; got\n%s", text, want, data), err)
		}
		return nil
	})
}

// waitStatus waits until the daemon of h gives that health, for a reason that contains a text.
func waitStatus(t *testing.T, h *cloudtest.Host, health, reason string) {
	t.Helper()
	labtest.Eventually(t, func() error {
		var status struct {
			Health string `json:"health"`
			Reason string `json:"reason"`
		}
		r := h.Try("status", "-o", "json")
		if json.Unmarshal([]byte(r.Stdout), &status) != nil || status.Health != health || !strings.Contains(status.Reason, reason) {
			return fmt.Errorf("want health %s with %q in its reason, and status says %+v", health, reason, r)
		}
		return nil
	})
}

// boot starts a host whose agent is not running, with a switch that has lost its flows.
func boot(t *testing.T, h *cloudtest.Host) {
	t.Helper()
	labtest.Must(t, h.StartVswitchd())
	h.LaunchAgent()
}

func TestPortsWorkAfterARebootDuringAnOutage(t *testing.T) {
	t.Parallel()
	s := newScene(t, "")
	const ssh = `security_groups: [{id: web, rules: [
  {direction: egress}, {direction: ingress, remote_group: web}, {direction: ingress, protocol: tcp, port_range_min: %d}]}]`
	gone, idle := s.addPort("gone", "h1", 10, ""), s.addPort("idle", "h1", 11, "")
	s.must(gone.Plug())
	s.Apply(`ports:
  - {id: parent, network: blue, host: h1, mac: "fa:16:3e:00:00:0c", ips: [10.0.0.12], security_groups: [web]}
  - {id: sub, network: wire, host: h1, mac: "fa:16:3e:00:01:03", ips: [10.1.0.3], port_security: false}
trunks: [{id: trunk, port: parent, subports: [{port: sub, vlan: 7}]}]`)
	parent := s.UnpluggedVM("parent")
	sub := s.SubportVM(parent, 7, "sub")
	s.Applyf(ssh, 22)
	s.WaitUp("a", "gone")
	labtest.WantReach(t, s.stranger, lab.TCP(s.a, 22))

	s.step("a crash brings back nothing that was taken away", func() {
		s.Applyf(ssh, 2222)
		s.Delete(natskv.KindPort, "gone")
		s.h1.WaitInstalled(gone, false)
		waitSaved(t, s.h1, "10.0.0.10", false)
		s.must(s.h1.SetManagement(false))
		s.h1.KillAgent()
		boot(t, s.h1)
		s.wantForwarding()
		waitStatus(t, s.h1, "stale", "using the saved state, which is")
		labtest.WantReach(t, s.stranger, lab.TCP(s.a, 2222))
		labtest.WantBlocked(t, s.stranger, lab.TCP(s.a, 22))
		labtest.WantBlocked(t, gone, lab.Ping(s.a))
	})
	s.step("a second reboot still has the ports that were never plugged", func() {
		s.h1.StopAgent()
		boot(t, s.h1)
		s.must(idle.Plug())
		labtest.WantReach(t, idle, lab.Ping(s.b))
	})
	s.step("so has an agent that is restarted on the flows of the saved state", func() {
		s.h1.StopAgent()
		s.h1.LaunchAgent()
		s.must(parent.Plug())
		labtest.WantReach(t, sub, lab.Ping(s.q))
	})
	s.step("the control plane wins when it is back", func() {
		s.Delete(natskv.KindPort, "idle")
		s.Applyf(ssh, 23)
		traffic := s.startTraffic()
		s.must(s.h1.SetManagement(true))
		s.h1.WaitHealth("ok")
		s.WaitUp("a")
		labtest.WantReach(t, s.stranger, lab.TCP(s.a, 23))
		labtest.WantBlocked(t, s.stranger, lab.TCP(s.a, 2222))
		labtest.WantBlocked(t, idle, lab.Ping(s.a))
		traffic.wantNoLoss()
		waitSaved(t, s.h1, "10.0.0.11", false)
	})
	s.step("an empty store is not adopted", func() {
		s.h1.StopAgent()
		s.h2.StopAgent()
		s.WipeNATS()
		s.must(os.Remove(filepath.Join(s.h1.StateDir, "nats-store.json")))
		boot(t, s.h1)
		waitStatus(t, s.h1, "stale", "using the saved state")
		s.wantForwarding()
	})
	s.step("a damaged file is ignored", func() {
		s.h1.StopAgent()
		s.StopNATS()
		data := labtest.Get(os.ReadFile(savedStatePath(s.h1)))(t)
		s.must(os.WriteFile(savedStatePath(s.h1), []byte(strings.Replace(string(data), `"PortMin":23`, `"PortMin":22`, 1)), 0o600))
		boot(t, s.h1)
		s.h1.WaitLog("checksum does not match")
		waitStatus(t, s.h1, "starting", "")
		labtest.WantBlocked(t, s.a, lab.Ping(s.near))
	})
}

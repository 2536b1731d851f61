package operate_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/admin"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

const onePort = `
networks: [{id: blue, type: vxlan, segmentation_id: 1}]
ports: [{id: a, network: blue, host: h1, mac: fa:16:3e:00:00:01, ips: [10.0.0.11]}]
`

// manager stands in for systemd's end of NOTIFY_SOCKET.
type manager struct {
	mu    sync.Mutex
	heard strings.Builder
}

func newManager(t *testing.T, h *cloudtest.Host) *manager {
	path := filepath.Join(h.Dir, "notify")
	conn := labtest.Get(net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path}))(t)
	h.Env = append(h.Env, "NOTIFY_SOCKET="+path, "WATCHDOG_USEC=600000")
	m := &manager{}
	var reading sync.WaitGroup
	reading.Go(func() {
		for message := make([]byte, 4096); ; {
			n, err := conn.Read(message)
			if err != nil {
				return
			}
			m.mu.Lock()
			m.heard.WriteString(string(message[:n]) + "\n")
			m.mu.Unlock()
		}
	})
	t.Cleanup(func() { conn.Close(); reading.Wait() })
	return m
}

// await waits for parts, and returns and forgets what has been heard.
func (m *manager) await(t *testing.T, parts ...string) (heard string) {
	t.Helper()
	labtest.Eventually(t, func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		heard = m.heard.String()
		err := missing(heard, parts...)
		if err == nil {
			m.heard.Reset()
		}
		return err
	})
	return heard
}

func TestDaemonTellsItsHealthThroughOutages(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{NoAgents: true})
	h := c.Hosts[0]
	stateDir := filepath.Join(h.Dir, strings.Repeat("long-", 30))
	settings := "state_path: " + stateDir + "\nmetrics: {pprof: true}\n"
	h.Configure(settings)
	systemd := newManager(t, h)
	for _, line := range []string{"status", "ports --watch", "explain a", "trace --from a --to 10.0.0.1"} {
		wantResult(t, h.Try(strings.Fields(line)...), 1, "ovsagentd is not running", "ovsagentd run", stateDir)
	}

	c.Apply(onePort)
	h.StartAgent()
	systemd.await(t, "READY=1", "STATUS=ok")
	if mode := labtest.Get(os.Stat(admin.SocketPath(stateDir)))(t).Mode(); mode.Perm() != 0o600 {
		t.Errorf("the status socket has mode %s", mode)
	}
	wantHTTP(t, h, "/debug/pprof/goroutine?debug=1", http.StatusOK, "reconcile")
	watch := labtest.Get(h.Start(c.Binary, h.Args("ports", "--watch", "-o", "json")...))(t)
	for _, state := range []string{"waiting", "up"} {
		labtest.Must(t, watch.Await(func() error { return missing(watch.Log(), fmt.Sprintf(`[{"id":"a","state":%q`, state)) }))
		c.VM("a")
	}

	// SIGHUP changes the level of a running daemon.
	const debugLine = `"level":"debug"`
	if strings.Contains(h.Agent.Log(), debugLine) {
		t.Error("the daemon logs at debug level unasked")
	}
	labtest.Must(t, os.WriteFile(h.ConfigFiles[len(h.ConfigFiles)-1], []byte(settings+"debug: true\n"), 0o600))
	labtest.Must(t, h.Agent.Signal(syscall.SIGHUP))
	h.WaitLog("reread the log level")
	c.Apply("ports: [{id: b, network: blue, host: h1, mac: fa:16:3e:00:00:02}]")
	h.WaitLog(debugLine)

	// Without its control plane it is stale, but alive and ready.
	c.StopNATS()
	eventually(t, h, "status", "Health: stale", "not connected", "Data: stale since 20")
	if s := cloudtest.JSON[admin.Status](h, "status"); s.Health != admin.Stale || s.ControlPlane.Since.IsZero() || s.Reason == "" {
		t.Errorf("status is %+v", s)
	}
	systemd.await(t, "WATCHDOG=1 STATUS=stale")
	wantHTTP(t, h, "/readyz", http.StatusOK, "stale")
	wantHTTP(t, h, "/metrics", http.StatusOK, "ovsagentd_control_plane_fresh 0")

	// Killed, it leaves its socket. Started again, it holds the bridges, and asks systemd for patience.
	h.KillAgent()
	wantResult(t, h.Try("status"), 1, "ovsagentd is not running")
	labtest.Must(t, watch.Await(func() error { return missing(watch.Log(), "ovsagentd is not running") }))
	h.LaunchAgent()
	eventually(t, h, "status", "Health: starting", "br-int held", "keeps its old flows while waiting for port a")
	wantHTTP(t, h, "/healthz", http.StatusOK)
	wantHTTP(t, h, "/readyz", http.StatusServiceUnavailable, "starting")
	wantText(t, h.CLI("explain", "a"), "port a no answer from the control plane yet")
	wantResult(t, h.Try("trace", "--from", "a", "--to", "10.0.0.1"), 1, "still has the flows that it had at the start")
	if heard := systemd.await(t, "EXTEND_TIMEOUT_USEC=", "STATUS=starting: waiting for port a"); strings.Contains(heard, "READY=1") {
		t.Errorf("ready before the first sync:\n%s", heard)
	}
	c.StartNATS()
	systemd.await(t, "READY=1", "STATUS=ok")
	wantHTTP(t, h, "/readyz", http.StatusOK, "ok")

	h.Vswitchd().Kill()
	eventually(t, h, "status", "Health: degraded", "bridge br-int is disconnected")
	wantResult(t, h.Try("trace", "--from", "a", "--to", "10.0.0.1"), 1, "ovs-vswitchd", "is it running")

	labtest.Must(t, watch.Stop())
	h.StopAgent()
	systemd.await(t, "STOPPING=1")
	if _, err := os.Stat(admin.SocketPath(stateDir)); !os.IsNotExist(err) {
		t.Errorf("the status socket outlives a clean stop: %v", err)
	}
}

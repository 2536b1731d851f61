package e2e_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		labtest.Unavailable(t, program+" not found; on Debian or Ubuntu run: sudo apt-get install "+program)
	}
}

// startAPI runs `ovsagentd api` on a host's machine.
func startAPI(t *testing.T, h *cloudtest.Host, args ...string) *lab.Process {
	t.Helper()
	p := labtest.Get(h.Start(h.Binary, append([]string{"api"}, args...)...))(t)
	t.Cleanup(p.Kill)
	labtest.Must(t, p.Await(func() error {
		if !strings.Contains(p.Log(), "serving the API") {
			return fmt.Errorf("the API is not ready: %s", p.Log())
		}
		return nil
	}))
	return p
}

func TestOneRequestFromPythonMakesTwoWorkingPorts(t *testing.T) {
	t.Parallel()
	need(t, "python3")
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2})
	h1 := c.Hosts[0]
	startAPI(t, h1, "--transport-url", c.URL)
	client := labtest.Get(h1.Start("python3", example(t, "python/control_plane.py"), "--url", c.URL, "h1", "h2"))(t)
	labtest.Must(t, client.Await(func() (err error) {
		c.Publish(func(ctx context.Context, p *natskv.Publisher) error {
			_, err = p.PortStates(ctx, "vm-h1", "vm-h2")
			return nil
		})
		return err
	}))
	if !client.Running() {
		t.Fatalf("the request was answered before the ports were plugged: %s", client.Log())
	}
	a, b := c.VM("vm-h1"), c.VM("vm-h2")
	labtest.Must(t, client.Wait())
	if want := fmt.Sprintf("vm-h2 is up on h2 with %s and 10.2.0.2", b.MAC); !strings.Contains(client.Log(), want) {
		t.Errorf("no %q in: %s", want, client.Log())
	}
	labtest.WantReach(t, a, lab.Ping(b), lab.TCP(b, 80))
	// The network gave no MTU, and the guest is told one that fits the tunnel.
	wantLease(t, a, udhcpc, "ip=10.2.0.1", "mtu=1430", "hostname=vm-h1.internal")
	labtest.Get(a.Exec("ping", "-c", "1", "-w", "10", "-M", "do", "-s", "1402", "10.2.0.2"))(t)
}

// blocks returns the code of a guide that is in a language.
func blocks(t *testing.T, guide, language string) (code []string) {
	t.Helper()
	text := labtest.Get(os.ReadFile("../../docs/guides/" + guide))(t)
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllSubmatch(text, -1) {
		code = append(code, string(match[1]))
	}
	return code
}

func TestControlPlaneGuideOnTheEmbeddedServer(t *testing.T) {
	t.Parallel()
	c := cloudtest.New(t, cloudtest.Options{NoAgents: true, Config: "transport_url: embedded"})
	h := c.Hosts[0]
	h.LaunchAgent()
	h.WaitHealth("ok")
	var endpoint struct{ URL, Token string }
	labtest.Must(t, json.Unmarshal(labtest.Get(os.ReadFile(filepath.Join(h.StateDir, "nats", "endpoint.json")))(t), &endpoint))
	var nc *nats.Conn
	labtest.Must(t, h.Do(func() (err error) {
		nc, err = nats.Connect(endpoint.URL, nats.Token(endpoint.Token), nats.NoReconnect(), nats.SkipHostLookup())
		return err
	}))
	defer nc.Close()

	var replies []string
	requests := regexp.MustCompile(`nats request .*?(ovsagentd\S+) '([^']*)'`)
	for i, request := range requests.FindAllStringSubmatch(strings.Join(blocks(t, "control-plane.md", "sh"), ""), -1) {
		replies = append(replies, string(labtest.Get(nc.Request(request[1], []byte(request[2]), 2*lab.Patience))(t).Data))
		if i == 0 {
			h.CLI("plug", "web-1", "--netns", h.Netns+"-web-1")
		}
	}
	for i, want := range []string{`"ips":["10.1.0.2"]`, `"state":"up"`, `"current":true`, `"owner":"shop"`, `"cursor"`, `"deleted"`} {
		if i >= len(replies) || !strings.Contains(replies[i], want) || strings.Contains(replies[i], `"error"`) {
			t.Fatalf("reply %d lacks %s: %q", i, want, replies)
		}
	}
}

func TestMultiHostAndBackupGuides(t *testing.T) {
	t.Parallel()
	need(t, "openssl")
	c := cloudtest.New(t, cloudtest.Options{Hosts: 2, NoAgents: true})
	c.StopNATS()
	h1, h2, dir := c.Hosts[0], c.Hosts[1], t.TempDir()
	inLab := strings.NewReplacer("192.0.2.11", h1.IPv4.String(), "192.0.2.1", c.Lab.Addr.String(), "/etc/", dir+"/etc/", "/var/", dir+"/var/")
	shell := func(scripts ...string) string {
		t.Helper()
		prelude := fmt.Sprintf("cd %s; PATH=%s:$PATH; export OVSAGENTD_CONFIG_FILE=client.yaml\n", dir, filepath.Dir(c.Binary))
		return labtest.Get(h1.Exec("sh", "-ec", prelude+inLab.Replace(strings.Join(scripts, "\n"))))(t)
	}
	startNATS := func() (stop func()) {
		options := labtest.Get(server.ProcessConfigFile(dir + "/etc/nats/nats.conf"))(t)
		options.NoSigs = true
		s := labtest.Get(server.NewServer(options))(t)
		s.Start()
		stop = func() { s.Shutdown(); s.WaitForShutdown() }
		t.Cleanup(stop)
		if !s.ReadyForConnections(lab.Patience) || !options.SyncAlways {
			t.Fatal("the server did not start, or does not sync each write")
		}
		return stop
	}
	steps := blocks(t, "multi-host.md", "sh")
	shell(append(steps[:3:3], "cp h?.pem h?.key /etc/ovsagentd/")...)
	stopNATS := startNATS()
	startAPI(t, h1, "--config-file", dir+"/etc/ovsagentd/api.yaml")
	for _, h := range c.Hosts {
		h.Configure(strings.NewReplacer("h1", h.Name, h1.IPv4.String(), h.IPv4.String()).Replace(inLab.Replace(blocks(t, "multi-host.md", "yaml")[0])))
		h.CLI("check")
		h.LaunchAgent()
	}
	shell(steps[3])
	h1.WaitHealth("ok")
	h2.WaitHealth("ok")
	h1.CLI("plug", "a", "--netns", h1.Netns+"-a")
	h2.CLI("plug", "b", "--netns", h2.Netns+"-b")
	ping := func() error {
		_, err := h1.Exec("ip", "netns", "exec", h1.Netns+"-a", "ping", "-c", "1", "-W", "1", "10.0.0.2")
		return err
	}
	h1.CLI("wait", "port", "a", "b")
	labtest.Eventually(t, ping)
	if r := h1.Try("delete", "port", "b"); !strings.Contains(r.Stderr, "may use neither the store nor the API") {
		t.Errorf("a host's delete gave %+v", r)
	}

	backup := blocks(t, "backup.md", "sh")
	shell(backup[0], backup[1])
	stopNATS()
	labtest.Must(t, os.RemoveAll(dir+"/var/lib/nats"))
	startNATS()
	labtest.Eventually(t, func() error { // The API has to reconnect.
		_, err := h1.Exec(c.Binary, "--config-file", dir+"/client.yaml", "get", "agents")
		return err
	})
	shell("if "+strings.TrimSpace(backup[0])+"; then exit 1; fi", backup[2], backup[1], "ovsagentd wait port a b")
	labtest.Must(t, ping())
}

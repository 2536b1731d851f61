package manual_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// The pages that the tests below follow.
const (
	readme       = "README.md"
	backup       = "docs/guides/backup.md"
	containers   = "docs/guides/containers.md"
	controlPlane = "docs/guides/control-plane.md"
	install      = "docs/guides/install.md"
	microVMs     = "docs/guides/microvms.md"
	multiHost    = "docs/guides/multi-host.md"
	natsGuide    = "docs/guides/nats-server.md"
	qemu         = "docs/guides/qemu.md"
	router       = "docs/guides/cloud.md"
	trouble      = "docs/guides/troubleshooting.md"
)

func TestEveryGuideIsFollowed(t *testing.T) {
	t.Parallel()
	followed := []string{readme, backup, containers, controlPlane, install, microVMs, multiHost, natsGuide, qemu, router, trouble}
	for _, page := range pages(t) {
		if left := runnable(t, page); len(left) > 0 && strings.HasPrefix(page, "docs/guides/") && !slices.Contains(followed, page) {
			t.Errorf("%s:%d: no test runs this block; follow the page here, or mark the block <!-- not run: REASON -->", page, left[0].line)
		}
	}
}

func TestOneHostFromTheReadme(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	h := s.addHost("laptop", "192.0.2.11")
	page := s.open(readme, h)
	page.next(1)
	h.await("ovsagentd status", "in sync") // Commands wait for a starting agent, but not for as long as a loaded machine can take.
	page.through("One host", "1 received", "dropped")

	page = s.open(microVMs, h)
	page.through("Start the pool")
	h.await("grep -h 'pool is ready' ../script*.out", "the pool is ready")
	page.through("Take a tap by name", `"device"`, "10.7.0.1")
}

func TestOneHostWithAnExternalServer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	control, h1 := s.addControl(), s.addHost("h1", "192.0.2.11").installPackage()
	s.open(natsGuide, control).through("Try it with a password")
	h1.await("ovsagentd get agents", "192.0.2.11")
}

// TestACloud follows the guides that build on each other, with the certificates and permissions that the first makes.
func TestACloud(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	control := s.addControl().installPackage()
	h1 := s.addHost("h1", "192.0.2.11").installPackage()
	h2 := s.addHost("h2", "192.0.2.12").installPackage()
	s.addHost("h3", "192.0.2.13").installPackage()
	outside := s.addOutside()
	for _, gateway := range []*machine{h1, h2} {
		// A starved switch can be silent for longer than the default interval allows.
		gateway.run("export OVSAGENTD_GATEWAY__PROBE_INTERVAL=300ms")
	}

	s.open(multiHost, control).through("6. Send a packet")
	if out := h1.run("! ovsagentd delete port b"); !strings.Contains(out, "may use neither the store nor the API") {
		t.Errorf("a host's delete printed: %s", out)
	}

	page := s.open(router, control)
	page.through("4. Try it", "Address: 10.2.0.2")
	// The example's groups also admit TCP: to the database from web, and to web from outside over IPv6.
	const serve = "echo served >index.html; ip netns exec %s busybox httpd -f -p %d &"
	h1.run(fmt.Sprintf(serve, "web", 80))
	h2.run(fmt.Sprintf(serve, "db", 5432))
	h1.await("ip netns exec web timeout 5 busybox wget -Y off -qO- http://10.2.0.2:5432/", "served")
	webIPv6 := h1.run("ip -n web address show eth0 | grep -o '2001:[^/]*'")
	outside.await("timeout 5 busybox wget -Y off -qO- http://["+strings.TrimSpace(webIPv6)+"]/", "served")
	s.open(trouble, control).through("Why can't A reach B?", "on host h2, stopped at port db-1: no ingress rule")
	page.through("5. Fail over")

	s.open(controlPlane, control).through("Delete the VM's port",
		`"ips":["10.6.0.2"]`, `"state":"up"`, `"current":true`, `"owner":"shop"`, `"cursor"`, `"deleted"`)
	s.open(qemu, control).through("3. Migrate it")

	page = s.open(backup, control)
	page.through("Check the backup")
	control.run("ovsagentd delete port c")
	page.through("Undo a bad change", "port c created")
	control.run("systemctl stop nats-server; rm -r /var/lib/nats; systemctl start nats-server")
	control.await("ovsagentd get agents >/dev/null && echo the API is back", "the API is back")
	// A backup of the lost store must fail, and keep the good file.
	control.run("if " + runnable(t, backup)[0].steps[0].script + "; then false; fi")
	page.through("Restore a lost or damaged store")
	control.run("ovsagentd diff -f backup.yaml; ovsagentd wait port a b c web db-1")
	h1.run("ip netns exec a ping -c 1 -w 30 10.0.0.2")

	// The guide for containers has one part for a host of its own, and one for this cloud.
	needPodman(t)
	single := s.addHost("single", "192.0.2.21").installPackage()
	s.open(install, single).through("3. Start it on one host", "ovsagentd can run on this host")
	single.await("ovsagentd status | tr -s ' '", "Health: ok")
	page = s.open(containers, single)
	page.through("Make it fast", "inet 10.8.0.1/24")
	page.through("In a cloud of several hosts", "bytes from 10.2.0.2")
}

func needPodman(t *testing.T) {
	t.Helper()
	if _, err := exec.LookPath("/usr/bin/podman"); err != nil {
		labtest.Unavailable(t, "podman is not installed; run: scripts/install-packages test")
	}
	if ids, _ := os.ReadFile("/proc/self/uid_map"); !strings.Contains(string(ids), "4294967295") {
		labtest.Unavailable(t, "podman needs real root")
	}
}

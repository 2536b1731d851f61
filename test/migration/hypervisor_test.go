//go:build qemu

package migration_test

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

// imageVariable names the directory that scripts/guest-image has filled.
const imageVariable = "GUEST_IMAGE"

// memory is no multiple of 256 KiB. With one that is, QEMU 7.2 without KVM can miss the guest's last writes in a
// migration, and the guest crashes on the target.
const memory = "163848k"

// machine is one QEMU process, started as docs/guides/qemu.md says.
type machine struct {
	*lab.Process
	t    *testing.T
	host *cloudtest.Host
	// incoming is the address at which it takes a guest.
	incoming string
	qmp      net.Conn
	replies  *json.Decoder
}

// startMachine plugs a tap for each port and starts QEMU on them. It boots a guest, unless it is to receive one.
func startMachine(t *testing.T, c *cloudtest.Cloud, h *cloudtest.Host, ports []string, receive bool) *machine {
	t.Helper()
	image := os.Getenv(imageVariable)
	if _, err := exec.LookPath("qemu-system-x86_64"); err != nil || image == "" {
		labtest.Unavailable(t, "this needs QEMU and "+imageVariable+"; run ./task test:qemu")
	}
	dir := labtest.Get(os.MkdirTemp(h.Dir, "qemu"))(t)
	m := &machine{t: t, host: h, incoming: "unix:" + filepath.Join(dir, "incoming")}
	var args, addresses []string
	for i, port := range ports {
		config, _ := c.VMConfig(port)
		tap := fmt.Sprint("tap", i)
		labtest.Get(h.Exec("ip", "tuntap", "add", tap, "mode", "tap"))(t)
		h.CLI("plug", port, "--device", tap)
		h.WaitInstalled(&lab.VM{Namespace: h.Namespace, Device: tap}, true)
		addresses = append(addresses, config.Addrs[0].String())
		args = append(args, "-netdev", fmt.Sprintf("tap,id=%s,ifname=%[1]s,script=no,downscript=no,vnet_hdr=off", tap),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=%s,mac=%s,host_mtu=%d,romfile=", tap, config.MAC, config.MTU))
	}
	if receive {
		args = append(args, "-incoming", m.incoming)
	}
	m.Process = labtest.Get(h.Start("qemu-system-x86_64", append(args,
		"-accel", "tcg", "-m", memory, "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-kernel", filepath.Join(image, "kernel"), "-initrd", filepath.Join(image, "initrd"),
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests addresses="+strings.Join(addresses, ","),
		"-qmp", "unix:"+filepath.Join(dir, "qmp")+",server=on,wait=off")...))(t)
	labtest.Must(t, m.Await(func() (err error) {
		m.qmp, err = net.Dial("unix", filepath.Join(dir, "qmp"))
		return err
	}))
	t.Cleanup(func() { _ = m.qmp.Close() })
	m.replies = json.NewDecoder(m.qmp)
	m.execute("qmp_capabilities", "{}")
	return m
}

// progress is the result of query-migrate.
type progress struct {
	Status string `json:"status"`
	// Downtime is how long the guest was stopped, in milliseconds.
	Downtime int `json:"downtime"`
}

// execute runs a QMP command, and skips the greeting and the events before its result.
func (m *machine) execute(command, arguments string) progress {
	m.t.Helper()
	labtest.Must(m.t, m.qmp.SetDeadline(time.Now().Add(lab.Patience)))
	labtest.Get(fmt.Fprintf(m.qmp, `{"execute": %q, "arguments": %s}`, command, arguments))(m.t)
	for {
		var reply struct {
			Return *progress       `json:"return"`
			Error  json.RawMessage `json:"error"`
		}
		labtest.Must(m.t, m.replies.Decode(&reply))
		if reply.Error != nil {
			m.t.Fatalf("%s: %s", command, reply.Error)
		}
		if reply.Return != nil {
			return *reply.Return
		}
	}
}

// migrate starts copying the guest, at so many bytes a second.
func (m *machine) migrate(to *machine, rate int) {
	m.t.Helper()
	m.execute("migrate-set-parameters", fmt.Sprintf(`{"max-bandwidth": %d, "downtime-limit": 30}`, rate))
	m.execute("migrate", fmt.Sprintf(`{"uri": %q}`, to.incoming))
}

func (m *machine) awaitMigration(status string) (p progress) {
	m.t.Helper()
	labtest.Eventually(m.t, func() error {
		if p = m.execute("query-migrate", "{}"); p.Status != status {
			return fmt.Errorf("the migration is %s, not %s", p.Status, status)
		}
		return nil
	})
	return p
}

// remove ends the process, and takes its taps away.
func (m *machine) remove(ports []string) {
	m.t.Helper()
	m.Kill()
	for i, port := range ports {
		m.host.CLI("unplug", port)
		labtest.Get(m.host.Exec("ip", "link", "delete", fmt.Sprint("tap", i)))(m.t)
	}
}

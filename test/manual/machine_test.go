package manual_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/cloud"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// logsVariable holds the start of the path of each log of a machine. A failed test prints those logs.
const logsVariable = "MACHINE_LOGS"

// site is the machines that a reader of the guides has. They have the names and the addresses that the guides use, and
// each has its own /etc, /var/lib and /run, so commands run without a change.
type site struct {
	t        *testing.T
	lab      *lab.Lab
	bin      string
	machines map[string]*machine
}

func newSite(t *testing.T) *site {
	t.Helper()
	s := &site{t: t, lab: labtest.New(t), machines: map[string]*machine{}}
	if s.lab.Datapath != lab.Netdev {
		labtest.Unavailable(t, "the guides are followed on the userspace datapath, with taps")
	}
	for _, program := range []string{"bash", "busybox", "openssl", "unshare"} {
		if _, err := exec.LookPath(program); err != nil {
			labtest.Unavailable(t, program+" is not installed; run: scripts/install-packages test")
		}
	}
	s.bin = filepath.Join(s.lab.Dir, "bin")
	labtest.Must(t, os.CopyFS(s.bin, os.DirFS("testdata/bin")))
	for name := range standIns() {
		labtest.Must(t, os.Symlink("/proc/1/exe", filepath.Join(s.bin, name)))
	}
	labtest.Must(t, os.Symlink("/proc/1/exe", filepath.Join(s.bin, cloud.ProgramName)))
	return s
}

// addHost adds a machine with Open vSwitch, and a spare NIC eth1 on the outside network.
func (s *site) addHost(name, address string) *machine {
	s.t.Helper()
	h := labtest.Host(s.t, s.lab, lab.HostConfig{Name: name, Provider: true})
	labtest.Get(h.Vsctl("del-br", lab.ProviderBridge))(s.t)
	return s.boot(h.Namespace, address, lab.UnderlayBridge)
}

// addControl adds the machine for NATS, which has no switch.
func (s *site) addControl() *machine {
	s.t.Helper()
	return s.boot(labtest.Get(s.lab.AddNode("control"))(s.t).Namespace, "192.0.2.1", "eth0")
}

// addOutside adds the upstream router, on the hosts' eth1.
func (s *site) addOutside() *machine {
	s.t.Helper()
	config := lab.VMConfig{Name: "outside", Addrs: lab.Prefixes("203.0.113.1/24", "2001:db8:ff::1/64")}
	return s.boot(labtest.Get(s.lab.AddProviderVM(config))(s.t).Namespace, "", "")
}

// machine is one root shell, which keeps its variables from one block of commands to the next.
type machine struct {
	t    *testing.T
	name string
	// dir holds the machine's own directories, and logs starts the path of each of its logs.
	dir, logs string
	// The shell reads commands, and writes a line to finished after each script.
	commands io.Writer
	finished *os.File
	scripts  int
}

func (s *site) boot(n *lab.Namespace, address, device string) *machine {
	t := s.t
	t.Helper()
	machines := filepath.Join(s.lab.Dir, "machines")
	m := &machine{t: t, name: n.Name, dir: filepath.Join(machines, n.Name), logs: filepath.Join(s.lab.Dir, n.Name+".")}
	s.machines[m.name] = m
	labtest.Must(t, os.MkdirAll(m.dir, 0o755))
	if address != "" {
		labtest.Get(n.Exec("ip", "address", "add", address+"/24", "dev", device))(t)
		labtest.Must(t, os.Symlink(m.name, filepath.Join(machines, address)))
	}

	cmd := n.Command(context.Background(), "unshare", "--mount", "--uts", "testdata/boot", m.name)
	cmd.Env = append(cmd.Env, "PATH="+s.bin+":"+os.Getenv("PATH"), "MACHINES="+machines, logsVariable+"="+m.logs,
		"GORACE=atexit_sleep_ms=0", "OVSAGENTD_METADATA__ADDRESS=198.18.255.254")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	m.commands = labtest.Get(cmd.StdinPipe())(t)
	finished, output, err := os.Pipe()
	labtest.Must(t, err)
	log := labtest.Get(os.Create(m.logs + "shell.log"))(t)
	m.finished, cmd.Stdout, cmd.Stderr = finished, output, log
	labtest.Must(t, cmd.Start())
	_, _ = output.Close(), log.Close()
	t.Cleanup(func() {
		// The shell's process group has every daemon that was started on the machine.
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_, _ = cmd.Wait(), finished.Close()
	})
	m.run("true")
	return m
}

// installPackage puts the package's files in place. The machine has no kernel module, so it also chooses the datapath.
func (m *machine) installPackage() *machine {
	m.t.Helper()
	for pattern, dir := range map[string]string{
		"packaging/*.service": "etc/systemd/system", "packaging/ovsagentd.yaml": "etc/ovsagentd", "packaging/api.yaml": "etc/ovsagentd",
		"packaging/pool.yaml": "etc/ovsagentd", "examples/*.yaml": "usr/share/doc/ovsagentd/examples",
	} {
		labtest.Must(m.t, os.MkdirAll(filepath.Join(m.dir, dir), 0o755))
		for _, path := range labtest.Get(filepath.Glob(filepath.Join(root, pattern)))(m.t) {
			text := labtest.Get(os.ReadFile(path))(m.t)
			labtest.Must(m.t, os.WriteFile(filepath.Join(m.dir, dir, filepath.Base(path)), text, 0o600))
		}
	}
	m.run("export OVSAGENTD_OVS__DATAPATH_TYPE=netdev")
	return m
}

// run returns all that a script prints. It ends the test if a command of the script fails.
func (m *machine) run(script string) string {
	m.t.Helper()
	m.scripts++
	path := filepath.Join(m.dir, fmt.Sprint("script", m.scripts))
	labtest.Must(m.t, os.WriteFile(path, []byte(script), 0o600))
	labtest.Must(m.t, m.finished.SetDeadline(time.Now().Add(2*lab.Patience)))
	_, err := fmt.Fprintf(m.commands, ". %s </dev/null >%[1]s.out 2>&1; echo\n", path)
	if err == nil {
		_, err = bufio.NewReader(m.finished).ReadString('\n')
	}
	output, _ := os.ReadFile(path + ".out")
	if err != nil {
		m.t.Fatalf("on %s, this did not succeed (%v):\n%s\nIt printed:\n%s", m.name, err, script, output)
	}
	if testing.Verbose() {
		m.t.Logf("%s# %s\n%s", m.name, strings.SplitN(script, "\n", 2)[0], output)
	}
	return string(output)
}

// await repeats a command until it prints text, as a reader would who is told that something takes a moment.
func (m *machine) await(command, text string) {
	m.t.Helper()
	labtest.Eventually(m.t, func() error {
		if output := m.run(command + " || true"); !strings.Contains(output, text) {
			return fmt.Errorf("on %s, %s does not print %q, but:\n%s", m.name, command, text, output)
		}
		return nil
	})
}

package pool_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// plugin returns the plugin's keys of a network configuration. Later keys win.
func (s *site) plugin(more string) string {
	return fmt.Sprintf(`"type": "ovsagentd", "network": "front", "security_groups": ["web"], "config_file": %q%s`, s.h.ConfigFiles[0], more)
}

// cni runs the plugin as a runtime does. Its error is the plugin's *types.Error.
func (s *site) cni(command, container, netns, more string, env ...string) ([]byte, error) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*lab.Patience)
	defer cancel()
	cmd := s.h.Command(ctx, s.Binary)
	cmd.Env = append(cmd.Env, "CNI_COMMAND="+command, "CNI_CONTAINERID="+container, "CNI_NETNS="+netns, "CNI_IFNAME=eth0",
		"CNI_PATH="+filepath.Dir(s.Binary), "CNI_ARGS=IgnoreUnknown=1;K8S_POD_NAME=shop-0")
	cmd.Env = append(cmd.Env, env...)
	cmd.Stdin = strings.NewReader(`{"cniVersion": "1.1.0", "name": "pods", ` + s.plugin(more) + "}")
	out, err := cmd.Output()
	if exit, failed := errors.AsType[*exec.ExitError](err); failed {
		var e types.Error
		if json.Unmarshal(out, &e) != nil {
			s.t.Fatalf("%s printed no error: %s%s", command, out, exit.Stderr)
		}
		return nil, &e
	}
	return out, err
}

func (s *site) sandbox(name string) string {
	s.t.Helper()
	labtest.Get(s.h.Exec("ip", "netns", "add", s.h.Netns+name))(s.t)
	// A later lab may have the same names. The test may have deleted this one itself.
	s.t.Cleanup(func() { _, _ = s.h.Exec("ip", "netns", "del", s.h.Netns+name) })
	return "/run/netns/" + s.h.Netns + name
}

func (s *site) add(container, netns, more string, env ...string) (*lab.VM, current.Result) {
	s.t.Helper()
	var result current.Result
	labtest.Must(s.t, json.Unmarshal(labtest.Get(s.cni("ADD", container, netns, more, env...))(s.t), &result))
	port := natskv.Port{ID: container, MAC: labtest.Get(transport.ParseMAC(result.Interfaces[1].Mac))(s.t)}
	for _, ip := range result.IPs {
		port.IPs = append(port.IPs, netip.MustParseAddr(ip.Address.IP.String()))
	}
	return s.adopt(s.h, port, netns), result
}

func (s *site) wantCode(code uint, text, command, container, netns, more string) {
	s.t.Helper()
	_, err := s.cni(command, container, netns, more)
	if e, ok := errors.AsType[*types.Error](err); !ok || e.Code != code || !strings.Contains(e.Msg, text) {
		s.t.Errorf("%s %s: want code %d with %q, got %#v", command, more, code, text, err)
	}
}

func withAndWithoutAPool(t *testing.T, test func(t *testing.T, s *site, pooled bool)) {
	t.Parallel()
	for name, pooled := range map[string]bool{"pool": true, "alone": false} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, 1)
			if pooled {
				s.waitTagged()
				s.h.StartPool("--namespaces=16")
			}
			test(t, s, pooled)
			s.waitOnly()
			if rows := s.rows(); !pooled && len(rows) > 0 {
				t.Errorf("the switch still has %v", rows)
			}
		})
	}
}

func TestCNICommands(t *testing.T) {
	withAndWithoutAPool(t, func(t *testing.T, s *site, pooled bool) {
		if out := labtest.Get(s.cni("VERSION", "", "", ""))(t); !strings.Contains(string(out), `"1.1.0"`) {
			t.Errorf("VERSION: %s", out)
		}
		labtest.Get(s.cni("STATUS", "", "", ""))(t)
		s.wantCode(types.ErrPluginNotAvailable, "absent", "STATUS", "", "", `, "network": "absent"`)

		// A pod's successor is added before the pod is deleted.
		oldNS, newNS := s.sandbox("old"), s.sandbox("new")
		before := s.reconfigurations()
		old, result := s.add("old", oldNS, "")
		if len(result.IPs) != 2 || result.IPs[0].Gateway.String() != "10.1.0.1" || len(result.Routes) != 1 ||
			result.Interfaces[*result.IPs[0].Interface].Sandbox != oldNS {
			t.Errorf("the result is %+v", result)
		}
		labtest.WantReach(t, old, once(lab.Ping(s.peer)), lab.TCP(s.peer, 80).V6())
		successor, added := s.add("new", newNS, `, "runtimeConfig": {"mac": "02:00:00:00:00:07"}`, "CNI_ARGS=K8S_POD_NAME=shop-0;IP=10.1.0.70")
		if successor.IPv4().String() != "10.1.0.70" || successor.MAC.String() != "02:00:00:00:00:07" {
			t.Errorf("it asked for other addresses than %s and %s", successor.IPv4(), successor.MAC)
		}
		stream := labtest.Get(successor.Stream(lab.UDP(s.peer, 5000), labtest.Pace))(t)
		labtest.Must(t, stream.Await(1, lab.Patience))
		labtest.Get(s.cni("DEL", "old", oldNS, ""))(t)
		labtest.Get(s.cni("DEL", "old", oldNS, ""))(t)
		labtest.Must(t, stream.Await(1, lab.Patience))
		if counts := stream.Stop(); counts.Lost() > 0 {
			t.Errorf("the successor lost traffic: %v", counts)
		}
		if _, err := old.Exec("ip", "link", "show", "eth0"); err == nil {
			t.Error("DEL left eth0")
		}
		if after := s.reconfigurations(); pooled && after != before {
			t.Errorf("the switch's reconfigurations went from %s to %s", before, after)
		}

		labtest.Get(s.cni("CHECK", "new", newNS, ""))(t)
		s.wantCode(types.ErrInternal, "not attached", "CHECK", "old", oldNS, "")
		s.wantCode(types.ErrInternal, "has a device eth0 already", "ADD", "third", newNS, "")
		s.wantCode(types.ErrInvalidNetworkConfig, "absent", "ADD", "third", oldNS, `, "network": "absent"`)
		s.wantCode(types.ErrInvalidNetworkConfig, "the host's own", "ADD", "third", "/run/netns/"+s.h.Netns, "")

		s.add("stale", oldNS, "")
		s.add("foreign", s.sandbox("foreign"), `, "name": "others"`)
		labtest.Get(s.cni("GC", "", "", `, "cni.dev/valid-attachments": [{"containerID": "new", "ifname": "eth0"}]`))(t)
		if ports := s.storedPorts(); len(ports) != 3 {
			t.Errorf("after GC there are %v", ports)
		}
		labtest.WantReach(t, successor, lab.Ping(s.peer))
		previous := `, "prevResult": ` + string(labtest.Get(json.Marshal(&added))(t))
		labtest.Get(s.cni("CHECK", "new", newNS, previous))(t)
		labtest.Get(successor.Exec("ip", "route", "replace", "blackhole", "default"))(t)
		s.wantCode(types.ErrInternal, "lacks the route to 0.0.0.0/0", "CHECK", "new", newNS, previous)
		labtest.Get(s.cni("CHECK", "new", newNS, ""))(t) // As when a later plugin has removed it from the result too.
		labtest.Get(successor.Exec("ip", "addr", "del", "10.1.0.70/24", "dev", "eth0"))(t)
		s.wantCode(types.ErrInternal, "lacks the address 10.1.0.70/24", "CHECK", "new", newNS, "")
		labtest.Get(s.cni("GC", "", "", ""))(t)
		labtest.Get(s.cni("GC", "", "", `, "name": "others"`))(t)
	})
}

func TestCNIDelSucceedsWhateverHasHappened(t *testing.T) {
	withAndWithoutAPool(t, func(t *testing.T, s *site, _ bool) {
		labtest.Get(s.cni("DEL", "unknown", "", ""))(t)

		netns := s.sandbox("a")
		labtest.Get(s.cni("ADD", "unnamed", netns, ""))(t)
		labtest.Get(s.cni("DEL", "unnamed", "", ""))(t)

		labtest.Get(s.cni("ADD", "restarted", netns, ""))(t)
		labtest.Get(s.h.Exec("ip", "netns", "del", filepath.Base(netns)))(t)
		netns = s.sandbox("b")
		labtest.Get(s.cni("ADD", "restarted", netns, ""))(t)
		labtest.Get(s.h.Exec("ip", "netns", "exec", filepath.Base(netns), "ping", "-c1", "-w30", s.peer.IPv4().String()))(t)
		labtest.Get(s.h.Exec("ip", "netns", "del", filepath.Base(netns)))(t)
		labtest.Get(s.cni("DEL", "restarted", netns, ""))(t)

		netns = s.sandbox("c")
		labtest.Must(t, s.h.Agent.Signal(syscall.SIGSTOP))
		s.wantCode(types.ErrTryAgainLater, "", "ADD", "late", netns, `, "timeout": "500ms"`)
		labtest.Get(s.cni("DEL", "late", netns, ""))(t)
		if ports := s.storedPorts(); len(ports) != 1 {
			t.Errorf("there are still %v", ports)
		}
	})
}

func TestPodmanRunsAContainerOnThePlugin(t *testing.T) {
	if _, err := exec.LookPath("podman"); err != nil {
		labtest.Unavailable(t, "podman is not installed; run: scripts/install-packages test")
	}
	if ids, _ := os.ReadFile("/proc/self/uid_map"); !strings.Contains(string(ids), "4294967295") {
		labtest.Unavailable(t, "podman needs real root")
	}
	s := newSite(t, 1)
	s.h.StartPool("--namespaces=2")
	dir := filepath.Join(s.Lab.Dir, "podman")
	for name, text := range map[string]string{
		"net.d/front.conflist": `{"cniVersion": "1.0.0", "name": "front", "plugins": [{` + s.plugin("") + `}]}`,
		"containers.conf": fmt.Sprintf("[containers]\ndefault_ulimits = []\ndefault_sysctls = []\n[network]\nnetwork_backend = \"cni\"\n"+
			"cni_plugin_dirs = [%q]\nnetwork_config_dir = %q\n", filepath.Dir(s.Binary), filepath.Join(dir, "net.d")),
		"rootfs/usr/.keep": "",
	} {
		labtest.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		labtest.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	// The container's programs are this machine's, so it needs no image.
	for _, name := range []string{"bin", "sbin", "lib", "lib64"} {
		labtest.Must(t, os.Symlink("usr/"+name, filepath.Join(dir, "rootfs", name)))
	}
	const private = `mount -t tmpfs none /var/lib; mount -t tmpfs none /dev/shm; exec "$@"` // Podman keeps files there too.
	out := labtest.Get(s.h.Exec("unshare", "--mount", "--propagation=unchanged", "sh", "-ec", private, "-",
		"env", "CONTAINERS_CONF="+filepath.Join(dir, "containers.conf"), "podman", "--root="+dir+"/root", "--runroot="+dir+"/run", "--tmpdir="+dir+"/tmp",
		"--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none", "--runtime=runc",
		"run", "--rm", "--cgroups=no-conmon", "--cgroup-parent=/", "--cap-add=NET_RAW", "--network=front", "--volume=/usr:/usr:ro", "--rootfs", dir+"/rootfs",
		"/bin/sh", "-ec", "ip -o addr show eth0; ping -c1 -w30 "+s.peer.IPv4().String()))(t)
	if !strings.Contains(out, "inet 10.1.0.") || !strings.Contains(out, "inet6 fd00:1::") || !strings.Contains(out, " 1 received") {
		t.Errorf("the container says:\n%s", out)
	}
	s.waitOnly()
}

func TestCNIDelLeavesTheNamespaceOfAnAttach(t *testing.T) {
	s := newSite(t, 1)
	s.h.StartPool("--namespaces=4")
	job := labtest.Get(s.client.Namespace(t.Context(), web("job")))(t)
	for _, command := range []string{"ADD", "DEL"} {
		labtest.Get(s.cni(command, "second", job.Netns, `, "network": "other"`, "CNI_IFNAME=eth1"))(t)
		if !exists(job.Netns) {
			t.Fatalf("%s removed the namespace of another port", command)
		}
	}
	s.release("job")
	s.waitOnly()
}

//go:build image

package image_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
	"github.com/ovsagentd/ovsagentd/test/cloudtest"
)

func TestMain(m *testing.M) { cloudtest.Main(m) }

const resources = `
networks: [{id: blue, type: vxlan, segmentation_id: 1, subnets: [{cidr: 10.0.0.0/24}]}]
security_groups: [{id: web, rules: [{direction: egress}, {direction: ingress, protocol: tcp, port_range_min: 80}]}]
ports:
  - {id: a, network: blue, host: h1, mac: "fa:16:3e:00:00:01", ips: [10.0.0.11], security_groups: [web]}
  - {id: b, network: blue, host: h2, mac: "fa:16:3e:00:00:02", ips: [10.0.0.12], security_groups: [web]}
`

func TestTheImageWiresAHost(t *testing.T) {
	c := cloudtest.New(t, cloudtest.Options{NoAgents: true})
	c.AddHosts(cloudtest.Options{})
	c.Apply(resources)
	h := c.Hosts[0]
	box := unpack(t, h, fmt.Sprintf("host: h1\ntransport_url: %s\nlog_file: /etc/ovsagentd/log\n"+
		"ovs: {datapath_type: %s, local_ip: %s}\nagent: {tunnel_types: [vxlan]}\n", c.URL, c.Lab.Datapath, h.IPv4))

	agent := box.start(t, ",+dac_override,+net_admin")
	labtest.Must(t, agent.Await(func() error {
		_, err := h.Vsctl("br-exists", lab.IntegrationBridge)
		return err
	}))
	a, b := c.UpVM("a"), c.UpVM("b")
	labtest.WantReach(t, b, lab.TCP(a, 80))
	labtest.WantBlocked(t, b, lab.TCP(a, 81))
	labtest.Must(t, agent.Stop())
	labtest.WantReach(t, a, lab.TCP(b, 80))

	// Kolla runs Neutron's agent as a user who may not open the bridges' sockets.
	labtest.Must(t, os.Chmod(filepath.Join(h.Dir, lab.IntegrationBridge+".mgmt"), 0))
	agent = box.start(t, "")
	labtest.Eventually(t, func() error {
		log := string(labtest.Get(os.ReadFile(filepath.Join(box.etc, "log")))(t))
		if agent.Running() || !strings.Contains(log, "run as root") {
			return fmt.Errorf("want a refusal in the log file:\n%s", log)
		}
		return nil
	})
}

// container is the image, unpacked for a host.
type container struct {
	host *cloudtest.Host
	// bundle is the runtime's directory, and etc the one that is mounted as /etc/ovsagentd.
	bundle, etc string
}

func unpack(t *testing.T, h *cloudtest.Host, configuration string) container {
	t.Helper()
	archives := labtest.Get(filepath.Glob("../../dist/ovsagentd_*.oci.tar"))(t)
	if len(archives) != 1 {
		t.Fatalf("want one image in dist/, found %q; run ./task package", archives)
	}
	run := func(program string, args ...string) string {
		t.Helper()
		out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", program, err, out)
		}
		return strings.TrimSpace(string(out))
	}
	layout, c := t.TempDir(), container{host: h, bundle: filepath.Join(t.TempDir(), "bundle"), etc: t.TempDir()}
	run("tar", "-xf", archives[0], "-C", layout)
	run("umoci", "unpack", "--image", layout+":"+run("umoci", "list", "--layout", layout), c.bundle)
	labtest.Must(t, os.WriteFile(filepath.Join(c.etc, "ovsagentd.yaml"), []byte(configuration), 0o600))
	return c
}

// start runs the image's own command, as an engine would with the host's network and the mounts that the guide gives.
// capabilities continues a list of setpriv's.
func (c container) start(t *testing.T, capabilities string) *lab.Process {
	t.Helper()
	var spec struct{ Process struct{ Args, Env []string } }
	labtest.Must(t, json.Unmarshal(labtest.Get(os.ReadFile(filepath.Join(c.bundle, "config.json")))(t), &spec))
	const enter = `cd "$1"
		mkdir -p proc
		mount -t proc proc proc
		mount --bind "$2" run/openvswitch
		mount --bind "$3" etc/ovsagentd
		shift 3
		exec "$@"`
	return labtest.Get(c.host.Start("unshare", slices.Concat(
		[]string{"--mount", "sh", "-ec", enter, "-", filepath.Join(c.bundle, "rootfs"), c.host.Dir, c.etc},
		[]string{"setpriv", "--bounding-set=-all,+sys_chroot" + capabilities, "env", "-i"}, spec.Process.Env,
		[]string{labtest.Get(exec.LookPath("chroot"))(t), "."}, spec.Process.Args)...))(t)
}

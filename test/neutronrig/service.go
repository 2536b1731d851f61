package neutronrig

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// Service is a running DHCP or L3 agent.
type Service struct {
	*lab.Process
	// ID is the server's id for it.
	ID   string
	host *Host
}

// StartDHCP starts neutron-dhcp-agent. Call Service.Serve for each network that needs it.
func (h *Host) StartDHCP(t testing.TB, settings ...string) *Service {
	t.Helper()
	return h.startService(t, "neutron-dhcp-agent", DHCPAgentType,
		append([]string{"resync_interval=1", "resync_throttle=0"}, settings...))
}

// StartL3 starts neutron-l3-agent in a mode: "legacy", "dvr", "dvr_snat" or "dvr_no_external". Any but the first needs
// "agent.enable_distributed_routing=true" for the L2 agent.
func (h *Host) StartL3(t testing.TB, mode string, settings ...string) *Service {
	t.Helper()
	return h.startService(t, "neutron-l3-agent", L3AgentType,
		append([]string{
			"agent_mode=" + mode, "enable_metadata_proxy=false", "ha_vrrp_advert_int=1",
			"radvd_user=root", "min_rtr_adv_interval=3", "max_rtr_adv_interval=4",
		}, settings...))
}

func (h *Host) startService(t testing.TB, program, agentType string, settings []string) *Service {
	t.Helper()
	dir := filepath.Join(h.Dir, "services")
	labtest.Must(t, os.MkdirAll(dir, 0o700))
	wrapper := filepath.Join(dir, program)
	// The userspace datapath of Open vSwitch 3.1 loses an internal port that moves into a namespace, so there the
	// agents use veths. Told of that datapath, they turn off the checksum offload that it cannot complete.
	writeINI(t, wrapper+".ini", append([]string{
		"interface_driver=openvswitch", "ovs_use_veth=" + strconv.FormatBool(h.rig.Release == Zed), "ovs.datapath_type=netdev",
	}, settings...))
	// Hosts name their namespaces alike, so each agent gets a /run/netns of its own. The L3 agent routes IPv6 only if
	// new devices of the host would have it, which in a lab they do not, so it reads that setting from loopback.
	writeScript(t, wrapper, fmt.Sprintf(`exec unshare --mount sh -ec '
	mount -t tmpfs tmpfs /run/netns
	mount --make-shared /run/netns
	mount --bind /proc/sys/net/ipv6/conf/lo/disable_ipv6 /proc/sys/net/ipv6/conf/default/disable_ipv6
	exec "$@"' - %s "$@"`, program))
	s := &Service{Process: h.launch(t, wrapper, "--config-file", h.configs[0], "--config-file", wrapper+".ini"), host: h}
	await(t, s.Process, func() error {
		a, err := h.Agent(t, agentType)
		s.ID = a.ID
		return err
	})
	return s
}

// Serve gives a DHCP agent a network that has a subnet with DHCP on, and returns the agent's port once it is ACTIVE.
func (s *Service) Serve(t testing.TB, n Network) Port {
	t.Helper()
	rig := s.host.rig
	// The server refuses this if it has already chosen the agent by itself, which is as good.
	refusal := rig.Try(http.MethodPost, "/agents/"+s.ID+"/dhcp-networks", Fields{"network_id": n.ID}, nil)
	var ports []Port
	await(t, s.Process, func() error {
		ports = List[Port](t, rig, "device_owner=network:dhcp&status=ACTIVE&network_id="+n.ID+"&binding:host_id="+s.host.Name)
		if len(ports) == 0 {
			return errors.Join(errors.New("the DHCP agent has no active port on the network"), refusal)
		}
		return nil
	})
	return ports[0]
}

// WaitIdle waits until an L3 agent has worked off its updates of the routers. An update that adds a port can cost the
// router a few packets, under any L2 agent: it commits the iptables rule that drops packets without an address scope's
// mark before the rule that sets the mark.
func (s *Service) WaitIdle(t testing.TB, routers ...Router) {
	t.Helper()
	const quiet = time.Second // The agent starts a queued update as soon as it has finished the last.
	var seen int
	var since time.Time
	await(t, s.Process, func() error {
		log := s.Log()
		for _, r := range routers {
			if strings.LastIndex(log, "Starting router update for "+r.ID) > strings.LastIndex(log, "Finished a router update for "+r.ID) {
				return errors.New("the L3 agent is updating router " + r.ID)
			}
		}
		if updates := strings.Count(log, "router update for "); updates != seen || since.IsZero() {
			seen, since = updates, time.Now()
		}
		if time.Since(since) < quiet {
			return errors.New("the L3 agent has only just finished an update")
		}
		return nil
	})
}

// Exec runs a program in one of the agent's namespaces, such as "qrouter-" and a router's id.
func (s *Service) Exec(namespace, program string, args ...string) (string, error) {
	return s.host.Exec("nsenter",
		append([]string{"--target", strconv.Itoa(s.PID()), "--mount", "ip", "netns", "exec", namespace, program}, args...)...)
}

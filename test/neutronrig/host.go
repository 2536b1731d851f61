package neutronrig

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// PythonAgent is Neutron's own L2 agent, for Host.StartAgent.
const PythonAgent = "neutron-openvswitch-agent"

// The values of Agent.Type.
const (
	L2AgentType   = "Open vSwitch agent"
	DHCPAgentType = "DHCP agent"
	L3AgentType   = "L3 agent"
)

// Host is a compute or network node of a Rig.
type Host struct {
	*lab.Host
	rig     *Rig
	configs []string
}

// AddHost adds a host named h1, h2 and so on, and writes its configuration. Its switch stops, and the server forgets
// its agents, when the test ends.
//
// By default it has VXLAN, GRE and Geneve, PhysicalNetwork, l2population, the ARP responder, the openvswitch firewall
// and the qos extension. Settings such as "agent.l2_population=false" override that.
func (r *Rig) AddHost(t testing.TB, settings ...string) *Host {
	t.Helper()
	name := "h" + strconv.Itoa(int(r.hosts.Add(1)))
	h := &Host{Host: labtest.Host(t, r.Lab, lab.HostConfig{Name: name, Provider: true}), rig: r}
	h.configs = []string{filepath.Join(h.Dir, "neutron.conf"), filepath.Join(h.Dir, "openvswitch_agent.ini")}
	writeINI(t, h.configs[0], append([]string{
		"host=" + name,
		"state_path=" + h.Dir,
		"transport_url=" + r.TransportURL(),
		"agent.root_helper=env", // Already root, and sudo would drop OVS_RUNDIR.
		"oslo_concurrency.lock_path=" + filepath.Join(h.Dir, "lock"),
		"ovs.ovsdb_connection=" + h.OVSDBConnection(),
	}, r.QueueSettings(name)...))
	h.Configure(t, settings...)
	t.Cleanup(func() {
		if !t.Failed() { // The lab prints the flows of a failed test when it closes.
			h.Vswitchd().Kill()
			h.OVSDB().Kill()
		}
		var result struct{ Agents []Agent }
		if r.Try(http.MethodGet, "/agents?host="+name, nil, &result) == nil {
			for _, a := range result.Agents {
				_ = r.Try(http.MethodDelete, "/agents/"+a.ID, nil, nil)
			}
		}
	})
	return h
}

// Configure writes the L2 agent's file again, with the defaults and these settings. A running agent is not told.
func (h *Host) Configure(t testing.TB, settings ...string) {
	t.Helper()
	writeINI(t, h.configs[1], append([]string{
		"agent.tunnel_types=vxlan,gre,geneve",
		"agent.l2_population=true",
		"agent.arp_responder=true",
		"agent.extensions=qos",
		"agent.polling_interval=1",
		"ovs.datapath_type=" + string(h.rig.Lab.Datapath),
		"ovs.local_ip=" + h.IPv4.String(),
		"ovs.bridge_mappings=" + PhysicalNetwork + ":" + lab.ProviderBridge,
		"securitygroup.enable_security_group=true",
		"securitygroup.firewall_driver=openvswitch",
	}, settings...))
}

// ConfigFiles returns the paths of neutron.conf and openvswitch_agent.ini.
func (h *Host) ConfigFiles() []string { return slices.Clone(h.configs) }

// ConfigArgs returns ConfigFiles as command-line arguments.
func (h *Host) ConfigArgs() []string {
	return []string{"--config-file", h.configs[0], "--config-file", h.configs[1]}
}

// LaunchAgent starts an L2 agent, PythonAgent or ovsagentd, with the host's configuration. It ends with the test.
func (h *Host) LaunchAgent(t testing.TB, program string, args ...string) *lab.Process {
	t.Helper()
	return h.launch(t, program, append(h.ConfigArgs(), args...)...)
}

// StartAgent is LaunchAgent, and waits until ports can be bound to the host and plugged. If the server still counts an
// earlier agent of the host as alive, it does not wait.
func (h *Host) StartAgent(t testing.TB, program string, args ...string) *lab.Process {
	t.Helper()
	p := h.LaunchAgent(t, program, args...)
	await(t, p, func() error {
		if _, err := h.Agent(t, L2AgentType); err != nil {
			return err
		}
		_, err := h.Vsctl("br-exists", lab.IntegrationBridge)
		return err
	})
	return p
}

func (h *Host) launch(t testing.TB, program string, args ...string) *lab.Process {
	t.Helper()
	p := labtest.Get(h.Start(program, args...))(t)
	t.Cleanup(func() { killGroup(p) })
	return p
}

// Agent returns the server's record of the host's agent of one type, or an error unless that is alive.
func (h *Host) Agent(t testing.TB, agentType string) (Agent, error) {
	t.Helper()
	for _, a := range List[Agent](t, h.rig, "host="+h.Name+"&agent_type="+url.QueryEscape(agentType)) {
		if a.Alive {
			return a, nil
		}
	}
	return Agent{}, errors.New(h.Name + " has no live " + agentType)
}

// Bind makes p, or takes it if it has an id, and binds it to the host as Nova does. The host needs a live L2 agent.
func (h *Host) Bind(t testing.TB, p Port) Port {
	t.Helper()
	const owner = "compute:nova"
	if p.ID == "" {
		p.Host, p.Owner, p.Device = h.Name, owner, instanceID
		p = Create(t, h.rig, p)
	} else {
		p = Update(t, h.rig, p, Fields{"binding:host_id": h.Name, "device_owner": owner, "device_id": instanceID})
	}
	if p.VIFType != "ovs" && p.VIFType != "vhostuser" {
		t.Fatalf("port %s is %s on %s; is its agent alive, and does it serve the network's type?", p.ID, p.VIFType, h.Name)
	}
	return p
}

// VMConfig returns a VM with the port's id, MAC, addresses, gateways and MTU. Clear Addrs and Gateways to use DHCP.
func (r *Rig) VMConfig(t testing.TB, p Port) lab.VMConfig {
	t.Helper()
	c := lab.VMConfig{
		Name: "vm" + strconv.Itoa(int(r.vms.Add(1))), Port: p.ID, Device: "tap" + p.ID[:11], MAC: p.MAC,
		MTU: Show(t, r, Network{ID: p.Network}).MTU,
	}
	for _, fixed := range p.FixedIPs {
		s := Show(t, r, Subnet{ID: fixed.Subnet})
		c.Addrs = append(c.Addrs, netip.PrefixFrom(fixed.IP, s.CIDR.Bits()))
		sameFamily := func(a netip.Addr) bool { return a.Is4() == s.Gateway.Is4() }
		if s.Gateway.IsValid() && !slices.ContainsFunc(c.Gateways, sameFamily) {
			c.Gateways = append(c.Gateways, s.Gateway)
		}
	}
	return c
}

// Prepare is Bind, and makes a VM for the port that is not plugged yet.
func (h *Host) Prepare(t testing.TB, p Port) *lab.VM {
	t.Helper()
	return labtest.Get(h.AddVM(h.rig.VMConfig(t, h.Bind(t, p))))(t)
}

// Boot is Prepare, and plugs the VM and waits until its port is ACTIVE. The VM's Port is the port's id.
func (h *Host) Boot(t testing.TB, p Port) *lab.VM {
	t.Helper()
	vm := h.Prepare(t, p)
	labtest.Must(t, vm.Plug())
	h.rig.WaitStatus(t, "ACTIVE", vm.Port)
	return vm
}

// BootTrunk binds a trunk's parent port, plugs its VM into the trunk's bridge as os-vif does, and waits until the
// trunk is ACTIVE. VM.AddVLAN and Rig.VMConfig make the VMs of its subports.
func (h *Host) BootTrunk(t testing.TB, trunk Trunk) *lab.VM {
	t.Helper()
	vm := h.Prepare(t, Port{ID: trunk.Parent})
	labtest.Must(t, h.AddBridge(trunk.Bridge()))
	labtest.Must(t, vm.PlugInto(trunk.Bridge()))
	h.rig.WaitTrunk(t, "ACTIVE", trunk)
	return vm
}

// WaitTrunk waits until a trunk has a status.
func (r *Rig) WaitTrunk(t testing.TB, status string, trunk Trunk) {
	t.Helper()
	Eventually(t, func() error {
		if now := Show(t, r, trunk).Status; now != status {
			return fmt.Errorf("trunk %s is %s, not %s", trunk.ID, now, status)
		}
		return nil
	})
}

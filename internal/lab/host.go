package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
)

// The bridges of a Host.
const (
	// IntegrationBridge is where VMs are plugged. The agent makes it, or else AddBridge.
	IntegrationBridge = "br-int"
	// ProviderBridge reaches the provider wire by eth1, on a host that asked for it.
	ProviderBridge = "br-ex"
	// UnderlayBridge holds the tunnel addresses of a userspace datapath. It is not the agent's.
	UnderlayBridge = "br-phy"
)

// HostConfig describes a Host.
type HostConfig struct {
	Name string
	// Provider adds ProviderBridge.
	Provider bool
}

// Host is a Node with an Open vSwitch of its own, which its commands find through OVS_RUNDIR.
type Host struct {
	*Node
	// Dir is OVS_RUNDIR. It has the database and the sockets.
	Dir string

	mu              sync.Mutex
	ovsdb, vswitchd *Process
}

// AddHost makes a host and starts its switch.
func (l *Lab) AddHost(c HostConfig) (*Host, error) {
	node, err := l.cableNode(c.Name)
	if err != nil {
		return nil, err
	}
	h := &Host{Node: node, Dir: filepath.Join(l.Dir, c.Name)}
	for _, name := range []string{"OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR", "OVS_SYSCONFDIR"} {
		h.Env = append(h.Env, name+"="+h.Dir)
	}
	if err := os.Mkdir(h.Dir, 0o755); err != nil {
		return nil, err
	}
	if _, err := h.Exec("ovsdb-tool", "create", filepath.Join(h.Dir, "conf.db")); err != nil {
		return nil, err
	}
	if err := h.StartOVSDB(); err != nil {
		return nil, err
	}
	if err := h.addUplinks(c); err != nil {
		return nil, err
	}
	if err := h.StartVswitchd(); err != nil {
		return nil, err
	}
	return h, l.introduce(node)
}

func (h *Host) addUplinks(c HostConfig) error {
	setup := []string{"--no-wait", "init"}
	var err error
	if h.lab.Datapath == System {
		err = h.Do(func() error { return h.address("eth0") })
	} else {
		err = h.Do(func() error { return netif.Silence("eth0") })
		setup = append(setup, h.addBridgeArgs(UnderlayBridge, "other_config:hwaddr="+h.mac.String())...)
		setup = append(setup, "--", "add-port", UnderlayBridge, "eth0")
	}
	if c.Provider {
		err = errors.Join(err,
			veth{near: randomDevice(), far: "eth1", farIn: h.Namespace, mtu: underlayMTU, wire: h.lab.provider}.add(),
			h.Do(func() error { return netif.Silence("eth1") }))
		setup = append(setup, h.addBridgeArgs(ProviderBridge)...)
		setup = append(setup, "--", "add-port", ProviderBridge, "eth1")
	}
	if err != nil {
		return err
	}
	_, err = h.Vsctl(setup...)
	return err
}

func (h *Host) addBridgeArgs(name string, settings ...string) []string {
	return append([]string{"--", "--may-exist", "add-br", name,
		"--", "set", "Bridge", name, "datapath_type=" + string(h.lab.Datapath)}, settings...)
}

// AddBridge makes a bridge on the lab's datapath. Settings are columns such as "fail_mode=secure".
func (h *Host) AddBridge(name string, settings ...string) error {
	_, err := h.Vsctl(h.addBridgeArgs(name, settings...)...)
	return err
}

// AddDevice makes a veth that leads nowhere. It costs much less than a VM, for ports that only need to exist.
func (h *Host) AddDevice(name string) error {
	far := randomDevice()
	return h.Do(func() error {
		return errors.Join(veth{near: name, far: far, farIn: h.Namespace}.add(), netif.Silence(far))
	})
}

// OVSDBConnection returns the database's address, as ovs.ovsdb_connection takes it.
func (h *Host) OVSDBConnection() string { return "unix:" + h.dbSocket() }

func (h *Host) dbSocket() string { return filepath.Join(h.Dir, "db.sock") }

// OVSDB returns the latest ovsdb-server, to be killed, stopped or signalled.
func (h *Host) OVSDB() *Process {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ovsdb
}

// Vswitchd returns the latest ovs-vswitchd, to be killed, stopped or signalled.
func (h *Host) Vswitchd() *Process {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.vswitchd
}

// replace kills the daemon in slot if it is running, and starts another.
func (h *Host) replace(slot **Process, program string, args ...string) (*Process, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if *slot != nil {
		(*slot).Kill()
	}
	p, err := h.Start(program, append(args, "--pidfile", "-vsyslog:off", "-vconsole:info")...)
	if err == nil {
		*slot = p
	}
	return p, err
}

// StartOVSDB starts ovsdb-server, after killing the present one, and waits until it answers.
func (h *Host) StartOVSDB() error {
	p, err := h.replace(&h.ovsdb, "ovsdb-server", filepath.Join(h.Dir, "conf.db"), "--remote=p"+h.OVSDBConnection(),
		"--remote=db:Open_vSwitch,Open_vSwitch,manager_options")
	if err != nil {
		return err
	}
	return p.Await(func() error { return call(h.dbSocket(), "echo", nil, new([]string)) })
}

// StartVswitchd starts ovs-vswitchd, after killing the present one, and waits until its tunnels can send.
func (h *Host) StartVswitchd() error {
	args := map[Datapath][]string{Netdev: {"--disable-system"}, Dummy: {"--disable-system", "--enable-dummy"}}
	p, err := h.replace(&h.vswitchd, "ovs-vswitchd", args[h.lab.Datapath]...)
	if err != nil {
		return err
	}
	if err := p.Await(func() error { _, err := h.Appctl("version"); return err }); err != nil {
		return err
	}
	// Any change makes ovs-vsctl wait until the switch has configured itself.
	if _, err := h.Vsctl("set", "Open_vSwitch", ".", fmt.Sprint("external_ids:lab-vswitchd=", p.PID())); err != nil {
		return err
	}
	if h.lab.Datapath != System {
		if err := p.Await(h.routeUnderlay); err != nil {
			return err
		}
	}
	h.lab.mu.Lock()
	if !slices.Contains(h.lab.hosts, h) {
		h.lab.hosts = append(h.lab.hosts, h)
	}
	known := slices.Clone(h.lab.known)
	h.lab.mu.Unlock()
	return h.learn(known...)
}

// routeUnderlay gives a userspace datapath its tunnel addresses, and fails until it has routes for them.
func (h *Host) routeUnderlay() error {
	err := h.Do(func() error {
		if h.lab.Datapath == Netdev {
			return h.address(UnderlayBridge)
		}
		// A tunnel sends nothing unless its local_ip is an address of the kernel's too.
		return addAddrs("lo", netip.PrefixFrom(h.IPv4, 32), netip.PrefixFrom(h.IPv6, 128))
	})
	if err != nil {
		return err
	}
	for i, prefix := range h.tunnelPrefixes() {
		if h.lab.Datapath == Dummy {
			command := []string{"netdev-dummy/ip4addr", "netdev-dummy/ip6addr"}[i]
			if _, err := h.Appctl(command, UnderlayBridge, prefix.String()); err != nil {
				return err
			}
			if _, err := h.Appctl("ovs/route/add", prefix.Masked().String(), UnderlayBridge); err != nil {
				return err
			}
		}
		route, err := h.Appctl("ovs/route/lookup", prefix.Addr().Next().String())
		if err != nil {
			return err
		}
		if !strings.Contains(route, "dev "+UnderlayBridge) || !strings.Contains(route, "src "+prefix.Addr().String()) {
			return fmt.Errorf("%s has no route to the underlay: %s", h.Name, route)
		}
	}
	return nil
}

// introduce tells every running switch of a new node. One that is down learns of it when it starts.
func (l *Lab) introduce(n *Node) error {
	l.mu.Lock()
	l.known = append(l.known, n)
	l.mu.Unlock()
	var errs []error
	for _, h := range l.Hosts() {
		if h.Vswitchd().Running() {
			errs = append(errs, h.learn(n))
		}
	}
	return errors.Join(errs...)
}

// learn fills the tunnel neighbour cache. A userspace datapath loses the first packet to a peer that is not in it.
func (h *Host) learn(nodes ...*Node) error {
	if h.lab.Datapath == System {
		return nil
	}
	var errs []error
	for _, n := range nodes {
		for _, prefix := range n.tunnelPrefixes() {
			_, err := h.Appctl("tnl/neigh/set", UnderlayBridge, prefix.Addr().String(), n.mac.String())
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// Vsctl runs ovs-vsctl.
func (h *Host) Vsctl(args ...string) (string, error) {
	return h.Exec("ovs-vsctl", append([]string{"-vsyslog:off"}, args...)...)
}

// Ofctl runs ovs-ofctl, speaking OpenFlow 1.4 unless args has a -O option.
func (h *Host) Ofctl(args ...string) (string, error) {
	if !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-O") }) {
		args = append([]string{"-OOpenFlow14"}, args...)
	}
	return h.Exec("ovs-ofctl", append([]string{"-vsyslog:off"}, args...)...)
}

// Appctl does what ovs-appctl does, for ovs-vswitchd, without starting a process.
func (h *Host) Appctl(command string, args ...string) (string, error) {
	var out string
	socket := filepath.Join(h.Dir, fmt.Sprintf("ovs-vswitchd.%d.ctl", h.Vswitchd().PID()))
	if err := call(socket, command, args, &out); err != nil {
		return "", fmt.Errorf("%s: ovs-appctl %s %s: %w", h.Name, command, strings.Join(args, " "), err)
	}
	return strings.TrimSpace(out), nil
}

// call makes one JSON-RPC request on a connection of its own.
func call[T any](socket, method string, params []string, result *T) error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	request := struct {
		ID     int      `json:"id"`
		Method string   `json:"method"`
		Params []string `json:"params"`
	}{Method: method, Params: append([]string{}, params...)}
	reply := struct {
		Result *T      `json:"result"`
		Error  *string `json:"error"`
	}{Result: result}
	if err := errors.Join(conn.SetDeadline(time.Now().Add(Patience)), json.NewEncoder(conn).Encode(request)); err != nil {
		return err
	}
	if err := json.NewDecoder(conn).Decode(&reply); err != nil {
		return err
	}
	if reply.Error != nil {
		return errors.New(strings.TrimSpace(*reply.Error))
	}
	return nil
}

// Flows returns a bridge's flows without their statistics, sorted, with ports by name. Filter is an optional match
// such as "table=0".
func (h *Host) Flows(bridge string, filter ...string) ([]string, error) {
	out, err := h.Ofctl(append([]string{"--no-stats", "--names", "dump-flows", bridge}, filter...)...)
	var flows []string
	for line := range strings.Lines(out) {
		flows = append(flows, strings.TrimSpace(line))
	}
	slices.Sort(flows)
	return flows, err
}

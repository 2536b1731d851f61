package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/trace"
)

// errSecondAgent says that another ovsagentd has the switch.
var errSecondAgent = errors.New("another ovsagentd is running on this switch")

// errNeutronAgent says that Neutron's agent has the switch.
var errNeutronAgent = errors.New("neutron-openvswitch-agent seems to be running")

func lockName(runDir string) string { return fmt.Sprintf("@ovsagentd/%x", pipeline.KeyOf(runDir)) }

// isLocked reports whether an agent of this network namespace has the switch. Trying the lock instead could turn away
// one that is just starting.
func isLocked(runDir string) bool {
	sockets, _ := os.ReadFile("/proc/self/net/unix") // A table that cannot be read shows no agent.
	return strings.Contains(string(sockets), " "+lockName(runDir)+"\n")
}

// lockSwitch keeps other agents off the switch until unlock is called or the process ends. It takes two locks and
// writes no file: one on the switch's run directory, which holds across network namespaces, and a socket name, which
// holds when the switch's restart replaces that directory.
func lockSwitch(runDir string) (unlock func(), err error) {
	taken := fmt.Errorf("%w (%s); stop it first", errSecondAgent, runDir)
	name, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: lockName(runDir)})
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, taken
	} else if err != nil {
		return nil, fmt.Errorf("lock the switch: %w", err)
	}
	dir, err := os.Open(runDir) //nolint:gosec // The operator names the directory.
	unlock = func() { _, _ = name.Close(), dir.Close() }
	if err == nil && errors.Is(unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		unlock()
		return nil, taken
	}
	return unlock, nil
}

// hostObstacles returns what, outside the switch, keeps the daemon from starting.
func hostObstacles(cfg *config.Config) []error {
	var obstacles []error
	if listening(cfg.OVS.OFListenPort) {
		obstacles = append(obstacles, fmt.Errorf("TCP port %d is in use, so %w; stop it first, or change "+
			"ovs.of_listen_port if that is another program", cfg.OVS.OFListenPort, errNeutronAgent))
	}
	if len(cfg.Agent.TunnelTypes) > 0 && cfg.OVS.LocalIP.IsValid() && !isLocal(cfg.OVS.LocalIP) {
		obstacles = append(obstacles, fmt.Errorf("ovs.local_ip %s (from %s) is on no device of this host; "+
			"add it to one, or correct the option", cfg.OVS.LocalIP, cfg.Origin("ovs.local_ip")))
	}
	return obstacles
}

const kernelDatapath = "system"

// datapathObstacle says so if the configuration asks for the kernel datapath and the kernel has none. The switch lists
// that datapath regardless, and then fails to make bridges with a word in its own log only. A running ovs-vswitchd has
// already had the module loaded if it can be; without one, nothing can be told.
func datapathObstacle(ctx context.Context, cfg *config.Config) error {
	if cfg.OVS.DatapathType != kernelDatapath || hasKernelDatapath() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if _, err := trace.Appctl(ctx, cfg.OVS.RunDir, "version"); err == nil && !hasKernelDatapath() {
		return errors.New("ovs.datapath_type is system, and this kernel has no Open vSwitch datapath; run " +
			"'modprobe openvswitch' and restart Open vSwitch, or use the userspace one: --set ovs.datapath_type=netdev")
	}
	return nil
}

// hasKernelDatapath reports whether the openvswitch module is loaded, or whether that cannot be told. It lists the
// families, because asking for one by name would load its module.
func hasKernelDatapath() bool {
	families, err := netlink.GenlFamilyList()
	return err != nil || slices.ContainsFunc(families, func(f *netlink.GenlFamily) bool { return f.Name == "ovs_datapath" })
}

// listening reports whether a TCP socket of this network namespace listens on port. It connects to nothing.
func listening(port uint16) bool {
	const listen = "0A"
	for _, path := range []string{"/proc/self/net/tcp", "/proc/self/net/tcp6"} {
		table, _ := os.ReadFile(path) //nolint:gosec // The paths are constant. A table that cannot be read shows no listener.
		for line := range strings.Lines(string(table)) {
			if f := strings.Fields(line); len(f) > 3 && f[3] == listen && strings.HasSuffix(f[1], fmt.Sprintf(":%04X", port)) {
				return true
			}
		}
	}
	return false
}

// isLocal reports whether addr is on a device, or whether that cannot be told.
func isLocal(addr netip.Addr) bool {
	all, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(all, func(a net.Addr) bool {
		prefix, err := netip.ParsePrefix(a.String())
		return err == nil && prefix.Addr() == addr
	})
}

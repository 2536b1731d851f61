// Package lab builds small clouds out of network namespaces, with a real Open vSwitch on each host, and sends real
// packets through them. The demo, the tests and the benchmarks share it.
//
// A Lab has three wires, each a Linux bridge in the sandbox's own namespace:
//
//	management  198.19.N.0/24                     this process (.254) and each host's mgmt0; needs no switch
//	underlay    198.18.N.0/24, 2001:db8:N::/64    each host's tunnel addresses
//	provider    no addresses                      each host's br-ex, and provider VMs; carries VLAN tags
//
// N differs between the labs of one sandbox, so any number up to 250 can run at once.
package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	labsDir     = "/run/lab"
	maxLabs     = 250
	maxNodes    = 250
	underlayMTU = 1600

	// Patience bounds a wait for something that should happen. It allows for a loaded or emulated machine.
	Patience = 60 * time.Second
)

// Datapath is a bridge's datapath_type.
type Datapath string

// The datapaths. All three carry real packets between real veth devices.
const (
	// Netdev is the userspace datapath.
	Netdev Datapath = "netdev"
	// Dummy is the userspace datapath without /dev/net/tun. Its internal ports are not Linux devices.
	Dummy Datapath = "dummy"
	// System is the kernel's datapath.
	System Datapath = "system"
)

// DefaultDatapath returns $LAB_DATAPATH if it is set, and otherwise the best userspace datapath that will work.
func DefaultDatapath() (Datapath, error) {
	switch d := Datapath(os.Getenv("LAB_DATAPATH")); d {
	case Netdev, Dummy, System:
		return d, nil
	case "":
	default:
		return "", fmt.Errorf("LAB_DATAPATH is %q; use netdev, dummy or system", d)
	}
	if tun, err := os.OpenFile("/dev/net/tun", os.O_RDWR, 0); err == nil {
		return Netdev, tun.Close()
	}
	return Dummy, nil
}

// Options configures a Lab. The zero value suits most uses.
type Options struct {
	// Datapath defaults to DefaultDatapath.
	Datapath Datapath
	// PlainNames leaves the lab's number out of the names of its namespaces. Only one lab at a time can have it.
	PlainNames bool
}

// Lab is a set of hosts and VMs. Different hosts and VMs may be used from different goroutines.
type Lab struct {
	Datapath Datapath
	// Dir is removed with the lab.
	Dir string
	// Addr is this process's address on the management wire. Every host can reach a server that listens on it.
	Addr netip.Addr

	number                         byte
	prefix                         string
	management, underlay, provider netlink.Link

	mu      sync.Mutex
	nodes   byte
	hosts   []*Host
	known   []*Node
	closers []func() error
}

// New makes an empty lab. It works only in a sandbox.
func New(o Options) (*Lab, error) {
	if !Sandboxed() {
		return nil, errNoSandbox
	}
	l := &Lab{Datapath: o.Datapath}
	var err error
	if l.Datapath == "" {
		if l.Datapath, err = DefaultDatapath(); err != nil {
			return nil, err
		}
	}
	if err := l.claimNumber(); err != nil {
		return nil, err
	}
	if !o.PlainNames {
		l.prefix = fmt.Sprintf("lab%d-", l.number)
	}
	l.Addr = l.managementAddr(254)
	if err := l.addWires(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Lab) claimNumber() error {
	for n := byte(1); n <= maxLabs; n++ {
		dir := filepath.Join(labsDir, strconv.Itoa(int(n)))
		switch err := os.Mkdir(dir, 0o755); {
		case err == nil:
			l.number, l.Dir = n, dir
			l.onClose(func() error { return os.RemoveAll(dir) })
			return nil
		case !errors.Is(err, fs.ErrExist):
			return err
		}
	}
	return fmt.Errorf("%d labs are open already", maxLabs)
}

func (l *Lab) addWires() error {
	for name, wire := range map[string]*netlink.Link{"mgmt": &l.management, "underlay": &l.underlay, "provider": &l.provider} {
		bridge, err := addLinuxBridge(name + strconv.Itoa(int(l.number)))
		if err != nil {
			return err
		}
		*wire = bridge
		l.onClose(func() error { return netlink.LinkDel(bridge) })
	}
	return addAddrs(l.management.Attrs().Name, netip.PrefixFrom(l.Addr, 24))
}

func (l *Lab) managementAddr(node byte) netip.Addr {
	return netip.AddrFrom4([4]byte{198, 19, l.number, node})
}

// Hosts returns the hosts in the order in which they became ready.
func (l *Lab) Hosts() []*Host {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.hosts)
}

func (l *Lab) onClose(fn func() error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closers = append(l.closers, fn)
}

// Close ends every process, server, capture and stream of the lab, and removes its devices and files.
func (l *Lab) Close() error {
	l.mu.Lock()
	closers := l.closers
	l.closers = nil
	l.mu.Unlock()
	var errs []error
	for _, fn := range slices.Backward(closers) {
		errs = append(errs, fn())
	}
	return errors.Join(errs...)
}

// Until calls try until it returns nil. After limit it returns try's last error.
func Until(limit time.Duration, try func() error) error {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := try()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v: %w", limit, err)
		}
		time.Sleep(pause)
	}
}

// background runs work until stop is called or the lab closes. Interrupt must make work return.
func (l *Lab) background(interrupt func() error, work func()) (stop func() error) {
	var running sync.WaitGroup
	running.Go(work)
	stop = sync.OnceValue(func() error {
		defer running.Wait()
		return interrupt()
	})
	l.onClose(stop)
	return stop
}

// FlushProvider makes the provider wire forget where it has seen each MAC.
func (l *Lab) FlushProvider() error {
	entries, err := netlink.NeighList(0, unix.AF_BRIDGE)
	for _, entry := range entries {
		if entry.MasterIndex == l.provider.Attrs().Index && entry.State != netlink.NUD_PERMANENT {
			entry.Flags = netlink.NTF_MASTER
			err = errors.Join(err, netlink.NeighDel(&entry))
		}
	}
	return err
}

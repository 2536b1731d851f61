// Package netif has the operations on Linux network namespaces and devices that netlink does not offer.
package netif

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"runtime"
	"unsafe"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// In runs fn on a thread that is inside ns. Sockets that fn opens stay in ns, but goroutines that it starts do not.
func In(ns netns.NsHandle, fn func() error) error {
	return Visit(func() error {
		if err := netns.Set(ns); err != nil {
			return fmt.Errorf("enter network namespace: %w", err)
		}
		return fn()
	})
}

// Visit runs fn on a thread whose network namespace it may change, and takes the thread back afterwards.
func Visit(fn func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := netns.GetFromPath("/proc/thread-self/ns/net")
		if err != nil {
			runtime.UnlockOSThread()
			result <- fmt.Errorf("open the current network namespace: %w", err)
			return
		}
		err = fn()
		// A thread that cannot go home stays locked, so that it ends with this goroutine.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
		_ = home.Close()
		result <- err
	}()
	return <-result
}

// Sysctl writes a setting of the calling thread's namespace. The key is a path below /proc/sys/net.
func Sysctl(key, value string) error {
	return os.WriteFile("/proc/sys/net/"+key, []byte(value), 0)
}

// DisableTxChecksum makes the kernel finish checksums before a frame leaves dev, as `ethtool -K dev tx off` does.
// The userspace datapath forwards unfinished checksums as they are, which lets ping work and breaks TCP.
func DisableTxChecksum(dev string) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("turn off checksum offload on %s: %w", dev, err)
	}
	defer func() { _ = unix.Close(fd) }()

	type ethtoolValue struct{ cmd, data uint32 }
	request := struct {
		name  [unix.IFNAMSIZ]byte
		value *ethtoolValue
		_     [16]byte
	}{value: &ethtoolValue{cmd: unix.ETHTOOL_STXCSUM, data: 0}}
	copy(request.name[:unix.IFNAMSIZ-1], dev)
	//nolint:gosec // x/sys has no wrapper for this request.
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	if errno != 0 {
		return fmt.Errorf("turn off checksum offload on %s: %w", dev, errno)
	}
	return nil
}

// IPNet converts a prefix to the type that netlink takes, keeping its host bits.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// Silence sets dev up and keeps the namespace's own stack from speaking on it. The stack sees every frame that a
// userspace switch reads from dev, and would answer ARP with the wrong address.
func Silence(dev string) error {
	link, err := netlink.LinkByName(dev)
	if err != nil {
		return fmt.Errorf("find %s: %w", dev, err)
	}
	return errors.Join(DisableIPv6(dev), Sysctl("ipv4/conf/"+dev+"/rp_filter", "1"),
		netlink.LinkSetARPOff(link), netlink.LinkSetUp(link))
}

// DisableIPv6 turns IPv6 off on dev, if the kernel has IPv6.
func DisableIPv6(dev string) error {
	if err := Sysctl("ipv6/conf/"+dev+"/disable_ipv6", "1"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

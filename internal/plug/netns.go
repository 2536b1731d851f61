package plug

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
)

const (
	// NetnsDir has the namespaces that `ip netns` knows.
	NetnsDir = "/run/netns"
	// ownAlias on its loopback device marks a namespace that Netns created.
	ownAlias = "ovsagentd-plug-v1"
)

// vethName is the host's end of a port's veth. Ids are too long to be device names, and differ in any part.
func vethName(port string) string {
	sum := sha256.Sum256([]byte(port))
	return fmt.Sprintf("oad%x", sum[:6])
}

// Netns plugs a network namespace as the port, by a veth that has the NIC's settings. The namespace is a name as
// `ip netns` knows it, created if need be, or a path such as /proc/PID/ns/net. A repeat refreshes the settings.
func (s Switch) Netns(ctx context.Context, nic NIC, name string) (_ Result, err error) {
	result := Result{Port: nic.Port, Device: vethName(nic.Port), Netns: name}
	br, have, err := s.survey(ctx, nic.Port, result.Device)
	if err != nil {
		return result, err
	}
	if have != nil && have.externalIDs[keyNetns] != name && !have.abandoned() {
		return result, alreadyPlugged(nic.Port, *have)
	}
	var steps undo
	defer steps.after(&err)
	ns, err := openNetns(name, &steps)
	if err != nil {
		return result, fmt.Errorf("namespace %.80q: %w", name, err)
	}
	defer func() { _ = ns.Close() }()

	guest, free, err := findGuest(ns, result.Device)
	if err != nil {
		return result, fmt.Errorf("namespace %s: %w", name, err)
	}
	// A row outlives its veth when the host restarts or the namespace is deleted.
	if result.Changed = guest == "" || have == nil || have.externalIDs[keyNetns] != name; result.Changed {
		if err := s.vacate(ctx, result.Device); err != nil {
			return result, err
		}
	}
	if result.NIC = guest; guest == "" {
		result.NIC = free
		if err := addVeth(nic.Port, ns, free, &steps); err != nil {
			return result, err
		}
	}
	if err := configureVeth(nic, ns, result.NIC, br); err != nil {
		return result, fmt.Errorf("%s in namespace %s: %w", result.NIC, name, err)
	}
	if !result.Changed {
		return result, s.setMAC(ctx, *have, nic.MAC)
	}
	return result, s.add(ctx, br, Rows(result.Device, nic.Port, nic.MAC, map[string]string{keyKind: kindNetns, keyNetns: name}))
}

func openNetns(name string, steps *undo) (netns.NsHandle, error) {
	path := name
	if !filepath.IsAbs(name) {
		if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
			return 0, errors.New("give a name without slashes, or an absolute path such as /proc/PID/ns/net")
		}
		path = filepath.Join(NetnsDir, name)
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			if err := createNetns(name, steps); err != nil {
				return 0, fmt.Errorf("create it: %w", err)
			}
		}
	}
	return OpenNetns(path)
}

// OpenNetns opens a network namespace other than the host's.
func OpenNetns(path string) (netns.NsHandle, error) {
	// Without O_NONBLOCK, the path of a FIFO would hang.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	ns := netns.NsHandle(fd)
	own, err := netns.Get()
	if err != nil {
		return 0, errors.Join(err, ns.Close())
	}
	defer func() { _ = own.Close() }()
	if kind, err := unix.IoctlRetInt(fd, unix.NS_GET_NSTYPE); err != nil || kind != unix.CLONE_NEWNET {
		return 0, errors.Join(fmt.Errorf("%s is not a network namespace", path), ns.Close())
	}
	if ns.Equal(own) {
		return 0, errors.Join(errors.New("it is the host's own; name another"), ns.Close())
	}
	return ns, nil
}

func createNetns(name string, steps *undo) error {
	if err := ShareNetnsDir(); err != nil {
		return err
	}
	return netif.Visit(func() error {
		ns, err := netns.NewNamed(name)
		if err != nil {
			return err
		}
		*steps = append(*steps, func() error { return netns.DeleteNamed(name) })
		lo, err := netlink.LinkByName("lo")
		if err == nil {
			err = errors.Join(netlink.LinkSetAlias(lo, ownAlias), netlink.LinkSetUp(lo))
		}
		return errors.Join(err, ns.Close())
	})
}

// ShareNetnsDir makes the directory a shared mount, as `ip netns add` does. If that command did it later, it would
// bury our namespaces under a second mount, and they could no longer be deleted.
func ShareNetnsDir() error {
	if err := os.MkdirAll(NetnsDir, 0o755); err != nil {
		return err
	}
	share := func() error { return unix.Mount("", NetnsDir, "", unix.MS_SHARED|unix.MS_REC, "") }
	if err := share(); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return errors.Join(unix.Mount(NetnsDir, NetnsDir, "", unix.MS_BIND|unix.MS_REC, ""), share())
}

// guestIsGone reports whether the namespace of that name or path no longer holds the peer of the host's device. The
// kernel removes a dead namespace's devices only later, so the host's end may still be there.
func guestIsGone(name, device string) bool {
	if !filepath.IsAbs(name) {
		name = filepath.Join(NetnsDir, name)
	}
	ns, err := openNetns(name, nil)
	if err != nil {
		return !errors.Is(err, fs.ErrPermission)
	}
	defer func() { _ = ns.Close() }()
	guest, _, err := findGuest(ns, device)
	return err == nil && guest == ""
}

// findGuest returns the name in ns of the peer of the host's device, if it is there, and a name that is free there.
func findGuest(ns netns.NsHandle, device string) (guest, free string, err error) {
	var links []netlink.Link
	if err := netif.In(ns, func() (err error) { links, err = netlink.LinkList(); return err }); err != nil {
		return "", "", err
	}
	for n := 0; free == ""; n++ {
		name := fmt.Sprint("eth", n)
		if !slices.ContainsFunc(links, func(l netlink.Link) bool { return l.Attrs().Name == name }) {
			free = name
		}
	}
	if i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().Alias == device }); i >= 0 {
		guest = links[i].Attrs().Name
	}
	return guest, free, nil
}

func addVeth(port string, ns netns.NsHandle, guest string, steps *undo) error {
	if _, err := removeVeth(port); err != nil { // A plug that was killed may have left one.
		return err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name = vethName(port)
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = guest, netlink.NsFd(ns)
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("add the veth %s: %w", attrs.Name, err)
	}
	*steps = append(*steps, func() error { return netlink.LinkDel(veth) })
	return netif.In(ns, func() error {
		link, err := netlink.LinkByName(guest)
		if err != nil {
			return err
		}
		return netlink.LinkSetAlias(link, attrs.Name)
	})
}

func configureVeth(nic NIC, ns netns.NsHandle, guest string, br Bridge) error {
	host, err := netlink.LinkByName(vethName(nic.Port))
	if err != nil {
		return err
	}
	if err := errors.Join(netlink.LinkSetMTU(host, nic.MTU), netif.Silence(host.Attrs().Name)); err != nil {
		return err
	}
	return netif.In(ns, func() error {
		link, err := netlink.LinkByName(guest)
		if err == nil && br.Userspace {
			err = netif.DisableTxChecksum(guest)
		}
		if err != nil {
			return err
		}
		return nic.configure(link)
	})
}

func removeVeth(port string) (removed bool, err error) {
	link, err := netlink.LinkByName(vethName(port))
	if errors.As(err, new(netlink.LinkNotFoundError)) || (err == nil && link.Type() != "veth") {
		return false, nil
	}
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if err != nil && !errors.Is(err, unix.ENODEV) { // It may have gone with its namespace just now.
		return false, fmt.Errorf("remove the veth %s: %w", vethName(port), err)
	}
	return true, nil
}

// removeNetnsIfOurs removes a namespace that Netns created, unless a device in it is still in use.
func removeNetnsIfOurs(name string) error {
	if name == "" || strings.Contains(name, "/") {
		return nil
	}
	ns, err := netns.GetFromName(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var links []netlink.Link
	if err == nil {
		err = errors.Join(netif.In(ns, func() (err error) { links, err = netlink.LinkList(); return err }), ns.Close())
	}
	keep := slices.ContainsFunc(links, func(l netlink.Link) bool {
		if l.Attrs().Flags&net.FlagLoopback != 0 {
			return l.Attrs().Alias != ownAlias
		}
		// Devices that are down do not count, because tunnel modules put one into every namespace.
		return l.Attrs().Flags&net.FlagUp != 0 || l.Type() == "veth"
	})
	if err == nil && !keep {
		err = netns.DeleteNamed(name)
	}
	if err != nil {
		return fmt.Errorf("remove the namespace %s: %w", name, err)
	}
	return nil
}

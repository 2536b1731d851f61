package pool

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/plug"
	"github.com/ovsagentd/ovsagentd/internal/plug/netif"
)

const noFD = -1

// links makes and removes the pool's Linux devices and namespaces.
type links struct {
	// The names of the devices and of the users' namespaces begin with these.
	devicePrefix, netnsPrefix string
	// own is the namespace that has the veths' other ends, and inOwn speaks netlink there.
	own   netns.NsHandle
	inOwn *netlink.Handle
	// fresh has namespaces that nobody has used. They have no name, so they end with the process.
	fresh chan netns.NsHandle
}

// maxFresh bounds the namespaces that are made ahead, since each takes the kernel some hundred kilobytes.
const maxFresh = 256

func openLinks(h *home) (*links, error) {
	l := &links{
		devicePrefix: "oap" + h.id[:5], netnsPrefix: filepath.Join(plug.NetnsDir, "oap-"+h.id+"-"),
		fresh: make(chan netns.NsHandle, maxFresh),
	}
	path := filepath.Join(h.dir, "netns")
	var err error
	if l.own, err = plug.OpenNetns(path); err != nil {
		if l.own, err = newNetns(); err == nil {
			err = mountNetns(l.own, path)
		}
	}
	if err == nil {
		l.inOwn, err = netlink.NewHandleAt(l.own, unix.NETLINK_ROUTE)
	}
	if err == nil {
		err = plug.ShareNetnsDir()
	}
	if err != nil {
		return nil, fmt.Errorf("make the pool's namespace: %w; it needs CAP_SYS_ADMIN and CAP_NET_ADMIN", err)
	}
	return l, nil
}

func (l *links) close() {
	for len(l.fresh) > 0 {
		ns := <-l.fresh
		_ = ns.Close()
	}
	l.inOwn.Close()
	_ = l.own.Close()
}

func randomName(prefix string, length int) string {
	return prefix + strings.ToLower(rand.Text()[:length])
}

// lowerName is that of a veth's other end.
func lowerName(device string) string { return device + "l" }

// add makes a device that is up and silent. userspace says that the switch cannot finish checksums.
func (l *links) add(k kind, mtu int, userspace bool) (*device, error) {
	d := &device{name: randomName(l.devicePrefix, 6), kind: k, mtu: mtu, fd: noFD}
	var err error
	if k == veth {
		err = l.addVeth(d, userspace)
	} else {
		err = addTap(d)
	}
	if err == nil {
		err = netif.Silence(d.name)
	}
	if errors.Is(err, unix.EEXIST) { // The name is another device's.
		return nil, err
	} else if err != nil {
		return nil, errors.Join(fmt.Errorf("make the %s %s: %w", k, d.name, err), d.removeLink())
	}
	return d, nil
}

func (l *links) addVeth(d *device, userspace bool) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU = d.name, d.mtu
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerNamespace = lowerName(d.name), netlink.NsFd(l.own)
	if err := netlink.LinkAdd(pair); err != nil {
		return err
	}
	return netif.In(l.own, func() error {
		lower, err := netlink.LinkByName(pair.PeerName)
		if err != nil {
			return err
		}
		if d.lower = lower.Attrs().Index; userspace {
			err = netif.DisableTxChecksum(pair.PeerName)
		}
		return errors.Join(err, netif.Silence(pair.PeerName))
	})
}

func addTap(d *device) error {
	if err := d.openTun(unix.IFF_TUN_EXCL); errors.Is(err, unix.EBUSY) {
		return unix.EEXIST
	} else if err != nil {
		return err
	}
	// Anybody may open a tap that has no owner.
	err := errors.Join(unix.IoctlSetInt(d.fd, unix.TUNSETOWNER, os.Geteuid()), unix.IoctlSetInt(d.fd, unix.TUNSETPERSIST, 1))
	if d.kind != openTap {
		d.closeFD()
	}
	link, missing := netlink.LinkByName(d.name)
	if err = errors.Join(err, missing); err != nil {
		return err
	}
	return netlink.LinkSetMTU(link, d.mtu)
}

// openFD opens a tap that exists, unless it is open.
func (d *device) openFD() error {
	if d.fd != noFD {
		return nil
	}
	return d.openTun(0)
}

func (d *device) openTun(flags uint16) error {
	request, err := unix.NewIfreq(d.name)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR | flags)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/net/tun: %w", err)
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		_ = unix.Close(fd)
		return fmt.Errorf("open the tap %s: %w", d.name, err)
	}
	d.fd = fd
	return nil
}

func (d *device) closeFD() {
	if d.fd != noFD {
		_ = unix.Close(d.fd)
		d.fd = noFD
	}
}

// removeLink deletes the Linux device. That takes any macvlan with it, and makes any descriptor useless.
func (d *device) removeLink() error {
	link, err := netlink.LinkByName(d.name)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	d.closeFD()
	if err != nil && !isMissing(err) {
		return fmt.Errorf("remove %s: %w", d.name, err)
	}
	d.gone = true
	return nil
}

func isMissing(err error) bool {
	return errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ENODEV)
}

// raiseMTU lets a device carry frames of that size.
func (l *links) raiseMTU(d *device, mtu int) error {
	if mtu <= d.mtu {
		return nil
	}
	link, err := netlink.LinkByName(d.name)
	if err == nil && d.kind == veth {
		err = l.inOwn.LinkSetMTU(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: d.lower}}, mtu)
	}
	if err == nil {
		err = netlink.LinkSetMTU(link, mtu)
	}
	if err != nil {
		return fmt.Errorf("set the MTU of %s to %d: %w", d.name, mtu, err)
	}
	d.mtu = mtu
	return nil
}

// inventory has the devices of the host's namespace and of the pool's, by name.
type inventory struct{ host, own map[string]netlink.Link }

func (l *links) list() (inventory, error) {
	host, errHost := byName(netlink.LinkList)
	own, errOwn := byName(l.inOwn.LinkList)
	return inventory{host, own}, errors.Join(errHost, errOwn)
}

// byName asks again if a change interrupts the listing, which may then have left a device out.
func byName(list func() ([]netlink.Link, error)) (map[string]netlink.Link, error) {
	all, err := list()
	for tries := 1; errors.Is(err, netlink.ErrDumpInterrupted) && tries < 100; tries++ {
		all, err = list()
	}
	named := map[string]netlink.Link{}
	for _, link := range all {
		named[link.Attrs().Name] = link
	}
	return named, err
}

func (inv inventory) device(name string, k kind) *device {
	d := &device{name: name, kind: k, fd: noFD}
	link, lower := inv.host[name], inv.own[lowerName(name)]
	if d.gone = link == nil || k == veth && lower == nil; d.gone {
		return d
	}
	if d.mtu = link.Attrs().MTU; k == veth {
		d.lower = lower.Attrs().Index
	}
	return d
}

// removeStrays removes the pool's devices that have no row, and its namespaces that are not in use.
func (l *links) removeStrays(inv inventory, known map[string]*device, inUse map[string]bool) error {
	paths, err := filepath.Glob(l.netnsPrefix + "*")
	for _, path := range paths {
		if !inUse[path] {
			err = errors.Join(err, l.removeNetns(path))
		}
	}
	for name := range inv.host {
		if strings.HasPrefix(name, l.devicePrefix) && known[name] == nil {
			err = errors.Join(err, (&device{name: name, fd: noFD}).removeLink())
		}
	}
	return err
}

func newNetns() (ns netns.NsHandle, err error) {
	err = netif.Visit(func() (err error) {
		if ns, err = netns.New(); err != nil {
			return err
		}
		const loopback = 1
		if err = netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopback}}); err != nil {
			_ = ns.Close()
		}
		return err
	})
	return ns, err
}

func mountNetns(ns netns.NsHandle, path string) error {
	if err := os.WriteFile(path, nil, 0o400); err != nil {
		return err
	}
	if err := unix.Mount(fmt.Sprint("/proc/self/fd/", int(ns)), path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount a namespace on %s: %w", path, err)
	}
	return nil
}

// addNetns gives an unused namespace a path. The caller closes the result.
func (l *links) addNetns(path string) (ns netns.NsHandle, err error) {
	select {
	case ns = <-l.fresh:
	default:
		if ns, err = newNetns(); err != nil {
			return ns, fmt.Errorf("make a namespace: %w", err)
		}
	}
	if err := mountNetns(ns, path); err != nil {
		return ns, errors.Join(err, ns.Close())
	}
	return ns, nil
}

// removeNetns takes away the name of a namespace, if the pool has made it. It ends with its last process.
func (l *links) removeNetns(path string) error {
	if !strings.HasPrefix(path, l.netnsPrefix) {
		return nil
	}
	_ = unix.Unmount(path, unix.MNT_DETACH) // If it stays mounted, it cannot be removed.
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

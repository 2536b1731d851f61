package guard

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// The pinned layout is PinPath/netns-INODE/VERSION/, which holds the maps by name and a link-IFINDEX per device. An
// ifindex means something in one network namespace only. Every version must name its links so, for others to remove.
const (
	layoutVersion   = "v1"
	namespacePrefix = "netns-"
	linkPrefix      = "link-"
)

// pins is the directory of this layout version in this network namespace. The zero value pins nothing.
type pins struct {
	dir string
}

// openPins creates the directory, and removes those of other layout versions.
func openPins(pinPath string) (pins, error) {
	if !onBPFFS(pinPath) {
		return pins{}, fmt.Errorf("%s is not on a bpf file system; mount one with: mount -t bpf bpf /sys/fs/bpf", pinPath)
	}
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/thread-self/ns/net", &namespace); err != nil {
		return pins{}, fmt.Errorf("identifying the network namespace: %w", err)
	}
	parent := filepath.Join(pinPath, fmt.Sprint(namespacePrefix, namespace.Ino))
	p := pins{dir: filepath.Join(parent, layoutVersion)}
	if err := p.create(); err != nil {
		return pins{}, err
	}
	return p, eachEntry(parent, "", func(dir string) error {
		if dir == p.dir {
			return nil
		}
		return pins{dir: dir}.remove()
	})
}

// onBPFFS reports whether path is on a bpffs, or would be if it were created.
func onBPFFS(path string) bool {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	if parent := filepath.Dir(path); errors.Is(err, fs.ErrNotExist) && parent != path {
		return onBPFFS(parent)
	}
	return err == nil && uint32(stat.Type) == unix.BPF_FS_MAGIC
}

func (p pins) create() error { return os.MkdirAll(p.dir, 0o700) }

func (p pins) has(names ...string) bool {
	for _, name := range names {
		if _, err := os.Stat(filepath.Join(p.dir, name)); err != nil {
			return false
		}
	}
	return true
}

func (p pins) pin(l link.Link, ifindex uint32) error {
	if p.dir == "" {
		return nil
	}
	return l.Pin(filepath.Join(p.dir, fmt.Sprint(linkPrefix, ifindex)))
}

// remove detaches the directory's links and deletes it.
func (p pins) remove() error {
	if p.dir == "" {
		return nil
	}
	return errors.Join(eachLink(p.dir, dropLink), os.RemoveAll(p.dir))
}

// Purge detaches every guard that is pinned under pinPath and deletes its maps. It is for a host whose daemon has
// stopped for good, and touches nothing that a Guard did not put there.
func Purge(pinPath string) error {
	if pinPath == "" || !onBPFFS(pinPath) {
		return nil
	}
	err := eachEntry(pinPath, namespacePrefix, func(namespace string) error {
		err := eachEntry(namespace, "", func(dir string) error { return pins{dir: dir}.remove() })
		return errors.Join(err, os.Remove(namespace))
	})
	if err != nil {
		return fmt.Errorf("removing the guards pinned in %s: %w", pinPath, err)
	}
	_ = unix.Rmdir(pinPath) // It stays if it is the mount point or holds something else.
	return nil
}

// eachLink opens the links pinned in dir. Each is visit's to close.
func eachLink(dir string, visit func(link.Link) error) error {
	return eachEntry(dir, linkPrefix, func(path string) error {
		l, err := link.LoadPinnedLink(path, nil)
		if err != nil {
			return fmt.Errorf("opening %s: %w", path, err)
		}
		return visit(l)
	})
}

// eachEntry visits the paths in dir whose names start with prefix, going on after errors.
func eachEntry(dir, prefix string, visit func(path string) error) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			err = errors.Join(err, visit(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

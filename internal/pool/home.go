package pool

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// homeRoot is emptied by a reboot, as the devices are.
const homeRoot = "/run/ovsagentd-pool/v1"

// ErrInUse says that another process has the pool.
var ErrInUse = errors.New("another process has this bridge's pool")

// home is a pool's directory: its lock, its own namespace, and its journal.
type home struct {
	// id tells this pool's files, devices and namespaces from those of any other on the machine.
	id   string
	dir  string
	lock *os.File
}

func openHome(bridge string) (*home, error) {
	var ns unix.Stat_t
	if err := unix.Stat("/proc/thread-self/ns/net", &ns); err != nil {
		return nil, fmt.Errorf("find this network namespace: %w", err)
	}
	h := &home{id: fmt.Sprintf("%.6x", sha256.Sum256(fmt.Append(nil, ns.Ino, " ", bridge)))}
	h.dir = filepath.Join(homeRoot, h.id)
	err := os.MkdirAll(h.journal(""), 0o700)
	if err == nil {
		h.lock, err = os.Open(h.dir)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; the pool must run as root", err)
	}
	if err := unix.Flock(int(h.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		h.close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, ErrInUse
		}
		return nil, fmt.Errorf("lock %s: %w", h.dir, err)
	}
	return h, nil
}

func (h *home) close() { _ = h.lock.Close() }

func (h *home) journal(port string) string { return filepath.Join(h.dir, "journal", port) }

// entry is in the journal from before a request changes anything until it is complete. A port that has an entry, and no
// request under way, is to be released: that undoes an attach, and finishes a release.
type entry struct {
	// Device, Netns and Borrowed are those of the attachment that is about to be made.
	Device   string `json:"device,omitempty"`
	Netns    string `json:"netns,omitempty"`
	Borrowed bool   `json:"borrowed,omitempty"`
	// Held says that the stored port is known to be the pool's, even if it has lost its label.
	Held bool `json:"held,omitempty"`
}

func (h *home) begin(port string, e entry) error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return os.WriteFile(h.journal(port), data, 0o600)
}

func (h *home) end(port string) error {
	if err := os.Remove(h.journal(port)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (h *home) entry(port string) (e entry, exists bool) {
	data, err := os.ReadFile(h.journal(port))
	_ = json.Unmarshal(data, &e) // A crash may have left it empty, and then nothing else was done.
	return e, err == nil
}

func (h *home) entries() (map[string]entry, error) {
	files, err := os.ReadDir(h.journal(""))
	all := map[string]entry{}
	for _, f := range files {
		if e, exists := h.entry(f.Name()); exists {
			all[f.Name()] = e
		}
	}
	return all, err
}

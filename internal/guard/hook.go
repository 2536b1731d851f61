package guard

import (
	"errors"
	"fmt"
	"math"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// ErrWouldCopy is why a host goes without a guard that nobody has asked for.
var ErrWouldCopy = errors.New("this kernel has no tcx (Linux 6.6), and XDP would copy every frame; set guard.enabled to use it anyway")

// Hook is a place in the kernel at which the program runs.
type Hook string

const (
	// XDP copies each frame, in its generic mode. Nothing else comes before the userspace datapath's packet sockets.
	XDP Hook = "XDP"
	// TCX copies nothing, and comes before the kernel datapath.
	TCX Hook = "tcx"
)

// chooseHook needs the loaded programs.
func (g *Guard) chooseHook() (Hook, error) {
	if !g.cfg.KernelDatapath {
		return XDP, nil
	}
	const noDevice = math.MaxInt32
	switch _, err := g.link(TCX, noDevice); {
	case !errors.Is(err, ebpf.ErrNotSupported):
		return TCX, nil
	case g.cfg.NeverCopy:
		return "", ErrWouldCopy
	}
	return XDP, nil
}

// Hook returns where the guard attaches its program.
func (g *Guard) Hook() Hook { return g.hook }

func (g *Guard) program() *ebpf.Program {
	if g.hook == TCX {
		return g.objects.OvsagentdTcx
	}
	return g.objects.OvsagentdGuard
}

func (g *Guard) link(hook Hook, ifindex int) (l link.Link, err error) {
	if hook == TCX {
		l, err = link.AttachTCX(link.TCXOptions{
			Program: g.objects.OvsagentdTcx, Interface: ifindex, Attach: ebpf.AttachTCXIngress, Anchor: link.Head(),
		})
	} else {
		// Native mode turns segmentation offload off in a veth's peer.
		l, err = link.AttachXDP(link.XDPOptions{Program: g.objects.OvsagentdGuard, Interface: ifindex, Flags: link.XDPGenericMode})
	}
	switch {
	case hook == XDP && (errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EEXIST)):
		return nil, errors.New("it has another XDP program")
	case err != nil:
		return nil, fmt.Errorf("attaching the %s program: %w", hook, err)
	}
	return l, nil
}

// place is where a link is attached. Its ifindex is zero if the device is gone.
type place struct {
	hook    Hook
	ifindex uint32
}

func placeOf(l link.Link) place {
	switch info, err := l.Info(); {
	case err != nil:
	case info.XDP() != nil:
		return place{XDP, info.XDP().Ifindex}
	case info.TCX() != nil:
		return place{TCX, info.TCX().Ifindex}
	}
	return place{}
}

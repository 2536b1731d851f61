package lab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// packetSocket reads the frames that arrive on one device, and sends frames out of it.
type packetSocket struct {
	file *os.File
	raw  syscall.RawConn
}

// openPacketSocket returns a socket that can only send unless listen is set.
func (n *Namespace) openPacketSocket(dev string, listen bool) (*packetSocket, error) {
	s := &packetSocket{}
	err := n.Do(func() error {
		iface, err := net.InterfaceByName(dev)
		if err != nil {
			return err
		}
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		s.file = os.NewFile(uintptr(fd), dev)
		addr := &unix.SockaddrLinklayer{Ifindex: iface.Index}
		if listen {
			addr.Protocol = binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		}
		growReceiveBuffer(fd)
		s.raw, err = s.file.SyscallConn()
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
			unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1), unix.Bind(fd, addr))
		if err != nil {
			_ = s.file.Close()
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open a packet socket on %s: %w", dev, err)
	}
	return s, nil
}

// growReceiveBuffer keeps a slow reader from being mistaken for loss. Only real root may exceed the machine's limit.
func growReceiveBuffer(fd int) {
	const size = 8 << 20
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, size) != nil {
		_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size)
	}
}

// each calls fn with every arriving frame until the socket is closed.
func (s *packetSocket) each(fn func(Frame)) {
	buffer, control := make([]byte, 1<<16), make([]byte, 128)
	_ = s.raw.Read(func(fd uintptr) bool {
		for {
			n, controlLen, _, _, err := unix.Recvmsg(int(fd), buffer, control, 0)
			switch {
			case errors.Is(err, unix.ENETDOWN), errors.Is(err, unix.EINTR):
			case err != nil:
				return !errors.Is(err, unix.EAGAIN)
			default:
				fn(restoreTag(buffer[:n], control[:controlLen]))
			}
		}
	})
}

// restoreTag returns a copy of a frame as it was on the wire. The kernel hands its outer VLAN tag over separately.
func restoreTag(frame Frame, control []byte) Frame {
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, m := range messages {
		var aux unix.TpacketAuxdata
		if _, err := binary.Decode(m.Data, binary.NativeEndian, &aux); err == nil && aux.Status&unix.TP_STATUS_VLAN_VALID != 0 {
			tagged := frame.Tagged(aux.Vlan_tci)
			binary.BigEndian.PutUint16(tagged[12:], aux.Vlan_tpid)
			return tagged
		}
	}
	return slices.Clone(frame)
}

// Send puts frames on the VM's wire exactly as they are.
func (vm *VM) Send(frames ...Frame) error {
	s, err := vm.openPacketSocket(nic, false)
	if err != nil {
		return err
	}
	for _, frame := range frames {
		// ENOBUFS says that the far end dropped the frame, which a real wire would not tell.
		if _, err := s.file.Write(frame); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return errors.Join(err, s.file.Close())
		}
	}
	return s.file.Close()
}

// maxCaptured bounds the memory of a Capture. Later frames are counted but not kept.
const maxCaptured = 100_000

// Capture collects frames that arrive on a device.
type Capture struct {
	stop func() error

	mu     sync.Mutex
	frames []Frame
	count  int
}

// Capture collects the frames that reach the VM, whatever their destination, and that keep accepts. Nil accepts all.
func (vm *VM) Capture(keep func(Frame) bool) (*Capture, error) { return vm.CaptureOn(nic, keep) }

// CaptureOn is Capture for any device, such as a host's eth0 (the underlay) or eth1 (the provider wire).
func (n *Namespace) CaptureOn(dev string, keep func(Frame) bool) (*Capture, error) {
	s, err := n.openPacketSocket(dev, true)
	if err != nil {
		return nil, err
	}
	c := &Capture{}
	c.stop = n.lab.background(s.file.Close, func() {
		s.each(func(f Frame) {
			if keep != nil && !keep(f) {
				return
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.count++; c.count <= maxCaptured {
				c.frames = append(c.frames, f)
			}
		})
	})
	return c, nil
}

// Count returns the number of frames so far.
func (c *Capture) Count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.count
}

// Frames returns the frames so far.
func (c *Capture) Frames() []Frame {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.frames)
}

// Await returns the frames once there are at least n, and ErrNoAnswer if there are fewer after limit.
func (c *Capture) Await(n int, limit time.Duration) ([]Frame, error) {
	err := Until(limit, func() error {
		if got := c.Count(); got < n {
			return fmt.Errorf("%w: captured %d of %d frames", ErrNoAnswer, got, n)
		}
		return nil
	})
	return c.Frames(), err
}

// Stop ends the capture and returns its frames.
func (c *Capture) Stop() []Frame {
	_ = c.stop()
	return c.Frames()
}

// AddVLAN makes a VM whose frames travel on this VM's wire under a VLAN tag, as a trunk's subport does. Frames are
// tagged in this process, because the kernel may lack 8021q.
func (vm *VM) AddVLAN(vlan uint16, c VMConfig) (*VM, error) {
	c.Device, c.Offloads = "relay", false
	if c.MTU == 0 {
		c.MTU = vm.config.MTU - tagLen
	}
	child, err := vm.lab.newVM(c)
	if err != nil {
		return nil, err
	}
	if err := child.Do(child.cable(nil).add); err != nil {
		return nil, err
	}
	inner, err := child.openPacketSocket(child.Device, true)
	if err != nil {
		return nil, err
	}
	outer, err := vm.openPacketSocket(nic, true)
	if err != nil {
		return nil, errors.Join(err, inner.file.Close())
	}
	// A frame that cannot be written is lost, as on any wire.
	vm.lab.background(inner.file.Close, func() {
		inner.each(func(f Frame) { _, _ = outer.file.Write(f.Tagged(vlan)) })
	})
	vm.lab.background(outer.file.Close, func() {
		outer.each(func(f Frame) {
			if id, tagged := f.VLAN(); tagged && id == vlan {
				_, _ = inner.file.Write(f.Untagged())
			}
		})
	})
	return child, child.boot()
}

package main

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// probe sends a frame over and over until one arrives. One thread does both, asleep in the kernel in between.
type probe struct {
	out, in int
	// frame builds the nth. Each is a new connection, so that no verdict on an earlier one can linger.
	frame func(n uint16) lab.Frame
	token []byte
	sent  uint16
}

// newProbe must be followed by close.
func newProbe(t *step, from, to *lab.VM) *probe {
	return &probe{out: packetSocket(t, from, 0), in: packetSocket(t, to, unix.ETH_P_IP), token: []byte(rand.Text())}
}

// datagrams go one way, from a source address to a UDP port.
func datagrams(t *step, from *lab.VM, source netip.Addr, to *lab.VM, udpPort uint16) *probe {
	p, target := newProbe(t, from, to), netip.AddrPortFrom(to.IPv4(), udpPort)
	p.frame = func(n uint16) lab.Frame {
		return lab.UDPFrame(from.MAC, to.MAC, netip.AddrPortFrom(source, n|0x8000), target, p.token)
	}
	return p
}

// pings arrive when the other VM's kernel has answered one. ARP is left out, as its timers would round the result.
func pings(t *step, from, to *lab.VM) *probe {
	labtest.Must(t, to.SetNeighbour(from.IPv4(), from.MAC))
	p := newProbe(t, from, from)
	p.frame = func(n uint16) lab.Frame {
		request := append([]byte{8, 0, 0, 0, byte(n >> 8), byte(n), 0, 1}, p.token...)
		return lab.IPFrame(from.MAC, to.MAC, from.IPv4(), to.IPv4(), unix.IPPROTO_ICMP, request)
	}
	return p
}

// packetSocket opens a socket on the VM's NIC that receives one ethertype, or nothing.
func packetSocket(t *step, vm *lab.VM, ethertype uint16) (fd int) {
	labtest.Must(t, vm.Do(func() error {
		nic, err := net.InterfaceByName("eth0")
		if err != nil {
			return err
		}
		if fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
			return err
		}
		protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, ethertype))
		return unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: nic.Index, Protocol: protocol})
	}))
	return fd
}

func (p *probe) close() { _, _ = unix.Close(p.out), unix.Close(p.in) }

// arrival returns when the first frame arrived, or false if none has within limit. Frames go out every quarter of a
// millisecond, and later at a hundredth of the time so far, so that a slow subject does not pay for the probe.
func (p *probe) arrival(t *step, limit time.Duration) (time.Time, bool) {
	buffer := make([]byte, 2048)
	for start := time.Now(); time.Since(start) < limit; {
		p.sent++
		if _, err := unix.Write(p.out, p.frame(p.sent)); err != nil && !errors.Is(err, unix.ENOBUFS) {
			t.Fatalf("send a frame: %v", err)
		}
		pause := unix.NsecToTimespec(int64(max(250*time.Microsecond, time.Since(start)/100)))
		_, _ = unix.Ppoll([]unix.PollFd{{Fd: int32(p.in), Events: unix.POLLIN}}, &pause, nil) // The read tells.
		for {
			n, err := unix.Read(p.in, buffer)
			if err != nil {
				break
			}
			if bytes.Contains(buffer[:n], p.token) {
				return time.Now(), true
			}
		}
	}
	return time.Time{}, false
}

func (p *probe) mustArrive(t *step) time.Time {
	at, ok := p.arrival(t, 3*lab.Patience)
	if !ok {
		t.Fatal("no frame of the probe arrived")
	}
	return at
}

// acrossChange shows that the probe is blocked, then makes a change, and returns when that began and when a frame
// first arrived.
func (p *probe) acrossChange(t *step, change func() error) (start, arrived time.Time) {
	defer p.close()
	if _, ok := p.arrival(t, 50*time.Millisecond); ok {
		t.Fatal("a frame arrived before the change that allows it")
	}
	done := make(chan error, 1)
	start = time.Now()
	go func() { done <- change() }()
	arrived, ok := p.arrival(t, 3*lab.Patience)
	labtest.Must(t, <-done)
	if !ok {
		t.Fatal("no frame arrived after the change that allows it")
	}
	return start, arrived
}

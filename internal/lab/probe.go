package lab

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ErrNoAnswer says that a probe was sent and met silence. Any other error means that it was refused, reached the
// wrong VM or could not be sent, none of which shows that the switch blocks it.
var ErrNoAnswer = errors.New("no answer")

// Protocol is what a Probe speaks.
type Protocol string

// The protocols.
const (
	ProtocolICMP Protocol = "icmp"
	ProtocolTCP  Protocol = "tcp"
	ProtocolUDP  Protocol = "udp"
)

const (
	resendEvery = 50 * time.Millisecond
	tokenLen    = 16
)

// Probe is a request that asks for an answer. Start from Ping, TCP or UDP.
type Probe struct {
	Protocol Protocol
	// To is the VM that must answer; a server is started on it. If it is nil, Addr is required, and TCP only connects.
	To *VM
	// Addr defaults to the first address of To: IPv4 if it has one.
	Addr netip.Addr
	Port uint16
	// Source and SourcePort default to the kernel's choice. The sender must have Source; see AddAddrs.
	Source     netip.Addr
	SourcePort uint16
	// Size is the length of the payload in each direction. Beyond the MTU, ICMP and UDP are fragmented.
	Size int
	// Wait is how long an answer may take. It defaults to Patience.
	Wait time.Duration
	// Once sends one request (for TCP, makes one connection), where the default is to keep trying.
	Once bool

	v6 bool
}

// Ping is an ICMP echo request to a VM.
func Ping(to *VM) Probe { return Probe{Protocol: ProtocolICMP, To: to} }

// TCP connects to a VM and exchanges data.
func TCP(to *VM, port uint16) Probe { return Probe{Protocol: ProtocolTCP, To: to, Port: port} }

// UDP sends a VM a datagram, which it answers.
func UDP(to *VM, port uint16) Probe { return Probe{Protocol: ProtocolUDP, To: to, Port: port} }

// V6 aims the probe at the IPv6 address of its VM.
func (p Probe) V6() Probe { p.v6 = true; return p }

// At aims the probe at addr.
func (p Probe) At(addr netip.Addr) Probe { p.Addr = addr; return p }

// From sends the probe from addr.
func (p Probe) From(addr netip.Addr) Probe { p.Source = addr; return p }

// Within sets Wait.
func (p Probe) Within(wait time.Duration) Probe { p.Wait = wait; return p }

func (p Probe) target() netip.AddrPort {
	addr := p.Addr
	if !addr.IsValid() && p.To != nil {
		if addr = p.To.IPv4(); p.v6 || !addr.IsValid() {
			addr = p.To.IPv6()
		}
	}
	return netip.AddrPortFrom(addr, p.Port)
}

// String describes the probe, such as "tcp 10.0.0.2:80".
func (p Probe) String() string {
	if p.Protocol == ProtocolICMP {
		return "ping " + p.target().Addr().String()
	}
	return string(p.Protocol) + " " + p.target().String()
}

// Probe sends p from the VM and returns the time until it was answered.
func (vm *VM) Probe(p Probe) (time.Duration, error) {
	if p.To != nil && p.Protocol != ProtocolICMP {
		if err := p.To.Serve(p.Protocol, p.target()); err != nil {
			return 0, err
		}
	}
	start := time.Now()
	deadline := start.Add(cmp.Or(p.Wait, Patience))
	var err error
	if p.Protocol == ProtocolTCP {
		err = vm.probeTCP(p, deadline)
	} else {
		err = vm.probeDatagram(p, deadline)
	}
	if err != nil {
		return 0, fmt.Errorf("%s from %s: %w", p, vm.Name, err)
	}
	return time.Since(start), nil
}

// scoped names the VM's NIC in a link-local address.
func (vm *VM) scoped(a netip.Addr) netip.Addr {
	if a.Is6() && (a.IsLinkLocalUnicast() || a.IsLinkLocalMulticast()) {
		return a.WithZone(strconv.Itoa(vm.ifindex))
	}
	return a
}

func (vm *VM) dial(p Probe, deadline time.Time) (conn net.Conn, err error) {
	target := p.target()
	if !target.Addr().IsValid() {
		return nil, errors.New("the probe has no destination address")
	}
	to := netip.AddrPortFrom(vm.scoped(target.Addr()), target.Port())
	from := netip.AddrPortFrom(vm.scoped(p.Source), p.SourcePort)
	dialer := net.Dialer{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) })
	}}
	network, address := string(p.Protocol), to.String()
	switch p.Protocol {
	case ProtocolTCP:
		dialer.LocalAddr = net.TCPAddrFromAddrPort(from)
	case ProtocolUDP:
		dialer.LocalAddr = net.UDPAddrFromAddrPort(from)
	case ProtocolICMP:
		dialer.LocalAddr = &net.IPAddr{IP: from.Addr().AsSlice(), Zone: from.Addr().Zone()}
		network, address = "ip4:1", to.Addr().String()
		if to.Addr().Is6() {
			network = "ip6:58"
		}
	}
	err = vm.Do(func() error {
		// However long it took to get here, the request is sent and has some time.
		ctx, cancel := context.WithTimeout(context.Background(), max(time.Until(deadline), resendEvery))
		defer cancel()
		conn, err = dialer.DialContext(ctx, network, address)
		return err
	})
	return conn, silenceAsNoAnswer(err)
}

// silenceAsNoAnswer recognises a timeout, and the kernel's report that ARP or ND went unanswered.
func silenceAsNoAnswer(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, unix.EHOSTUNREACH) {
		return ErrNoAnswer
	}
	return err
}

// probeTCP tries new connections for ever longer, because the kernel repeats a lost SYN only after a second.
func (vm *VM) probeTCP(p Probe, deadline time.Time) error {
	for try := 2 * resendEvery; ; try *= 2 {
		until := time.Now().Add(try)
		if p.Once || until.After(deadline) {
			until = deadline
		}
		c, err := vm.connect(p, until, deadline)
		if err == nil {
			if p.To != nil {
				err = c.exchange(p.Size, deadline)
			}
			return errors.Join(err, c.Close())
		}
		if p.Once || !errors.Is(err, ErrNoAnswer) || !time.Now().Before(deadline) {
			return err
		}
	}
}

func (vm *VM) probeDatagram(p Probe, deadline time.Time) error {
	conn, err := vm.dial(p, deadline)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	request, answers := datagram(p)
	buffer := make([]byte, len(request)+512)
	for {
		if _, err := conn.Write(request); err != nil && !errors.Is(silenceAsNoAnswer(err), ErrNoAnswer) {
			return err
		}
		until := time.Now().Add(resendEvery)
		if p.Once && deadline.After(until) {
			until = deadline
		}
		err := conn.SetReadDeadline(until)
		for err == nil {
			var n int
			if n, err = conn.Read(buffer); err == nil {
				if ours, err := answers(buffer[:n]); ours {
					return err
				}
			}
		}
		if err = silenceAsNoAnswer(err); p.Once || !errors.Is(err, ErrNoAnswer) || !time.Now().Before(deadline) {
			return err
		}
	}
}

// datagram returns an ICMP or UDP request, and a function that recognises and judges its answer.
func datagram(p Probe) (request []byte, answers func([]byte) (bool, error)) {
	payload := make([]byte, max(p.Size, 64))
	token := payload[:tokenLen]
	_, _ = rand.Read(token)
	if p.Protocol == ProtocolUDP {
		return payload, func(reply []byte) (bool, error) {
			rest, ours := bytes.CutPrefix(reply, token)
			return ours, p.checkResponder(string(bytes.TrimRight(rest, "\x00")))
		}
	}
	if p.target().Addr().Is6() {
		// The kernel fills in the checksum. The token's first bytes serve as identifier and sequence number.
		return slices.Concat([]byte{128, 0, 0, 0}, payload), func(reply []byte) (bool, error) {
			return len(reply) > 4 && reply[0] == 129 && bytes.HasPrefix(reply[4:], token), nil
		}
	}
	request = slices.Concat([]byte{8, 0, 0, 0}, payload)
	copy(request[2:], checksum(request))
	return request, func(reply []byte) (bool, error) {
		const header = 20 // An IPv4 raw socket reads the IP header too.
		return len(reply) > header+4 && reply[header] == 0 && bytes.HasPrefix(reply[header+4:], token), nil
	}
}

func (p Probe) checkResponder(name string) error {
	if p.To != nil && name != p.To.Name {
		return fmt.Errorf("answered by %q, not by %q", name, p.To.Name)
	}
	return nil
}

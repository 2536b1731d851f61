package lab

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"
)

type endpoint struct {
	protocol Protocol
	addr     netip.AddrPort
}

// Serve makes the VM answer TCP or UDP probes at one of its addresses, under its name, until the lab closes.
func (vm *VM) Serve(protocol Protocol, addr netip.AddrPort) error {
	vm.mu.Lock()
	defer vm.mu.Unlock()
	key := endpoint{protocol, addr}
	if vm.servers[key] {
		return nil
	}
	serve := vm.serveUDP
	if protocol == ProtocolTCP {
		serve = vm.serveTCP
	}
	err := serve(addr)
	vm.servers[key] = err == nil
	return err
}

func (vm *VM) listenUDP(addr netip.AddrPort) (conn *net.UDPConn, err error) {
	err = vm.Do(func() error {
		conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(vm.scoped(addr.Addr()), addr.Port())))
		if err != nil {
			return err
		}
		raw, err := conn.SyscallConn()
		if err != nil {
			return errors.Join(err, conn.Close())
		}
		return raw.Control(func(fd uintptr) { growReceiveBuffer(int(fd)) })
	})
	return conn, err
}

func (vm *VM) listenTCP(addr netip.AddrPort) (listener *net.TCPListener, err error) {
	err = vm.Do(func() error {
		listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(vm.scoped(addr.Addr()), addr.Port())))
		return err
	})
	return listener, err
}

// serveUDP answers with the request's token and the VM's name, in a datagram at least as long as the request.
func (vm *VM) serveUDP(addr netip.AddrPort) error {
	conn, err := vm.listenUDP(addr)
	if err != nil {
		return err
	}
	vm.lab.background(conn.Close, func() {
		buffer := make([]byte, 1<<16)
		for {
			n, from, err := conn.ReadFromUDPAddrPort(buffer)
			if err != nil {
				return
			}
			end := tokenLen + copy(buffer[tokenLen:], vm.Name)
			_, _ = conn.WriteToUDPAddrPort(buffer[:max(n, end)], netip.AddrPortFrom(vm.scoped(from.Addr()), from.Port()))
		}
	})
	return nil
}

// serveTCP greets with a line that has the VM's name, and then echoes.
func (vm *VM) serveTCP(addr netip.AddrPort) error {
	listener, err := vm.listenTCP(addr)
	if err != nil {
		return err
	}
	vm.lab.background(listener.Close, func() {
		var clients sync.WaitGroup
		defer clients.Wait()
		ctx, hangUp := context.WithCancel(context.Background())
		defer hangUp()
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			clients.Go(func() {
				defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
				if _, err := io.WriteString(conn, vm.Name+"\n"); err == nil {
					// The wrapper avoids splice, whose pooled pipes look like leaked descriptors.
					_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
				}
				_ = conn.Close()
			})
		}
	})
	return nil
}

// Conn is an open TCP connection between two VMs.
type Conn struct {
	conn   net.Conn
	reader *bufio.Reader
	// owed is what was sent and has not come back, so that an Echo can succeed after one that timed out.
	owed []byte
}

// Connect opens a connection, described by a TCP probe, that lasts until it is closed or the lab is. A probe
// without a VM names an echo server by its address.
func (vm *VM) Connect(p Probe) (*Conn, error) {
	if p.Protocol != ProtocolTCP {
		return nil, errors.New("a connection needs a TCP probe")
	}
	if p.To != nil {
		if err := p.To.Serve(ProtocolTCP, p.target()); err != nil {
			return nil, err
		}
	}
	deadline := time.Now().Add(cmp.Or(p.Wait, Patience))
	c, err := vm.connect(p, deadline, deadline)
	if err != nil {
		return nil, fmt.Errorf("%s from %s: %w", p, vm.Name, err)
	}
	vm.lab.onClose(c.Close)
	return c, nil
}

// connect does not report silence after the handshake as ErrNoAnswer: packets have passed by then.
func (vm *VM) connect(p Probe, handshake, greeting time.Time) (*Conn, error) {
	conn, err := vm.dial(p, handshake)
	if err != nil {
		return nil, err
	}
	c := &Conn{conn: conn, reader: bufio.NewReader(conn)}
	if p.To == nil {
		return c, nil
	}
	_ = conn.SetDeadline(greeting)
	name, err := c.reader.ReadString('\n')
	if err == nil {
		err = p.checkResponder(strings.TrimSpace(name))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("after connecting: %w", err), c.Close())
	}
	return c, nil
}

// Echo sends data and waits for it to come back. It returns ErrNoAnswer if the connection is open but stalled.
func (c *Conn) Echo(wait time.Duration) error {
	return silenceAsNoAnswer(c.exchange(0, time.Now().Add(wait)))
}

func (c *Conn) exchange(size int, deadline time.Time) error {
	if err := c.conn.SetDeadline(deadline); err != nil {
		return err
	}
	// The default fills a few segments. Small rounds cannot fill both ends' buffers and deadlock.
	for left := cmp.Or(size, 4096); left > 0; {
		data := make([]byte, min(left, 32<<10))
		_, _ = rand.Read(data)
		n, err := c.conn.Write(data)
		c.owed, left = append(c.owed, data[:n]...), left-n
		for err == nil && len(c.owed) > 0 {
			if n, err = c.reader.Read(data); !bytes.HasPrefix(c.owed, data[:n]) {
				return errors.New("the echo differs from what was sent")
			}
			c.owed = c.owed[n:]
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Close resets the connection, so that neither end goes on sending and its ports are free at once.
func (c *Conn) Close() error {
	if tcp, ok := c.conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	if err := c.conn.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

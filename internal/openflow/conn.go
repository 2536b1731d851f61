package openflow

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Handlers receive what the switch sends unasked. They run on the reading goroutine and must return at once.
type Handlers struct {
	// Ports receives the full list, in order with the calls to Port.
	Ports func([]Port)
	Port  func(p Port, deleted bool)
	// FlowChanged reports a flow that somebody else added, changed or removed.
	FlowChanged func(cookie uint64)
	// MeterChanged reports the same of a meter.
	MeterChanged func(id uint32)
	PacketIn     func(PacketIn)
}

// Conn is one connection to a bridge. Its methods may be called concurrently, while Read runs.
type Conn struct {
	socket   net.Conn
	timeout  time.Duration
	handlers Handlers
	closed   chan struct{}
	closing  sync.Once

	// unanswered counts the probe intervals since the switch last said anything, or read more of a long request.
	unanswered atomic.Int32

	turn    sync.Mutex // Held for the length of an exchange.
	nextXID uint32

	mu      sync.Mutex
	pending *exchange
}

// exchange is a run of messages, of which the last has a reply.
type exchange struct {
	first, last uint32
	refused     map[int]Error
	// reply runs on the reading goroutine for each reply to the last message.
	reply func(Message) (more bool, err error)
	done  chan struct{}
	// progress is signalled for each reply.
	progress chan struct{}
}

// NewConn takes over socket. A request that makes no progress within timeout closes it.
func NewConn(socket net.Conn, timeout time.Duration, h Handlers) *Conn {
	return &Conn{socket: socket, timeout: timeout, handlers: h, closed: make(chan struct{}), nextXID: 1}
}

func (c *Conn) close() {
	c.closing.Do(func() {
		_ = c.socket.Close()
		close(c.closed)
	})
}

// Closed reports whether the connection has ended.
func (c *Conn) Closed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

// Read handles incoming messages until the connection fails or ctx ends, and then closes it.
func (c *Conn) Read(ctx context.Context) error {
	defer c.close()
	defer context.AfterFunc(ctx, c.close)()
	r := bufio.NewReaderSize(c.socket, 1<<16)
	for {
		header, err := r.Peek(headerSize)
		if err != nil {
			return fmt.Errorf("OpenFlow connection: %w", err)
		}
		m := make(Message, max(binary.BigEndian.Uint16(header[2:]), headerSize))
		if _, err := io.ReadFull(r, m); err != nil {
			return fmt.Errorf("OpenFlow connection: %w", err)
		}
		c.unanswered.Store(0)
		if err := c.dispatch(m); err != nil {
			return err
		}
	}
}

func (c *Conn) dispatch(m Message) error {
	body := m.body()
	switch m.kind() {
	case typeHello:
		return nil
	case typeEchoRequest:
		m[1]++
		return c.write(m)
	case typePortStatus:
		deleted := body.Uint(8)>>56 == 1
		p, ok := parsePort(body)
		if !ok {
			return errTruncated
		}
		c.handlers.Port(p, deleted)
		return nil
	case typePacketIn:
		if p, ok := parsePacketIn(body); ok {
			c.handlers.PacketIn(p)
		}
		return nil
	case typeRequestForward:
		if body.Uint(2)&0xff == typeMeterMod {
			body.Take(10) // The rest of its header, its command and its flags.
			c.handlers.MeterChanged(uint32(body.Uint(4)))
		}
		return nil
	case typeError:
		if e := (Error{Type: uint16(body.Uint(2)), Code: uint16(body.Uint(2))}); e.Type == 0 {
			return fmt.Errorf("the bridge does not allow OpenFlow 1.4: %w", e)
		}
	case typeMultipartReply:
		if kind, _, entries := parts(m); kind == partFlowMonitor {
			if err := c.flowUpdates(entries); err != nil {
				return err
			}
		}
	}
	return c.answer(m)
}

func (c *Conn) flowUpdates(entries *Cursor) error {
	updates, err := each(entries, parseFlowUpdate)
	for _, u := range updates {
		if !u.own {
			c.handlers.FlowChanged(u.cookie)
		}
	}
	return err
}

// answer passes m to the exchange that awaits it, if any.
func (c *Conn) answer(m Message) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	x, more := c.pending, false
	switch {
	case x == nil || m.xid() < x.first || m.xid() > x.last:
		return nil
	case m.kind() == typeError:
		body := m.body()
		x.refused[int(m.xid()-x.first)] = Error{Type: uint16(body.Uint(2)), Code: uint16(body.Uint(2))}
	case m.xid() == x.last && x.reply != nil:
		more, err = x.reply(m)
	}
	select {
	case x.progress <- struct{}{}:
	default:
	}
	if m.xid() == x.last && !more && err == nil {
		c.pending = nil
		close(x.done)
	}
	return err
}

func (c *Conn) write(data []byte) error {
	err := c.socket.SetWriteDeadline(time.Now().Add(c.timeout))
	if err == nil {
		_, err = c.socket.Write(data)
	}
	if err != nil {
		c.close()
		return fmt.Errorf("OpenFlow connection: %w", err)
	}
	return nil
}

// Send writes a message that has no reply.
func (c *Conn) Send(m Message) error { return c.write(m.seal(0)) }

// SendAlone writes a message as a bundle of its own, and does not wait for the outcome.
func (c *Conn) SendAlone(m Message) error {
	add := append(message(typeBundleAdd).u32(aloneID).pad(2).u16(bundleFlags), m...)
	return c.write(append(add.seal(0), bundleControl(aloneID, commit).seal(0)...))
}

// Exchange writes messages at once and waits for the reply to the last. It returns the switch's refusals by index.
// After an error the outcome is unknown, and the connection is closed.
func (c *Conn) Exchange(messages ...Message) (map[int]Error, error) {
	return c.exchange(nil, messages...)
}

func (c *Conn) exchange(reply func(Message) (bool, error), messages ...Message) (map[int]Error, error) {
	x := c.begin(reply)
	defer c.turn.Unlock()
	if err := c.extend(x, messages...); err != nil {
		return nil, err
	}
	return x.refused, nil
}

// Bundle commits the messages of AddFlow and DeleteFlow as one, and returns refusals as Exchange does. Other messages
// take effect on arrival. With checkFirst it discards the bundle instead if any message was refused on arrival.
func (c *Conn) Bundle(messages []Message, checkFirst bool) (map[int]Error, error) {
	x := c.begin(nil)
	defer c.turn.Unlock()
	end := uint16(commit)
	if checkFirst {
		if err := c.extend(x, append(messages, Barrier())...); err != nil {
			return nil, err
		}
		// The switch is silent for as long as it takes to commit.
		const messagesPerProbe = 5000
		c.unanswered.Store(int32(-len(messages) / messagesPerProbe))
		if messages = nil; len(x.refused) > 0 {
			end = discard
		}
	}
	if err := c.extend(x, append(messages, bundleControl(bundleID, end))...); err != nil {
		return nil, err
	}
	return x.refused, nil
}

// begin takes the turn, which the caller gives back.
func (c *Conn) begin(reply func(Message) (bool, error)) *exchange {
	c.turn.Lock()
	if c.nextXID > 1<<31 {
		c.nextXID = 1
	}
	return &exchange{first: c.nextXID, refused: map[int]Error{}, reply: reply, progress: make(chan struct{}, 1)}
}

// extend sends further messages of x and waits for the reply to the last.
func (c *Conn) extend(x *exchange, messages ...Message) error {
	c.mu.Lock()
	x.last, x.done, c.pending = c.nextXID+uint32(len(messages))-1, make(chan struct{}), x
	c.mu.Unlock()
	// The switch says nothing while it reads a bundle. That it takes the next piece shows that it is alive.
	const piece = 1 << 14
	var out []byte
	for _, m := range messages {
		if len(out) >= piece {
			if err := c.write(out); err != nil {
				return err
			}
			out = out[:0]
			c.unanswered.Store(0)
		}
		out = append(out, m.seal(c.nextXID)...)
		c.nextXID++
	}
	if err := c.write(out); err != nil {
		return err
	}
	deadline := time.NewTimer(c.timeout)
	defer deadline.Stop()
	for {
		select {
		case <-x.done:
			return nil
		case <-x.progress:
			deadline.Reset(c.timeout)
		case <-c.closed:
			return errors.New("OpenFlow connection closed")
		case <-deadline.C:
			c.close()
			return fmt.Errorf("ovs-vswitchd gave no answer in %s", c.timeout)
		}
	}
}

// ask is an exchange in which any refusal is an error.
func (c *Conn) ask(reply func(Message) (bool, error), messages ...Message) error {
	refused, err := c.exchange(reply, messages...)
	for _, e := range refused {
		return e
	}
	return err
}

// list collects the entries of a multipart reply and hands them to done on the reading goroutine.
func list[T any](c *Conn, request Message, parse func(*Cursor) (T, bool), done func([]T)) error {
	var all []T
	return c.ask(func(m Message) (bool, error) {
		_, more, entries := parts(m)
		some, err := each(entries, parse)
		all = append(all, some...)
		if !more && err == nil {
			done(all)
		}
		return more, err
	}, request)
}

// Start greets the switch, subscribes to port and flow changes, and delivers the list of ports. With matchFragments
// it makes the bridge show flows the transport ports of first fragments, which it hides by default.
func (c *Conn) Start(matchFragments bool) error {
	var flags uint16
	config := func(m Message) (bool, error) {
		flags = uint16(m.body().Uint(2))
		return false, nil
	}
	if err := c.ask(config, hello(), message(typeGetConfig)); err != nil {
		return err
	}
	if matchFragments {
		flags = 3
	}
	if err := c.ask(nil, setConfig(flags), monitorRequest(), forwardMeterMods(), Barrier()); err != nil {
		return fmt.Errorf("monitor flows: %w", err)
	}
	return list(c, multipart(partPorts), parsePort, c.handlers.Ports)
}

// KeepAlive probes the switch at each interval. It returns when ctx ends, or when three probes have met silence.
func (c *Conn) KeepAlive(ctx context.Context, interval time.Duration) error {
	const limit = 3
	for probes := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-probes:
		}
		if c.unanswered.Add(1) > limit {
			return fmt.Errorf("ovs-vswitchd gave no answer in %s", limit*interval)
		}
		// An exchange in progress is a probe already, and its write may be stuck.
		if c.turn.TryLock() {
			err := c.Send(message(typeEchoRequest))
			c.turn.Unlock()
			if err != nil {
				return err
			}
		}
	}
}

// Flows returns every flow.
func (c *Conn) Flows() ([]Flow, error) { return dump(c, flowsRequest(allTables), parseFlow) }

// Meters returns every meter.
func (c *Conn) Meters() ([]Meter, error) { return dump(c, metersRequest(), parseMeter) }

func dump[T any](c *Conn, request Message, parse func(*Cursor) (T, bool)) ([]T, error) {
	result := make(chan []T, 1)
	if err := list(c, request, parse, func(all []T) { result <- all }); err != nil {
		return nil, err
	}
	return <-result, nil
}

package openflow

import "bytes"

// Port is a port of the bridge. The switch cuts its name to 15 bytes.
type Port struct {
	Number uint32
	Name   string
}

// PacketIn is a frame that a flow sent to the controller.
type PacketIn struct {
	// Table has the flow that sent the frame.
	Table uint8
	// Match holds the input port and the registers.
	Match string
	Frame []byte
}

// parts returns the contents of a multipart reply, and whether more follow.
func parts(m Message) (kind uint16, more bool, c *Cursor) {
	c = m.body()
	kind, more = uint16(c.Uint(2)), c.Uint(2)&1 != 0
	c.Take(4)
	return kind, more, c
}

// each calls parse until c is used up.
func each[T any](c *Cursor, parse func(*Cursor) (T, bool)) ([]T, error) {
	var all []T
	for len(c.Rest) > 0 {
		v, ok := parse(c)
		if !ok || c.Short {
			return nil, errTruncated
		}
		all = append(all, v)
	}
	return all, nil
}

func parseFlow(c *Cursor) (f Flow, ok bool) {
	e := c.entry()
	f.Table = uint8(e.Uint(1))
	e.Take(9)
	f.Priority, f.Expires = uint16(e.Uint(2)), e.Uint(4) != 0
	e.Take(6)
	f.Cookie, f.Packets, f.Bytes = e.Uint(8), e.Uint(8), e.Uint(8)
	f.Match = e.match()
	f.Instructions = string(e.Rest)
	return f, !e.Short
}

func parseMeter(c *Cursor) (m Meter, ok bool) {
	e := c.entry()
	m.Flags, m.ID = uint16(e.Uint(2)), uint32(e.Uint(4))
	if len(e.Rest) == 16 {
		e.Take(4)
		m.Rate, m.Burst = uint32(e.Uint(4)), uint32(e.Uint(4))
	}
	return m, !e.Short
}

func parsePort(c *Cursor) (p Port, ok bool) {
	p.Number = uint32(c.Uint(4))
	e := c.Sub(int(c.Uint(2)) - 6)
	e.Take(10)
	name, _, _ := bytes.Cut(e.Take(16), []byte{0})
	p.Name = string(name)
	return p, !e.Short
}

// flowUpdate is one report of the flow monitor.
type flowUpdate struct {
	// own marks a change made through this connection.
	own bool
	// cookie is zero in the notices that reports were paused and resumed.
	cookie uint64
}

func parseFlowUpdate(c *Cursor) (u flowUpdate, ok bool) {
	const abbreviated = 4
	e := c.entry()
	switch event := e.Uint(2); {
	case event == abbreviated:
		u.own = true
	case event < abbreviated:
		e.Take(12)
		u.cookie = e.Uint(8)
	}
	return u, !e.Short
}

func parsePacketIn(c *Cursor) (p PacketIn, ok bool) {
	c.Take(7)
	p.Table = uint8(c.Uint(1))
	c.Take(8)
	p.Match = c.match()
	c.Take(2)
	p.Frame = c.Rest
	return p, !c.Short
}

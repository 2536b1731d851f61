// Package openflow speaks the part of OpenFlow 1.4, with Nicira's extensions, that the agent needs. Matches and
// instructions pass through it as bytes; package flows builds them.
package openflow

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Nicira is the experimenter id of Open vSwitch's extensions.
const Nicira = 0x2320

const (
	version    = 5
	headerSize = 8
	wildcard   = 0xffffffff // Any port, any group, no buffer, all meters.
	allTables  = 0xff
)

// Message types.
const (
	typeHello            = 0
	typeError            = 1
	typeEchoRequest      = 2
	typeExperimenter     = 4
	typeGetConfig        = 7
	typeSetConfig        = 9
	typePacketIn         = 10
	typePortStatus       = 12
	typePacketOut        = 13
	typeFlowMod          = 14
	typeMultipartRequest = 18
	typeMultipartReply   = 19
	typeBarrier          = 20
	typeSetAsync         = 28
	typeMeterMod         = 29
	typeRequestForward   = 32
	typeBundleControl    = 33
	typeBundleAdd        = 34
)

// Multipart types.
const (
	partFlows       = 1
	partMeterStats  = 9
	partMeters      = 10
	partPorts       = 13
	partFlowMonitor = 16
)

var errTruncated = errors.New("truncated OpenFlow message")

// Message is one OpenFlow message, header included.
type Message []byte

func message(kind uint8) Message {
	return append(make(Message, 0, 64), version, kind, 0, 0, 0, 0, 0, 0)
}

func (m Message) u8(v uint8) Message     { return append(m, v) }
func (m Message) u16(v uint16) Message   { return binary.BigEndian.AppendUint16(m, v) }
func (m Message) u32(v uint32) Message   { return binary.BigEndian.AppendUint32(m, v) }
func (m Message) u64(v uint64) Message   { return binary.BigEndian.AppendUint64(m, v) }
func (m Message) pad(n int) Message      { return append(m, make([]byte, n)...) }
func (m Message) bytes(s string) Message { return append(m, s...) }

func (m Message) match(fields string) Message {
	size := 4 + len(fields)
	return m.u16(1).u16(uint16(size)).bytes(fields).pad(-size & 7)
}

// seal fills in the length and the transaction id.
func (m Message) seal(xid uint32) Message {
	binary.BigEndian.PutUint16(m[2:], uint16(len(m)))
	binary.BigEndian.PutUint32(m[4:], xid)
	if m.kind() == typeBundleAdd {
		m[16:].seal(xid)
	}
	return m
}

func (m Message) kind() uint8 { return m[1] }
func (m Message) xid() uint32 { return binary.BigEndian.Uint32(m[4:]) }
func (m Message) body() *Cursor {
	return &Cursor{Rest: m[headerSize:]}
}

// Cursor reads big-endian values. After it runs out it yields zeros and sets Short.
type Cursor struct {
	Rest  []byte
	Short bool
}

// Take returns the next n bytes, or nil if there are fewer.
func (c *Cursor) Take(n int) []byte {
	if n < 0 || n > len(c.Rest) {
		c.Rest, c.Short = nil, true
		return nil
	}
	taken := c.Rest[:n]
	c.Rest = c.Rest[n:]
	return taken
}

// Uint reads an integer of n bytes.
func (c *Cursor) Uint(n int) (v uint64) {
	for _, b := range c.Take(n) {
		v = v<<8 | uint64(b)
	}
	return v
}

// Sub returns a cursor over the next n bytes.
func (c *Cursor) Sub(n int) *Cursor {
	taken := c.Take(n)
	return &Cursor{Rest: taken, Short: c.Short}
}

// entry returns the rest of an element that begins with its own length.
func (c *Cursor) entry() *Cursor { return c.Sub(int(c.Uint(2)) - 2) }

func (c *Cursor) match() string {
	c.Take(2)
	size := int(c.Uint(2))
	fields := c.Take(size - 4)
	c.Take(-size & 7)
	return string(fields)
}

// Error is the switch's refusal of one message.
type Error struct {
	Type, Code uint16
}

func (e Error) Error() string {
	kinds := map[uint16]string{
		0: "version negotiation failed", 1: "bad request", 2: "bad action", 3: "bad instruction", 4: "bad match",
		5: "flow not accepted", 12: "meter not accepted", 16: "flow monitor not accepted", 17: "bundle failed",
	}
	kind, ok := kinds[e.Type]
	switch {
	case e == Error{Type: 5, Code: 1}:
		kind = "flow table is full"
	case !ok:
		kind = "request refused"
	}
	return fmt.Sprintf("%s (OpenFlow error %d.%d)", kind, e.Type, e.Code)
}

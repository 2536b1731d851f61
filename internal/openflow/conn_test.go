package openflow

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"
)

// serve returns a connection whose peer sends input, reads everything, and hangs up if told to.
func serve(t *testing.T, input []byte, hangUp bool, timeout time.Duration) (*Conn, <-chan error) {
	t.Helper()
	ours, theirs := net.Pipe()
	c := NewConn(ours, timeout, Handlers{
		Ports: func([]Port) {}, Port: func(Port, bool) {}, FlowChanged: func(uint64) {}, PacketIn: func(PacketIn) {},
	})
	ended := make(chan error, 1)
	go func() { ended <- c.Read(context.Background()) }()
	go func() { _, _ = io.Copy(io.Discard, theirs) }()
	go func() {
		if _, _ = theirs.Write(input); hangUp {
			_ = theirs.Close()
		}
	}()
	return c, ended
}

func TestASilentSwitchIsHungUpOn(t *testing.T) {
	c, ended := serve(t, nil, false, 50*time.Millisecond)
	if err := c.KeepAlive(t.Context(), time.Millisecond); err == nil {
		t.Error("KeepAlive did not notice")
	}
	if _, err := c.Exchange(Barrier()); err == nil || !c.Closed() {
		t.Errorf("Exchange: %v, closed: %t", err, c.Closed())
	}
	if err := <-ended; err == nil {
		t.Error("the connection ended without a cause")
	}
}

func TestARefusedVersionIsNamed(t *testing.T) {
	_, ended := serve(t, message(typeError).u32(0).seal(0), false, time.Minute)
	if err := <-ended; !strings.Contains(err.Error(), "OpenFlow 1.4") {
		t.Errorf("got %v", err)
	}
}

// FuzzRead requires that no input makes the connection panic, hang or invent entries.
func FuzzRead(f *testing.F) {
	port := Message{}.u32(5).u16(40).pad(10).bytes("tap1").pad(20)
	flow := Message{}.u16(56).pad(46).match("")
	for _, m := range []Message{
		append(message(typePortStatus).pad(8), port...),
		message(typePacketIn).pad(16).match("\x80\x00\x00\x04\x00\x00\x00\x01").pad(16),
		append(message(typeMultipartReply).u16(partFlows).pad(6), flow...),
		message(typeMultipartReply).u16(partFlowMonitor).pad(6).u16(8).u16(4).u32(1),
		message(typeMultipartReply).u16(partMeters).pad(6).u16(24).u16(1).u32(1).pad(16),
		message(typeError).u16(5).u16(1),
		message(typeEchoRequest),
	} {
		f.Add([]byte(m.seal(1)))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		_, ended := serve(t, input, true, time.Minute)
		if <-ended == nil {
			t.Error("Read ended without an error")
		}
		body := input[min(len(input), 16):]
		flows, _ := each(&Cursor{Rest: body}, parseFlow)
		meters, _ := each(&Cursor{Rest: body}, parseMeter)
		ports, _ := each(&Cursor{Rest: body}, parsePort)
		if most := max(len(flows), len(meters), len(ports)); most > len(body)/8 {
			t.Errorf("%d entries in %d bytes", most, len(body))
		}
	})
}

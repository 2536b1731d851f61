package lab

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

const (
	// maxStream bounds a stream that nobody stops.
	maxStream = 30 * time.Minute
	// drainFor is how long the last datagrams of a stopped stream may take.
	drainFor = time.Second
)

// Counts is what became of a Stream's datagrams.
type Counts struct {
	Sent int
	// Received counts each number once.
	Received   int
	Duplicates int
	// First is when the first datagram arrived.
	First time.Time
	// LongestGap is the longest time between two arrivals.
	LongestGap time.Duration
}

// Lost returns the number of datagrams that have not arrived.
func (c Counts) Lost() int { return c.Sent - c.Received }

// String describes the counts for a test's message.
func (c Counts) String() string {
	return fmt.Sprintf("%d sent, %d lost, %d duplicated, longest gap %v", c.Sent, c.Lost(), c.Duplicates, c.LongestGap)
}

// Stream is a one-way flow of numbered UDP datagrams.
type Stream struct {
	stopSending, stopReceiving func() error

	mu     sync.Mutex
	counts Counts
	seen   []bool
	last   time.Time
}

// udpPair opens a receiver on the probe's VM, at its port or at any if that is zero, and a sender aimed at it.
func (vm *VM) udpPair(p Probe) (sender net.Conn, receiver *net.UDPConn, err error) {
	if p.Protocol != ProtocolUDP || p.To == nil {
		return nil, nil, errors.New("a stream needs a UDP probe to a VM")
	}
	if receiver, err = p.To.listenUDP(p.target()); err != nil {
		return nil, nil, err
	}
	p.Port = portOf(receiver.LocalAddr())
	if sender, err = vm.dial(p, time.Now().Add(Patience)); err != nil {
		return nil, nil, errors.Join(err, receiver.Close())
	}
	return sender, receiver, nil
}

// Stream starts sending along a UDP probe, whose port no other stream or probe may use. An interval of zero is 5 ms,
// at which a userspace switch can stall for a second without losing anything.
func (vm *VM) Stream(p Probe, interval time.Duration) (*Stream, error) {
	sender, receiver, err := vm.udpPair(p)
	if err != nil {
		return nil, err
	}
	s := &Stream{}
	s.stopReceiving = vm.lab.background(receiver.Close, func() { s.receive(receiver) })
	stop := make(chan struct{})
	s.stopSending = vm.lab.background(func() error { close(stop); return nil }, func() {
		defer func() { _ = sender.Close() }()
		ticker := time.NewTicker(cmp.Or(interval, 5*time.Millisecond))
		defer ticker.Stop()
		payload := make([]byte, max(p.Size, 8))
		for end := time.Now().Add(maxStream); time.Now().Before(end); {
			s.mu.Lock()
			binary.BigEndian.PutUint64(payload, uint64(len(s.seen)))
			s.seen = append(s.seen, false)
			s.counts.Sent++
			s.mu.Unlock()
			_, _ = sender.Write(payload) // A datagram that cannot be sent is a lost one.
			select {
			case <-stop:
				return
			case <-ticker.C:
			}
		}
	})
	return s, nil
}

func (s *Stream) receive(conn net.Conn) {
	for buffer := make([]byte, 8); ; {
		if _, err := conn.Read(buffer); err != nil {
			return
		}
		s.record(binary.BigEndian.Uint64(buffer), time.Now())
	}
}

func (s *Stream) record(number uint64, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case number >= uint64(len(s.seen)):
		return
	case s.seen[number]:
		s.counts.Duplicates++
		return
	case s.counts.Received == 0:
		s.counts.First = now
	default:
		s.counts.LongestGap = max(s.counts.LongestGap, now.Sub(s.last))
	}
	s.seen[number], s.last = true, now
	s.counts.Received++
}

// Counts returns the counts so far, in which datagrams on their way look lost.
func (s *Stream) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// Await waits until n more datagrams have arrived, and returns ErrNoAnswer if they have not after limit.
func (s *Stream) Await(n int, limit time.Duration) error {
	want := s.Counts().Received + n
	return Until(limit, func() error {
		if c := s.Counts(); c.Received < want {
			return fmt.Errorf("%w: %s", ErrNoAnswer, c)
		}
		return nil
	})
}

// Stop ends the stream, waits for the datagrams that are still on their way, and returns the final counts.
func (s *Stream) Stop() Counts {
	_ = s.stopSending()
	for c := s.Counts(); c.Lost() > 0 && s.Await(1, drainFor) == nil; {
		c = s.Counts()
	}
	_ = s.stopReceiving()
	return s.Counts()
}

package client

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
)

// A host whose changes are held up says that it is stale, but keeps its consumer while the servers are known to be slow.
// Asking for another would make them slower.

func (s *session) silenceLimit() time.Duration { return s.idleHeartbeat * 5 / 2 }

func (s *session) reportSlow() {
	s.slow = true
	s.report(errSlow)
}

// bearSilence ends the session whose consumer has missed its heartbeats, or sets the timer for another look.
func (s *session) bearSilence(silence *time.Timer) error {
	b := s.bucket
	b.Timeout = s.silenceLimit()
	left := b.Patience() - time.Since(s.lastMessage)
	if left <= 0 {
		return errWatchSilent
	}
	s.reportSlow()
	silence.Reset(left)
	return nil
}

// holdUp runs a read, during which no change is taken in.
func (s *session) holdUp(read func() error) error {
	if s.consumer == nil { // The host is stale anyway.
		return read()
	}
	reported := make(chan struct{})
	late := time.AfterFunc(maxTimeout, func() {
		s.report(errSlow)
		close(reported)
	})
	err := read()
	if !late.Stop() {
		<-reported
		s.slow = true
	}
	return err
}

// takeIn receives msg and those that wait behind it. Unless that took long too, a slow host has then caught up.
func (s *session) takeIn(ctx context.Context, msg *nats.Msg) error {
	s.lastMessage = time.Now()
	err := s.holdUp(func() error { return s.receive(ctx, msg) })
	if err == nil && s.slow && !s.swapIsLate && time.Since(s.lastMessage) < maxTimeout {
		s.slow = false
		s.setCurrent()
		s.report(nil)
	}
	return err
}

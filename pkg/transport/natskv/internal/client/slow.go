package client

import "time"

// A host whose changes are held up says that it is stale, but keeps its consumer while the servers are known to be slow.
// Asking for another would make them slower.

func (s *session) silenceLimit() time.Duration { return s.idleHeartbeat * 5 / 2 }

// bearSilence ends the session whose consumer has missed its heartbeats, or sets the timer for another look.
func (s *session) bearSilence(silence *time.Timer) error {
	b := s.bucket
	b.Timeout = s.silenceLimit()
	left := b.Patience() - time.Since(s.lastMessage)
	if left <= 0 {
		return errWatchSilent
	}
	s.slow = true
	s.report(errSlow)
	silence.Reset(left)
	return nil
}

// holdUp runs a read, during which no change is taken in.
func (s *session) holdUp(read func() error) error {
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

// endSlowness makes the host current again, once it has taken in all that its consumer has sent.
func (s *session) endSlowness() {
	if s.slow && len(s.consumer.Msgs) == 0 {
		s.slow = false
		s.setCurrent()
		s.report(nil)
	}
}

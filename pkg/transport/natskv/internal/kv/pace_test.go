package kv

import (
	"testing"
	"time"
)

func TestTimeoutsFollowTheSlowestRecentAnswer(t *testing.T) {
	const usual = 2 * time.Second
	for _, c := range []struct {
		name                   string
		limit, took, ago, want time.Duration
	}{
		{"a quick answer", time.Minute, time.Millisecond, 0, usual},
		{"a slow one", time.Minute, 3 * time.Second, 0, 12 * time.Second},
		{"a slow one, a while ago", time.Minute, 3 * time.Second, halfLife, 6 * time.Second},
		{"a slow one, long ago", time.Minute, 3 * time.Second, time.Minute, usual},
		{"a very slow one counts for as long as it took", time.Hour, time.Minute, time.Minute, 2 * time.Minute},
		{"the limit", 5 * time.Second, 3 * time.Second, 0, 5 * time.Second},
		{"no limit yet", 0, 3 * time.Second, 0, usual},
	} {
		var p Pace
		at := time.Unix(1000, 0)
		p.Limit(c.limit)
		p.note(c.took, at)
		p.note(time.Millisecond, at.Add(c.ago))
		if got := p.timeout(usual, at.Add(c.ago)); got != c.want {
			t.Errorf("%s: the timeout is %s, want %s", c.name, got, c.want)
		}
	}
}

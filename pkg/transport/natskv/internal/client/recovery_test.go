package client

import (
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

func TestBookmarkServesOnlyAShortGapInTheSameHistory(t *testing.T) {
	created := time.Unix(1000, 0)
	mark := bookmark{created: created, floor: 50, heard: created.Add(time.Hour)}
	for _, c := range []struct {
		name    string
		mark    bookmark
		created time.Time
		last    uint64
		gap     time.Duration
		want    bool
	}{
		{"nothing changed", mark, created, 50, time.Second, true},
		{"changes", mark, created, 90, 4 * time.Minute, true},
		{"tombstones may have expired", mark, created, 90, 5 * time.Minute, false},
		{"the clock was set back a little", mark, created, 90, -time.Second, true},
		{"another bucket", mark, created.Add(time.Second), 90, time.Second, false},
		{"an older backup", mark, created, 49, time.Second, false},
		{"no snapshot yet", bookmark{created: created}, created, 90, time.Second, false},
	} {
		var info kv.StreamInfo
		info.Created, info.State.LastSeq = c.created, c.last
		if got := c.mark.resumable(info, mark.heard.Add(c.gap)); got != c.want {
			t.Errorf("%s: resumable is %t", c.name, got)
		}
	}
}

func TestOnlyASwampedServerIsLeftAloneForLong(t *testing.T) {
	large, small := spreadOf(700_000), spreadOf(100)
	for _, c := range []struct {
		name             string
		err              error
		spread           time.Duration
		scatter, timeout time.Duration
	}{
		{"cut off", kv.ErrLate, 0, 0, maxTimeout},
		{"electing a leader", kv.ErrNoAnswer, large, 0, maxTimeout},
		{"no store", kv.ErrNoStore, large, 0, minTimeout},
		{"late in a small cloud", kv.ErrLate, small, small, maxTimeout},
		{"late in a large cloud", kv.ErrLate, large, large, large},
	} {
		wait := newRetryDelay()
		for range 10 {
			wait = wait.after(c.err, c.spread)
		}
		if want := (retryDelay{pause: maxPause, timeout: c.timeout, scatter: c.scatter}); wait != want {
			t.Errorf("%s: got %+v, want %+v", c.name, wait, want)
		}
	}
}

package firewalllog

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// tallyDelay is how long a count of missing records waits for a record to carry it, before it gets one of its own.
const tallyDelay = time.Second

// Queue holds the records for one output. Each port and verdict has its own room in it, so none crowds another out, and
// what does not fit is counted. Its methods may be called concurrently, and only Run waits.
type Queue struct {
	host  string
	write func(Record) error
	news  chan struct{}
	lost  atomic.Uint64

	mu      sync.Mutex
	records []Record
	waiting map[origin]int
	// missing has the counts that no record carries yet.
	missing map[origin]uint64
}

type origin struct {
	port    string
	verdict transport.Log
}

// NewQueue returns the queue of a host's records for write, which may block.
func NewQueue(host string, write func(Record) error) *Queue {
	return &Queue{host: host, write: write, news: make(chan struct{}, 1), waiting: map[origin]int{}, missing: map[origin]uint64{}}
}

// Add queues r, unless room records of its port and verdict are waiting.
func (q *Queue) Add(r Record, room int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if from := (origin{r.Port, r.Verdict}); q.waiting[from] >= room {
		q.missing[from]++
		q.lost.Add(1)
	} else {
		q.push(r)
	}
	q.wake()
}

// LeaveOut counts records that were never made.
func (q *Queue) LeaveOut(port string, verdict transport.Log, count uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.missing[origin{port, verdict}] += count
	q.wake()
}

// Lost returns how many records found no room, or were refused by the output.
func (q *Queue) Lost() uint64 { return q.lost.Load() }

func (q *Queue) wake() {
	select {
	case q.news <- struct{}{}:
	default:
	}
}

func (q *Queue) push(r Record) {
	from := origin{r.Port, r.Verdict}
	r.Version, r.Host, r.LeftOut = Version, q.host, q.missing[from]
	delete(q.missing, from)
	q.records = append(q.records, r)
	q.waiting[from]++
}

// Run writes until ctx ends and the write in hand returns.
func (q *Queue) Run(ctx context.Context) {
	var tally <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-q.news:
		case now := <-tally:
			tally = nil
			q.pushTallies(now)
		}
		for _, r := range q.take() {
			if ctx.Err() != nil {
				return
			}
			q.finish(r, q.write(r))
		}
		if tally == nil && q.hasMissing() {
			tally = time.After(tallyDelay)
		}
	}
}

func (q *Queue) pushTallies(now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for from := range q.missing {
		q.push(Record{Time: now.UTC(), Port: from.port, Verdict: from.verdict})
	}
}

func (q *Queue) take() []Record {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.records
	q.records = nil
	return taken
}

// finish frees a record's room. If it could not be written, a later record counts it.
func (q *Queue) finish(r Record, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	from := origin{r.Port, r.Verdict}
	if q.waiting[from]--; q.waiting[from] == 0 {
		delete(q.waiting, from)
	}
	if err == nil {
		return
	}
	if q.missing[from] += r.LeftOut; r.Source.IsValid() {
		q.missing[from]++
		q.lost.Add(1)
	}
}

func (q *Queue) hasMissing() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.missing) > 0
}

package client

import (
	"compress/gzip"
	"context"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

const (
	// depositInterval is well below the life of a tombstone, so that the changes since a deposit can still be read.
	depositInterval = kv.TombstoneTTL / 2
	// fewestDeposited is the number of keys from which a deposit saves more than it costs.
	fewestDeposited = 256
	// maxDepositBytes fits the server's default max_payload, and holds about 20,000 keys.
	maxDepositBytes = 512 << 10
	// depositPatience bounds how long a deposit holds up the agent's stop.
	depositPatience = time.Second
)

// deposit keeps a host's copies on NATS too, as one value of the status bucket. A host that has lost its files starts
// from that, in place of a message for each key. Like the file, it is checked against the store before it is used.
type deposit struct {
	// bucket has the deposit's key as its anchor.
	bucket kv.Bucket
	// due is the earliest time for the next deposit, unless the agent stops.
	due time.Time
}

// newDeposit chooses the first time at random, since hosts that have started together would swamp the servers.
func newDeposit(b kv.Bucket) deposit {
	return deposit{bucket: b, due: time.Now().Add(kv.Jitter(depositInterval))}
}

// fetch returns the deposited copies, or none if the value is missing or unreadable.
func (d *deposit) fetch(ctx context.Context) (map[string]kv.Copy, error) {
	snap, err := d.bucket.Read(ctx, []string{d.bucket.Anchor}, 0)
	var saved savedCopies
	if err != nil || inflate(snap.Entries[d.bucket.Anchor].Value, saved.decode) != nil {
		return nil, kv.IgnoreNoStore(err)
	}
	return saved.Feeds, nil
}

func (d *deposit) isDue() bool { return time.Now().After(d.due) }

// put replaces the deposit, unless the copies are too few or too many. It works after ctx has ended.
func (d *deposit) put(ctx context.Context, saved savedCopies) error {
	keys := 0
	for _, c := range saved.Feeds {
		keys += len(c.Entries)
	}
	if d.due = time.Now().Add(depositInterval); keys < fewestDeposited || !d.bucket.Conn.IsConnected() {
		return nil
	}
	data, err := deflate(gzip.BestSpeed, saved.encode)
	if err != nil || len(data) > maxDepositBytes {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), depositPatience)
	defer cancel()
	return d.bucket.PutAll(ctx, []kv.Write{{Key: d.bucket.Anchor, Value: data}})
}

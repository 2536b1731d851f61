package client

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/holders"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
)

// question is one query of a gate.
type question struct {
	holders.Query
	gate *gate
	// about has the keys of gate.verdicts that the answer settles.
	about []string
}

// checkSegments answers the questions of the gates until ctx ends. It asks again and again about a stale host, soon at
// first, since a running agent lets go within milliseconds.
func (c *Client) checkSegments(ctx context.Context) {
	pauses := kv.Doubling(time.Millisecond, time.Second, 0.2)
	repeat := newAlarm()
	for again := false; ; {
		questions, anyStale := c.view.questions(again)
		if len(questions) > 0 {
			answers, err := c.findHolders(ctx, questions)
			if err != nil {
				c.opts.Log.Debug().Err(err).Msg("could not ask which hosts have a segment")
			} else if c.view.answer(questions, answers) {
				pauses.Reset()
				kv.Signal(c.view.troubled)
			}
			anyStale = anyStale || err != nil || slices.ContainsFunc(answers, func(s holders.Stale) bool { return len(s) > 0 })
		}
		if anyStale {
			repeat.within(pauses.NextBackOff())
		}
		select {
		case <-ctx.Done():
			return
		case <-c.view.asked:
			again = false
		case <-repeat.timer.C:
			again, repeat.at = true, time.Time{}
		}
	}
}

func (c *Client) findHolders(ctx context.Context, questions []question) ([]holders.Stale, error) {
	wasUp, err := c.reporter.networksThatWereUp(ctx)
	if err != nil {
		return nil, err
	}
	status := c.reporter.bucket
	status.LongestTimeout = 0 // No heartbeat waits for this.
	f := holders.Finder{
		Catalog: c.view.catalog, Desired: c.mirrors[desiredSide].bucket, Status: status,
		Host: c.opts.Host, Store: c.Health().Store, WasUp: wasUp,
	}
	queries := make([]holders.Query, len(questions))
	for i, q := range questions {
		queries[i] = q.Query
	}
	return f.Find(ctx, queries)
}

// questions returns what has to be found out. With again, that includes whether the stale hosts still are.
func (v *view) questions(again bool) (all []question, anyStale bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, g := range v.gates {
		q := question{gate: g, Query: holders.Query{Network: g.network}, about: slices.Collect(maps.Keys(g.due))}
		q.Hosts = slices.Clone(q.about)
		for host, stale := range g.verdicts {
			anyStale = anyStale || len(stale) > 0
			if again && len(stale) > 0 && !g.due[host] {
				q.about, q.Hosts = append(q.about, host), slices.AppendSeq(q.Hosts, maps.Keys(stale))
			}
		}
		if g.due[allHosts] {
			q.Hosts = nil
		}
		if len(q.about) > 0 && v.current {
			all = append(all, q)
		}
	}
	return all, anyStale
}

// answer applies the verdicts, and reports whether a stale host came or went.
func (v *view) answer(questions []question, answers []holders.Stale) (changed bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for i, q := range questions {
		g := q.gate
		if v.gates[q.ID] != g || g.network != q.Network {
			kv.Signal(v.asked)
			continue
		}
		for _, host := range q.about {
			stale := answers[i]
			if other, isStale := stale[host]; isStale {
				stale = holders.Stale{host: other}
			} else if host != allHosts {
				stale = nil
			}
			delete(g.due, host)
			old, known := g.verdicts[host]
			if differs := !maps.Equal(old, stale); differs || !known {
				g.verdicts[host], changed = stale, changed || differs
				v.markGated(g, host)
			}
		}
	}
	v.flush()
	return changed
}

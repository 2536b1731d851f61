package reconcile

import (
	"encoding/json"
	"io"

	"github.com/ovsagentd/ovsagentd/internal/firewalllog"
	"github.com/ovsagentd/ovsagentd/internal/service"
)

// FirewallLog configures the records of the ports and groups that ask for them. File and Publish may block, which only
// costs records.
type FirewallLog struct {
	// PerSecond and Burst limit the records of each port and verdict.
	PerSecond, Burst uint32
	// File, if set, gets each record as a line of JSON, in place of Config.Log.
	File io.Writer
	// Publish, if set, also gets each record's JSON.
	Publish func(port string, record []byte) error
}

// FirewallLogCounts are totals of firewall records since the start.
type FirewallLogCounts struct {
	Denied  uint64 `json:"denied"`
	Allowed uint64 `json:"allowed"`
	// OverRate counts those that were not made because of the rate limit.
	OverRate uint64 `json:"over_rate"`
	// NotWritten and NotPublished count those that the log, and Publish, were too slow for or refused.
	NotWritten   uint64 `json:"not_written"`
	NotPublished uint64 `json:"not_published"`
}

// firewallLog is the service, with its outputs by name. published is nil without a Publish.
type firewallLog struct {
	*service.FirewallLog
	written, published *firewalllog.Queue
}

func (a *Agent) newFirewallLog() firewallLog {
	c := a.cfg.FirewallLog
	queue := func(write func(firewalllog.Record, []byte) error) *firewalllog.Queue {
		return firewalllog.NewQueue(a.cfg.Host, func(r firewalllog.Record) error {
			body, err := json.Marshal(r)
			if err != nil {
				return err
			}
			return write(r, body)
		})
	}
	l := firewallLog{FirewallLog: &service.FirewallLog{Feature: a.features.FirewallLog}}
	l.written = queue(func(_ firewalllog.Record, body []byte) (err error) {
		if c.File != nil {
			_, err = c.File.Write(append(body, '\n'))
		} else {
			a.cfg.Log.Info().RawJSON("record", body).Msg("firewall")
		}
		return err
	})
	l.Outputs = append(l.Outputs, l.written)
	if c.Publish != nil {
		l.published = queue(func(r firewalllog.Record, body []byte) error { return c.Publish(r.Port, body) })
		l.Outputs = append(l.Outputs, l.published)
	}
	return l
}

func (l firewallLog) counts() FirewallLogCounts {
	c := FirewallLogCounts{Denied: l.Denied.Load(), Allowed: l.Allowed.Load(), OverRate: l.OverRate.Load(), NotWritten: l.written.Lost()}
	if l.published != nil {
		c.NotPublished = l.published.Lost()
	}
	return c
}

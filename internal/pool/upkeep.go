package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

const (
	// tendInterval is the pause between two looks at the devices. There are none while nothing changes or is due.
	tendInterval = 100 * time.Millisecond
	// retryInterval follows a failure, and is also that of the looks at the journal.
	retryInterval = time.Second
	sweepInterval = time.Minute
	// acceptTime is how long the switch gets to open a batch of devices.
	acceptTime = time.Minute
)

// Run keeps the stock, and finishes what requests have left undone, until ctx ends. It calls full when the pool has
// first reached its size.
func (p *Pool) Run(ctx context.Context, full func()) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { p.mend(ctx) })
	var lastFailure string
	for filled := false; ctx.Err() == nil; {
		due, err := p.tend(ctx, !filled)
		if err != nil && ctx.Err() == nil {
			if err.Error() != lastFailure {
				p.log.Warn().Err(err).Msg("cannot keep the pool's devices; trying again")
			}
			lastFailure = err.Error()
			pause(ctx, retryInterval)
			continue
		}
		if lastFailure = ""; !filled && ctx.Err() == nil {
			filled = true
			full()
		}
		pause(ctx, tendInterval)
		if !due {
			select {
			case <-ctx.Done():
			case <-p.wake:
			}
		}
	}
}

// tend does what is due now, and reports whether more will be.
func (p *Pool) tend(ctx context.Context, exact bool) (later bool, err error) {
	stocks, settled, quiet := p.survey(time.Now())
	if err := p.recycle(ctx, settled); err != nil {
		return true, err
	}
	for k, s := range stocks {
		c := s.plan(quiet, exact)
		later = later || c.later || s.returning > 0
		if c.removeSpent {
			err = errors.Join(err, p.remove(ctx, p.pick(k, spent, s.spent)))
		}
		err = errors.Join(err, p.remove(ctx, p.pick(k, warm, c.trim)))
		for ; c.add > 0 && err == nil; c.add -= batch {
			var made []*device
			made, err = p.make(ctx, k, min(c.add, batch))
			p.setState(warm, made...)
		}
	}
	if err != nil {
		return true, err
	}
	for len(p.links.fresh) < min(p.options.Size.Namespaces, maxFresh) && ctx.Err() == nil {
		if !exact && p.quiet() < shortQuiet {
			return true, nil
		}
		ns, err := newNetns()
		if err != nil {
			return true, fmt.Errorf("make a namespace: %w", err)
		}
		p.links.fresh <- ns
	}
	return later || len(settled) > 0, nil
}

func (p *Pool) quiet() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.lastRequest)
}

// survey brings the devices' states up to date with their rows, and counts them. The settled ones are the caller's.
func (p *Pool) survey(now time.Time) (stocks map[kind]*stock, settled []*device, quiet time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	stocks = map[kind]*stock{}
	for k, target := range p.options.Size.targets() {
		stocks[k] = &stock{target: target}
	}
	rows := p.db.snapshot()
	for name, r := range rows {
		if p.devices[name] == nil && r.port() == "" { // Its transaction seemed to fail, or was the last process's.
			p.devices[name] = &device{name: name, kind: r.kind(), state: spent, fd: noFD}
		}
	}
	for name, d := range p.devices {
		s, r := stocks[d.kind], rows[name]
		if s == nil || d.state == busy || d.state == held { // A later release may know more kinds.
			continue
		}
		reusable := d.kind == veth && !d.gone && r.usable()
		switch {
		case d.state == warm && !r.usable() && (r.UUID == "" || r.OFPort != 0):
			d.state = spent
		case d.state != used:
		case r.UUID == "" || r.isClosed() && !reusable:
			d.state = spent
		case !r.isClosed():
		case d.closed.IsZero():
			d.closed = now
		case now.Sub(d.closed) >= settleTime:
			d.state, settled = busy, append(settled, d)
		}
		switch {
		case d.state == warm:
			s.warm++
		case d.state == spent:
			s.spent++
		case reusable && r.isClosed():
			s.returning++
		}
	}
	return stocks, settled, now.Sub(p.lastRequest)
}

// recycle makes settled veths warm again.
func (p *Pool) recycle(ctx context.Context, settled []*device) (err error) {
	for _, d := range settled {
		next := spent
		if err != nil {
			next = used
		} else if d.cutOff || p.links.isVacant(d) {
			next = warm
			if err = p.db.setIDs(ctx, d.name, map[string]string{stored.CloseKey: "", stored.ClosedKey: ""}); err != nil {
				next = used
			}
		}
		p.mu.Lock()
		if d.state = next; next == warm {
			d.cutOff = false
			delete(p.released, d)
		}
		p.mu.Unlock()
	}
	return err
}

// pick makes up to n devices of a kind and state the caller's.
func (p *Pool) pick(k kind, s state, n int) (picked []*device) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, d := range p.devices {
		if len(picked) < n && d.kind == k && d.state == s {
			d.state, picked = busy, append(picked, d)
		}
	}
	return picked
}

// make plugs n new devices, which are the caller's, or none.
func (p *Pool) make(ctx context.Context, k kind, n int) (made []*device, err error) {
	bridge, err := p.db.findBridge()
	for len(made) < n && err == nil {
		var d *device
		if d, err = p.links.add(k, p.options.Size.MTU, bridge.Userspace); err == nil {
			made = append(made, d)
			p.mu.Lock()
			p.devices[d.name] = d
			p.mu.Unlock()
		}
	}
	if err == nil {
		err = p.db.add(ctx, bridge, made)
	}
	ctx, cancel := context.WithTimeout(ctx, acceptTime)
	defer cancel()
	for i := 0; i < len(made) && err == nil; i++ {
		name := made[i].name
		if err = p.db.await(ctx, name, func(r row) bool { return r.OFPort != 0 }); err != nil {
			err = fmt.Errorf("no answer from ovs-vswitchd; check that it is running: %w", err)
		} else if r := p.db.row(name); !r.usable() {
			err = fmt.Errorf("ovs-vswitchd refused %s: %s", name, r.Error)
		}
	}
	if err != nil {
		return nil, errors.Join(err, p.remove(ctx, made))
	}
	return made, nil
}

// remove deletes devices that are the caller's.
func (p *Pool) remove(ctx context.Context, devices []*device) error {
	var failures error
	for some := range slices.Chunk(devices, batch) {
		err := p.db.remove(ctx, some)
		for _, d := range some {
			if err == nil {
				err = d.removeLink()
			}
			p.mu.Lock()
			if d.state = spent; err == nil {
				delete(p.devices, d.name)
				delete(p.released, d)
			}
			p.mu.Unlock()
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// Tidy is for a process that has the pool for one request, and does not Run it. It finishes what is in the journal, and
// removes the used devices. As with any unplug, the agent need not have closed them: they are never handed out again.
func (p *Pool) Tidy(ctx context.Context) error {
	err := p.finishAll(ctx)
	var done []*device
	for _, d := range p.devices {
		if d.state == spent || d.state == used || d.state == warm && p.released[d] {
			done = append(done, d)
		}
	}
	return errors.Join(err, p.remove(ctx, done))
}

// mend releases the ports that nobody has, until ctx ends.
func (p *Pool) mend(ctx context.Context) {
	var swept time.Time
	foreign := map[string]uint64{}
	for failing := false; ctx.Err() == nil; pause(ctx, retryInterval) {
		if time.Since(swept) >= sweepInterval {
			if err := p.sweep(ctx, foreign); err == nil {
				swept = time.Now()
			}
		}
		err := p.finishAll(ctx)
		if err != nil && !failing {
			p.log.Warn().Err(err).Msg("cannot finish a release")
		}
		failing = err != nil
	}
}

// finishAll goes through the journal. Every device is taken back before the store is waited for.
func (p *Pool) finishAll(ctx context.Context) error {
	entries, failures := p.home.entries()
	ports := slices.Sorted(maps.Keys(entries))
	each := func(do func(port string) error) {
		for _, port := range ports {
			unlock, _ := p.tryLock(port)
			if unlock == nil {
				continue
			}
			if _, unfinished := p.home.entry(port); unfinished && ctx.Err() == nil {
				failures = errors.Join(failures, do(port))
			}
			unlock()
		}
	}
	each(func(port string) error {
		ctx, cancel := context.WithTimeout(ctx, releaseTime)
		defer cancel()
		if d := p.deviceOf(port); d != nil {
			return p.takeBack(ctx, port, d)
		}
		return nil
	})
	away := false
	each(func(port string) (err error) {
		if !away {
			_, err = p.finish(ctx, port)
			away = errors.Is(err, context.DeadlineExceeded)
		}
		return err
	})
	return failures
}

// sweep releases what the journal cannot know of: a port with this pool's label and no device, as after a loss of
// power, and a device whose port somebody has deleted. foreign remembers the revisions of the ports that are neither.
func (p *Pool) sweep(ctx context.Context, foreign map[string]uint64) error {
	ctx, cancel := context.WithTimeout(ctx, api.DefaultTimeout)
	defer cancel()
	ports, err := p.options.Agent.Ports(ctx)
	if err != nil {
		return err
	}
	known := maps.Clone(foreign)
	clear(foreign)
	for _, port := range ports {
		if revision, ok := known[port.ID]; ok && revision == port.Revision {
			foreign[port.ID] = revision
			continue
		}
		// While the agent keeps a port open, a store that lacks it is not believed.
		attached := p.deviceOf(port.ID) != nil
		if attached && port.State != transport.Down || !attached && port.Device != "" || (api.ReleaseRequest{Port: port.ID}).Check() != nil {
			continue
		}
		if abandoned, err := p.abandon(ctx, port.ID); err != nil {
			return err
		} else if !abandoned && !attached {
			foreign[port.ID] = port.Revision
		}
	}
	return nil
}

// abandon enters a port in the journal if it has a device and no record, or this pool's label and no device.
func (p *Pool) abandon(ctx context.Context, port string) (bool, error) {
	unlock, err := p.lock(ctx, port)
	if err != nil {
		return false, err
	}
	defer unlock()
	stored, err := p.options.Publisher.Get(ctx, portRef(port))
	absent := errors.Is(err, natskv.ErrNotFound)
	if err != nil && !absent {
		return false, err
	}
	labelled := slices.ContainsFunc(stored.Ports, func(s natskv.Port) bool { return s.Labels.Map()[api.PoolLabel] == p.options.Host })
	if attached := p.deviceOf(port) != nil; attached && !absent || !attached && !labelled {
		return false, nil
	}
	p.log.Info().Str("port", port).Msg("releasing a port that has lost its device or its record")
	return true, p.home.begin(port, entry{})
}

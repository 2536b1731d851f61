package neutron

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// dispatch begins each call as soon as the model has one ready. The model bounds how many are in flight.
func (t *Transport) dispatch(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for ctx.Err() == nil {
		clock := timer{now: time.Now()}
		t.mu.Lock()
		for _, call := range t.model.nextStatusCalls(&clock) {
			calls.Go(func() { t.sendStatus(ctx, call) })
		}
		for _, call := range t.model.nextTrunkCalls(&clock) {
			calls.Go(func() { t.sendTrunk(ctx, call) })
		}
		t.model.scheduleAudits(&clock, rand.Float64)
		for _, p := range t.model.nextPulls(&clock) { // Last, since the others may ask for pulls.
			calls.Go(func() { t.pull(ctx, p) })
		}
		t.mu.Unlock()

		var retry <-chan time.Time
		if !clock.wakeAt.IsZero() {
			retry = time.After(time.Until(clock.wakeAt))
		}
		select {
		case <-ctx.Done():
		case <-t.wakeDispatcher:
		case <-retry:
		}
	}
}

func (t *Transport) pull(ctx context.Context, p *pull) {
	objects, err := t.server.pull(ctx, p)
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		t.sampledLog.Warn().Err(err).Stringer("what", p.kind).Int("count", len(p.ids)).Strs("ids", p.ids[:min(len(p.ids), 3)]).
			Msg("A pull failed and will be retried; the switch stays as it is")
	}
	for _, o := range objects {
		if h := o.metadata(); h.problem != "" {
			t.sampledLog.Warn().Str("type", string(h.resource)).Str("id", h.id).Str("problem", h.problem).
				Msg("neutron-server has an object that cannot be used as it is")
		}
	}
	t.update(func(m *model) {
		t.callErr = err
		if err != nil {
			m.pullFailed(p, failureOf(err))
			return
		}
		m.pullSucceeded(p, objects)
		if t.versions.learn(objects) {
			wake(t.wakeSubscriber)
		}
	})
}

func (t *Transport) sendStatus(ctx context.Context, call *statusCall) {
	failed, err := t.server.updateDevices(ctx, call)
	if err == nil && call.refresh != "" {
		if err = t.server.castMarker(ctx, marker{Instance: t.instance, Network: call.refresh, Began: call.began}); err != nil {
			failed = call.up
		}
	}
	if ctx.Err() != nil {
		return
	}
	if err != nil {
		t.sampledLog.Warn().Err(err).Strs("ports", failed).Msg("Port statuses will be reported again")
	}
	t.update(func(m *model) { m.statusCallEnded(call, failed, failureOf(err)) })
}

func (t *Transport) sendTrunk(ctx context.Context, call *trunkCall) {
	err := t.server.updateTrunk(ctx, call)
	if ctx.Err() != nil {
		return
	}
	var f *failure
	if err != nil {
		t.sampledLog.Warn().Err(err).Str("trunk", call.trunk).Msg("A trunk's call failed and will be retried")
		f = new(failureOf(err))
	}
	t.update(func(m *model) { m.trunkCallEnded(call, f) })
}

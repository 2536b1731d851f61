package neutron

import "slices"

// When messages may have been lost, every answer is stale and is pulled again. The results arrive one by one, and
// half of them could allow what neither the old state nor the new one does: a group's new rule, say, for a port that
// has since left the group. So they are set aside until the last has arrived, and then applied as one change. To the
// cache they are only slow pulls, so pushes and the pulls for new ports go ahead meanwhile.

// pullResult is the outcome of a pull that succeeded.
type pullResult struct {
	pull    *pull
	objects []object
}

// resync notes that messages from the server may have been lost.
func (m *model) resync() {
	for _, r := range m.deferred {
		r.pull.end()
	}
	m.deferred = nil
	m.cache.resync()
	m.reports.resync(m.cache.now())
	m.trunkWork.resync()
	clear(m.peers.asked)
}

// deferResult sets a result aside. A port that it shows to be deleted is not kept waiting.
func (m *model) deferResult(p *pull, objects []object) {
	m.deferred = append(m.deferred, pullResult{p, objects})
	for _, a := range p.answers {
		a.deferred = true
		if a.kind == portByID && !slices.ContainsFunc(objects, func(o object) bool { return o.metadata().id == a.id }) {
			m.cache.applyPull([]*answer{a}, p.began, nil)
		}
	}
}

// applyDeferred applies the results that were set aside, unless more are to come. An answer whose pull has failed is
// not waited for, so that one bad record holds back no other.
func (m *model) applyDeferred() {
	if len(m.deferred) == 0 {
		return
	}
	for _, a := range m.cache.answers {
		if a.stale && !a.deferred && a.retry.failures == 0 {
			return
		}
	}
	for _, r := range m.deferred {
		m.applyResult(r.pull, r.objects)
	}
	m.deferred = nil
}

// fresh reports whether the server has answered since the last resync, and no answer is stale.
func (m *model) fresh() bool {
	return m.serverUp() && m.cache.staleAnswers == 0
}

func (m *model) serverUp() bool {
	alive := m.cache.answers[query{kind: serverAlive}]
	return alive.known && !alive.stale
}

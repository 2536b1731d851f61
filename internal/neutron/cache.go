package neutron

import "slices"

// entry is an object that at least one answer holds.
type entry struct {
	object  object
	holders []*answer
	// pushedAt is when it was last pushed, changedAt when its revision last changed, and pulledAt when the last pull
	// that returned it began.
	pushedAt, changedAt, pulledAt logicalTime
}

// cache holds the objects that some query covers, in the newest revision that any push or pull has shown.
type cache struct {
	host    string
	clock   logicalTime
	entries map[ref]*entry
	answers map[query]*answer
	// openAnswers counts the answers of each kind.
	openAnswers [queryKinds]int
	history     history

	// due holds the answers that need a pull which has not begun.
	due map[*answer]struct{}
	// resyncAt is when pushes last may have been lost, and staleAnswers counts the answers not pulled since.
	resyncAt     logicalTime
	staleAnswers int

	// onChange is told of each object that enters, changes in or leaves an answer.
	onChange func(*answer, ref)
}

func newCache(host string, changed func(*answer, ref)) *cache {
	return &cache{
		host: host, onChange: changed,
		entries: map[ref]*entry{}, answers: map[query]*answer{}, due: map[*answer]struct{}{},
	}
}

func (c *cache) now() logicalTime {
	c.clock++
	return c.clock
}

// open returns the answer to q, starting it if need be. A port that is held and current needs no pull.
func (c *cache) open(q query) *answer {
	if a := c.answers[q]; a != nil {
		return a
	}
	a := &answer{query: q, objects: map[ref]object{}, readers: map[*view]struct{}{}, openedAt: c.now()}
	c.answers[q] = a
	c.openAnswers[q.kind]++
	if e := c.entries[ref{resPort, q.id}]; q.kind == portByID && e != nil {
		e.holders = append(e.holders, a)
		a.objects[e.object.metadata().ref] = e.object
		a.known = c.isCurrent(e)
		if a.known {
			return a
		}
	}
	c.due[a] = struct{}{}
	return a
}

// isCurrent reports whether a held port can stand in for a pull. A push may have waited in a queue since before the
// last resync, or since an earlier run, so pushes count only once this host's ports have been pulled.
func (c *cache) isCurrent(e *entry) bool {
	local := c.answers[query{kind: portsOfHost}]
	return e.pulledAt > c.resyncAt || e.pushedAt > c.resyncAt && local.known && !local.stale
}

// close forgets an answer that nothing reads any more.
func (c *cache) close(a *answer) {
	if a.pinned || len(a.readers) > 0 || c.answers[a.query] != a {
		return
	}
	for r := range a.objects {
		c.release(a, r)
	}
	c.setStale(a, false)
	delete(c.answers, a.query)
	c.openAnswers[a.kind]--
	delete(c.due, a)
}

// release takes an object out of an answer, and forgets it if no other holds it.
func (c *cache) release(a *answer, r ref) {
	delete(a.objects, r)
	e := c.entries[r]
	e.holders = slices.DeleteFunc(e.holders, func(h *answer) bool { return h == a })
	if len(e.holders) == 0 {
		delete(c.entries, r)
	}
}

func (c *cache) setStale(a *answer, stale bool) {
	switch {
	case stale && !a.stale:
		c.staleAnswers++
	case !stale && a.stale:
		c.staleAnswers--
	}
	a.stale = stale
}

// refetch asks for a pull of q that begins after now, if anything reads q.
func (c *cache) refetch(q query) {
	if a := c.answers[q]; a != nil {
		c.due[a] = struct{}{}
	}
}

// refetchHolders pulls again whatever holds r.
func (c *cache) refetchHolders(r ref) {
	if e := c.entries[r]; e != nil {
		for _, a := range e.holders {
			c.due[a] = struct{}{}
		}
	}
}

// resync notes that pushes may have been lost, and pulls everything again.
func (c *cache) resync() {
	c.resyncAt = c.now()
	for _, a := range c.answers {
		a.retry, a.batchLimit = retryState{}, 0
		c.setStale(a, a.known)
		c.due[a] = struct{}{}
	}
}

// applyPush applies an object from a push and reports whether it was accepted. An equal revision is
// accepted, because some changes do not raise it.
func (c *cache) applyPush(o object) bool {
	h := o.metadata()
	last, _ := c.history.get(h.ref)
	if e := c.entries[h.ref]; e != nil {
		last.revision = max(last.revision, e.object.metadata().revision)
	}
	if last.deleted || h.revision < last.revision {
		return false
	}
	at := c.now()
	c.history.put(h.ref, lastSeen{revision: h.revision, at: at})
	if e := c.store(o); e != nil {
		e.pushedAt = at
	}
	return true
}

// applyDeletion applies a deletion. With forever, the id is one that the server never uses again.
func (c *cache) applyDeletion(r ref, forever bool) {
	c.history.put(r, lastSeen{at: c.now(), deleted: forever})
	c.drop(r)
}

// drop takes an object out of every answer.
func (c *cache) drop(r ref) {
	if e := c.entries[r]; e != nil {
		for _, a := range slices.Clone(e.holders) {
			c.release(a, r)
			c.onChange(a, r)
		}
	}
}

// store files o under exactly the open queries that it matches, and returns its entry if there are any.
func (c *cache) store(o object) *entry {
	r := o.metadata().ref
	if p, ok := o.(*port); ok {
		held, _ := c.port(p.id)
		o = p.mergedWith(held)
	}
	var holders []*answer
	for _, q := range o.queries(c.host) {
		if a := c.answers[q]; a != nil {
			holders = append(holders, a)
		}
	}
	if len(holders) == 0 {
		c.drop(r)
		return nil
	}
	e := c.entries[r]
	if e == nil {
		e = &entry{}
		c.entries[r] = e
	}
	if e.object == nil || e.object.metadata().revision != o.metadata().revision {
		e.changedAt = c.now()
	}
	for _, a := range e.holders {
		if !slices.Contains(holders, a) {
			delete(a.objects, r)
			c.onChange(a, r)
		}
	}
	e.object, e.holders = o, holders
	for _, a := range holders {
		a.objects[r] = o
		c.onChange(a, r)
	}
	return e
}

// applyPull applies the result of a pull for answers that began at the given time, after the last resync. What was
// learned since then wins.
func (c *cache) applyPull(answers []*answer, began logicalTime, objects []object) {
	found := make(map[ref]bool, len(objects))
	for _, o := range objects {
		found[o.metadata().ref] = true
		c.applyPulled(o, began)
	}
	for _, a := range answers {
		if c.answers[a.query] != a {
			continue
		}
		for r := range a.objects {
			if e := c.entries[r]; !found[r] && max(e.pushedAt, e.pulledAt) < began {
				c.applyAbsence(a, e, began)
			}
		}
		a.known, a.pulledAt = true, began
		c.setStale(a, false)
	}
}

// applyPulled stores one object of a pull, unless something newer was learned after the pull began.
func (c *cache) applyPulled(o object, began logicalTime) {
	h := o.metadata()
	last, _ := c.history.get(h.ref)
	e := c.entries[h.ref]
	if last.deleted && last.at > began {
		return
	}
	switch {
	case last.at > began && h.revision <= last.revision && (e == nil || e.object.metadata().revision < last.revision):
		if last.inferred && h.revision == last.revision {
			break // An earlier pull lacked the object because of this very change.
		}
		return
	case e == nil:
	case h.revision < e.object.metadata().revision,
		h.revision == e.object.metadata().revision && max(e.pushedAt, e.pulledAt) > began:
		o = e.object // The held object may still have to join the answer that was pulled.
	}
	if e = c.store(o); e != nil {
		e.pulledAt = max(e.pulledAt, began)
	}
	if last.at < began {
		c.history.put(h.ref, lastSeen{revision: o.metadata().revision, at: began})
	}
}

// applyAbsence takes an object out of an answer whose pull lacked it. It has changed or gone, so a message that still
// carries the held revision is old. Only a later pull can bring that revision back.
func (c *cache) applyAbsence(a *answer, e *entry, began logicalTime) {
	h := e.object.metadata()
	if h.resource != resTunnel {
		c.history.put(h.ref, lastSeen{revision: h.revision + 1, at: began, inferred: true})
	}
	if a.kind == portByID {
		c.drop(h.ref)
		return
	}
	c.release(a, h.ref)
	c.onChange(a, h.ref)
}

// port returns the held port of that id, or nils.
func (c *cache) port(id string) (*port, *entry) {
	e := c.entries[ref{resPort, id}]
	if e == nil {
		return nil, nil
	}
	p, _ := e.object.(*port)
	return p, e
}

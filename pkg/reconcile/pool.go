package reconcile

import "github.com/ovsagentd/ovsagentd/internal/pipeline"

// A pool hands out numbers. A key's first choice follows from its hash, so hosts and runs mostly agree. A number
// is free again only when the switch has acknowledged that the flows which used it are gone.
type pool struct {
	g           *graph
	first, last uint32
	capacity    int

	byKey    map[pipeline.Key]*lease
	byNumber map[uint32]*lease
	// exhausted is read by the owners that were refused.
	exhausted cell
	// fresh holds the numbers handed out, and leaving the leases given up, since the engine last took them.
	fresh   []uint32
	leaving []*lease
}

type lease struct {
	pool   *pool
	key    pipeline.Key
	number uint32
	// inherited says that an earlier run, or another agent, chose the number.
	inherited bool
	holders   int
	// exits counts how often it is in a list of leaving leases.
	exits int
	// flushed says that a local VLAN's connections have been forgotten since it was given up.
	flushed bool
}

func newPool(g *graph, first, last uint32, capacity int) *pool {
	return &pool{
		g: g, first: first, last: last, capacity: capacity,
		byKey: map[pipeline.Key]*lease{}, byNumber: map[uint32]*lease{},
	}
}

func (p *pool) add(key pipeline.Key, number uint32) *lease {
	l := &lease{pool: p, key: key, number: number}
	p.byKey[key], p.byNumber[number] = l, l
	return l
}

// inherit reserves a number for key until dropInherited. The first claim to a key or a number wins.
func (p *pool) inherit(key pipeline.Key, number uint32) {
	if p.byKey[key] == nil && p.byNumber[number] == nil && number >= p.first && number <= p.last {
		p.add(key, number).inherited = true
	}
}

func (p *pool) dropInherited() {
	for _, l := range p.byKey {
		if l.inherited && l.holders == 0 {
			l.leave()
		}
	}
}

// take returns key's lease, or nil if every number is in use.
func (p *pool) take(v *view, key pipeline.Key) *lease {
	l := p.byKey[key]
	if l == nil {
		if len(p.byKey) >= p.capacity {
			v.read(&p.exhausted)
			return nil
		}
		size := uint64(p.last-p.first) + 1
		slot := uint64(key) % size
		for p.byNumber[p.first+uint32(slot)] != nil {
			slot = (slot + 1) % size
		}
		l = p.add(key, p.first+uint32(slot))
		p.fresh = append(p.fresh, l.number)
	}
	if v.keep(l) {
		l.holders++
	}
	return l
}

func (l *lease) withdraw(*owner) {
	if l.holders--; l.holders == 0 {
		l.leave()
	}
}

func (l *lease) leave() {
	l.exits, l.flushed = l.exits+1, false
	l.pool.leaving = append(l.pool.leaving, l)
}

// left frees the number, unless it has been taken again since the leave that this answers.
func (l *lease) left() {
	if l.exits--; l.exits == 0 && l.holders == 0 {
		delete(l.pool.byKey, l.key)
		delete(l.pool.byNumber, l.number)
		l.pool.g.touch(&l.pool.exhausted)
	}
}

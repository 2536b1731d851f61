package graph

// Pool hands out numbers to keys, which are hashes. A key's first choice follows from its value, so hosts and runs
// mostly agree. A number that nobody holds is free again only once Free has been called for it, which the caller does
// when nothing outside uses it any more.
type Pool[K ~uint64] struct {
	g           *Graph
	first, last uint32
	capacity    int

	byKey   map[K]*Number[K]
	byValue map[uint32]*Number[K]
	// exhausted is read by the owners that got no number.
	exhausted Cell
	// assigned and returned hold the numbers that came into use and went out of it since TakeChanges.
	assigned, returned []*Number[K]
}

// Number is a pool's number, assigned to one key.
type Number[K ~uint64] struct {
	Value uint32
	// Inherited says that an earlier run, or another agent, chose it.
	Inherited bool

	pool    *Pool[K]
	key     K
	holders int
	// returns counts how often it has been returned without Free being called for that.
	returns int
}

// NewPool returns a pool of the numbers from first to last, of which at most capacity are in use at once.
func NewPool[K ~uint64](g *Graph, first, last uint32, capacity int) *Pool[K] {
	return &Pool[K]{
		g: g, first: first, last: last, capacity: capacity,
		byKey: map[K]*Number[K]{}, byValue: map[uint32]*Number[K]{},
	}
}

// Len returns how many numbers are not free.
func (p *Pool[K]) Len() int { return len(p.byKey) }

func (p *Pool[K]) assign(key K, value uint32) *Number[K] {
	n := &Number[K]{Value: value, pool: p, key: key}
	p.byKey[key], p.byValue[value] = n, n
	return n
}

// Inherit reserves a number for key until ReturnInherited. The first claim to a key or a number wins.
func (p *Pool[K]) Inherit(key K, value uint32) {
	if p.byKey[key] == nil && p.byValue[value] == nil && value >= p.first && value <= p.last {
		p.assign(key, value).Inherited = true
	}
}

// IsInherited reports whether key has a number that Inherit reserved.
func (p *Pool[K]) IsInherited(key K) bool { return p.byKey[key] != nil && p.byKey[key].Inherited }

// ReturnInherited gives up the inherited numbers that nobody holds.
func (p *Pool[K]) ReturnInherited() {
	for _, n := range p.byKey {
		if n.Inherited && n.holders == 0 {
			n.giveBack()
		}
	}
}

// Take returns key's number, or nil if every number is in use. The owner then runs again when one is free.
func (p *Pool[K]) Take(v *View, key K) *Number[K] {
	n := p.byKey[key]
	if n == nil {
		if len(p.byKey) >= p.capacity {
			v.Read(&p.exhausted)
			return nil
		}
		size := uint64(p.last-p.first) + 1
		slot := uint64(key) % size
		for p.byValue[p.first+uint32(slot)] != nil {
			slot = (slot + 1) % size
		}
		n = p.assign(key, p.first+uint32(slot))
		p.assigned = append(p.assigned, n)
	}
	if v.claim(n) {
		n.holders++
	}
	return n
}

// TakeChanges returns the numbers that were newly assigned, and those that lost their last holder, since it was last
// called. Each of the latter is owed one call of Free.
func (p *Pool[K]) TakeChanges() (assigned, returned []*Number[K]) {
	assigned, returned = p.assigned, p.returned
	p.assigned, p.returned = nil, nil
	return assigned, returned
}

// Held reports whether an owner has the number.
func (n *Number[K]) Held() bool { return n.holders > 0 }

// In reports whether the number is one of p's.
func (n *Number[K]) In(p *Pool[K]) bool { return n.pool == p }

func (n *Number[K]) withdraw(*Owner) {
	n.holders--
	if n.holders == 0 {
		n.giveBack()
	}
}

func (n *Number[K]) giveBack() {
	n.returns++
	n.pool.returned = append(n.pool.returned, n)
}

// Free lets another key have the number, unless it has been taken again since the return that this call answers.
func (n *Number[K]) Free() {
	n.returns--
	if n.returns == 0 && n.holders == 0 {
		delete(n.pool.byKey, n.key)
		delete(n.pool.byValue, n.Value)
		n.pool.g.Touch(&n.pool.exhausted)
	}
}

package neutron

// historySize is the least number of objects whose last push is remembered, and half the most.
const historySize = 1 << 15

// lastSeen is the last that was heard of an object, whether or not it is cached.
type lastSeen struct {
	revision uint64
	at       logicalTime
	deleted  bool
	// inferred says that the revision was not seen: a pull lacked the object, so it is at least that.
	inferred bool
}

// history lets an old pull result or push be recognised as old. It has two generations, and forgets the older when
// the newer is full: a message would have to be overtaken by historySize others to get past it.
type history struct {
	current, previous map[ref]lastSeen
}

func (h *history) get(r ref) (lastSeen, bool) {
	if s, ok := h.current[r]; ok {
		return s, true
	}
	s, ok := h.previous[r]
	return s, ok
}

func (h *history) put(r ref, s lastSeen) {
	if h.current == nil || len(h.current) >= historySize {
		h.previous, h.current = h.current, map[ref]lastSeen{}
	}
	h.current[r] = s
}

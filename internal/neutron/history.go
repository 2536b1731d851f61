package neutron

// historySize is the least number of objects whose last push is remembered, and half the most.
const historySize = 1 << 15

// sighting is the latest news of an object, held here or not.
type sighting struct {
	revision uint64
	at       tick
	deleted  bool
	// inferred says that the revision was not seen: a pull lacked the object, so it is at least that.
	inferred bool
}

// history lets an old pull result or push be recognised as old. It has two generations, and forgets the older when
// the newer is full: a message would have to be overtaken by historySize others to get past it.
type history struct {
	young, old map[ref]sighting
}

func (h *history) get(r ref) (sighting, bool) {
	if s, ok := h.young[r]; ok {
		return s, true
	}
	s, ok := h.old[r]
	return s, ok
}

func (h *history) put(r ref, s sighting) {
	if h.young == nil || len(h.young) >= historySize {
		h.old, h.young = h.young, map[ref]sighting{}
	}
	h.young[r] = s
}

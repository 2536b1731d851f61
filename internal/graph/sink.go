package graph

// Sink passes what owners want to the world outside. A Sink must not be copied.
type Sink[T any] struct {
	// Replace is given all that an owner wants of the sink after each of its runs that wants something, and nil
	// after the first that does not.
	Replace func(*Owner, []T)
	// Refusable says that an owner which was refused gets nothing of this sink. See Graph.Refuse.
	Refusable bool
}

// Add adds items to what v's owner wants.
func (s *Sink[T]) Add(v *View, items ...T) {
	if len(items) == 0 {
		return
	}
	for _, out := range v.outputs {
		if c, ok := out.(*collected[T]); ok && c.sink == s {
			c.items = append(c.items, items...)
			return
		}
	}
	v.claim(s)
	v.outputs = append(v.outputs, &collected[T]{s, append([]T(nil), items...)})
}

func (s *Sink[T]) withdraw(o *Owner) { s.Replace(o, nil) }

// output is what one run has added to a sink of any type.
type output interface{ commit(o *Owner, refused bool) }

type collected[T any] struct {
	sink  *Sink[T]
	items []T
}

func (c *collected[T]) commit(o *Owner, refused bool) {
	if refused && c.sink.Refusable {
		c.items = nil
	}
	c.sink.Replace(o, c.items)
}

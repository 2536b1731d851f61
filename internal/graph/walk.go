package graph

// Dependencies is all that one owner's result rests on.
type Dependencies struct {
	// Owners starts with the owner itself, followed by those whose results it reads, depth first.
	Owners []*Owner
	// Cells holds the facts that any of them reads.
	Cells map[*Cell]bool
}

// DependenciesOf returns what o rests on. A nil o rests on nothing.
func DependenciesOf(o *Owner) Dependencies {
	d := Dependencies{Cells: map[*Cell]bool{}}
	d.visit(o)
	return d
}

func (d *Dependencies) visit(o *Owner) {
	if o == nil {
		return
	}
	d.Owners = append(d.Owners, o)
	for _, c := range o.reads {
		if !d.Cells[c] {
			d.Cells[c] = true
			d.visit(c.source)
		}
	}
}

// Children returns up to limit of the owners that o started with ForEach, and how many more there are.
func (o *Owner) Children(limit int) (some []*Owner, more int) {
	for _, c := range o.claims {
		f, ok := c.(family)
		if !ok {
			continue
		}
		all, count := f.owners()
		more += count
		for child := range all {
			if len(some) == limit {
				break
			}
			some = append(some, child)
		}
	}
	return some, more - len(some)
}

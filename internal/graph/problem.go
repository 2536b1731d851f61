package graph

// Problem is something that has gone wrong for an owner. It travels by itself to every owner that reads this one's
// result, and from an owner that ForEach started to the one that called ForEach. No reconciler passes it on, so none
// can forget to. The zero value is no problem.
type Problem struct {
	// Reason names the owner where it arose, and the cause.
	Reason string
	// Fatal is cleared when the problem leaves an optional Derived, or a child that is not essential.
	Fatal bool
}

// or returns the worse of two problems. Among equals it picks the same one in whatever order they come.
func (p Problem) or(q Problem) Problem {
	if p.Reason == "" || q.Fatal && !p.Fatal || q.Fatal == p.Fatal && q.Reason != "" && q.Reason < p.Reason {
		return q
	}
	return p
}

// trouble is kept apart from Owner, since few owners ever have any.
type trouble struct {
	// refusal is why the world outside refused what the owner wants.
	refusal string
	// refusals counts them since the owner's last retry.
	refusals int
	// remark is what Remark last said.
	remark string
	// own is the problem that the owner's last run ended with, and shown adds those of its children.
	own, shown Problem
}

func (o *Owner) troubled() *trouble {
	if o.trouble == nil {
		o.trouble = &trouble{}
	}
	return o.trouble
}

func (o *Owner) problem() Problem {
	if o.trouble == nil {
		return Problem{}
	}
	return o.trouble.shown
}

// Refuse records that the world outside would not take what o wants. Until o is retried, or something that it reads
// changes, its refusable sinks get nothing from it and it has a fatal Problem. Refuse returns how many refusals there
// have been since then.
func (g *Graph) Refuse(o *Owner, reason string) int {
	t := o.troubled()
	t.refusal = reason
	t.refusals++
	g.Rerun(o)
	return t.refusals
}

// Retry forgets o's refusals, and runs it again in the next Settle.
func (g *Graph) Retry(o *Owner) {
	if t := o.trouble; t != nil {
		t.refusal, t.refusals = "", 0
	}
	g.Rerun(o)
}

// Remark gives o a Problem that is not fatal, such as a wish that was left out. An empty remark takes it back.
func (g *Graph) Remark(o *Owner, remark string) {
	if t := o.troubled(); t.remark != remark {
		t.remark = remark
		g.Rerun(o)
	}
}

// Refusal returns why what the owner last wanted was refused, or nothing. Only a reconciler that has something to
// fall back on needs to ask.
func (v *View) Refusal() string {
	if v.owner.trouble == nil {
		return ""
	}
	return v.owner.trouble.refusal
}

// Refused reports whether the owner has a refusal that this run has not recovered from.
func (v *View) Refused() bool { return v.Refusal() != "" && !v.recovered }

// Recover says that this run wants something else than what was refused, so that its wishes count and it has no
// Problem. It returns how many refusals there have been in a row.
func (v *View) Recover() int {
	v.recovered = true
	return v.owner.troubled().refusals
}

// Problem returns the worst problem of the owner itself, and of all that it has read so far in this run.
func (v *View) Problem() Problem {
	if v.Refused() {
		return v.problem.or(Problem{Reason: v.owner.String() + ": " + v.Refusal(), Fatal: true})
	}
	if t := v.owner.trouble; t != nil && t.remark != "" {
		return v.problem.or(Problem{Reason: v.owner.String() + ": " + t.remark})
	}
	return v.problem
}

// judge records the problem that a run ended with.
func (g *Graph) judge(v *View) {
	o, p := v.owner, v.Problem()
	if o.dead {
		p = Problem{}
	}
	if o.trouble != nil || p.Reason != "" {
		o.troubled().own = p
		g.show(o)
	}
}

// show passes a change of o's problem on.
func (g *Graph) show(o *Owner) {
	t := o.troubled()
	p := t.own
	for _, c := range o.claims {
		if f, ok := c.(family); ok {
			for child := range f.members().troubled.All() {
				p = p.or(Problem{Reason: child.problem().Reason, Fatal: child.problem().Fatal && f.members().essential})
			}
		}
	}
	if p == t.shown {
		return
	}
	t.shown = p
	g.Touch(o.result)
	if s := o.siblings; s != nil {
		if p.Reason == "" {
			s.troubled.Delete(o)
		} else {
			s.troubled.Set(o, struct{}{})
		}
		if s.parent != nil {
			g.show(s.parent)
		}
	}
}

package flows

// Diff returns the change that turns the installed flows into the wanted ones. It is empty if they are equal.
func Diff(installed []Installed, want []Flow) Change {
	byCookie := make(map[uint64][]Installed, len(installed))
	for _, have := range installed {
		byCookie[have.Cookie] = append(byCookie[have.Cookie], have)
	}
	var c Change
	for _, f := range want {
		cookie := f.Cookie()
		// The cookie vouches for the match. The rest is compared, because an edit by hand keeps the cookie.
		if same := byCookie[cookie]; len(same) == 1 && !same[0].expires && same[0].Flow.table == f.table &&
			same[0].Flow.priority == f.priority && same[0].Flow.program == f.instructions() {
			delete(byCookie, cookie)
		} else {
			c.Add = append(c.Add, f)
		}
	}
	for _, stale := range byCookie {
		for _, have := range stale {
			c.Delete = append(c.Delete, have.Flow)
		}
	}
	return c
}

package pool

import "time"

const (
	// settleTime is ample for the datapath to forget what it has cached of a closed port's flows, which the switch's
	// acknowledgement does not cover.
	settleTime = 2 * time.Second
	// Requests have paused after shortQuiet, and stopped after longQuiet.
	shortQuiet, longQuiet = 250 * time.Millisecond, 10 * time.Second
	// batch is how many devices are added or removed in one transaction.
	batch = 64
)

// stock is what the pool has of one kind of device.
type stock struct {
	target int
	// returning counts the used devices that will be warm again.
	warm, returning, spent int
}

// change is how many devices to add, and how many warm ones to remove.
type change struct {
	add, trim   int
	removeSpent bool
	// later says that it would do more if it stayed quiet.
	later bool
}

// plan decides when a stock is worth a change, since any change makes ovs-vswitchd reconfigure every port while
// requests wait. Between half and twice its target a stock is left alone, unless exact is set.
func (s stock) plan(quiet time.Duration, exact bool) (c change) {
	have := s.warm + s.returning
	low, high := have*2 < s.target, s.warm > s.target*2
	switch {
	case have < s.target && (exact || have*8 <= s.target || low && quiet >= shortQuiet):
		c.add = s.target - have
	case s.warm > s.target && (exact || high && quiet >= longQuiet):
		c.trim = s.warm - s.target
	default:
		c.later = low || high
	}
	c.removeSpent = s.spent > 0 && (exact || c.add+c.trim > 0 || s.spent >= batch || quiet >= longQuiet)
	c.later = c.later || s.spent > 0 && !c.removeSpent
	return c
}

package pool

import (
	"testing"
	"time"
)

func TestAStockChangesOnlyWhenThatIsWorthAReconfiguration(t *testing.T) {
	for name, c := range map[string]struct {
		stock
		quiet time.Duration
		exact bool
		want  change
	}{
		"the first fill is exact":        {stock{target: 8, warm: 7}, 0, true, change{add: 1}},
		"and so is the first trim":       {stock{target: 8, warm: 9, spent: 1}, 0, true, change{trim: 1, removeSpent: true}},
		"half is enough":                 {stock{target: 8, warm: 4}, time.Hour, false, change{}},
		"returning devices count":        {stock{target: 8, returning: 4}, time.Hour, false, change{}},
		"less waits for a pause":         {stock{target: 8, warm: 3}, 0, false, change{later: true}},
		"and is then filled":             {stock{target: 8, warm: 3, spent: 1}, shortQuiet, false, change{add: 5, removeSpent: true}},
		"nearly none does not wait":      {stock{target: 8, warm: 1}, 0, false, change{add: 7}},
		"twice is not too many":          {stock{target: 8, warm: 16}, time.Hour, false, change{}},
		"more waits until requests stop": {stock{target: 8, warm: 17}, shortQuiet, false, change{later: true}},
		"and is then trimmed":            {stock{warm: 1}, longQuiet, false, change{trim: 1}},
		"a spent tap waits too":          {stock{spent: 1}, shortQuiet, false, change{later: true}},
		"a batch of them does not":       {stock{spent: batch}, 0, false, change{removeSpent: true}},
	} {
		if got := c.plan(c.quiet, c.exact); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

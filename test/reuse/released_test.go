//go:build upgrade

package reuse_test

import (
	"os"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

func TestReusedSegmentCarriesNothingOfAReleasedHost(t *testing.T) {
	t.Parallel()
	released := os.Getenv("OVSAGENTD_RELEASED")
	if released == "" {
		labtest.Unavailable(t, "OVSAGENTD_RELEASED is not set; run ./task test:upgrade")
	}
	reuseSegments(t, released)
}

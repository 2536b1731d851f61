package igmp_test

import (
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
)

func TestFlows(t *testing.T) { drivetest.Golden(t) }

func TestTheBridgesRowIsEditedOnlyForSnooping(t *testing.T) {
	for scenario, want := range map[string]int{"{}": 0, "settings: {snooping: true}": 2} {
		if got := drivetest.New(t, scenario).Edits["IGMP snooping"]; len(got) != want {
			t.Errorf("%s: got %v, want %d edits", scenario, got, want)
		}
	}
}

package daemon

import "testing"

func TestOldNATSIsRecognised(t *testing.T) {
	for version, want := range map[string]bool{"1.14.0": true, "2.9.10": true, "2.11.9": true, "2.12.0-RC.1": false, "3.0.0": false, "": false} {
		if got := natsTooOld(version); got != want {
			t.Errorf("natsTooOld(%q) = %t", version, got)
		}
	}
}

package bridge_test

import (
	"testing"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/stored"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/events"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

func TestOnlyWrongColumnsAreWritten(t *testing.T) {
	h := drivetest.New(t, "{}")
	row := monitor.Bridge{
		UUID: "br-int", Name: "br-int", FailMode: "secure",
		ExternalIDs: stored.Claim("test", "h1"), OtherConfig: map[string]string{"mac-table-size": "0"},
	}
	edits := func() []wish.Edit {
		h.SetDatabase(monitor.Update{Bridges: events.Delta[string, monitor.Bridge]{Put: map[string]monitor.Bridge{row.Name: row}}}, time.Time{})
		h.Wait(0)
		return h.Edits["bridge br-int"]
	}
	if got := edits(); len(got) != 0 {
		t.Errorf("a bridge that is right got %+v", got)
	}
	row.FailMode = "standalone"
	if got := edits(); len(got) != 1 || len(got[0].Row) != 1 || got[0].Row["fail_mode"] != "secure" {
		t.Errorf("got %+v, want only the fail mode", got)
	}
}

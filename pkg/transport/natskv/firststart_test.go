package natskv_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// A host that makes the store races its own readers of the two buckets, so the start is repeated.
func TestAFirstStartIsQuiet(t *testing.T) {
	t.Parallel()
	for range 10 {
		var log bytes.Buffer
		c := newCloud(t)
		h := startHost(t, c.url, natskv.Options{Host: "h1", Log: zerolog.New(zerolog.SyncWriter(&log))})
		must(h.Report(h.ctx, transport.Status{Host: transport.HostStatus{SwitchUp: true, Blank: true}}))
		h.waitFresh()
		h.stop()
		if text := log.String(); strings.Contains(text, `"level":"warn"`) || strings.Contains(text, "reading the store again") {
			t.Fatalf("the first start logged:\n%s", text)
		}
	}
}

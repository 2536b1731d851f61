package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

const hostileText = "é\x1b[2J\tb\nc\u009b\u202e\U000e0001\x7f"

func TestTableKeepsTextAsText(t *testing.T) {
	var out bytes.Buffer
	err := (&app{stdout: &out}).printTable(func(t *table) {
		t.row("ID", "N", "REASON")
		t.row("web-1", 7, hostileText)
		t.row("\xff", "", `a "b" \`)
		t.linef("and %s", "\r")
	})
	want := `ID     N  REASON
web-1  7  é\x1b[2J\tb\nc\u009b\u202e\U000e0001\x7f
\xff   -  a "b" \
and \r
`
	if err != nil || out.String() != want {
		t.Errorf("got error %v and\n%s\nwant\n%s", err, &out, want)
	}
}

func TestJSONIsSafeAndExact(t *testing.T) {
	var out bytes.Buffer
	if err := (&app{stdout: &out}).printJSON(hostileText); err != nil {
		t.Fatal(err)
	}
	var back string
	if err := json.Unmarshal(out.Bytes(), &back); err != nil || back != hostileText {
		t.Errorf("read back %q, %v", back, err)
	}
	if line := strings.TrimSuffix(out.String(), "\n"); safeText(line) != line {
		t.Errorf("%q is not safe for a terminal", line)
	}
}

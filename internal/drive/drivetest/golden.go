package drivetest

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// UpdateVariable names the environment variable that makes tests rewrite their golden and generated files.
const UpdateVariable = "UPDATE"

// Golden compares the flows of each testdata/NAME.yaml with testdata/NAME.flows. That file lists what differs from a
// host with no ports, and no setting but Routers: "+" before a flow that is added, and "-" before one that is not there. It also
// checks what no update of a golden file can change: that the flows keep to their tables' declarations, and that a
// restart writes nothing, whatever data it lacks.
func Golden(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.yaml")
	if len(paths) == 0 {
		t.Fatal("testdata has no scenario")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			h := New(t, string(text))
			lines, empty := h.Lines(), New(t, fmt.Sprintf("settings: {routers: %t}", h.settings.Routers)).Lines()
			WantFile(t, strings.TrimSuffix(path, ".yaml")+".flows", difference("-", empty, lines)+difference("+", lines, empty))
			h.WantDeclared()
			h.Start()
			if len(h.Writes) > 0 {
				t.Errorf("a restart wrote %v", h.Writes)
			}
			h.wantRetained()
		})
	}
}

// wantRetained restarts the agent without the data of each scope in turn, and then of all. It fails the test if that
// changes a flow.
func (h *Host) wantRetained() {
	h.t.Helper()
	// The answer about this device's port shows the agent that the control plane is there.
	h.Plug(Device("unbound", 9999))
	scopes := slices.DeleteFunc(slices.Collect(maps.Keys(h.watches)), func(s transport.Scope) bool { return s.ID == "unbound" })
	for _, silent := range append(slices.Collect(slices.Chunk(scopes, 1)), scopes) {
		before := h.Lines()
		h.Stop()
		for _, scope := range silent {
			h.Silence(scope)
		}
		h.Start()
		h.Wait(time.Minute)
		state, during := h.BridgeStatus("br-int").State, h.Lines()
		if lost := difference("-", before, during) + difference("+", during, before); state != drive.InSync || lost != "" {
			h.t.Errorf("without %v br-int is %s, and changed:\n%s", silent, state, lost)
		}
		for _, scope := range silent {
			h.Answer(scope)
		}
		if !h.InSync() || !slices.Equal(before, h.Lines()) {
			h.t.Errorf("once %v is known, in sync: %t; changed:\n%s", silent, h.InSync(), gocmp.Diff(before, h.Lines()))
		}
	}
}

// difference returns the lines that are in a and not in b, which is sorted.
func difference(mark string, a, b []string) string {
	var text strings.Builder
	for _, line := range a {
		if _, found := slices.BinarySearch(b, line); !found {
			text.WriteString(mark + " " + line + "\n")
		}
	}
	return text.String()
}

// WantFile fails the test unless a file has that text. With UpdateVariable set, it writes the file instead.
func WantFile(t testing.TB, path, text string) {
	t.Helper()
	if os.Getenv(UpdateVariable) != "" {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	have, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := gocmp.Diff(strings.Split(string(have), "\n"), strings.Split(text, "\n")); diff != "" {
		t.Errorf("%s is stale; if that is meant, run the test with %s=1 (-file +now):\n%s", path, UpdateVariable, diff)
	}
}

// WantDeclared fails the test if a flow is in a table that is not declared, or leads to one that its table's
// declaration does not name.
func (h *Host) WantDeclared() {
	h.t.Helper()
	leads := regexp.MustCompile(`(?:goto_table:|resubmit\(,|ct\(table=)(\d+)`)
	for _, b := range h.Wishes.Bridges() {
		tables := b.Layout.Tables()
		for _, f := range h.Bridges[b.Name].flows {
			i := slices.IndexFunc(tables, func(d pipeline.Declaration) bool { return uint8(d.Table) == f.Table() })
			if i < 0 {
				h.t.Errorf("%s has a flow in a table that nobody declares: %s", b.Name, f)
				continue
			}
			for _, found := range leads.FindAllStringSubmatch(f.String(), -1) {
				if next, _ := strconv.Atoi(found[1]); !slices.Contains(tables[i].Next, pipeline.Table(next)) {
					h.t.Errorf("%s has a flow that leads to table %d, which %s does not declare: %s", b.Name, next, tables[i].Name, f)
				}
			}
		}
	}
}

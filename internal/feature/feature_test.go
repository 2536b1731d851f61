package feature_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/drive/drivetest"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
)

// The features' golden files list what differs from these flows.
func TestFlowsOfAnEmptyHost(t *testing.T) {
	for file, scenario := range map[string]string{"empty": "{}", "routers": "settings: {routers: true}"} {
		h := drivetest.New(t, scenario)
		drivetest.WantFile(t, "testdata/"+file+".flows", strings.Join(h.Lines(), "\n")+"\n")
		h.WantDeclared()
	}
}

func TestTheDocumentedTablesAreTheDeclaredOnes(t *testing.T) {
	const path = "../../docs/contributing/flows.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	h := drivetest.New(t, "settings: {routers: true, snooping: true, provider: true, tunnels: [vxlan], localip: 192.0.2.1}").Wishes
	sections := map[string]string{"registers": "| Register | Holds |\n|---|---|\n"}
	for _, r := range pipeline.Registers() {
		sections["registers"] += fmt.Sprintf("| `%s` | %s |\n", r.Name, r.Holds)
	}
	for _, b := range h.Bridges() {
		sections[b.Name] = describe(b)
	}
	text := string(page)
	for name, table := range sections {
		begin := "<!-- generated: " + name + " -->\n"
		before, rest, found := strings.Cut(text, begin)
		_, after, ended := strings.Cut(rest, "<!-- end -->")
		if !found || !ended {
			t.Fatalf("%s has no section %q", path, begin)
		}
		text = before + begin + table + "<!-- end -->" + after
	}
	drivetest.WantFile(t, path, text)
}

func describe(b *wish.Bridge) string {
	text := "| Table | Name | Does | By default | Leads to |\n|---|---|---|---|---|\n"
	for _, d := range b.Layout.Tables() {
		if hook := pipeline.HookOf(d.Table); hook != "" && b.Role == pipeline.IntegrationRole {
			d.Name += " (hook `" + hook + "`)"
		}
		var next []string
		for _, table := range d.Next {
			next = append(next, fmt.Sprint(table))
		}
		text += fmt.Sprintf("| %d | %s | %s | %s | %s |\n", d.Table, d.Name, d.Does, d.Default, strings.Join(next, ", "))
	}
	return text
}

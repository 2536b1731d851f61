package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the option tables of docs/reference/configuration.md")

func TestDocumentation(t *testing.T) {
	const page, marker = "../../docs/reference/configuration.md", "-update -->\n"
	got, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, ok := strings.Cut(string(got), marker)
	if !ok {
		t.Fatalf("%s has lost its marker %q", page, marker)
	}
	want := prose + marker + optionTables()
	if *update {
		writeFile(t, page, want)
	} else if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Errorf("%s is out of step with the option table; run this test with -update:\n%s", page, diff)
	}
}

func optionTables() string {
	var b strings.Builder
	section := ""
	for _, o := range new(Config).options() {
		if o.section != section {
			section = o.section
			fmt.Fprintf(&b, "\n### %s\n\n| Option | Default | Fate | Notes |\n|---|---|---|---|\n", section)
		}
		preset, note := "unset", o.note
		if o.preset != "" {
			preset = "`" + o.preset + "`"
		}
		if o.natsPreset != "" {
			preset += "; NATS: `" + o.natsPreset + "`"
		}
		if len(o.oldKeys) > 0 {
			note += " Formerly `" + strings.ReplaceAll(strings.Join(o.oldKeys, "`, `"), section+".", "") + "`."
		}
		fmt.Fprintf(&b, "| `%s` | %s | %s | %s |\n", o.name, preset, o.fate, note)
	}
	return b.String()
}

func TestExamples(t *testing.T) {
	for file, kind := range map[string]Kind{"one-host.yaml": KindEmbedded, "many-hosts.yaml": KindNATS} {
		c := mustLoad(t, Sources{Paths: []Path{{Name: "../../examples/" + file}}})
		if warnings, err := c.Check(); err != nil || len(warnings) > 0 || c.Kind() != kind {
			t.Errorf("%s: kind %s, warnings %q, error %v; want a clean %s", file, c.Kind(), warnings, err, kind)
		}
	}
}

package config

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the option tables in docs/reference")

func TestDocumentation(t *testing.T) {
	const marker = "-update -->\n"
	options := new(Config).options()
	for name, tables := range map[string]string{"configuration.md": commonTables(options), "neutron-options.md": neutronTables(options)} {
		page := "../../docs/reference/" + name
		got, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		prose, _, ok := strings.Cut(string(got), marker)
		if !ok {
			t.Fatalf("%s has lost its marker %q", page, marker)
		}
		want := prose + marker + tables
		if *update {
			writeFile(t, page, want)
		} else if diff := cmp.Diff(want, string(got)); diff != "" {
			t.Errorf("%s is out of step with the option table; run this test with -update:\n%s", page, diff)
		}
	}
}

// onlyForNeutron matches the options that have an effect, but that a user of NATS has no reason to read about.
var onlyForNeutron = regexp.MustCompile(`^(oslo_messaging_rabbit|ml2|fdb)\.|^DEFAULT\.(my_ip|rpc_|control_exchange)|` +
	`^ovs\.(resource_provider_|vhostuser_socket_dir|of_listen_port)|^agent\.(enable_distributed_routing|report_interval|log_agent_heartbeats)`)

func isCommon(o option) bool {
	return o.fate == fateHonoured && !onlyForNeutron.MatchString(o.section+"."+o.name)
}

// commonTables lists the options that work on NATS, with the defaults that they have there.
func commonTables(options []option) string {
	var b strings.Builder
	section := ""
	for _, o := range options {
		if !isCommon(o) {
			continue
		}
		if o.section != section {
			section = o.section
			fmt.Fprintf(&b, "\n### %s\n\n| Option | Default | Meaning |\n|---|---|---|\n", strings.Replace(section, sectionDefault, "Top level", 1))
		}
		preset := o.preset
		if o.natsPreset != "" {
			preset = o.natsPreset
		}
		fmt.Fprintf(&b, "| `%s` | %s | %s |\n", o.name, presetCell(preset), o.note)
	}
	return b.String()
}

// neutronTables lists what an operator of Neutron needs beyond commonTables.
func neutronTables(options []option) string {
	var defaults, own, refused, ignored, renamed strings.Builder
	// The options that change nothing share a row if they share a reason.
	var reasons []string
	byReason := map[string][]string{}
	for _, o := range options {
		name := "`" + o.section + "." + o.name + "`"
		switch {
		case o.fate == fateRefused:
			fmt.Fprintf(&refused, "| %s | %s |\n", name, o.note)
		case o.fate == fateNoMeaning:
			if byReason[o.note] == nil {
				reasons = append(reasons, o.note)
			}
			byReason[o.note] = append(byReason[o.note], name)
		case !isCommon(o):
			fmt.Fprintf(&own, "| %s | %s | %s |\n", name, presetCell(o.preset), o.note)
		case o.natsPreset != "":
			fmt.Fprintf(&defaults, "| %s | %s |\n", name, presetCell(o.preset))
		}
		if len(o.oldKeys) > 0 {
			fmt.Fprintf(&renamed, "| %s | `%s` |\n", name, strings.Join(o.oldKeys, "`, `"))
		}
	}
	for _, reason := range reasons {
		fmt.Fprintf(&ignored, "| %s | %s |\n", strings.Join(byReason[reason], ", "), reason)
	}
	return "\n## Other defaults\n\n| Option | Default under Neutron |\n|---|---|\n" + defaults.String() +
		"\n## Options for Neutron alone\n\n| Option | Default | Meaning |\n|---|---|---|\n" + own.String() +
		"\n## Refused options\n\n| Option | What to do |\n|---|---|\n" + refused.String() +
		"\n## Options without effect\n\n| Options | Why |\n|---|---|\n" + ignored.String() +
		"\n## Former names\n\n| Option | Also read as |\n|---|---|\n" + renamed.String()
}

func presetCell(preset string) string {
	if preset == "" {
		return "unset"
	}
	return "`" + preset + "`"
}

func TestExamples(t *testing.T) {
	for file, kind := range map[string]Kind{"one-host.yaml": KindEmbedded, "many-hosts.yaml": KindNATS} {
		c := mustLoad(t, Sources{Paths: []Path{{Name: "../../examples/" + file}}})
		if warnings, err := c.Check(); err != nil || len(warnings) > 0 || c.Kind() != kind {
			t.Errorf("%s: kind %s, warnings %q, error %v; want a clean %s", file, c.Kind(), warnings, err, kind)
		}
	}
}

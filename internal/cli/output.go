package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// The values of -o.
const (
	formatTable = "table"
	formatJSON  = "json"
	formatYAML  = "yaml"
)

// output is the -o flag of one command.
type output struct {
	format  string
	allowed []string
}

// addOutputFlag gives cmd the flag -o, which takes table (the default), json and any extra formats.
func addOutputFlag(cmd *cobra.Command, extra ...string) *output {
	o := &output{format: formatTable, allowed: append([]string{formatTable, formatJSON}, extra...)}
	cmd.Flags().VarP(o, "output", "o", "output format: "+strings.Join(o.allowed, ", "))
	// This fails only for a flag that is missing or registered twice.
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(o.allowed, cobra.ShellCompDirectiveNoFileComp))
	return o
}

func (o *output) String() string { return o.format }
func (o *output) Type() string   { return "format" }

func (o *output) Set(format string) error {
	format = strings.ToLower(format)
	if !slices.Contains(o.allowed, format) {
		return fmt.Errorf("use one of %s", strings.Join(o.allowed, ", "))
	}
	o.format = format
	return nil
}

func (o *output) isJSON() bool { return o.format == formatJSON }

// print writes value as JSON if o asks for that, and otherwise the table that fill builds.
func (a *app) print(o *output, value any, fill func(*table)) error {
	if o.isJSON() {
		return a.printJSON(value)
	}
	return a.printTable(fill)
}

// printJSON writes value, indented. Characters that could drive a terminal become \u escapes.
func (a *app) printJSON(value any) error {
	var encoded bytes.Buffer
	enc := json.NewEncoder(&encoded)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	if err := enc.Encode(value); err != nil {
		return fmt.Errorf("encode the output: %w", err)
	}
	return a.write(safeJSON(encoded.Bytes()))
}

// printTable writes the table that fill builds.
func (a *app) printTable(fill func(*table)) error {
	var text bytes.Buffer
	t := &table{w: tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)}
	fill(t)
	if err := t.w.Flush(); err != nil {
		return fmt.Errorf("align the output: %w", err)
	}
	return a.write(text.Bytes())
}

func (a *app) write(text []byte) error {
	if _, err := a.stdout.Write(text); err != nil {
		return fmt.Errorf("write the output: %w", err)
	}
	return nil
}

// table is text for people. Everything put into it is made safe for a terminal.
type table struct {
	w *tabwriter.Writer // It writes to memory, so it cannot fail.
}

// row adds cells that line up with those of the neighbouring rows. An empty cell shows as "-".
func (t *table) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if texts[i] = safeText(fmt.Sprint(cell)); texts[i] == "" {
			texts[i] = "-"
		}
	}
	_, _ = fmt.Fprintln(t.w, strings.Join(texts, "\t"))
}

// linef adds one line outside the columns. The rows after it are aligned anew.
func (t *table) linef(format string, args ...any) {
	_, _ = fmt.Fprintln(t.w, safeText(fmt.Sprintf(format, args...)))
}

// safeText spells out, as Go escapes, whatever in s is not printable: line breaks, terminal controls,
// changes of writing direction and invalid UTF-8.
func safeText(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(s[:size])
		} else {
			b.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return b.String()
}

// safeLines is safeText for a message whose line breaks are meant.
func safeLines(s string) string {
	lines := strings.Split(strings.TrimRight(s, "\n"), "\n")
	for i, line := range lines {
		lines[i] = safeText(line)
	}
	return strings.Join(lines, "\n")
}

// safeJSON escapes the unprintable characters that JSON allows raw inside strings. The meaning stays the same.
func safeJSON(encoded []byte) []byte {
	safe := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if r == '\n' || unicode.IsGraphic(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	return safe
}

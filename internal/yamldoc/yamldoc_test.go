package yamldoc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
)

// render writes trees on one line, with each scalar's line number if lines is set.
func render(nodes []*yaml.Node, lines bool) string {
	parts := make([]string, len(nodes))
	for i, n := range nodes {
		switch {
		case n.Kind == yaml.MappingNode:
			parts[i] = "{" + render(n.Content, lines) + "}"
		case n.Kind == yaml.SequenceNode:
			parts[i] = "[" + render(n.Content, lines) + "]"
		case lines:
			parts[i] = fmt.Sprintf("%s@%d", n.Value, n.Line)
		default:
			parts[i] = n.Value
		}
	}
	return strings.Join(parts, " ")
}

func asUTF16(s string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func asUTF32(s string, order binary.AppendByteOrder) string {
	var data []byte
	for _, r := range s {
		data = order.AppendUint32(data, uint32(r))
	}
	return string(data)
}

func savedForms() map[string]string {
	const clean = "a:\n  - é\nb: 2\n"
	return map[string]string{
		"clean":                clean,
		"BOM":                  "\ufeff" + clean,
		"CRLF":                 strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                   strings.ReplaceAll(clean, "\n", "\r"),
		"CR CR LF":             strings.ReplaceAll(clean, "\n", "\r\r\n"),
		"no final newline":     strings.TrimSpace(clean),
		"UTF-16LE":             asUTF16("\ufeff"+clean, binary.LittleEndian),
		"UTF-16BE":             asUTF16("\ufeff"+clean, binary.BigEndian),
		"Windows-1252 comment": "a: # \x93caf\xe9\x94\n  - é\nb: 2\n",
		"BOM and Latin-1":      "\ufeffa: # caf\xe9\n  - é\nb: 2\n",
		"tabs on empty lines":  clean + "\t\n\t# comment\n",
		"empty documents":      clean + "---\n---\n# nothing\n...\n",
		"JSON with tabs":       "\t{\"a\":\n\t\t[\"\\u00e9\"],\n\t\"b\":\t2}",
		"JSON, trailing comma": "{\"a\":\n\t[\"é\",],\n\t\"b\": 2,}",
		"flow style":           "{a:\n [é],\n b: 2}",
	}
}

func TestSavedFormsReadAlike(t *testing.T) {
	for name, input := range savedForms() {
		docs, err := Parse("f", []byte(input))
		if got, want := render(docs, true), "{a@1 [é@2] b@3 2@3}"; err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, want)
		}
	}
}

func TestStructure(t *testing.T) {
	for input, want := range map[string]string{
		"":                        "",
		"a: 1\n---\na: 2":         "{a 1} {a 2}",
		"{\"a\":1}\n{\"a\":null}": "{a 1} {a null}",
		`["\ud83d\ude00", true]`:  "[😀 true]",
		"a: &x [1, 2]\nb: *x":     "{a [1 2] b [1 2]}",
		"- &x {a: 1}\n- {<<: *x}": "[{a 1} {a 1}]",
		"a: 'x:\u00a0y'":          "{a x:\u00a0y}",
		"- {a: ::/0, b: '::1'}\n- [::1, fe80::1,::2]": "[{a ::/0 b ::1} [::1 fe80::1 ::2]]",
		"a: [::1]":                      "{a [::1]}",
		"{'<<': 1}":                     "{<< 1}",
		"- &x {a: 1}\n- <<: *x\n  a: 2": "[{a 1} {a 2}]",
		"- &x {a: 1}\n- &y {<<: *x, b: 2}\n- <<: [{b: 3}, *y]": "[{a 1} {b 2 a 1} {b 3 a 1}]",
	} {
		docs, err := Parse("f", []byte(input))
		if got := render(docs, false); err != nil || got != want {
			t.Errorf("%q: got %s, %v; want %s", input, got, err, want)
		}
	}
}

func aliasBomb() string {
	s := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		s += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	return s
}

func TestRefusals(t *testing.T) {
	nested := func(levels int, inner string) string {
		return strings.Repeat("[", levels) + inner + strings.Repeat("]", levels)
	}
	tests := []struct{ name, input, want string }{
		{"duplicate key", "a:\n- b: 1\n  b: 2", "f:3: a[0].b: is given twice, first on line 2"},
		{"duplicate JSON key", "{\"a\": 1,\n\"a\": 2}", "f:2: a: is given twice, first on line 1"},
		{"tab", "a:\n\tb: 1", "f:2: is indented with a tab"},
		{"tab after a value", "a:\n  b: 1\n\tc: 2", "f:3: is indented with a tab"},
		{"open bracket", "a: 1\nb: 2\nc: [1, 2\nd: 3", "f:3: not valid YAML"},
		{"open quote", "a: 1\nb: 'x\nc: 2", "f:2: not valid YAML"},
		{"indentation", "a:\n  - b: 1\n    c: 2\n    e: 2\n   d: 3\nz: 1", "f:5: not valid YAML"},
		{"indentation of a key", "x: 1\na:\n    b: [1]\n  c: 2\n\n# note\nd: 3\ne: 4", "f:4: not valid YAML"},
		{"colon", "a: 1\nb: c: d", "f:2: not valid YAML"},
		{"JSON without a comma", "{\n\"a\": 1\n\"b\": 2}", "f:3: not valid JSON"},
		{"truncated JSON", "{\n\"a\": [1,", "f:2: not valid JSON: unexpected EOF"},
		{"unknown anchor", "a: 1\nb: *x", "f:2: not valid YAML: unknown anchor"},
		{"cycle", "a: &x [*x]", "f:1: a[0]: the alias *x is inside its own anchor"},
		{"merged scalar", "a: {<<: 1}", "f:1: a.<<: only mappings"},
		{"template", "a: {{ b }}", "f:1: a: a key must be a name"},
		{"binary", "a: 1\n\x7fELF", "f:2: holds the control character U+007F"},
		{"end lost to a crash", "rules:\n- protocol: tcp\n" + strings.Repeat("\x00", 31), "f:3: holds a zero byte"},
		{"UTF-16 without a BOM", asUTF16("a: 1\n", binary.LittleEndian), "f:1: holds a zero byte"},
		{"UTF-32", asUTF32("\ufeffa: 1\n", binary.LittleEndian), "f:1: holds a zero byte"},
		{"half a UTF-16 unit", asUTF16("\ufeffa: 1", binary.LittleEndian) + "0", "f:1: a: holds a byte that is not UTF-8"},
		{"Latin-1 in a value", "a: 1\nb: caf\xe9", "f:2: b: holds a byte that is not UTF-8"},
		{"Latin-1 in JSON", "{\"a\": \"caf\xe9\"}", "f:1: a: holds a byte that is not UTF-8"},
		{"Ctrl-Z", "a: 1\n\x1a", "f:2: holds the control character U+001A"},
		{"joined files", "a: 1\n\ufeff---\na: 2", "f:2: holds a byte order mark"},
		{"no-break indentation", "a:\n\u00a0\u00a0b: 1", "f:2: is indented with a no-break space"},
		{"comment before JSON", "\n// x\n{}", "f:2: neither JSON nor YAML has // comments"},
		{"comment in JSON", "{\"a\": [\n  // x\n 1]}", "f:2: neither JSON nor YAML has // comments"},
		{"Markdown fence", "```yaml\na: 1\n```\n", "f:1: not valid YAML"},
		{"escape in a key", `{"\u001b[2J": 1, "\u001b[2J": 2}`, `f:1: \x1b[2J: is given twice`},
		{"size", strings.Repeat(" ", MaxBytes+1), "f: is larger than the limit of 16 MiB"},
		{"values", "[" + strings.Repeat("1,", MaxValues) + "1]", "f: has more than the limit"},
		{"JSON depth", nested(100_000, ""), "f:1: is nested deeper"},
		{"YAML depth", "a: " + nested(MaxDepth+1, ""), "f:1: is nested deeper"},
		{"parser depth", "a: " + nested(100_000, ""), "f:1: is nested deeper"},
		{"depth by alias", "a: &x " + nested(20, "") + "\nb: " + nested(20, "*x"), "f:2: is nested deeper"},
		{"alias bomb", aliasBomb(), "f:7: a6[0]: the file exceeds the limit"},
		{"long alias", "- &x " + strings.Repeat("x", 1<<20) + strings.Repeat("\n- *x", 40), "f:33: [32]: the file exceeds"},
	}
	for _, tt := range tests {
		_, err := Read("f", strings.NewReader(tt.input))
		if err == nil || !strings.HasPrefix(err.Error(), tt.want) {
			t.Errorf("%s: got %v, want %s...", tt.name, err, tt.want)
		}
	}
}

func checkSimple(t *testing.T, n *yaml.Node, depth int) {
	t.Helper()
	if depth > MaxDepth || n.Kind == yaml.AliasNode || n.Kind == yaml.DocumentNode || n.Line < 1 {
		t.Fatalf("node of kind %v on line %d at depth %d", n.Kind, n.Line, depth)
	}
	if n.Kind == yaml.MappingNode && len(n.Content)%2 != 0 {
		t.Fatal("a key has no value")
	}
	for _, child := range n.Content {
		checkSimple(t, child, depth+1)
	}
}

func FuzzParse(f *testing.F) {
	for _, input := range savedForms() {
		f.Add([]byte(input))
	}
	f.Add([]byte(aliasBomb()))
	f.Add([]byte("- &x {a: 1}\n- <<: [*x]\n---\n? [a]\n: b"))
	f.Fuzz(func(t *testing.T, data []byte) {
		docs, err := Parse("f", data)
		if err != nil {
			var e *Error
			if !errors.As(err, &e) || strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Fatalf("error %q is not a printable *Error", err)
			}
		}
		for _, doc := range docs {
			checkSimple(t, doc, 0)
		}
	})
}

func TestMarshal(t *testing.T) {
	value := struct {
		Names []string `json:"names"`
		MAC   string   `json:"mac"`
		Size  int      `json:"size"`
		Left  int      `json:"left,omitempty"`
	}{Names: []string{"web", "007", "no", "null"}, MAC: "12:34:56:00:00:01", Size: 7}
	const want = "names: [web, \"007\", \"no\", \"null\"]\nmac: \"12:34:56:00:00:01\"\nsize: 7\n"
	if got, err := Marshal(value); err != nil || string(got) != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

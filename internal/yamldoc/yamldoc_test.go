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
		"UTF-16LE without BOM": asUTF16(clean, binary.LittleEndian),
		"UTF-16BE without BOM": asUTF16(clean, binary.BigEndian),
		"UTF-32LE":             asUTF32("\ufeff"+clean, binary.LittleEndian),
		"UTF-32BE":             asUTF32("\ufeff"+clean, binary.BigEndian),
		"Windows-1252":         "a: # \x93quoted\x94\n  - \xe9\nb: 2\n",
		"NULs":                 clean + "\x00\x00\x00",
		"Ctrl-Z":               clean + "\x1a\r\n",
		"no-break indentation": "a:\n\u00a0\u00a0- é\nb: 2\n",
		"no-break separators":  "a:\n  -\u00a0é\nb:\u00a02\n",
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
		"":                                "",
		"a: 1\n---\na: 2":                 "{a 1} {a 2}",
		"a: 1\n\ufeff---\na: 2":           "{a 1} {a 2}",
		"{\"a\":1}\n{\"a\":null}":         "{a 1} {a null}",
		`["\ud83d\ude00", true]`:          "[😀 true]",
		"a: &x [1, 2]\nb: *x":             "{a [1 2] b [1 2]}",
		"- &x {a: 1}\n- {<<: *x}":         "[{a 1} {a 1}]",
		"```yaml\na: 1\n```\n":            "{a 1}",
		"// x\n{\n\t// y\n\"a\": \"//\"}": "{a //}",
		"a: 'x:\u00a0y'":                  "{a x:\u00a0y}",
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
		{"binary", "a: 1\n\x7fELF\x02", "f:2: holds the control character U+007F"},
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

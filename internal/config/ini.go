package config

import (
	"bytes"
	"slices"
	"strings"
	"unicode"

	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
)

// maxExamined bounds the unknown keys of one file that are searched for misspellings.
const maxExamined = 1000

// assignment is one key of an INI file.
type assignment struct {
	section, key string
	// lines holds the value, and then each line that continues it.
	lines []string
	line  int
}

func (r *reader) readINI(file string, data []byte) {
	text, err := yamldoc.Text(file, data)
	if err != nil {
		r.fail(err)
		return
	}
	if hasByteOrderMark(data) {
		r.warn(&yamldoc.Error{File: file, Cause: "starts with a byte order mark, which Neutron's own programs refuse; " +
			"save it as plain UTF-8 if they read it too"})
	}
	assignments, err := parseINI(file, text)
	if err != nil {
		r.fail(err)
		return
	}
	l, examined := layer{}, 0
	for _, a := range assignments {
		s := setting{Key: a.section + "." + a.key, Text: strings.Join(a.lines, "\n"), Substitute: true, Source: file, Line: a.line}
		if o, known := r.options.find(s.Key); known {
			if cause := yamldoc.Garbled(s.Text); cause != "" {
				r.fail(s.errorf("%s", cause))
				continue
			}
			l.put(o, s)
		} else if examined++; examined <= maxExamined {
			if meant := r.options.misspelt(a.section, a.key); meant != "" {
				r.warn(s.errorf("is ignored, as Neutron ignores it; did you mean %s?", meant))
			}
		}
	}
	r.merge(l)
}

func hasByteOrderMark(data []byte) bool {
	return slices.ContainsFunc([]string{"\ufeff", "\xff\xfe", "\xfe\xff"}, func(mark string) bool {
		return bytes.HasPrefix(data, []byte(mark))
	})
}

// parseINI follows oslo.config's grammar. Its errors never quote a line, which may hold a password.
func parseINI(file, text string) ([]assignment, error) {
	var (
		all     []assignment
		section string
		open    bool // An indented line would continue the last assignment.
		number  int
	)
	fail := func(cause string) ([]assignment, error) {
		return nil, &yamldoc.Error{File: file, Line: number, Cause: cause}
	}
	for line := range strings.SplitSeq(text, "\n") {
		number++
		switch line = strings.TrimRightFunc(line, unicode.IsSpace); {
		case line == "", line[0] == '#', line[0] == ';':
			open = false
		case line[0] == ' ', line[0] == '\t':
			if !open {
				return fail("an indented line continues a value, but there is none above it; remove the indentation")
			}
			last := &all[len(all)-1]
			last.lines = append(last.lines, strings.TrimSpace(line))
		case line[0] == '[':
			if len(line) <= len("[]") || !strings.HasSuffix(line, "]") {
				return fail("a section header is [name] with nothing after it; put a comment on a line of its own")
			}
			section, open = foldSection(line[1:len(line)-1]), false
		case section == "":
			return fail("a setting comes before any section; add [DEFAULT] above it, or name the file *.yaml if it is YAML")
		default:
			split := strings.IndexAny(line, "=:")
			if split < 0 || strings.TrimSpace(line[:split]) == "" {
				return fail("expected name = value; start the line with # if it is a comment")
			}
			value := unquote(strings.TrimSpace(line[split+1:]))
			all = append(all, assignment{section: section, key: strings.TrimSpace(line[:split]), lines: []string{value}, line: number})
			open = true
		}
	}
	return all, nil
}

// foldSection ignores case, except that [default] is not [DEFAULT].
func foldSection(name string) string {
	if name == sectionDefault {
		return name
	}
	return strings.ToLower(name)
}

func unquote(value string) string {
	for _, quote := range []string{`"`, `'`} {
		if strings.HasPrefix(value, quote) && strings.HasSuffix(value, quote) {
			return strings.TrimSuffix(value[1:], quote)
		}
	}
	return value
}

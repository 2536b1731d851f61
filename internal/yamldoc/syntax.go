package yamldoc

import (
	"fmt"
	"io"
	"strconv"
	"strings"
)

// syntaxError rewrites an error of the YAML parser, which has no type of its own, and adds the likely remedy.
func syntaxError(file, text string, err error) *Error {
	e := &Error{File: file, Line: 1}
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if rest, ok := strings.CutPrefix(cause, "line "); ok {
		number, after, _ := strings.Cut(rest, ": ")
		if line, err := strconv.Atoi(number); err == nil {
			e.Line, cause = line, after
		}
	}
	lines := strings.Split(text, "\n")
	hint := "check the indentation, quotes and brackets from this line on"
	switch {
	case strings.Contains(cause, "max depth"):
		e.Cause = tooDeep()
		return e
	case strings.HasPrefix(cause, "unknown anchor"):
		if parts := strings.Split(cause, "'"); len(parts) > 1 {
			e.Line = findLine(lines, 1, func(l string) bool { return strings.Contains(l, "*"+parts[1]) })
		}
		hint = "define it with & before this line, or quote a value that starts with *"
	case strings.Contains(cause, "tab character"), strings.Contains(cause, "cannot start any token"):
		if line := findLine(lines, e.Line, indentedByTab); line > 0 {
			e.Line, e.Cause = line, "is indented with a tab, which YAML forbids; use spaces"
			return e
		}
		hint = "quote a value that starts with @, % or `, and remove any Markdown fence"
	case cause == "did not find expected key", cause == "did not find expected '-' indicator":
		e.Line = failingLine(text, err)
		hint = "line this up with the entries above, and quote a value that starts with a bracket or a quote"
	case strings.HasPrefix(cause, "did not find expected ','"), cause == "did not find expected node content":
		if strings.HasPrefix(err.Error(), "yaml: line ") {
			e.Line++ // These two messages count lines from zero.
		}
	case strings.Contains(cause, "mapping values are not allowed"):
		hint = "check the indentation, and quote a value that holds a colon and a space or ends in a colon"
	}
	if line := findLine(lines[:min(e.Line, len(lines))], e.Line, hasNoBreakSpace); line > 0 {
		hint = "replace the no-break spaces (U+00A0) on this line with plain ones"
	}
	e.Cause = fmt.Sprintf("not valid YAML: %.200s; %s", cause, hint)
	return e
}

const slashComment = "neither JSON nor YAML has // comments; remove the line, or start it with #"

func isSlashComment(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "//") }

func hasNoBreakSpace(line string) bool { return strings.Contains(line, noBreakSpace) }

func indentedByTab(line string) bool { return strings.HasPrefix(strings.TrimLeft(line, " -"), "\t") }

// findLine returns the number of the first line that matches, starting at number from, or zero.
func findLine(lines []string, from int, match func(string) bool) int {
	for i := max(from, 1); i <= len(lines); i++ {
		if match(lines[i-1]) {
			return i
		}
	}
	return 0
}

// failingLine finds the line that causes err. The parser names only the start of the enclosing block, which may be
// thousands of lines earlier. It gives up a few tokens past the fault, so the search goes back from there for as long
// as the shortened text fails in the same way.
func failingLine(text string, err error) int {
	const maxSteps = 6
	r := &lineReader{rest: text}
	_, _ = decodeAll(r) // Only the position of the failure is of interest.
	read := text[:len(text)-len(r.rest)]
	for range maxSteps {
		shorter := withoutLastLine(read)
		if _, again := decodeAll(strings.NewReader(shorter)); again == nil || again.Error() != err.Error() {
			break
		}
		read = shorter
	}
	return strings.Count(strings.TrimRight(read, " \n"), "\n") + 1
}

// withoutLastLine removes the last line of text, and the comments and empty lines before it.
func withoutLastLine(text string) string {
	for first := true; text != ""; first = false {
		start := strings.LastIndexByte(text[:len(text)-1], '\n') + 1
		if line := strings.TrimSpace(text[start:]); !first && line != "" && line[0] != '#' {
			break
		}
		text = text[:start]
	}
	return text
}

// lineReader yields at most one line for each Read.
type lineReader struct{ rest string }

func (r *lineReader) Read(p []byte) (int, error) {
	if r.rest == "" {
		return 0, io.EOF
	}
	line := r.rest[:min(len(p), len(r.rest))]
	if end := strings.IndexByte(line, '\n'); end >= 0 {
		line = line[:end+1]
	}
	r.rest = r.rest[len(line):]
	return copy(p, line), nil
}

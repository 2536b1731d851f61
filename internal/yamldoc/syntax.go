package yamldoc

import (
	"fmt"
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
		hint = "quote a value that starts with @, % or `"
	case strings.Contains(cause, "mapping values are not allowed"):
		hint = "check the indentation, and quote a value that holds a colon and a space or ends in a colon"
	}
	e.Cause = fmt.Sprintf("not valid YAML: %.200s; %s", cause, hint)
	return e
}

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

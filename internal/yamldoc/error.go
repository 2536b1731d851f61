package yamldoc

import (
	"strconv"
	"strings"
	"unicode"
)

// Error is a fault at one place in a file. It reads "file:line: field: cause", without the parts that are unknown.
type Error struct {
	File string
	// Line counts from 1. Zero means the file as a whole.
	Line int
	// Field is a path such as ports[0].mac.
	Field string
	Cause string
}

// Error implements error. Control characters are escaped, so the result is one line that is safe on a terminal.
func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place += ":" + strconv.Itoa(e.Line)
	}
	if e.Field != "" {
		place += ": " + e.Field
	}
	return Printable(place + ": " + e.Cause)
}

// Printable returns s with each character that a terminal would hide or act on replaced by its Go escape.
func Printable(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Field returns the path of key within the mapping at parent, which is empty at the top. A very long key is cut.
func Field(parent, key string) string {
	const longest = 64
	if len(key) > longest {
		key = strings.ToValidUTF8(key[:longest], "") + "..."
	}
	if parent == "" {
		return key
	}
	return parent + "." + key
}

// Index returns the path of element i of the list at parent.
func Index(parent string, i int) string { return parent + "[" + strconv.Itoa(i) + "]" }

package schema

import (
	"fmt"
	"strings"
	"unicode"
)

// Plain makes a host's text fit for a terminal.
func Plain(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, fmt.Sprintf("%.1000s", s))
}

// Printable returns a name as it is if it is safe, and otherwise quoted and cut short.
func Printable(name string) string {
	if IsName(name) {
		return name
	}
	return fmt.Sprintf("%.64q", name)
}

// The longest id, and the longest name of a host or a physical network.
const (
	MaxIDLength   = 128
	MaxNameLength = 253
)

// IsID reports whether s can stand as one token of a key.
func IsID(s string) bool {
	return len(s) <= MaxIDLength && IsName(s) && !strings.Contains(s, ".")
}

// IsName reports whether s is made of letters, digits, '-', '_' and '.'.
func IsName(s string) bool {
	for _, c := range []byte(s) {
		letter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		if !letter && (c < '0' || c > '9') && c != '-' && c != '_' && c != '.' {
			return false
		}
	}
	return s != "" && len(s) <= MaxNameLength
}

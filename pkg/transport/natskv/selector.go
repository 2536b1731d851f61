package natskv

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Selector picks resources by their labels. Its zero value picks all.
type Selector struct{ text string }

// term is one condition of a Selector: that the label exists and, if there are values, has one of them.
type term struct {
	key     string
	values  []string
	negated bool
}

const maxSelectorBytes = 4096

// termPattern matches the first term, and the comma after it.
var termPattern = regexp.MustCompile(`^\s*(!?)\s*([^\s,=!()]+)(?:\s*(==?|!=)\s*([^,=!]*?)|\s+(in|notin)\s*\(([^()]+)\))?\s*(,|$)`)

// ParseSelector reads terms that are joined by commas and must all hold, as in kubectl: "key=value", "key!=value",
// "key in (a,b)", "key notin (a,b)", "key" and "!key".
func ParseSelector(text string) (Selector, error) {
	if len(text) > maxSelectorBytes {
		return Selector{}, fmt.Errorf("has %d bytes; the limit is %d", len(text), maxSelectorBytes)
	}
	if _, rest, ok := parseTerms(text); !ok {
		return Selector{}, fmt.Errorf("%.64q is not a term such as app=shop, app!=shop, app in (a,b), app or !app", rest)
	}
	return Selector{text}, nil
}

// String returns the text that the selector was read from.
func (s Selector) String() string { return s.text }

// IsNarrow reports whether the selector asks for some label, so that it picks no resource without any.
func (s Selector) IsNarrow() bool { return !matchesAll(s.terms(), Labels{}) }

func (s Selector) terms() []term {
	terms, _, _ := parseTerms(s.text) // Only the zero value fails, and has none.
	return terms
}

// parseTerms returns, if it fails, the text from the fault on.
func parseTerms(text string) (terms []term, rest string, ok bool) {
	for rest = text; ; {
		m := termPattern.FindStringSubmatch(rest)
		if m == nil || !labelKey.MatchString(m[2]) || m[1] != "" && m[3]+m[5] != "" {
			return nil, rest, false
		}
		t := term{key: m[2], negated: m[1] != "" || m[3] == "!=" || m[5] == "notin"}
		if m[3]+m[5] != "" {
			t.values = convert(strings.Split(m[4]+m[6], ","), strings.TrimSpace)
		}
		if terms, rest = append(terms, t), rest[len(m[0]):]; m[7] == "" {
			return terms, "", true
		}
	}
}

func matchesAll(terms []term, l Labels) bool {
	labels := l.Map()
	return !slices.ContainsFunc(terms, func(t term) bool {
		value, exists := labels[t.key]
		return t.negated == (exists && (t.values == nil || slices.Contains(t.values, value)))
	})
}

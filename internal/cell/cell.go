// Package cell formats values for the cells of tables.
package cell

import (
	"fmt"
	"strconv"
	"strings"
)

// List shows the start of a list. YAML and JSON have all of it.
func List[T any](list []T) string {
	const shown = 4
	var texts []string
	for _, item := range list[:min(len(list), shown)] {
		texts = append(texts, fmt.Sprint(item))
	}
	if len(list) > shown {
		texts = append(texts, fmt.Sprintf("+%d more", len(list)-shown))
	}
	return strings.Join(texts, ",")
}

// Amount shows a number with its unit, and nothing for zero.
func Amount(n int64, unit string) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(n, 10) + unit
}

// Optional shows a number that may be unset.
func Optional(n *int64) string {
	if n == nil {
		return ""
	}
	return strconv.FormatInt(*n, 10)
}

// YesNo shows a flag.
func YesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

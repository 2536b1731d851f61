// Package yamldoc turns YAML and JSON files, as people save them, into trees of nodes that know their lines.
//
// The trees are simpler than YAML's own. Each node is a scalar, a sequence or a mapping: aliases and merge keys have
// been replaced by what they stand for, and the keys of a mapping are distinct scalars. An anchored node appears once
// for each alias, so callers must not change nodes.
package yamldoc

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of one file.
const (
	// MaxBytes bounds its size.
	MaxBytes = 16 << 20
	// MaxDepth bounds the nesting of lists and mappings.
	MaxDepth = 32
	// MaxValues bounds its keys and values, counting an anchored node again for each alias, and also its lines.
	MaxValues = 1_000_000
)

// leadingColons matches an unquoted IPv6 value such as ::/0. YAML allows it between brackets and braces too, but the
// parser does not.
var leadingColons = regexp.MustCompile(`(\s\[|[\s,])(::[0-9A-Fa-f:./]*)`)

// Read is Parse for a stream. It stops reading as soon as the stream exceeds MaxBytes.
func Read(file string, r io.Reader) ([]*yaml.Node, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", Printable(file), err)
	}
	return Parse(file, data)
}

// Parse returns the root of each document in data that is not empty. The name file is used in errors, which are of
// type *Error.
func Parse(file string, data []byte) ([]*yaml.Node, error) {
	if len(data) > MaxBytes {
		return nil, &Error{File: file, Cause: fmt.Sprintf("is larger than the limit of %d MiB; split it", MaxBytes>>20)}
	}
	s, err := yamlText(file, data)
	if err != nil {
		return nil, err
	}
	if estimateValues(s) > MaxValues {
		return nil, &Error{File: file, Cause: fmt.Sprintf(
			"has more than the limit of %d values or lines; split it", MaxValues)}
	}
	docs, err := parse(file, s)
	if err != nil {
		return nil, err
	}
	r := resolver{file: file, anchors: map[*yaml.Node]extent{}}
	for i := range docs {
		if docs[i], _, err = r.resolve(docs[i], "", 0); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(docs, IsNull), nil
}

// IsNull reports whether n is an empty value, null or ~.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// estimateValues lets a huge file be refused before the parser spends some 200 bytes on each of its values.
func estimateValues(s string) int {
	count := func(sep string) int { return strings.Count(s, sep) }
	return max(count("\n"), count(",")+count("[")+count("{")+count("- ")+count("? ")+count(": "))
}

func parse(file, s string) ([]*yaml.Node, error) {
	start := strings.TrimLeft(s, " \t\n")
	if strings.HasPrefix(start, "//") {
		return nil, &Error{File: file, Line: 1 + strings.Count(s[:len(s)-len(start)], "\n"), Cause: slashComment}
	}
	if !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[") {
		return parseYAML(file, s)
	}
	docs, line, jsonErr := parseJSON(s)
	switch {
	case jsonErr == nil:
		return docs, nil
	case errors.Is(jsonErr, errTooDeep):
		return nil, &Error{File: file, Line: line, Cause: tooDeep()}
	}
	if line := findLine(strings.Split(s, "\n"), 1, isSlashComment); line > 0 {
		return nil, &Error{File: file, Line: line, Cause: slashComment}
	}
	// YAML's flow style, and JSON with trailing commas, start in the same way.
	docs, err := parseYAML(file, s)
	if err != nil && strings.HasPrefix(strings.TrimLeft(start, "{[ \t\n"), `"`) {
		return nil, &Error{File: file, Line: line, Cause: fmt.Sprintf(
			"not valid JSON: %v; check the commas, quotes and brackets here", jsonErr)}
	}
	return docs, err
}

func parseYAML(file, s string) ([]*yaml.Node, error) {
	docs, err := decodeAll(strings.NewReader(s))
	if err != nil && leadingColons.MatchString(s) {
		s = leadingColons.ReplaceAllString(s, `$1"$2"`)
		docs, err = decodeAll(strings.NewReader(s))
	}
	if err != nil {
		return nil, syntaxError(file, s, err)
	}
	return docs, nil
}

func decodeAll(r io.Reader) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	decoder := yaml.NewDecoder(r)
	for {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return docs, nil
		case err != nil:
			return nil, err
		}
		docs = append(docs, doc.Content...)
	}
}

func tooDeep() string {
	return fmt.Sprintf("is nested deeper than the limit of %d levels; check the brackets and the indentation", MaxDepth)
}

package yamldoc

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// Marshal returns value as YAML with the names, order and omissions of its JSON form.
func Marshal(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("encode YAML: %w", err)
	}
	docs, _, err := parseJSON(string(data))
	if err != nil {
		return nil, fmt.Errorf("encode YAML: %w", err)
	}
	restyle(docs[0])

	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(docs[0]); err != nil {
		return nil, fmt.Errorf("encode YAML: %w", err)
	}
	if err := encoder.Close(); err != nil {
		return nil, fmt.Errorf("encode YAML: %w", err)
	}
	return out.Bytes(), nil
}

// restyle drops JSON's quotes, and puts short lists of scalars on one line.
func restyle(n *yaml.Node) {
	const shortList = 4
	nested := false
	for _, child := range n.Content {
		restyle(child)
		nested = nested || child.Kind != yaml.ScalarNode
	}
	switch {
	case n.Kind == yaml.SequenceNode && !nested && len(n.Content) <= shortList:
		n.Style = yaml.FlowStyle
	case n.Kind == yaml.ScalarNode && !needsQuotes(n.Value):
		n.Style = 0 // The encoder still quotes what YAML 1.2 would not read as a string.
	}
}

// needsQuotes reports whether a reader of YAML 1.1 would take s for a boolean or a number in base 60, as it does
// some MACs, or s has a character that can only be shown as an escape.
func needsQuotes(s string) bool {
	return strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsGraphic(r) }) ||
		slices.Contains([]string{"y", "n", "yes", "no", "on", "off"}, strings.ToLower(s)) ||
		strings.Contains(s, ":") && strings.Trim(s, "0123456789:") == ""
}

package yamldoc

import (
	"fmt"

	"go.yaml.in/yaml/v3"
)

// extent is the size that a node would have with its aliases written out.
type extent struct {
	values, bytes, height int
}

// resolver replaces aliases and merge keys in place. It visits each node once and only adds up what aliases stand
// for, so a file that would expand beyond the limits costs no more than its own size.
type resolver struct {
	file string
	// anchors holds the anchored nodes that are complete.
	anchors map[*yaml.Node]extent
	// values and bytes are the totals so far.
	values, bytes int
}

func (r *resolver) errorf(n *yaml.Node, field, format string, args ...any) error {
	return &Error{File: r.file, Line: n.Line, Field: field, Cause: fmt.Sprintf(format, args...)}
}

// resolve returns the node that stands for n, and its height.
func (r *resolver) resolve(n *yaml.Node, field string, depth int) (*yaml.Node, int, error) {
	if n.Kind == yaml.AliasNode {
		size, complete := r.anchors[n.Alias]
		if !complete {
			return nil, 0, r.errorf(n, field, "the alias *%.40s is inside its own anchor; remove it", n.Value)
		}
		return n.Alias, size.height, r.count(n, field, depth, size)
	}

	if cause := Garbled(n.Value); cause != "" {
		return nil, 0, r.errorf(n, field, "%s", cause)
	}
	values, bytes, height := r.values, r.bytes, 0
	if err := r.count(n, field, depth, extent{values: 1, bytes: len(n.Value)}); err != nil {
		return nil, 0, err
	}
	for i, child := range n.Content {
		resolved, below, err := r.resolve(child, childField(n, field, i), depth+1)
		if err != nil {
			return nil, 0, err
		}
		n.Content[i], height = resolved, max(height, below+1)
	}
	if n.Kind == yaml.MappingNode {
		if err := r.flatten(n, field); err != nil {
			return nil, 0, err
		}
	}
	if n.Anchor != "" {
		r.anchors[n] = extent{values: r.values - values, bytes: r.bytes - bytes, height: height}
	}
	return n, height, nil
}

func childField(parent *yaml.Node, field string, i int) string {
	switch {
	case parent.Kind == yaml.SequenceNode:
		return Index(field, i)
	case i%2 == 1:
		return Field(field, parent.Content[i-1].Value)
	}
	return field
}

func (r *resolver) count(n *yaml.Node, field string, depth int, size extent) error {
	r.values += size.values
	r.bytes += size.bytes
	switch {
	case depth+size.height > MaxDepth:
		return r.errorf(n, "", "%s", tooDeep())
	case r.values > MaxValues || r.bytes > 2*MaxBytes:
		return r.errorf(n, field, "the file exceeds the limit of %d values or %d MiB with its aliases written out; "+
			"split it or use fewer aliases", MaxValues, 2*MaxBytes>>20)
	}
	return nil
}

// flatten checks the keys of mapping n and replaces its merge keys. The mapping's own keys win, then the earlier
// source.
func (r *resolver) flatten(n *yaml.Node, field string) error {
	var sources []*yaml.Node
	lines := make(map[string]int, len(n.Content)/2)
	content := n.Content[:0]
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, value := n.Content[i], n.Content[i+1]
		switch first, repeated := lines[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			return r.errorf(key, field, "a key must be a name, not a list or a mapping; "+
				"is this a template with {{ }} that was not filled in?")
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			sources = append(sources, value.Content...)
		case key.ShortTag() == "!!merge":
			sources = append(sources, value)
		case repeated:
			return r.errorf(key, Field(field, key.Value), "is given twice, first on line %d; keep one", first)
		default:
			lines[key.Value] = key.Line
			content = append(content, key, value)
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return r.errorf(n, Field(field, "<<"), "only mappings can be merged; give an alias of a mapping")
		}
		for i := 0; i+1 < len(source.Content); i += 2 {
			key := source.Content[i]
			if _, set := lines[key.Value]; !set {
				lines[key.Value] = key.Line
				content = append(content, key, source.Content[i+1])
			}
		}
	}
	n.Content = content
	return nil
}

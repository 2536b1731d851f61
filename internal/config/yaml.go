package config

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/ovsagentd/ovsagentd/internal/yamldoc"
)

// readYAML merges each document of a file in turn. Unlike INI, nothing in it may be unknown.
func (r *reader) readYAML(file string, data []byte) {
	docs, err := yamldoc.Parse(file, data)
	if err != nil {
		r.fail(err)
		return
	}
	for _, doc := range docs {
		if doc.Kind != yaml.MappingNode {
			r.fail(&yamldoc.Error{File: file, Line: doc.Line,
				Cause: "expected settings such as 'host: h1'; if this is an INI file, name it *.conf or *.ini"})
			return
		}
		y := yamlDocument{reader: r, file: file, layer: layer{}}
		for i := 0; i < len(doc.Content); i += 2 {
			y.topLevel(doc.Content[i], doc.Content[i+1])
		}
		r.merge(y.layer)
	}
}

type yamlDocument struct {
	*reader
	file  string
	layer layer
}

// topLevel reads a section, or an option of DEFAULT.
func (y yamlDocument) topLevel(key, value *yaml.Node) {
	section, isSection := y.options.section(key.Value)
	switch {
	case value.Kind == yaml.SequenceNode && slices.Contains([]string{"networks", "security_groups", "ports"}, key.Value):
		y.fail(&yamldoc.Error{File: y.file, Line: key.Line, Field: key.Value,
			Cause: "these are resources, not options; keep them in a file of their own, for 'ovsagentd apply -f'"})
	case isSection && value.Kind == yaml.MappingNode:
		for i := 0; i < len(value.Content); i += 2 {
			y.option(section+"."+value.Content[i].Value, value.Content[i].Line, value.Content[i+1])
		}
	case isSection && yamldoc.IsNull(value):
	case isSection && section != "local_ip": // That is also the name of an option, which is the likelier intent.
		y.fail(&yamldoc.Error{File: y.file, Line: key.Line, Field: section,
			Cause: "is a section; put its options on indented lines below it, as 'name: value'"})
	default:
		y.option(key.Value, key.Line, value)
	}
}

func (y yamlDocument) option(key string, line int, value *yaml.Node) {
	s := setting{Key: fullKey(key), Source: y.file, Line: line, Default: yamldoc.IsNull(value)}
	here := setting{Key: s.Key, Source: y.file, Line: line}
	o, known := y.options.find(s.Key)
	if !known {
		// Suggestions are costly, and Load lists only the first faults.
		cause := "unknown option"
		if len(y.faults) < maxFaults {
			cause = y.options.unknown(s.Key)
		}
		y.fail(here.errorf("%s", cause))
		return
	}
	if earlier, ok := y.layer[o.key()]; ok {
		y.fail(here.errorf("is given twice, first on line %d; keep one", earlier.Line))
		return
	}
	if value.Kind == yaml.ScalarNode {
		s.Text = strings.TrimSpace(value.Value)
	} else if s.Items, s.List = yamlItems(value); !s.List {
		y.fail(here.errorf("is nested too deeply; give one value or a plain list, and check the indentation"))
		return
	}
	y.layer[o.key()] = s
}

// yamlItems flattens a list. A mapping becomes "key:value" items, so [a:b], [a: b] and {a: b} all mean the same.
func yamlItems(n *yaml.Node) (items []string, ok bool) {
	elements := n.Content
	if n.Kind == yaml.MappingNode {
		elements = []*yaml.Node{n}
	}
	for _, e := range elements {
		switch {
		case yamldoc.IsNull(e):
		case e.Kind == yaml.ScalarNode:
			items = append(items, strings.TrimSpace(e.Value))
		case e.Kind == yaml.MappingNode:
			for i := 0; i < len(e.Content); i += 2 {
				if e.Content[i+1].Kind != yaml.ScalarNode {
					return nil, false
				}
				items = append(items, e.Content[i].Value+":"+e.Content[i+1].Value)
			}
		default:
			return nil, false
		}
	}
	return items, true
}

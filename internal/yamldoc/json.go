package yamldoc

import (
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var errTooDeep = errors.New("nested too deeply")

// jsonReader builds nodes from JSON. The YAML parser reads most JSON, but not leading tabs, escaped surrogate pairs,
// a line break before a colon, or several values in a row.
type jsonReader struct {
	text    string
	decoder *json.Decoder
	// line is the number of the line that holds offset.
	offset, line int
}

// parseJSON returns the values in text. With an error it returns the line that it had reached.
func parseJSON(text string) (docs []*yaml.Node, line int, err error) {
	r := jsonReader{text: text, decoder: json.NewDecoder(strings.NewReader(text)), line: 1}
	r.decoder.UseNumber()
	for strings.TrimLeft(text[r.offset:], " \t\n") != "" {
		doc, err := r.value(0)
		if err != nil {
			return nil, r.line, err
		}
		docs = append(docs, doc)
	}
	return docs, 0, nil
}

func (r *jsonReader) token() (json.Token, error) {
	token, err := r.decoder.Token()
	end := int(r.decoder.InputOffset())
	r.line += strings.Count(r.text[r.offset:end], "\n")
	r.offset = end
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return token, err
}

func (r *jsonReader) value(depth int) (*yaml.Node, error) {
	if depth > MaxDepth {
		return nil, errTooDeep
	}
	token, err := r.token()
	if err != nil {
		return nil, err
	}
	n := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line}
	switch t := token.(type) {
	case json.Delim:
		n.Kind, n.Tag = yaml.SequenceNode, "!!seq"
		if t == '{' {
			n.Kind, n.Tag = yaml.MappingNode, "!!map"
		}
		for r.decoder.More() {
			child, err := r.value(depth + 1)
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		_, err = r.token()
	case string:
		n.Tag, n.Value, n.Style = "!!str", t, yaml.DoubleQuotedStyle
	case json.Number:
		n.Value = t.String()
		n.Tag = n.ShortTag()
	case bool:
		n.Tag, n.Value = "!!bool", strconv.FormatBool(t)
	default:
		n.Tag, n.Value = "!!null", "null"
	}
	return n, err
}

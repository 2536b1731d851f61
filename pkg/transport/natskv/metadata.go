package natskv

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ovsagentd/ovsagentd/internal/shape"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// Metadata is what every resource can carry for people and their tools. Hosts never read it.
type Metadata struct {
	Labels      Labels `json:"labels,omitzero"`
	Description string `json:"description,omitempty"`
}

func (m *Metadata) metadata() *Metadata { return m }

// Labels maps keys to values, by which resources can be selected. Unlike a map it cannot change, and works with ==.
type Labels struct {
	// sorted is the JSON object, or empty if there are none.
	sorted string
}

// NewLabels returns the labels in m.
func NewLabels(m map[string]string) Labels {
	if len(m) == 0 {
		return Labels{}
	}
	return Labels{string(kv.Encode(m))}
}

// Map returns the labels in a new map, or nil if there are none.
func (l Labels) Map() (m map[string]string) {
	_ = json.Unmarshal([]byte(l.sorted), &m) // It fails only for the empty text.
	return m
}

// Equal reports whether both have the same labels.
func (l Labels) Equal(other Labels) bool { return l == other }

// String returns the labels as "app=shop,tier=web".
func (l Labels) String() string {
	m := l.Map()
	return strings.Join(convert(slices.Sorted(maps.Keys(m)), func(key string) string { return key + "=" + m[key] }), ",")
}

// MarshalJSON implements json.Marshaler.
func (l Labels) MarshalJSON() ([]byte, error) { return json.Marshal(l.Map()) }

// UnmarshalJSON implements json.Unmarshaler.
func (l *Labels) UnmarshalJSON(data []byte) error {
	var m map[string]string
	err := json.Unmarshal(data, &m)
	*l = NewLabels(m)
	return err
}

const (
	maxLabels      = 64
	maxLabelLength = 253
	maxDescription = 1024
	// labelKeyPattern keeps the signs of a selector out of keys.
	labelKeyPattern = `^[A-Za-z0-9][A-Za-z0-9_./-]{0,252}$`
)

var labelKey = regexp.MustCompile(labelKeyPattern)

// labelled is a pointer to a resource that embeds Metadata.
type labelled interface{ metadata() *Metadata }

func metadataOf[R any](r *R) Metadata {
	if l, ok := any(r).(labelled); ok {
		return *l.metadata()
	}
	return Metadata{}
}

// metadataExtension belongs in the Extensions of every kind.
func metadataExtension[R any, P interface {
	*R
	labelled
}]() schema.Extension[R] {
	x := schema.NewExtension("metadata",
		func(r *R) (m Metadata) {
			m, *P(r).metadata() = *P(r).metadata(), Metadata{}
			return m
		},
		func(r *R, m Metadata) { *P(r).metadata() = m })
	x.Check = func(c *schema.Checker, r *R) { checkMetadata(c, *P(r).metadata()) }
	return x
}

func checkMetadata(c *schema.Checker, m Metadata) {
	text := func(field, value string, limit int, alsoAllowed string) {
		isControl := func(r rune) bool { return unicode.IsControl(r) && !strings.ContainsRune(alsoAllowed, r) }
		if length := utf8.RuneCountInString(value); length > limit {
			c.Fail(field, "has %d characters; the limit is %d", length, limit)
		} else if strings.ContainsRune(value, utf8.RuneError) || strings.ContainsFunc(value, isControl) {
			c.Fail(field, "%.64q has a control character, or is not UTF-8", value)
		}
	}
	text("description", m.Description, maxDescription, "\n\t")
	labels := m.Labels.Map()
	if len(labels) > maxLabels {
		c.Fail("labels", "has %d entries; the limit is %d", len(labels), maxLabels)
		return
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if labelKey.MatchString(key) {
			text("labels."+key, labels[key], maxLabelLength, "")
		} else {
			c.Fail("labels", "%.64q is no key; use up to %d letters, digits, '-', '_', '.' and '/', starting with a letter or digit", key, maxLabelLength)
		}
	}
}

func metadataShapes() []shape.Def {
	return []shape.Def{
		shape.Map[Labels]("labels", "Keys and values by which resources can be selected.", maxLabels,
			labelKeyPattern, shape.Schema{Type: "string", MaxLength: maxLabelLength}),
		shape.Of[Metadata]("metadata", "What every resource can carry. Hosts never read it.", shape.Fields{
			"description": {Type: "string", MaxLength: maxDescription},
		}),
	}
}

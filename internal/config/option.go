package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

const sectionDefault = "DEFAULT"

// The keys that code outside the option table needs by name.
const (
	keyTransportURL   = "DEFAULT.transport_url"
	keyMyIP           = "DEFAULT.my_ip"
	keyMyIPv6         = "DEFAULT.my_ipv6"
	keyMetadataSecret = "metadata.metadata_proxy_shared_secret" //nolint:gosec // The name of an option, not its value.
)

// fate is what this agent does with an option.
type fate string

const (
	fateHonoured fate = "honoured"
	// fateNoMeaning options are read and checked for type, and change nothing.
	fateNoMeaning fate = "no meaning"
	// fateRefused options stop the daemon from starting when they are on.
	fateRefused fate = "refused"
)

// option is one row of the option table, which drives reading, checking, printing and the documentation.
type option struct {
	section, name string
	// oldKeys are former names, as "section.name".
	oldKeys []string
	value   value
	// preset is the default as INI text. natsPreset, if set, replaces it unless the control plane is Neutron.
	preset, natsPreset string

	fate fate
	// note says what the option does, why it has no meaning, or what to do instead.
	note string
	// notable options have no meaning, and get a warning when on because the operator expects an effect.
	notable bool
	secret  bool
}

func honoured(name string, v value, preset, note string) option {
	return option{name: name, value: v, preset: preset, fate: fateHonoured, note: note}
}

func noMeaning(name string, v value, preset, note string) option {
	return option{name: name, value: v, preset: preset, fate: fateNoMeaning, note: note}
}

func refused(name string, v value, preset, note string) option {
	return option{name: name, value: v, preset: preset, fate: fateRefused, note: note}
}

func (o option) formerly(keys ...string) option { o.oldKeys = keys; return o }
func (o option) onNATS(preset string) option    { o.natsPreset = preset; return o }
func (o option) warned() option                 { o.notable = true; return o }
func (o option) hidden() option                 { o.secret = true; return o }

func inSection(section string, options ...option) []option {
	for i := range options {
		options[i].section = section
	}
	return options
}

func (o option) key() string { return o.section + "." + o.name }

func (o option) defaultText(neutron bool) string {
	if !neutron && o.natsPreset != "" {
		return o.natsPreset
	}
	return o.preset
}

// parse stores s in the option's field, and returns the value for Flat.
func (o option) parse(s setting) (any, error) {
	flat, err := o.value(s)
	if flat == nil && err == nil && !s.Default && o.preset != "" {
		// An empty number is null to oslo.config. The daemon still needs one, and takes the default.
		_, err = o.value(setting{Text: o.preset, Default: true})
	}
	return flat, err
}

// fullKey gives a key that is written in any letter case, with or without its section, the form of the table.
func fullKey(key string) string {
	key = strings.ToLower(strings.TrimSpace(key))
	if name := strings.TrimPrefix(key, "default."); name != key || !strings.Contains(key, ".") {
		return sectionDefault + "." + name
	}
	return key
}

// shortKey is a key as messages show it.
func shortKey(key string) string { return strings.TrimPrefix(key, sectionDefault+".") }

// index finds options by name.
type index struct {
	all []option
	// byKey has current and former keys, and sections has the names of sections in lower case.
	byKey    map[string]option
	sections map[string]string
}

func newIndex(options []option) index {
	x := index{all: options, byKey: map[string]option{}, sections: map[string]string{}}
	for _, o := range options {
		x.byKey[o.key()], x.sections[strings.ToLower(o.section)] = o, o.section
		for _, key := range o.oldKeys {
			x.byKey[key] = o
		}
	}
	return x
}

// find returns the option that has, or once had, this key.
func (x index) find(key string) (option, bool) {
	o, ok := x.byKey[key]
	return o, ok
}

// section returns the section with this name in any letter case.
func (x index) section(name string) (string, bool) {
	section, ok := x.sections[strings.ToLower(name)]
	return section, ok
}

// unknown is the complaint about a key that no option has.
func (x index) unknown(key string) string {
	section, name, _ := strings.Cut(key, ".")
	var neighbours, elsewhere []string
	for _, o := range x.all {
		if o.section == section {
			neighbours = append(neighbours, o.name)
		} else if o.name == name {
			elsewhere = append(elsewhere, shortKey(o.key()))
		}
	}
	if section == sectionDefault {
		neighbours = append(neighbours, slices.Sorted(maps.Values(x.sections))...)
	}
	if len(elsewhere) > 0 {
		return fmt.Sprintf("unknown option; did you mean %s? Check its section and indentation", strings.Join(elsewhere, " or "))
	}
	if near := closest(name, neighbours, 1+len(name)/4); near != "" {
		return fmt.Sprintf("unknown option; did you mean %s?", near)
	}
	return "unknown option; 'ovsagentd config' lists them all"
}

// misspelt returns what an unknown INI key was very probably meant to be, or "". Files are shared with other
// programs, so most unknown keys are no mistake.
func (x index) misspelt(section, name string) string {
	if o, ok := x.find(fullKey(section + "." + strings.ReplaceAll(name, "-", "_"))); ok {
		return fmt.Sprintf("%s in [%s]", o.name, o.section)
	}
	if section != "ovs" && section != "agent" && section != "securitygroup" {
		return ""
	}
	var names []string
	for _, o := range x.all {
		if o.section == section && o.fate == fateHonoured {
			names = append(names, o.name)
		}
	}
	return closest(name, names, 2)
}

// closest returns the first candidate that is nearest to word and at most limit edits from it, or "".
func closest(word string, candidates []string, limit int) (best string) {
	for _, c := range candidates {
		if max(len(word)-len(c), len(c)-len(word)) > limit {
			continue
		}
		if d := levenshtein.ComputeDistance(word, c); d <= limit {
			best, limit = c, d-1
		}
	}
	return best
}

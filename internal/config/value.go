package config

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// value parses a setting by oslo.config's rules and stores it in the field that it was made for.
// It returns what Flat shows: nil, string, bool, int64, float64, []string or map[string]any.
type value func(setting) (flat any, err error)

// refusal is a value of the right type that the daemon cannot run with. Load accepts it and Check reports it.
type refusal struct{ error }

func refuse(err error) error {
	if err == nil {
		return nil
	}
	return refusal{err}
}

// quote shows a user's text in a message. Passwords go before the cut, which could make them unrecognisable.
func quote(text string) string { return fmt.Sprintf("%.60q", hidePasswords(text)) }

// mistyped is the error for text that is not what the option takes.
func mistyped(text, want string) error {
	switch {
	case strings.Contains(text, "\n"):
		want += "; an indented line continues the value above it"
	case strings.Contains(text, " #"), strings.Contains(text, " ;"):
		want += "; put a comment on a line of its own"
	}
	return fmt.Errorf("%s is not %s", quote(text), want)
}

// scalar makes a value of one piece of text. An option with no default and no setting is nil.
func scalar(parse func(string) (any, error)) value {
	return func(s setting) (any, error) {
		switch {
		case s.List:
			return nil, errors.New("takes one value, not a list or a mapping")
		case s.Default && s.Text == "":
			return nil, nil
		}
		return parse(s.Text)
	}
}

func text(field *string) value {
	return scalar(func(s string) (any, error) {
		*field = s
		return s, nil
	})
}

// textOrEmpty is text whose default oslo.messaging gives as "" rather than null.
func textOrEmpty(field *string) value {
	return func(s setting) (any, error) {
		s.Default = false
		return text(field)(s)
	}
}

// checkedText is text that parse must accept before the daemon starts.
func checkedText[T any](field *T, parse func(string) (T, error)) value {
	return scalar(func(s string) (_ any, err error) {
		*field, err = parse(s)
		return s, refuse(err)
	})
}

// named takes one of the names, in any letter case.
func named[T any](field *T, names map[string]T) value {
	return scalar(func(s string) (any, error) {
		sorted := slices.Sorted(maps.Keys(names))
		name := canonical(strings.TrimSpace(s), sorted)
		v, ok := names[name]
		if !ok {
			return nil, mistyped(s, "one of "+strings.Join(sorted, ", "))
		}
		*field = v
		return name, nil
	})
}

func choice(field *string, words ...string) value {
	names := make(map[string]string, len(words))
	for _, w := range words {
		names[w] = w
	}
	return named(field, names)
}

// canonical returns the word that s spells in some letter case, or else s.
func canonical(s string, words []string) string {
	if i := slices.IndexFunc(words, func(w string) bool { return strings.EqualFold(w, s) }); i >= 0 {
		return words[i]
	}
	return s
}

func boolean(field *bool) value {
	return scalar(func(s string) (any, error) {
		switch strings.ToLower(strings.TrimSpace(s)) {
		case "true", "yes", "on", "1":
			*field = true
		case "false", "no", "off", "0":
			*field = false
		default:
			return nil, mistyped(s, "true or false")
		}
		return *field, nil
	})
}

// parseInt reads a decimal number as Python does: leading zeros and single underscores between digits are allowed.
func parseInt(s string, lowest, highest int64) (int64, error) {
	digits := strings.TrimSpace(s)
	if !slices.Contains(strings.Split(strings.TrimLeft(digits, "+-"), "_"), "") {
		digits = strings.ReplaceAll(digits, "_", "")
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	switch {
	case errors.Is(err, strconv.ErrSyntax):
		return 0, mistyped(s, "a whole decimal number without a unit")
	case err != nil || n < lowest || n > highest:
		return 0, fmt.Errorf("%s is out of range; give %d to %d", quote(s), lowest, highest)
	}
	return n, nil
}

func parseFloat(s string) (float64, error) {
	f, err := strconv.ParseFloat(strings.TrimSpace(s), 64)
	if err != nil || math.IsNaN(f) || f < 0 || f > math.MaxInt32 {
		return 0, mistyped(s, fmt.Sprintf("a number from 0 to %d, such as 2.5, without a unit", math.MaxInt32))
	}
	return f, nil
}

// whole is a whole number in a range. Empty text is nil.
func whole(lowest, highest int64, store func(int64)) value {
	return scalar(func(s string) (any, error) {
		if s == "" {
			return nil, nil
		}
		n, err := parseInt(s, lowest, highest)
		store(n)
		return n, err
	})
}

func integer[T int | uint16](field *T, lowest, highest int64) value {
	return whole(lowest, highest, func(n int64) { *field = T(n) })
}

func count(field *int, lowest int64) value { return integer(field, lowest, math.MaxInt) }

func seconds(field *time.Duration, lowest int64) value {
	return whole(lowest, math.MaxUint32, func(n int64) { *field = time.Duration(n) * time.Second })
}

func fractionalSeconds(field *time.Duration) value {
	return scalar(func(s string) (any, error) {
		if s == "" {
			return nil, nil
		}
		f, err := parseFloat(s)
		*field = time.Duration(f * float64(time.Second))
		return f, err
	})
}

func address(field *netip.Addr) value {
	return scalar(func(s string) (any, error) {
		addr, err := netip.ParseAddr(strings.TrimSpace(s))
		if err != nil || addr.Zone() != "" {
			return nil, mistyped(s, "an IP address such as 192.0.2.11, without a prefix length")
		}
		*field = addr.Unmap()
		return addr.String(), nil
	})
}

// items splits at commas only. Trailing commas vanish, and empty items inside stay.
func (s setting) items() []string {
	if s.List {
		return append([]string{}, s.Items...)
	}
	items := []string{}
	if text := strings.TrimRight(strings.TrimSpace(s.Text), ","); text != "" {
		for item := range strings.SplitSeq(text, ",") {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
}

// list is a list that parse must accept before the daemon starts. Items that spell one of words take its letter case.
func list[T any](field *T, parse func([]string) (T, error), words ...string) value {
	return func(s setting) (_ any, err error) {
		items := s.items()
		for i, item := range items {
			items[i] = canonical(item, words)
		}
		*field, err = parse(slices.Clone(items))
		return items, refuse(err)
	}
}

func plainList(field *[]string, words ...string) value {
	return list(field, func(items []string) ([]string, error) { return items, nil }, words...)
}

// dictionary is a list of key:value that parse must accept before the daemon starts.
func dictionary[T any](field *T, parse func(map[string]string) (T, error)) value {
	return func(s setting) (_ any, err error) {
		pairs, flat := map[string]string{}, map[string]any{}
		for _, item := range s.items() {
			k, v, ok := cutPair(item)
			if !ok {
				return nil, mistyped(item, "of the form key:value")
			}
			if _, twice := pairs[k]; twice {
				return nil, fmt.Errorf("the key %s is given twice; keep one", quote(k))
			}
			pairs[k], flat[k] = v, v
			if f, err := parseFloat(v); err == nil && s.Default {
				flat[k] = f // Neutron's defaults hold numbers, though what it reads from a file stays text.
			}
		}
		*field, err = parse(pairs)
		return flat, refuse(err)
	}
}

func cutPair(item string) (key, value string, ok bool) {
	key, value, ok = strings.Cut(item, ":")
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	return key, value, ok && key != ""
}

// parseName accepts what can name a host, a bridge or a port.
func parseName(s string) (string, error) {
	const longest = 255
	odd := func(r rune) bool { return r == '/' || r == ' ' || r == unicode.ReplacementChar || !unicode.IsPrint(r) }
	if s == "" || len(s) > longest || strings.ContainsFunc(s, odd) {
		return s, mistyped(s, fmt.Sprintf("a name of 1 to %d bytes without spaces or slashes", longest))
	}
	return s, nil
}

package oslo

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// This file splits a JSON object into its members without decoding them.

const maxDepth = 256

var errSyntax = errors.New("not a complete JSON object")

// eachMember calls visit with each key and its raw value, which is never empty. Inside a value, only the nesting and
// the ends of strings are checked.
func eachMember(b []byte, visit func(key, value []byte) error) error {
	b, ok := cutByte(b, '{')
	if !ok {
		return errSyntax
	}
	rest, done := cutByte(b, '}')
	for !done {
		var key, value []byte
		var err error
		if key, b, err = cutValue(b); err != nil {
			return err
		}
		if b, ok = cutByte(b, ':'); !ok || key[0] != '"' {
			return errSyntax
		}
		if bytes.IndexByte(key, '\\') < 0 {
			key = key[1 : len(key)-1]
		} else if key, err = unescape(key); err != nil {
			return err
		}
		if value, b, err = cutValue(b); err != nil {
			return err
		}
		if err := visit(key, value); err != nil {
			return err
		}
		if rest, done = cutByte(b, '}'); !done {
			if b, ok = cutByte(b, ','); !ok {
				return errSyntax
			}
		}
	}
	if len(skipSpace(rest)) > 0 {
		return errSyntax
	}
	return nil
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

func skipSpace(b []byte) []byte {
	for len(b) > 0 && isSpace(b[0]) {
		b = b[1:]
	}
	return b
}

func cutByte(b []byte, c byte) (rest []byte, found bool) {
	if b = skipSpace(b); len(b) > 0 && b[0] == c {
		return b[1:], true
	}
	return b, false
}

// cutValue splits off the first value in b.
func cutValue(b []byte) (value, rest []byte, err error) {
	b = skipSpace(b)
	depth := 0
	for i := 0; i < len(b); i++ {
		switch c := b[i]; {
		case c == '"':
			if i = closingQuote(b, i); i < 0 {
				return nil, nil, errSyntax
			}
		case c == '{' || c == '[':
			if depth++; depth > maxDepth {
				return nil, nil, fmt.Errorf("nested more than %d deep", maxDepth)
			}
		case depth > 0:
			if c == '}' || c == ']' {
				depth--
			}
		case c == ',' || c == '}' || c == ']' || isSpace(c): // The end of a number or a word.
			if i == 0 {
				return nil, nil, errSyntax
			}
			return b[:i:i], b[i:], nil
		default:
			continue
		}
		if depth == 0 {
			return b[: i+1 : i+1], b[i+1:], nil
		}
	}
	return nil, nil, errSyntax
}

// closingQuote returns the index of the quote that ends the string opened at b[open], or -1.
func closingQuote(b []byte, open int) int {
	for i := open; ; {
		n := bytes.IndexByte(b[i+1:], '"')
		if n < 0 {
			return -1
		}
		i += n + 1
		slashes := 0
		for b[i-1-slashes] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return i
		}
	}
}

// readString decodes a value from cutValue that is a string or null.
func readString(dst *string, value []byte) error {
	if string(value) == "null" {
		*dst = ""
		return nil
	}
	text, err := unescape(value)
	*dst = string(text)
	return err
}

// unescape returns a copy of the text of a string from cutValue.
func unescape(value []byte) ([]byte, error) {
	if value[0] != '"' {
		return nil, errors.New("not a string")
	}
	in := value[1 : len(value)-1]
	out := make([]byte, 0, len(in))
	for {
		n := bytes.IndexByte(in, '\\')
		if n < 0 {
			return append(out, in...), nil
		}
		// A backslash is never last: it would have escaped the closing quote.
		out, in = append(out, in[:n]...), in[n:]
		c := in[1]
		switch c {
		case '"', '\\', '/':
		case 'b':
			c = '\b'
		case 'f':
			c = '\f'
		case 'n':
			c = '\n'
		case 'r':
			c = '\r'
		case 't':
			c = '\t'
		default:
			r, size := escapedRune(in)
			if size == 0 {
				return nil, errors.New("a string has a bad escape")
			}
			out, in = utf8.AppendRune(out, r), in[size:]
			continue
		}
		out, in = append(out, c), in[2:]
	}
}

// escapedRune reads \uXXXX, or a surrogate pair of them. The size is 0 if b starts with neither.
func escapedRune(b []byte) (r rune, size int) {
	const unitBytes = len(`\uXXXX`)
	if r = escapedUnit(b); r < 0 {
		return 0, 0
	}
	if pair := utf16.DecodeRune(r, escapedUnit(b[unitBytes:])); pair != utf8.RuneError {
		return pair, 2 * unitBytes
	}
	return r, unitBytes
}

func escapedUnit(b []byte) rune {
	if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
		return -1
	}
	n, err := strconv.ParseUint(string(b[2:6]), 16, 16)
	if err != nil {
		return -1
	}
	return rune(n)
}

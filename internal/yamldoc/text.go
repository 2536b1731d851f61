package yamldoc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const (
	byteOrderMark = "\ufeff"
	noBreakSpace  = "\u00a0"
	ctrlZ         = "\x1a"
)

// beforeValue matches the dashes and the plain key that start a line, with the spaces after them.
var beforeValue = regexp.MustCompile(`^(-[ \x{a0}]+)*([\w.-]+:[ \x{a0}]+)?`)

// text returns data as UTF-8 with LF line ends, without the marks that editors and shells add. Lines keep their
// numbers.
func text(file string, data []byte) (string, error) {
	s := strings.TrimRight(decode(data), "\x00"+ctrlZ+"\r\n")
	// A CRLF file that went through a second conversion ends its lines in CR CR LF.
	s = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(s)

	s = withoutFence(s)

	var b strings.Builder
	b.Grow(len(s) + 1)
	number := 0
	for line := range strings.SplitSeq(s, "\n") {
		number++
		if i := strings.IndexFunc(line, isControl); i >= 0 {
			r, _ := utf8.DecodeRuneInString(line[i:])
			return "", &Error{File: file, Line: number, Cause: fmt.Sprintf(
				"holds the control character %U; give a YAML or JSON text file, saved as UTF-8", r)}
		}
		b.WriteString(cleanLine(line))
		b.WriteByte('\n')
	}
	return b.String(), nil
}

func isControl(r rune) bool { return r < ' ' && r != '\t' || r >= 0x7f && r <= 0x9f && r != 0x85 }

// withoutFence empties the first and last lines of a code block that was copied whole from Markdown.
func withoutFence(s string) string {
	const fence = "```"
	first, rest, _ := strings.Cut(s, "\n")
	if body, closed := strings.CutSuffix(rest, "\n"+fence); closed && strings.HasPrefix(strings.TrimLeft(first, byteOrderMark), fence) {
		return "\n" + body
	}
	return s
}

// cleanLine removes what is invisible to the author but not to YAML: the byte order mark of a concatenated file, tabs
// on a line without content, and the no-break spaces before a value in text copied from a web page.
func cleanLine(line string) string {
	line = strings.TrimLeft(line, byteOrderMark)
	content := strings.TrimLeft(line, " \t"+noBreakSpace)
	indent := strings.ReplaceAll(line[:len(line)-len(content)], noBreakSpace, " ")
	if content == "" || content[0] == '#' {
		indent = strings.ReplaceAll(indent, "\t", " ")
	}
	if strings.Contains(content, noBreakSpace) {
		lead := beforeValue.FindString(content)
		content = strings.ReplaceAll(lead, noBreakSpace, " ") + content[len(lead):]
	}
	return indent + content
}

// decode tells the encoding as YAML does: by the byte order mark, or by the zero bytes of a first ASCII character.
func decode(data []byte) string {
	has := func(prefix string) bool { return bytes.HasPrefix(data, []byte(prefix)) }
	switch {
	case len(data) < 4 && utf8.Valid(data):
		return string(data)
	case has("\xff\xfe\x00\x00"):
		return decodeUTF32(data, binary.LittleEndian)
	case has("\x00\x00\xfe\xff"):
		return decodeUTF32(data, binary.BigEndian)
	case has("\xff\xfe"), len(data) >= 4 && data[1] == 0 && data[2] != 0 && data[3] == 0:
		return decodeUTF16(data, binary.LittleEndian)
	case has("\xfe\xff"), len(data) >= 4 && data[0] == 0 && data[1] != 0 && data[2] == 0:
		return decodeUTF16(data, binary.BigEndian)
	case utf8.Valid(data):
		return string(data)
	}
	return decodeLegacy(data)
}

func decodeUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(data)/2)
	for i := range units {
		units[i] = order.Uint16(data[2*i:])
	}
	return string(utf16.Decode(units))
}

func decodeUTF32(data []byte, order binary.ByteOrder) string {
	var b strings.Builder
	for ; len(data) >= 4; data = data[4:] {
		b.WriteRune(rune(order.Uint32(data))) //nolint:gosec // WriteRune replaces a value that is out of range.
	}
	return b.String()
}

// decodeLegacy reads the bytes that are not UTF-8 as Latin-1. In practice they are accents in comments. The range in
// which the Windows code pages differ from Latin-1 becomes the replacement character.
func decodeLegacy(data []byte) string {
	var b strings.Builder
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == utf8.RuneError && size == 1 && data[0] >= 0xa0 {
			r = rune(data[0])
		}
		b.WriteRune(r)
		data = data[size:]
	}
	return b.String()
}

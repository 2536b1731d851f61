package yamldoc

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const noBreakSpace = "\u00a0"

// Text returns a file in UTF-8, or in UTF-16 with a byte order mark, as UTF-8 with LF line ends. Lines keep their
// numbers. A byte that is not valid becomes U+FFFD, which is harmless in a comment: check values with Garbled.
func Text(file string, data []byte) (string, error) {
	decoder := transform.Chain(encoding.BOMOverride(transform.Nop), encoding.UTF8.NewDecoder())
	text, _, err := transform.String(decoder, string(data))
	if err != nil {
		return "", &Error{File: file, Cause: fmt.Sprintf("%v; save the file as UTF-8", err)}
	}
	// A CRLF file that went through a second conversion ends its lines in CR CR LF.
	text = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)

	at := strings.IndexFunc(text, func(r rune) bool { return r < ' ' && !unicode.IsSpace(r) || r == '\ufeff' })
	if at < 0 {
		return text, nil
	}
	r, _ := utf8.DecodeRuneInString(text[at:])
	return "", &Error{File: file, Line: 1 + strings.Count(text[:at], "\n"), Cause: notText(r)}
}

// Garbled returns the cause of an error if a value from Text had a byte that could not be decoded, or else "".
func Garbled(value string) string {
	if !strings.ContainsRune(value, utf8.RuneError) {
		return ""
	}
	return "holds a byte that is not UTF-8; save the file as UTF-8"
}

// notText says why a file cannot hold r.
func notText(r rune) string {
	switch r {
	case 0:
		return "holds a zero byte, so the file is damaged, as by a crash, or is not UTF-8; restore it, or save it as UTF-8"
	case '\ufeff':
		return "holds a byte order mark that is not at the start, as joined files do; remove it"
	}
	return fmt.Sprintf("holds the control character %U; remove it, or give a text file saved as UTF-8", r)
}

// yamlText is Text for the YAML parser. It refuses, by line, what that parser would misread or refuse without a line.
func yamlText(file string, data []byte) (string, error) {
	text, err := Text(file, data)
	if err != nil {
		return "", err
	}
	var b strings.Builder
	b.Grow(len(text))
	number := 0
	for line := range strings.Lines(text) {
		number++
		if at := strings.IndexFunc(line, forbiddenInYAML); at >= 0 {
			r, _ := utf8.DecodeRuneInString(line[at:])
			return "", &Error{File: file, Line: number, Cause: notText(r)}
		}
		content := strings.TrimLeft(line, " \t")
		switch {
		case strings.HasPrefix(content, noBreakSpace):
			return "", &Error{File: file, Line: number, Cause: "is indented with a no-break space (U+00A0); use plain spaces"}
		case content == "" || content[0] == '\n' || content[0] == '#':
			// YAML allows tabs on a line without content, but the parser does not.
			line = strings.Repeat(" ", len(line)-len(content)) + content
		}
		b.WriteString(line)
	}
	return b.String(), nil
}

func forbiddenInYAML(r rune) bool {
	const nextLine = 0x85
	return unicode.IsControl(r) && r != '\t' && r != '\n' && r != nextLine
}

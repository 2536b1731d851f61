package manual_test

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// block is a fenced block of shell commands in a page.
type block struct {
	line int
	// section is the nearest heading above it.
	section string
	// notRun is the reason why it cannot run in the sandbox, if there is one.
	notRun string
	steps  []step
}

// step is a script for one machine. Without a machine, it is for the one where the page is followed.
type step struct{ machine, script string }

var (
	mark   = regexp.MustCompile(`^ *<!-- (on|not run): (.+) -->$`)
	prompt = regexp.MustCompile(`^(\w*)[#$] (.*)`)
)

func blocks(t *testing.T, page string) (all []block) {
	t.Helper()
	lines, section := strings.Split(read(t, page), "\n"), ""
	for i := 0; i < len(lines); i++ {
		if m := heading.FindStringSubmatch(lines[i]); m != nil {
			section = m[1]
		}
		indent, language, opens := strings.Cut(lines[i], "```")
		if !opens || strings.TrimSpace(indent) != "" {
			continue
		}
		b, machines := block{line: i + 1, section: section}, []string{""}
		if m := mark.FindStringSubmatch(lines[max(i-1, 0)]); m != nil && m[1] == "on" {
			machines = strings.Fields(m[2])
		} else if m != nil {
			b.notRun = m[2]
		}
		var body []string
		for i++; i < len(lines) && lines[i] != indent+"```"; i++ {
			body = append(body, strings.TrimPrefix(lines[i], indent))
		}
		for _, machine := range machines {
			b.steps = append(b.steps, steps(language, machine, body)...)
		}
		if len(b.steps) > 0 {
			all = append(all, b)
		}
	}
	return all
}

func steps(language, machine string, lines []string) (all []step) {
	switch language {
	case "sh", "bash", "shell":
		return []step{{machine, strings.Join(lines, "\n")}}
	case "console":
		for _, line := range lines {
			if m := prompt.FindStringSubmatch(line); m != nil {
				all = append(all, step{cmp.Or(m[1], machine), m[2]})
			}
		}
	}
	return all
}

func runnable(t *testing.T, page string) []block {
	t.Helper()
	return slices.DeleteFunc(blocks(t, page), func(b block) bool { return b.notRun != "" })
}

// reading is a reader's progress through a page.
type reading struct {
	site *site
	page string
	at   *machine
	left []block
}

// open starts on a page. The test fails if it ends before it has run all of the page's blocks.
func (s *site) open(page string, at *machine) *reading {
	s.t.Helper()
	r := &reading{site: s, page: page, at: at, left: runnable(s.t, page)}
	s.t.Cleanup(func() {
		if len(r.left) > 0 && !s.t.Failed() && !s.t.Skipped() {
			s.t.Errorf("%s:%d: the test that follows this page does not run this block", page, r.left[0].line)
		}
	})
	return r
}

// through runs the blocks up to the end of a section. Together they must print each of the wanted texts.
func (r *reading) through(section string, want ...string) {
	t := r.site.t
	t.Helper()
	end := 0
	for i, b := range r.left {
		if b.section == section {
			end = i + 1
		}
	}
	if end == 0 {
		t.Fatalf("%s has no block left under %q", r.page, section)
	}
	output := r.next(end)
	for _, text := range want {
		if !strings.Contains(output, text) {
			t.Fatalf("%s, up to %q, does not print %q, but:\n%s", r.page, section, text, output)
		}
	}
}

// next runs the next n blocks, and returns what they print.
func (r *reading) next(n int) string {
	r.site.t.Helper()
	var output strings.Builder
	for _, b := range r.left[:n] {
		for _, s := range b.steps {
			m := r.site.machines[cmp.Or(s.machine, r.at.name)]
			if m == nil {
				r.site.t.Fatalf("%s:%d: the test has no machine %s", r.page, b.line, s.machine)
			}
			output.WriteString(m.run(s.script))
		}
	}
	r.left = r.left[n:]
	return output.String()
}

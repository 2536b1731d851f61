package manual_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/ovsagentd/ovsagentd/internal/lab/cloud"
)

var (
	// invocation finds a command of ovsagentd, and its arguments up to a comment or the next command.
	invocation = regexp.MustCompile(`(?m)(?:^|[ /(])ovsagentd ([a-z]+)\b([^|&;#>\n]*)`)
	flagName   = regexp.MustCompile(` (--?[a-z][a-z-]*)`)
	inlineCode = regexp.MustCompile("`(ovsagentd [^`]+)`")
	// containerName takes out the uses of the word that are not the program, and joins continued lines.
	containerName = strings.NewReplacer("exec ovsagentd ", "exec ", "/ovsagentd localhost/", " ", "\\\n", " ")
)

// This covers what no test runs: the reference pages, the blocks that are marked so, and commands in running text.
func TestEveryCommandAndFlagExists(t *testing.T) {
	t.Parallel()
	helps := map[string]string{}
	help := func(command string) string {
		if _, known := helps[command]; !known {
			cmd := &exec.Cmd{Path: "/proc/self/exe", Args: []string{cloud.ProgramName, "help", command}}
			text, _ := cmd.Output() // An unknown command has no help.
			helps[command] = string(text)
		}
		return helps[command]
	}
	found := 0
	for _, page := range pages(t) {
		var scripts []string
		for _, b := range blocks(t, page) {
			for _, s := range b.steps {
				scripts = append(scripts, s.script)
			}
		}
		for _, m := range inlineCode.FindAllStringSubmatch(prose(t, page), -1) {
			scripts = append(scripts, strings.ReplaceAll(m[1], "\n", " "))
		}
		for _, m := range invocation.FindAllStringSubmatch(containerName.Replace(strings.Join(scripts, "\n")), -1) {
			found++
			if help(m[1]) == "" {
				t.Errorf("%s: ovsagentd has no command %q", page, m[1])
				continue
			}
			for _, flag := range flagName.FindAllStringSubmatch(m[2], -1) {
				if !regexp.MustCompile(`(?m)^ +(-\w, )?` + flag[1] + `[ ,]`).MatchString(help(m[1])) {
					t.Errorf("%s: ovsagentd %s has no flag %s", page, m[1], flag[1])
				}
			}
		}
	}
	if found == 0 {
		t.Error("no command was found in the manual")
	}
}

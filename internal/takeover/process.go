package takeover

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/config"
)

// RunningPaths returns the files and directories on the command line of Neutron's agent, if one runs in the caller's
// network namespace. A unit file may not show them: Debian's runs an init script that adds its own. proc is /proc.
func RunningPaths(proc fs.FS) []config.Path {
	here, _ := fs.ReadLink(proc, "self/ns/net")
	lines, _ := fs.Glob(proc, "[0-9]*/cmdline")
	for _, name := range lines {
		line, _ := fs.ReadFile(proc, name) // A process may end meanwhile.
		paths := agentPaths(string(line))
		if len(paths) == 0 {
			continue
		}
		if there, err := fs.ReadLink(proc, path.Dir(name)+"/ns/net"); err == nil && there == here {
			return paths
		}
	}
	return nil
}

// agentPaths reads a command line, which the agent rewrites to "NAME (python3 NAME ARGUMENTS)" once it has started.
func agentPaths(line string) (paths []config.Path) {
	words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune("\x00 =()", r) })
	if !slices.ContainsFunc(words[:min(2, len(words))], func(w string) bool { return path.Base(w) == config.NeutronAgent }) {
		return nil
	}
	for i, name := range words[1:] {
		if flag := words[i]; flag == "--config-file" || flag == "--config-dir" {
			paths = append(paths, config.Path{Name: name, Dir: flag == "--config-dir"})
		}
	}
	return paths
}

// Arguments writes paths as a command line.
func Arguments(paths []config.Path) string {
	words := make([]string, len(paths))
	for i, p := range paths {
		if words[i] = "--config-file " + p.Name; p.Dir {
			words[i] = "--config-dir " + p.Name
		}
	}
	return strings.Join(words, " ")
}

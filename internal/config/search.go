package config

import (
	"os"
	"path/filepath"
	"slices"
)

// NeutronAgent is the name of the program that ovsagentd replaces.
const NeutronAgent = "neutron-openvswitch-agent"

// SearchPath returns the directories in which oslo.config looks for Neutron's files, in its order.
func SearchPath(getenv func(string) string) []string {
	var dirs []string
	if home := getenv("HOME"); home != "" {
		dirs = append(dirs, filepath.Join(home, ".neutron"), home)
	}
	dirs = append(dirs, "/etc/neutron", "/etc")
	for _, variable := range []string{"SNAP_COMMON", "SNAP"} {
		if root := getenv(variable); root != "" {
			dirs = append(dirs, filepath.Join(root, "etc/neutron"))
		}
	}
	return dirs
}

// unnamedPaths returns what Neutron's agent reads before the paths of its command line: its default files unless a
// file is named, and its default directories unless a directory is. Of each name, only the first that is found counts.
func unnamedPaths(searched []string, named []Path) []Path {
	var found []Path
	for _, wanted := range []Path{
		{Name: "neutron.conf"}, {Name: NeutronAgent + ".conf"},
		{Name: "neutron.conf.d", Dir: true}, {Name: NeutronAgent + ".conf.d", Dir: true},
	} {
		if slices.ContainsFunc(named, func(p Path) bool { return p.Dir == wanted.Dir }) {
			continue
		}
		for _, dir := range searched {
			path := Path{Name: filepath.Join(dir, wanted.Name), Dir: wanted.Dir}
			if _, err := os.Stat(path.Name); err == nil {
				found = append(found, path)
				break
			}
		}
	}
	return found
}

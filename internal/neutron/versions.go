package neutron

import (
	"slices"
	"strconv"
	"strings"
)

// An object's version is part of the name of the exchange that it is pushed on, and a server always pushes its own
// version. Asking it for another works only a minute later, and asking for a newer one breaks its pushes to
// everyone. So the transport listens for every version that it knows of, pulls without naming one, adds any other
// that it meets, and reports only what the server itself has used.

// knownVersions returns the minor versions of a type from Zed to the development branch after 2026.1.
func knownVersions(r resource) []int {
	return map[resource][]int{
		resPort: {7, 8, 9, 10, 11}, resNetwork: {1, 2, 3}, resSubnet: {1, 2}, resGroup: {5, 6}, resRule: {2, 3},
		resAddressGroup: {2}, resQoS: {10}, resTrunk: {1}, resSubport: {0}, resLog: {0},
	}[r]
}

func minorOf(version string) (int, bool) {
	digits, ok := strings.CutPrefix(version, "1.")
	minor, err := strconv.ParseUint(digits, 10, 8)
	return int(minor), ok && err == nil
}

func validVersion(version string) bool {
	_, ok := minorOf(version)
	return ok
}

func versionName(minor int) string { return "1." + strconv.Itoa(minor) }

// versions has the minor versions in which servers have answered. They differ during an upgrade.
type versions map[resource][]int

// learn notes the versions of pulled objects and reports whether any is new.
func (vs versions) learn(objects []object) (news bool) {
	note := func(r resource, version string) {
		if minor, ok := minorOf(version); ok && !slices.Contains(vs[r], minor) {
			vs[r], news = append(vs[r], minor), true
		}
	}
	for _, o := range objects {
		note(o.metadata().resource, o.metadata().version)
		if t, ok := o.(*trunk); ok {
			note(resSubport, t.subportVersion)
		}
	}
	return news
}

// topics returns the topics on which objects of a type may be pushed.
func (vs versions) topics(r resource) []string {
	var topics []string
	for _, minor := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(knownVersions(r), vs[r])))) {
		topics = append(topics, "neutron-vo-"+string(r)+"-"+versionName(minor))
	}
	return topics
}

// oldest returns the version of each type that every server seen so far can produce.
func (vs versions) oldest() map[string]string {
	oldest := make(map[string]string, len(vs))
	for r, minors := range vs {
		oldest[string(r)] = versionName(slices.Min(minors))
	}
	return oldest
}

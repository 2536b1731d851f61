package client

import (
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/kv"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// maxFamilyFilters is the most resources of one kind that a consumer names one by one.
const maxFamilyFilters = 256

// familyOf returns the filter that matches a feed and those of all other resources of its kind.
func familyOf(feed string) string {
	switch tokens := strings.Split(feed, "."); {
	case len(tokens) == 3:
		return schema.Key(tokens[1], "*")
	case len(tokens) > 3 && tokens[1] == "claim":
		return schema.ClaimKey(tokens[2], ">")
	case len(tokens) == 4 && tokens[1] == "group":
		return schema.GroupStatusKey("*", "*")
	case len(tokens) == 6 && tokens[1] == "note":
		return schema.NotesTo(schema.Audience(tokens[2]), "*")
	case len(tokens) == 6 && tokens[1] == "use":
		return schema.Key("use", tokens[2], "*", tokens[4], "*")
	}
	return feed
}

// coarsen replaces a family's feeds by the family if there are very many, because the server's cost of making a
// consumer is quadratic in its filters. The host then drops the changes that it does not need.
func coarsen(feeds []string) []string {
	families := map[string][]string{}
	for _, f := range feeds {
		families[familyOf(f)] = append(families[familyOf(f)], f)
	}
	var filters []string
	for family, members := range families {
		if len(members) > maxFamilyFilters {
			members = []string{family}
		}
		filters = append(filters, members...)
	}
	return filters
}

// covers reports whether the consumer delivers the changes of a feed.
func covers(c *kv.Consumer, feed string) bool { return c.Filters[feed] || c.Filters[familyOf(feed)] }

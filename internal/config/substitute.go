package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"

	"github.com/vishvananda/netlink"
)

// maxValueBytes bounds a value after substitution, which can otherwise grow exponentially.
const maxValueBytes = 64 << 10

// substituter replaces $name and ${section.name} with the final values of other options.
type substituter struct {
	reference *regexp.Regexp
	settings  map[string]setting
	done      map[string]expansion
}

type expansion struct {
	text string
	err  error
}

func newSubstituter(settings map[string]setting) *substituter {
	const name = `[_a-zA-Z][._a-zA-Z0-9]*`
	return &substituter{
		reference: regexp.MustCompile(`\$(?:\$|` + name + `|\{` + name + `\})`),
		settings:  settings,
		done:      map[string]expansion{},
	}
}

// expand returns the text of the option with this key.
func (x *substituter) expand(key string) (string, error) {
	switch s := x.settings[key]; {
	case s.Default && key == keyMyIP:
		return routeSource("192.0.2.0", "127.0.0.1"), nil
	case s.Default && key == keyMyIPv6:
		return routeSource("2001:db8::1", "::1"), nil
	case s.List:
		return strings.Join(s.Items, ","), nil
	case !s.Substitute:
		return s.Text, nil
	}
	if _, seen := x.done[key]; !seen {
		// Only a cycle can see this first entry.
		x.done[key] = expansion{err: fmt.Errorf("$ references lead from %s back to itself; give it a plain value", shortKey(key))}
		text, err := x.replace(key)
		x.done[key] = expansion{text, err}
	}
	return x.done[key].text, x.done[key].err
}

func (x *substituter) replace(key string) (string, error) {
	var out strings.Builder
	for rest := strings.ReplaceAll(x.settings[key].Text, `\$`, "$$"); out.Len() <= maxValueBytes; {
		at := x.reference.FindStringIndex(rest)
		if at == nil {
			return out.String() + rest, nil
		}
		value, err := x.resolve(key, strings.Trim(rest[at[0]+1:at[1]], "{}"))
		if err != nil {
			return "", err
		}
		out.WriteString(rest[:at[0]] + value)
		rest = rest[at[1]:]
	}
	return "", fmt.Errorf("grows beyond the limit of %d KiB by substitution; use fewer $ references", maxValueBytes>>10)
}

// resolve returns what $name stands for in the option from.
func (x *substituter) resolve(from, name string) (string, error) {
	if name == "$" {
		return name, nil
	}
	section, _, _ := strings.Cut(from, ".")
	candidates := []string{section + "." + name, sectionDefault + "." + name}
	advice := "write $$ for a dollar sign"
	if group, rest, qualified := strings.Cut(name, "."); qualified {
		candidates = []string{foldSection(group) + "." + rest}
		if want := registeredName(foldSection(group)); group != want {
			candidates, advice = nil, fmt.Sprintf("write ${name}.text for text after a name, or the section as %.40s", want)
		}
	}
	for _, key := range candidates {
		if _, ok := x.settings[key]; ok {
			return x.expand(key)
		}
	}
	if from == keyTransportURL || from == keyMetadataSecret {
		// The name is probably the end of a password.
		return "", errors.New("has a $ that is not followed by the name of an option; write $$ for a dollar sign")
	}
	return "", fmt.Errorf("$%.40s is not an option of this section or of DEFAULT; %s", name, advice)
}

// registeredName is a section's name in the letter case that Neutron registers, which a reference must use.
func registeredName(section string) string {
	switch section {
	case "ovs", "agent", "securitygroup", "dhcp", "fdb", "local_ip", "metadata", "dns_forwarder":
		return strings.ToUpper(section)
	}
	return section
}

// routeSource asks the kernel which source address it would use towards a documentation address, that is, on the
// default route. Nothing is sent.
func routeSource(towards, fallback string) string {
	source := ""
	if routes, err := netlink.RouteGet(net.ParseIP(towards)); err == nil && len(routes) > 0 && routes[0].Src != nil {
		source = routes[0].Src.String()
	}
	return cmp.Or(source, fallback)
}

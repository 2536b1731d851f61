package cloudtest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/lab"
	"github.com/ovsagentd/ovsagentd/internal/lab/labtest"
)

// DumpFlows returns the flows of the named bridges, or of all that are the agent's, as sorted lines that start with
// the bridge. They have no cookies or statistics, ports go by name, and the underlay is 198.18.0.0/24 and
// 2001:db8::/64 in every lab.
func (h *Host) DumpFlows(bridges ...string) []string {
	t := h.cloud.t
	t.Helper()
	if len(bridges) == 0 {
		all := strings.Fields(labtest.Get(h.Vsctl("list-br"))(t))
		bridges = slices.DeleteFunc(all, func(name string) bool { return name == lab.UnderlayBridge })
	}
	n := h.IPv4.As4()[2]
	underlay := strings.NewReplacer(
		fmt.Sprintf("198.18.%d.", n), "198.18.0.",
		fmt.Sprintf("0xc612%02x", n), "0xc61200",
		fmt.Sprintf("2001:db8:%x::", n), "2001:db8::")
	cookie := regexp.MustCompile(`^cookie=0x[0-9a-f]+,? *`)
	var lines []string
	for _, bridge := range bridges {
		for _, flow := range labtest.Get(h.Flows(bridge))(t) {
			lines = append(lines, bridge+" "+underlay.Replace(cookie.ReplaceAllString(flow, "")))
		}
	}
	slices.Sort(lines)
	return lines
}

// Wiring returns the host's flows and meters, without the learned flows and the numbers of tunnel ports.
func (h *Host) Wiring() []string {
	t := h.cloud.t
	t.Helper()
	learned, outPort := regexp.MustCompile(`_timeout=.* actions=`), regexp.MustCompile(`set_field:\w+->reg2`)
	lines := slices.DeleteFunc(h.DumpFlows(), learned.MatchString)
	for i, line := range lines {
		if strings.HasPrefix(line, "br-tun ") {
			lines[i] = outPort.ReplaceAllString(line, "set_field:PORT->reg2")
		}
	}
	for _, meter := range strings.Split(labtest.Get(h.Ofctl("dump-meters", "br-int"))(t), "meter=")[1:] {
		lines = append(lines, "meter="+strings.Join(strings.Fields(meter), " "))
	}
	slices.Sort(lines)
	return lines
}

// WatchOpenFlow returns a function that lists the changes that the switch has been asked for over OpenFlow from now
// on, even those that changed nothing. It relies on the switch's log, and not on the agent's word.
func (h *Host) WatchOpenFlow() func() []string {
	t := h.cloud.t
	t.Helper()
	labtest.Get(h.Appctl("vlog/disable-rate-limit", "vconn"))(t)
	labtest.Get(h.Appctl("vlog/set", "vconn:console:dbg"))(t)
	logged := len(h.Vswitchd().Log())
	write := regexp.MustCompile(`received: \w*(FLOW_MOD|METER_MOD|GROUP_MOD|PORT_MOD|BUNDLE|CT_FLUSH).*`)
	// Snooping sends a frame in a bundle of its own, which changes no flow that the agent writes.
	isFrame := func(message string) bool {
		return strings.Contains(message, "BUNDLE") && strings.Contains(message, "(xid=0x0)")
	}
	return func() []string {
		return slices.DeleteFunc(write.FindAllString(h.Vswitchd().Log()[logged:], -1), isFrame)
	}
}

// Package hybrid deals with what Neutron's iptables_hybrid firewall keeps in the kernel.
//
// Under that driver a VM is plugged through a Linux bridge of its own, where iptables filters it:
//
//	tapID --- qbrID --- qvbID === qvoID --- br-int
//
// Once OpenFlow filters the qvo devices, the rules in the filter table give way to one that lets those bridges forward.
// The rules in the raw table stay. They judge nothing, and only give each port a conntrack zone, in which the kernel
// goes on tracking its connections. So Neutron's agent finds them all after a rollback.
//
// Everything is in that agent's own chains, which it rewrites in one step when it starts.
package hybrid

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// DevicePrefix starts the name of a hybrid port's device on br-int.
const DevicePrefix = "qvo"

const (
	// chainPrefix is the name of Neutron's agent, cut as it cuts it.
	chainPrefix  = "neutron-openvswi-"
	forwardChain = chainPrefix + "FORWARD"
	inputChain   = chainPrefix + "INPUT"
	zoneChain    = chainPrefix + "PREROUTING"

	// acceptRule is needed where the policy of FORWARD is to drop, as Docker makes it.
	acceptRule = forwardChain + " -i qbr+ -o qbr+ -j ACCEPT"
	// firstZone is above the local VLANs, which are the zones of OpenFlow.
	firstZone = 4097
	// hintPrefix starts the name of a device that does not exist: see hints.
	hintPrefix = "zed"
)

// Plugs has the port id of each hybrid port's device.
type Plugs map[string]string

// rules is what one address family's iptables has of Neutron's agent.
type rules struct {
	// inner has the chains of the filter table that only others of the agent's lead to.
	inner []string
	// filtering says that the filter table has rules of the driver's, and accepting that it has acceptRule.
	filtering, accepting bool
	// chains has the agent's chains, and hooked those that a built-in chain jumps to.
	chains, hooked map[string]bool
	// zoneRules has each qvo device's rules in the raw table, and zones the zone that they give it.
	zoneRules map[string][]string
	zones     map[string]uint16
	hints     []string
}

// parse reads the output of iptables-save.
func parse(saved string) rules {
	r := rules{chains: map[string]bool{}, hooked: map[string]bool{}, zoneRules: map[string][]string{}, zones: map[string]uint16{}}
	givesZone := regexp.MustCompile(`(?:--physdev-in|-i) (?:qvb|tap)(\S+) .*-j CT (?:--zone (\d+))?`)
	table := ""
	for line := range strings.Lines(saved) {
		line = strings.TrimSpace(line)
		if name, ok := strings.CutPrefix(line, "*"); ok {
			table = name
		}
		rule, _ := strings.CutPrefix(line, "-A ")
		chain, _, _ := strings.Cut(rule, " ")
		switch {
		case table != "filter" && table != "raw":
		case strings.HasPrefix(line, ":"+chainPrefix):
			r.declare(table, chain[1:])
		case rule == chain+" -j "+chainPrefix+chain:
			r.hooked[chainPrefix+chain] = true
		case rule == acceptRule:
			r.accepting = true
		case chain == forwardChain, chain == inputChain:
			r.filtering = true
		case chain == zoneChain && strings.Contains(rule, "--physdev-in "+hintPrefix):
			r.hints = append(r.hints, rule)
		case chain == zoneChain:
			if m := givesZone.FindStringSubmatch(rule); m != nil {
				device := DevicePrefix + m[1]
				r.zoneRules[device] = append(r.zoneRules[device], rule)
				if zone, err := strconv.ParseUint(m[2], 10, 16); err == nil {
					r.zones[device] = uint16(zone)
				}
			}
		}
	}
	return r
}

func (r *rules) declare(table, chain string) {
	r.chains[chain] = true
	if table == "filter" && !slices.Contains([]string{"FORWARD", "INPUT", "OUTPUT", "local"}, chain[len(chainPrefix):]) {
		r.inner = append(r.inner, chain)
	}
}

// filterEdit returns the input of iptables-restore that puts acceptRule in place of the driver's rules. With
// always, it adds that rule even where the driver has left none.
func (r rules) filterEdit(always bool) string {
	if !r.filtering && (r.accepting || !always) {
		return ""
	}
	// Declaring a chain makes or empties it.
	lines := []string{"*filter", declaration(forwardChain)}
	if r.chains[inputChain] {
		lines = append(lines, declaration(inputChain))
	}
	for _, chain := range r.inner {
		lines = append(lines, declaration(chain))
	}
	for _, chain := range r.inner {
		lines = append(lines, "-X "+chain)
	}
	if !r.hooked[forwardChain] {
		lines = append(lines, "-I FORWARD -j "+forwardChain)
	}
	return strings.Join(append(lines, "-A "+acceptRule, "COMMIT\n"), "\n")
}

func zoneRule(device string, zone uint16) string {
	return fmt.Sprintf("%s -m physdev --physdev-in %s -j CT --zone %d", zoneChain, device, zone)
}

// hints returns rules that match no packet, and from which Zed's agent learns the ports' zones. It files a zone under
// the device's name less three characters, but looks it up by characters 4 to 14 of the port's id. Finding none, it
// would move each port to a new zone, and so forget its connections.
func hints(plugs Plugs, zones map[string]uint16) (all []string) {
	for _, device := range slices.Sorted(maps.Keys(plugs)) {
		if id := plugs[device]; zones[device] != 0 && len(id) >= 14 && IsDevice(DevicePrefix+id) {
			all = append(all, zoneRule(hintPrefix+id[3:14], zones[device]))
		}
	}
	return all
}

// rawEdit returns the input of iptables-restore that removes the zones of all but plugs, adds those of fresh, and
// leaves just these hints.
func (r rules) rawEdit(plugs Plugs, fresh map[string]uint16, hints []string) string {
	var lines []string
	for _, device := range slices.Sorted(maps.Keys(r.zoneRules)) {
		if _, plugged := plugs[device]; !plugged {
			for _, rule := range r.zoneRules[device] {
				lines = append(lines, "-D "+rule)
			}
		}
	}
	for _, device := range slices.Sorted(maps.Keys(fresh)) {
		for _, end := range []string{"qvb", "tap"} {
			lines = append(lines, "-A "+zoneRule(end+device[len(DevicePrefix):], fresh[device]))
		}
	}
	for _, rule := range r.hints {
		if !slices.Contains(hints, rule) {
			lines = append(lines, "-D "+rule)
		}
	}
	for _, rule := range hints {
		if !slices.Contains(r.hints, rule) {
			lines = append(lines, "-A "+rule)
		}
	}
	if len(lines) == 0 {
		return ""
	}
	head := []string{"*raw"}
	if !r.chains[zoneChain] {
		head = append(head, declaration(zoneChain))
	}
	if !r.hooked[zoneChain] {
		head = append(head, "-I PREROUTING -j "+zoneChain)
	}
	return strings.Join(slices.Concat(head, lines, []string{"COMMIT\n"}), "\n")
}

func declaration(chain string) string { return ":" + chain + " - [0:0]" }

// freshZones gives each of plugs that has no rule in the raw table a zone: the one that it has in known, or else the
// lowest that is free there.
func (r rules) freshZones(plugs Plugs, known map[string]uint16) map[string]uint16 {
	taken := map[uint16]bool{}
	for _, zone := range known {
		taken[zone] = true
	}
	fresh, next := map[string]uint16{}, uint16(firstZone)
	for _, device := range slices.Sorted(maps.Keys(plugs)) {
		if len(r.zoneRules[device]) > 0 {
			continue
		}
		if zone, ok := known[device]; ok {
			fresh[device] = zone
			continue
		}
		for taken[next] && next < math.MaxUint16 {
			next++
		}
		fresh[device], taken[next] = next, true
	}
	return fresh
}

// IsDevice reports whether name is that of a hybrid port's device. Such a name is safe to put in a rule.
func IsDevice(name string) bool {
	id, ok := strings.CutPrefix(name, DevicePrefix)
	return ok && id != "" && strings.Trim(id, "0123456789abcdefghijklmnopqrstuvwxyz-") == ""
}

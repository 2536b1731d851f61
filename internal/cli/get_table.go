package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/resource"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

// cloudTable is the table of one kind.
type cloudTable struct {
	header string
	rows   [][]any
}

func tabulate[T any](header string, items []T, row func(T) []any) cloudTable {
	t := cloudTable{header: header}
	for _, item := range items {
		t.rows = append(t.rows, row(item))
	}
	return t
}

// fill writes a table for each kind that q selects and that has entries.
func (v cloudView) fill(t *table, q cloudQuery) {
	empty := true
	for _, section := range v.tables(q) {
		if len(section.rows) == 0 {
			continue
		}
		if !empty {
			t.linef("")
		}
		empty = false
		var header []any
		for name := range strings.SplitSeq(section.header, ",") {
			header = append(header, name)
		}
		t.row(header...)
		for _, row := range section.rows {
			t.row(row...)
		}
	}
	switch {
	case !empty:
	case q.kind == kindAgent:
		t.linef("No agent has reported. Start one with 'ovsagentd run'.")
	case q.kind == "":
		t.linef("No resources. Create them with 'ovsagentd apply -f FILE'.")
	default:
		t.linef("No %s. Create resources with 'ovsagentd apply -f FILE'.", strings.ReplaceAll(q.kind.Plural(), "_", " "))
	}
}

func (v cloudView) tables(q cloudQuery) []cloudTable {
	if q.kind == kindPortState {
		return []cloudTable{tabulate("PORT,HOST,STATE,PLUGGED,REVISION,SINCE,REASON", v.PortStates, portStateCells)}
	}
	states := map[string]natskv.PortState{}
	for _, s := range v.PortStates {
		states[s.ID] = s
	}
	groups := tabulate("SECURITY GROUP,STATEFUL,RULES", v.SecurityGroups, func(g natskv.SecurityGroup) []any {
		return []any{g.ID, yesNoCell(resource.IsOn(g.Stateful)), len(g.Rules)}
	})
	tables := []cloudTable{
		tabulate("NETWORK,TYPE,SEGMENT,PHYSICAL NETWORK,MTU,SUBNETS,QOS POLICY", v.Networks, networkCells),
		tabulate("ADDRESS GROUP,ADDRESSES", v.AddressGroups, func(g natskv.AddressGroup) []any {
			return []any{g.ID, listCell(g.Addresses)}
		}),
		groups,
		tabulate("QOS POLICY,EGRESS,INGRESS,MIN EGRESS,DSCP", v.QoSPolicies, qosPolicyCells),
		tabulate("HOST,TUNNEL IP,NETWORKS", v.Hosts, func(h natskv.Host) []any {
			return []any{h.ID, h.TunnelIP, listCell(h.Networks)}
		}),
		tabulate("PORT,NETWORK,HOST,MAC,IPS,SECURITY GROUPS,STATE,REASON", v.Ports, func(p natskv.Port) []any {
			return portCells(p, states[p.ID])
		}),
		tabulate("TRUNK,PORT,SUBPORTS", v.Trunks, trunkCells),
		tabulate("AGENT,ALIVE,TUNNEL IP,SWITCH,SYNCED,PORTS UP,VERSION,LAST SEEN,PROBLEM", v.Agents, agentCells),
	}
	if len(q.ids) > 0 {
		for _, g := range v.SecurityGroups {
			tables = append(tables, tabulate("GROUP,DIRECTION,ETHERTYPE,PROTOCOL,PORTS,REMOTE", g.Rules,
				func(r natskv.Rule) []any { return append([]any{g.ID}, ruleCells(r)...) }))
		}
	}
	return tables
}

func networkCells(n natskv.Network) []any {
	var cidrs []natskv.Prefix
	for _, s := range n.Subnets {
		cidrs = append(cidrs, s.CIDR)
	}
	return []any{n.ID, n.Type, amountCell(n.SegmentationID, ""), n.PhysicalNetwork, amountCell(n.MTU, ""), listCell(cidrs), n.QoSPolicy}
}

func ruleCells(r natskv.Rule) []any {
	ports, remote := cmp.Or(optionalCell(r.PortRangeMin), "any"), "any"
	icmp := strings.Contains(string(r.Protocol), "icmp") || r.Protocol == "1" || r.Protocol == "58"
	switch last := optionalCell(r.PortRangeMax); {
	case r.PortRangeMin == nil:
	case icmp:
		ports = "type " + ports + " code " + cmp.Or(last, "any")
	case last != "" && last != ports:
		ports += "-" + last
	}
	switch {
	case r.RemoteIPPrefix.IsValid():
		remote = r.RemoteIPPrefix.String()
	case r.RemoteGroup != "":
		remote = "group " + r.RemoteGroup
	case r.RemoteAddressGroup != "":
		remote = "address group " + r.RemoteAddressGroup
	}
	return []any{r.Direction, r.Ethertype, cmp.Or(r.Protocol, "any"), ports, remote}
}

func qosPolicyCells(q natskv.QoSPolicy) []any {
	rates := func(kbps, pps int64) string {
		return strings.TrimSpace(amountCell(kbps, " kbps") + " " + amountCell(pps, " pps"))
	}
	return []any{
		q.ID, rates(q.EgressKbps, q.EgressPPS), rates(q.IngressKbps, q.IngressPPS),
		amountCell(q.MinEgressKbps, " kbps"), optionalCell(q.DSCP),
	}
}

func portCells(p natskv.Port, s natskv.PortState) []any {
	groups := listCell(p.SecurityGroups)
	if !resource.IsOn(p.PortSecurity) {
		groups = "(security off)"
	}
	return []any{p.ID, p.Network, cmp.Or(s.Host, p.Host), p.MAC, listCell(p.IPs), groups, stateCell(s), s.Reason}
}

func portStateCells(s natskv.PortState) []any {
	return []any{s.ID, s.Host, stateCell(s), yesNoCell(s.Plugged), s.Revision, timeCell(s.Since), s.Reason}
}

func trunkCells(t natskv.Trunk) []any {
	var subports []string
	for _, s := range t.Subports {
		subports = append(subports, fmt.Sprintf("%s:%d", s.Port, s.VLAN))
	}
	return []any{t.ID, t.Port, listCell(subports)}
}

func agentCells(a natskv.Agent) []any {
	tunnelIP, link := "", "down"
	if a.TunnelIP.IsValid() {
		tunnelIP = a.TunnelIP.String()
	}
	if a.SwitchUp {
		link = "up"
	}
	return []any{a.Host, yesNoCell(a.Alive), tunnelIP, link, yesNoCell(a.Synced), a.PortsUp, a.Version, timeCell(a.LastSeen), a.Problem}
}

// stateCell tells a port that is up as it is stored now from one that is up as it was.
func stateCell(s natskv.PortState) string {
	if s.State == transport.Up && !s.Current {
		return "up (stale)"
	}
	return string(s.State)
}

// listCell shows the start of a list. YAML and JSON have all of it.
func listCell[T any](list []T) string {
	const shown = 4
	var texts []string
	for _, item := range list[:min(len(list), shown)] {
		texts = append(texts, fmt.Sprint(item))
	}
	if len(list) > shown {
		texts = append(texts, fmt.Sprintf("+%d more", len(list)-shown))
	}
	return strings.Join(texts, ",")
}

func amountCell(n int64, unit string) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatInt(n, 10) + unit
}

func optionalCell(n *int64) string {
	if n == nil {
		return ""
	}
	return strconv.FormatInt(*n, 10)
}

func yesNoCell(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

func timeCell(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

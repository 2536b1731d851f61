package cli

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/api"
	"github.com/ovsagentd/ovsagentd/internal/cell"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv"
)

func tabulate[T any](items []T, row func(T) []string, columns ...string) natskv.Table {
	t := natskv.Table{Columns: columns}
	for _, item := range items {
		t.Rows = append(t.Rows, row(item))
	}
	return t
}

// fillTables writes a table for each kind that has entries, and reports whether there is none.
func fillTables(t *table, req api.GetRequest, v api.View) (empty bool) {
	empty = true
	for _, section := range tablesOf(req, v) {
		if len(section.Rows) == 0 {
			continue
		}
		if !empty {
			t.linef("")
		}
		empty = false
		for _, row := range append([][]string{section.Columns}, section.Rows...) {
			cells := make([]any, len(row))
			for i, text := range row {
				cells[i] = text
			}
			t.row(cells...)
		}
	}
	return empty
}

func isFiltered(req api.GetRequest) bool {
	return req.Selector != "" || req.On != "" || req.Network != ""
}

// fillView is fillTables with advice in place of nothing.
func fillView(t *table, req api.GetRequest, v api.View) {
	switch kind := natskv.Kind(req.Kind); {
	case !fillTables(t, req, v):
	case isFiltered(req) || len(req.IDs) > 0:
		t.linef("Nothing matches.")
	case kind == api.KindAgent:
		t.linef("No agent has reported. Start one with 'ovsagentd run'.")
	case kind == api.KindTunnel:
		t.linef("No tunnels. Hosts probe each other once they share a vxlan, gre or geneve network.")
	case kind == "":
		t.linef("No resources. Create them with 'ovsagentd apply -f FILE'.")
	default:
		t.linef("No %s. Create resources with 'ovsagentd apply -f FILE'.", strings.ReplaceAll(kind.Plural(), "_", " "))
	}
}

func tablesOf(req api.GetRequest, v api.View) []natskv.Table {
	if natskv.Kind(req.Kind) == api.KindPortState {
		return []natskv.Table{tabulate(v.PortStates, portStateCells, "PORT", "HOST", "STATE", "PLUGGED", "REVISION", "SINCE", "REASON")}
	}
	if natskv.Kind(req.Kind) == api.KindTunnel {
		return []natskv.Table{tunnelTable(v.Tunnels)}
	}
	tables := v.Tables()
	for i, t := range tables {
		if t.Kind == natskv.KindPort {
			tables[i] = withStates(v, t)
		}
	}
	tables = append(tables,
		tabulate(v.Agents, agentCells, "AGENT", "ALIVE", "TUNNEL IP", "SWITCH", "SYNCED", "PORTS UP", "VERSION", "LAST SEEN", "PROBLEM"))
	if len(req.IDs) > 0 {
		tables = append(tables, v.DetailTables()...)
	}
	return tables
}

// withStates adds to the table of ports what their hosts report. A subport's host is that of its parent.
func withStates(v api.View, ports natskv.Table) natskv.Table {
	states := map[string]natskv.PortState{}
	for _, s := range v.PortStates {
		states[s.ID] = s
	}
	host := slices.Index(ports.Columns, "HOST")
	ports.Columns = append(ports.Columns, "STATE", "REASON")
	for i, row := range ports.Rows {
		s := states[v.Ports[i].ID]
		row[host] = cmp.Or(hostCell(s), row[host])
		ports.Rows[i] = append(row, stateCell(s), s.Reason)
	}
	return ports
}

func portStateCells(s natskv.PortState) []string {
	return []string{s.ID, hostCell(s), stateCell(s), cell.YesNo(s.Plugged), strconv.FormatUint(s.Revision, 10), timeCell(s.Since), s.Reason}
}

func agentCells(a natskv.Agent) []string {
	tunnelIP, link := "", "down"
	if a.TunnelIP.IsValid() {
		tunnelIP = a.TunnelIP.String()
	}
	if a.SwitchUp {
		link = "up"
	}
	return []string{
		a.Host, cell.YesNo(a.Alive), tunnelIP, link, cell.YesNo(a.Synced), strconv.Itoa(a.PortsUp),
		a.Version, timeCell(a.LastSeen), a.Problem,
	}
}

func hostCell(s natskv.PortState) string {
	if s.Migration != nil {
		return s.Host + "->" + s.Migration.To
	}
	return s.Host
}

// stateCell tells a port that is up as it is stored now from one that is up as it was.
func stateCell(s natskv.PortState) string {
	if s.State == transport.Up && !s.Current {
		return "up (stale)"
	}
	return string(s.State)
}

func timeCell(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

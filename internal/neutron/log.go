package neutron

import (
	"cmp"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

type logWire struct {
	identity
	Project string `json:"project_id"`
	Type    string `json:"resource_type"`
	Group   string `json:"resource_id"`
	Port    string `json:"target_id"`
	Event   string `json:"event"`
	Enabled bool   `json:"enabled"`
}

// logRequest is a Log object: it asks for the verdicts of one group, one port, both, or with neither of a whole project.
type logRequest struct {
	meta
	project, group, port string
	// verdicts is empty if the object is disabled, or is about something else than security groups.
	verdicts transport.Log
}

func newLogRequest(w *versioned[logWire]) (*logRequest, error) {
	d := w.Data
	m, err := newMeta(resLog, w.Name, w.Version, d.identity)
	if err != nil {
		return nil, err
	}
	l := &logRequest{meta: m, project: d.Project, group: d.Group, port: d.Port}
	if d.Enabled && d.Type == "security_group" {
		l.verdicts = map[string]transport.Log{"ACCEPT": transport.LogAllowed, "DROP": transport.LogDenied, "ALL": transport.LogAll}[d.Event]
	}
	return l, nil
}

// queries is the same for all, since an administrator's Log may name the groups and ports of any project.
func (*logRequest) queries(string) []query { return []query{{kind: logsOfCloud}} }

// groupsOf returns those of a port's groups that l is about. For a port in no group, that may be the empty id.
func (l *logRequest) groupsOf(p *port) []string {
	switch {
	case l.verdicts == "", l.port != "" && l.port != p.id, l.group != "" && !slices.Contains(p.groups, l.group):
		return nil
	case l.group != "":
		return []string{l.group}
	case l.port == "" && (l.project == "" || l.project != p.project):
		return nil
	case len(p.groups) == 0:
		return []string{""}
	}
	return p.groups
}

// logsOf returns what a port is to log. It does not wait for the Log objects, so that they cannot hold up a port.
func (m *model) logsOf(v *view, p *port) (logs []transport.GroupLog) {
	for _, o := range m.read(v, query{kind: logsOfCloud}).objects {
		if l, ok := o.(*logRequest); ok {
			for _, group := range l.groupsOf(p) {
				logs = append(logs, transport.GroupLog{Group: group, Log: l.verdicts})
			}
		}
	}
	slices.SortFunc(logs, func(a, b transport.GroupLog) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Log, b.Log))
	})
	return slices.Compact(logs)
}

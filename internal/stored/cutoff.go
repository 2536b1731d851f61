package stored

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/flows"
)

// CutOff returns the change that closes ofports on a bridge whose flows otherwise stay as they are. Those may be of any
// release, or of Neutron's agent.
func CutOff(installed []flows.Installed, ofports []flows.OFPort) flows.Change {
	const aboveAll = 1<<16 - 1
	closing := func(p uint64) bool { return slices.Contains(ofports, flows.OFPort(p)) }
	var (
		change    flows.Change
		remaining flows.Set[int]
	)
	for n, i := range installed {
		names := func(f flows.Flow) bool {
			return closing(f.Value(flows.InPort)) || i.Own() && slices.ContainsFunc(f.Loads(pipeline.RegOut), closing) ||
				slices.ContainsFunc(f.Outputs(), func(p flows.OFPort) bool { return closing(uint64(p)) })
		}
		if names(i.Flow) {
			change.Delete = append(change.Delete, i.Flow)
			remaining.Replace(n, slices.DeleteFunc(i.Spares(), names))
		}
	}
	change.Add = remaining.Changes().Add
	for _, p := range ofports {
		change.Add = append(change.Add, flows.New(0, aboveAll, flows.Eq(flows.InPort, uint64(p))))
	}
	return change
}

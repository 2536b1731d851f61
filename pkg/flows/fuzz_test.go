package flows

import (
	"strings"
	"testing"
)

// FuzzDumpedFlow reads what a switch might send as a flow's match and instructions.
func FuzzDumpedFlow(f *testing.F) {
	seed := New(1, 2, Eq(XReg2, 5), Masked(Reg1, 1, 3), Eq(EthType, 0x800)).
		Do(Limit(1), Clone(Resubmit(3), Commit(Reg0, 1)), Learn(Learning{Max: 1, Match: []Copy{{EthSrc, EthDst}}}), Goto(4))
	f.Add(seed.match, seed.program)
	f.Add(seed.match[:5], seed.program[:21])
	f.Fuzz(func(t *testing.T, match, program string) {
		flow := Flow{key: key{match: match}, program: program}
		flow.Value(XReg2)
		if text := flow.String(); !strings.Contains(text, " actions=") {
			t.Errorf("got %q", text)
		}
	})
}

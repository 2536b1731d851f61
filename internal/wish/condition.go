package wish

import (
	"fmt"
	"strings"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// Condition is a state with its reason.
type Condition struct {
	State  transport.State
	Reason string
	// Unreadable says that nothing will change until somebody mends a record.
	Unreadable bool
}

const waitingFor = "waiting for "

// Up is the condition of what works.
func Up() Condition { return Condition{State: transport.Up} }

// UpWithout is the condition of what works although something was left out, which note names.
func UpWithout(note string) Condition { return Condition{State: transport.Up, Reason: note} }

// Down is the condition of what is closed on purpose.
func Down(reason string) Condition { return Condition{State: transport.Down, Reason: reason} }

// Waiting is the condition of what lacks something that may yet come.
func Waiting(what string) Condition {
	return Condition{State: transport.Waiting, Reason: waitingFor + what}
}

// Writing is the condition of what waits for a Lane.
func Writing(what string) Condition { return Waiting("the switch to take the flows of " + what) }

// Failed is the condition of what cannot be wired.
func Failed(format string, args ...any) Condition {
	return Condition{State: transport.Failed, Reason: fmt.Sprintf(format, args...)}
}

// Unreadable is the condition of what needs a record that cannot be understood.
func Unreadable(problem string) Condition {
	return Condition{State: transport.Failed, Reason: problem, Unreadable: true}
}

// IsUp reports whether c is Up.
func (c Condition) IsUp() bool { return c.State == transport.Up }

// IsWaiting reports whether c is Waiting.
func (c Condition) IsWaiting() bool { return c.State == transport.Waiting }

// Lacks returns the reason, or for Waiting just what is waited for.
func (c Condition) Lacks() string { return strings.TrimPrefix(c.Reason, waitingFor) }

// Worst returns the first condition that closes a port for good, or else the first that is waiting. If all are Up,
// so is the result, with all their notes.
func Worst(conditions ...Condition) Condition {
	result := Up()
	for _, c := range conditions {
		switch {
		case !c.IsUp() && !c.IsWaiting():
			return c
		case !result.IsUp():
		case c.IsWaiting() || result.Reason == "":
			result = c
		case c.Reason != "":
			result.Reason += "; " + c.Reason
		}
	}
	return result
}

// ProblemOf returns what v's owner has to say for its own problem, and for those of all that it has read so far.
func ProblemOf(v *View) Condition {
	p := v.Problem()
	if p.Fatal {
		return Failed("%s", p.Reason)
	}
	return UpWithout(p.Reason)
}

package transport

// Log says which of the firewall's verdicts are recorded. With the zero value none is.
type Log string

// The choices.
const (
	LogDenied  Log = "denied"
	LogAllowed Log = "allowed"
	LogAll     Log = "all"
)

// GroupLog asks for the records that a Group's Log would give, for one port alone.
type GroupLog struct {
	// Group is empty for a port that is in no group.
	Group string
	Log   Log
}

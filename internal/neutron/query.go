package neutron

import "time"

// queryKind is a question that the server can answer for many ids in one call.
type queryKind uint8

const (
	// serverAlive holds no objects. Every other query waits for it after a gap.
	serverAlive queryKind = iota
	portByID
	networkByID
	groupByID
	policyByID
	addressGroupByID
	subnetsOfNetwork
	trunkOfPort
	tunnelsOfCloud
	routerMACsOfCloud
	routersOfNetwork
	haPortsOfRouter
	portsOfGroup
	portsOfNetwork
	portsOfHost
	queryKinds
)

func (k queryKind) String() string {
	return [queryKinds]string{
		serverAlive: "the server's health", portByID: "ports", networkByID: "networks", groupByID: "security groups",
		policyByID: "QoS policies", addressGroupByID: "address groups", subnetsOfNetwork: "subnets of networks",
		trunkOfPort: "trunks of ports", tunnelsOfCloud: "tunnel endpoints", routerMACsOfCloud: "DVR MAC addresses",
		routersOfNetwork: "distributed routers of networks", haPortsOfRouter: "hosts of routers",
		portsOfGroup: "members of security groups", portsOfNetwork: "ports of networks", portsOfHost: "this host's ports",
	}[k]
}

// batchSize is the most ids in one call. It is small where each id may stand for thousands of ports.
func (k queryKind) batchSize() int {
	if k == portsOfGroup || k == portsOfNetwork {
		return 8
	}
	return 100
}

// query names a set of objects that is pulled, and then kept current by pushes.
type query struct {
	kind queryKind
	id   string
}

// logicalTime orders the events of one model. Pulls and pushes race, and revisions alone cannot order absences.
type logicalTime uint64

// answer is the state of a query that something reads.
type answer struct {
	query
	objects map[ref]object
	readers map[*view]struct{}
	// pinned keeps it without readers.
	pinned   bool
	openedAt logicalTime

	// known says that objects was complete once, and asOf is when the last pull that made it so began.
	known    bool
	pulledAt logicalTime
	// stale says that it was known before a gap and has not been pulled since.
	stale bool

	inFlight bool
	retry    retryState
	// batchLimit caps the batch that it joins after a failure, so that halving finds the id at fault.
	batchLimit int
	timeouts   int
}

// retryState paces the retries of one piece of work.
type retryState struct {
	failures  int
	notBefore time.Time
}

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// fail sets the next attempt. jitter is in [0, 1), and keeps the hosts of a cloud from retrying in step.
func (b *retryState) fail(now time.Time, jitter float64) {
	delay := min(firstRetry<<min(b.failures, 10), lastRetry)
	b.failures++
	b.notBefore = now.Add(delay/2 + time.Duration(jitter*float64(delay/2)))
}

// timer collects the earliest time at which waiting work becomes ready.
type timer struct{ now, wakeAt time.Time }

// ready reports whether b may be tried now, and otherwise notes when.
func (a *timer) ready(b retryState) bool {
	if !b.notBefore.After(a.now) {
		return true
	}
	if a.wakeAt.IsZero() || b.notBefore.Before(a.wakeAt) {
		a.wakeAt = b.notBefore
	}
	return false
}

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
	replicasOfRouter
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
		routersOfNetwork: "distributed routers of networks", replicasOfRouter: "hosts of routers",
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

// tick orders the events of one model. Pulls and pushes race, and revisions alone cannot order absences.
type tick uint64

// answer is the state of a query that something reads.
type answer struct {
	query
	objects map[ref]object
	readers map[*view]struct{}
	// pinned keeps it without readers.
	pinned   bool
	openedAt tick

	// known says that objects was complete once, and asOf is when the last pull that made it so began.
	known bool
	asOf  tick
	// stale says that it was known before a gap and has not been pulled since.
	stale bool

	pulling bool
	retry   backoff
	// limit caps the batch that it joins after a failure, so that halving finds the id at fault.
	limit    int
	timeouts int
}

// backoff paces the retries of one piece of work.
type backoff struct {
	failures  int
	notBefore time.Time
}

const (
	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// fail sets the next attempt. jitter is in [0, 1), and keeps the hosts of a cloud from retrying in step.
func (b *backoff) fail(now time.Time, jitter float64) {
	delay := min(firstRetry<<min(b.failures, 10), lastRetry)
	b.failures++
	b.notBefore = now.Add(delay/2 + time.Duration(jitter*float64(delay/2)))
}

// alarm collects the earliest time at which waiting work becomes ready.
type alarm struct{ now, at time.Time }

// ready reports whether b may be tried now, and otherwise notes when.
func (a *alarm) ready(b backoff) bool {
	if !b.notBefore.After(a.now) {
		return true
	}
	if a.at.IsZero() || b.notBefore.Before(a.at) {
		a.at = b.notBefore
	}
	return false
}

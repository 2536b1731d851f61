package neutron

// queryKind is a question that the server can answer for many ids in one call.
type queryKind uint8

const (
	// serverAlive holds no objects. Every other query waits for it, at the start and after a resync.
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
	logsOfCloud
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
		routersOfNetwork: "distributed routers of networks", haPortsOfRouter: "hosts of routers", logsOfCloud: "logs",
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

// logicalTime orders the events of one model. Pulls and pushes race, and a revision cannot say when an object was
// found to be absent.
type logicalTime uint64

// answer holds the objects that match a query, for as long as a view reads it.
type answer struct {
	query
	objects map[ref]object
	readers map[*view]struct{}
	// pinned keeps it open without readers.
	pinned   bool
	openedAt logicalTime

	// known says that objects has been complete at some time. pulledAt is when the last successful pull began.
	known    bool
	pulledAt logicalTime
	// stale says that it was known before the last resync and has not been pulled since.
	stale bool
	// problem says why the server's reply to this query alone cannot be used.
	problem string

	// inFlight says that a pull has begun and is not applied yet, and deferred that its result has been set aside.
	inFlight, deferred bool
	retry              retryState
	// batchLimit caps the size of its next pull. It is halved at each failure, which singles out the id at fault.
	batchLimit int
	// timeouts counts the pulls in a row that got no reply.
	timeouts int
}

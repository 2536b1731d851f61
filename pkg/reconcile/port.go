package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// portReport is a port's state as it will be once the flows wanted along with it are acknowledged.
type portReport struct {
	status transport.PortStatus
	plug   plugID
	device string
	times  sighting
	// stranger says that the port was working when the agent started, and that the control plane does not know it.
	stranger bool
	// inherited says that it was working when the agent started.
	inherited bool
}

// attachment is the device by which a port meets the switch.
type attachment struct {
	device
	// tag is set if the device is that of the port's trunk parent.
	tag uint16
	// condition is Up if the device can carry frames.
	condition
	trunkUnknown bool
	uses         []transport.Version
}

// chooseDevice returns the device that serves a port, and the others that claim to. The latest one to work wins.
func (r *reconciler) chooseDevice(v *view, id string) (attachment, []device) {
	claims := r.plugs.all(v, id)
	if len(claims) == 0 {
		return attachment{condition: waiting("its device to be plugged")}, nil
	}
	rank := func(d device) uint64 {
		if d.Bridge == r.integration.name {
			return 1<<32 | uint64(d.ofport)
		}
		return uint64(d.ofport)
	}
	slices.SortFunc(claims, func(a, b device) int { return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(a.Name, b.Name)) })
	a := attachment{device: claims[0], condition: up()}
	if a.ofport == 0 {
		a.condition = waiting("the switch to open device " + a.Name)
		if a.Error != "" {
			a.reason += ": " + a.Error
		}
	}
	return a, claims[1:]
}

// reconcilePort says what one port needs now, and what state that leaves it in.
func (r *reconciler) reconcilePort(v *view, id string, _ struct{}) struct{} {
	at, rivals := r.chooseDevice(v, id)
	if at.Name != "" && at.Bridge != r.integration.name {
		r.reports.offer(v, id, at.report(id, at.condition))
		return struct{}{}
	}
	s := r.stages.get(v, id)
	if at.Name == "" && s.record.Parent != "" {
		at = r.throughParent(v, s.record)
	}
	ready, notes, uses := s.condition, []string{s.reason}, at.uses
	if s.isUp() {
		qos := r.policies.get(v, id)
		ready, notes = qos.condition, append(notes, qos.note, r.leases.get(v, id))
		uses = slices.Concat(uses, qos.uses, r.versions(v, s))
	}
	if ready.isUp() && v.fault != "" {
		ready = failed("%s", v.fault)
	}

	inherited := r.legacy.working[at.UUID]
	switch what := strings.TrimPrefix(worst(ready, at.condition).reason, "waiting for "); {
	case inherited && ready.unreadable && !r.cfg.Takeover:
		r.missing.offer(v, needPorts, fmt.Sprintf("a readable record for port %s (%s)", id, what))
	case inherited && ready.isWaiting(), at.trunkUnknown:
		r.missing.offer(v, needPorts, what)
	case at.Name == "" && ready.isWaiting():
		r.missing.offer(v, needStaging, what)
	}
	open := ready.isUp() && at.isUp()
	if open {
		r.open(v, s, at)
	}
	if open || !r.cfg.Tunnels.EndpointsFollowReports {
		r.awaitEndpoints(v, s)
	}

	state, bridge := worst(ready, at.condition), r.links.at(v, r.integration)
	switch {
	case s.isUp() && s.segment.uplink.state == transport.Failed:
		state = s.segment.uplink
	case open:
		state = s.segment.uplink
	}
	switch {
	case bridge.problem != "":
		state = failed("bridge %s: %s", r.integration.name, bridge.problem)
	case bridge.held && !state.isWaiting():
		state = waiting("the other ports' data, before anything on the switch is changed")
	case !bridge.up && state.isUp():
		state = waiting("bridge " + r.integration.name)
	case state.isUp():
		state.reason = strings.Join(slices.DeleteFunc(notes, func(n string) bool { return n == "" }), "; ")
	}
	if bridge.up {
		r.describeDevices(v, s, at, rivals, open, state)
	}
	report := at.report(id, state)
	report.status.Revision, report.status.Uses = s.record.Revision, uses
	report.inherited, report.stranger = inherited, inherited && s.absent
	r.reports.offer(v, id, report)
	return struct{}{}
}

func (a attachment) report(id string, c condition) portReport {
	return portReport{
		status: transport.PortStatus{ID: id, State: c.state, Reason: c.reason, Plugged: a.ofport != 0},
		plug:   a.plugID(), device: a.Name, times: a.times,
	}
}

// open lets a port's frames in and out.
func (r *reconciler) open(v *view, s stage, at attachment) {
	plug := pipeline.Plug{OFPort: at.ofport, Tag: at.tag}
	plug.Snoop = r.cfg.IGMP.Snooping && at.tag == 0 && hasTag(at.Port, int(s.segment.vlan))
	v.install(r.integration, pipeline.Plugged(s.wire, plug)...)
	if s.record.DHCP {
		r.dhcpClients.offer(v, s.wire.Key, dhcpClient{port: s.record, network: s.network, plug: plug})
	}
	if r.cfg.Guard.Enabled && at.isSystem() {
		r.senders.offer(v, at.Name, sender{plug: at.plugID(), tag: at.tag, macs: s.wire.MACs(), secured: s.wire.Secured})
	}
}

// awaitEndpoints keeps br-tun as it was found until the other hosts of a port's network are known.
func (r *reconciler) awaitEndpoints(v *view, s stage) {
	if s.key.wire.Type.IsTunnel() && s.segment.inherited && r.links.at(v, r.tunnel).held {
		if scope := endpointsScope(s.key.network); !r.scopes.read(v, scope).known {
			r.missing.offer(v, needTunnels, scope.String())
		}
	}
}

// versions returns the revision of the network that is in force for a port, and names its groups.
func (r *reconciler) versions(v *view, s stage) []transport.Version {
	uses := []transport.Version{version(transport.NetworkScope, s.network.ID, s.network.Revision)}
	if s.wire.Filtered {
		for _, id := range profileOf(s.record.Groups).groups() {
			r.groupReports.get(v, id)
			uses = append(uses, version(transport.GroupScope, id, 0))
		}
	}
	return uses
}

// reconcileGroupReport reports a group's revision once for all its ports.
func (r *reconciler) reconcileGroupReport(v *view, id string, _ struct{}) struct{} {
	r.groupRevisions.offer(v, id, r.groups.get(v, id).record.Revision)
	return struct{}{}
}

func version(kind transport.ScopeKind, id string, revision uint64) transport.Version {
	return transport.Version{Scope: transport.Scope{Kind: kind, ID: id}, Revision: revision}
}

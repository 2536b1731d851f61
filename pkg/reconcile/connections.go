package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/connections"
	"github.com/ovsagentd/ovsagentd/internal/conntrack"
	"github.com/ovsagentd/ovsagentd/internal/drive"
	"github.com/ovsagentd/ovsagentd/internal/graph"
	"github.com/ovsagentd/ovsagentd/internal/pipeline"
	"github.com/ovsagentd/ovsagentd/internal/wish"
	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

type (
	// ConnectionQuery asks for a port's connections. Its fields are the arguments of `ovsagentd connections`.
	ConnectionQuery = connections.Query
	// Connections is the answer. Its fields are those of `ovsagentd connections -o json`.
	Connections = connections.List
	// ConnectionInquiry asks which of some ports have which connections of another host's Connections.
	ConnectionInquiry = connections.Inquiry
	// ConnectionConfirmation is the answer to that.
	ConnectionConfirmation = connections.Confirmation
)

// A list of connections waits namesPatience for records that the host does not otherwise need, and confirmPatience for
// the zones of its other local ends. It must be done before an asker on another machine gives up.
const namesPatience, confirmPatience = 1500 * time.Millisecond, time.Second

// Connections lists the tracked connections of a port that is bound here. Ends on other hosts are left unconfirmed.
func (a *Agent) Connections(ctx context.Context, q ConnectionQuery) (Connections, error) {
	list := Connections{Port: q.Port, Host: a.cfg.Host, Connections: []connections.Connection{}}
	if err := q.Check(); err != nil {
		return list, err
	}
	var p wish.Port
	err := a.askAbout(ctx, q.Port, func(state *drive.PortState) error {
		switch p = a.host.Prepared.Peek(q.Port); {
		case p.Absent:
			return fmt.Errorf("port %q is plugged on host %s, but not bound to it", q.Port, a.cfg.Host)
		case !p.IsUp():
			list.Untracked = fmt.Sprintf("it is %s: %s", state.Status.State, state.Status.Reason)
		default:
			list.Untracked = connections.Untracked(p.Wire)
		}
		return nil
	})
	if list.Network = p.Record.Network; err != nil || list.Untracked != "" {
		return list, err
	}
	selection := connections.Select(p.Wire, q)
	err = a.lister.Each(ctx, p.Wire.VLAN, selection.Add)
	if incomplete, ok := errors.AsType[conntrack.IncompleteError](err); ok {
		list.Cut, list.Notes = true, append(list.Notes, incomplete.Reason)
	} else if err != nil {
		return list, err
	}
	if selection.Fill(&list); len(list.Connections) == 0 {
		return list, nil
	}
	return list, a.namePeers(ctx, p, &list)
}

func (a *Agent) namePeers(ctx context.Context, p wish.Port, list *Connections) error {
	directory, lacks, err := a.directoryOf(ctx, p)
	if err != nil {
		return err
	}
	if lacks != "" {
		list.Notes = append(list.Notes, "some ends may lack their names, because the control plane has not answered for "+lacks)
	}
	directory.Name(list)
	ctx, cancel := context.WithTimeout(ctx, confirmPatience)
	defer cancel()
	for _, inquiry := range list.Inquiries() {
		if inquiry.Host == a.cfg.Host {
			answer, _ := a.ConfirmConnections(ctx, inquiry) // Without it, those ends stay unconfirmed.
			list.Confirm(inquiry, answer)
		}
	}
	return nil
}

// directoryOf returns what addresses mean to a port, and names a scope that it lacks. The host does not follow all of
// those records, so an owner reads them for the moment.
func (a *Agent) directoryOf(ctx context.Context, p wish.Port) (d connections.Directory, lacks string, err error) {
	var (
		reader  *graph.Owner
		watches map[transport.Scope]*wish.Watch
	)
	known := make(chan struct{}, 1)
	err = a.driver.Ask(ctx, func() {
		reader = a.host.Graph.Start("connections of port", p.Record.ID, func(v *wish.View) {
			if watches, lacks = a.readSurroundings(v, p.Network); lacks == "" {
				signal(known)
			}
		})
		signal(a.driver.Wake())
	})
	if err != nil {
		return d, "", err
	}
	select {
	case <-known:
	case <-ctx.Done():
	case <-time.After(namesPatience):
	}
	err = a.driver.Ask(context.WithoutCancel(ctx), func() {
		d = a.directory(p.Network, watches)
		a.host.Graph.Retire(reader)
		signal(a.driver.Wake())
	})
	if err != nil {
		return d, "", err
	}
	return d, lacks, nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// readSurroundings reads the scopes that name the addresses of a network and its router.
func (a *Agent) readSurroundings(v *wish.View, n transport.Network) (watches map[transport.Scope]*wish.Watch, lacks string) {
	watches = map[transport.Scope]*wish.Watch{}
	read := func(kind transport.ScopeKind, id string) *wish.Watch {
		w := a.host.Scopes.Read(v, transport.Scope{Kind: kind, ID: id})
		if watches[w.Scope] = w; !w.Known {
			lacks = w.Scope.String()
		}
		return w
	}
	if a.cfg.underNeutron() {
		return watches, ""
	}
	read(transport.StationsScope, n.ID)
	if n.Router == "" {
		return watches, lacks
	}
	// While the router's record does not list the network, its other networks may be another tenant's.
	if router, _ := read(transport.RouterScope, n.Router).Records.At(v, n.Router).(transport.Router); slices.Contains(router.Networks, n.ID) {
		read(transport.FloatingIPsScope, router.ID)
		for _, id := range router.Networks {
			read(transport.NetworkScope, id)
			read(transport.StationsScope, id)
		}
	}
	return watches, lacks
}

// recordsOf returns the records of one type in a scope, and none if it is not watched.
func recordsOf[T transport.Record](watches map[transport.Scope]*wish.Watch, kind transport.ScopeKind, id string) (all []T) {
	if w := watches[transport.Scope{Kind: kind, ID: id}]; w != nil {
		for _, record := range w.Records.Peek() {
			if r, ok := record.(T); ok {
				all = append(all, r)
			}
		}
	}
	return all
}

func (a *Agent) directory(own transport.Network, watches map[transport.Scope]*wish.Watch) (d connections.Directory) {
	first := connections.Network{Network: own, Stations: recordsOf[transport.Station](watches, transport.StationsScope, own.ID)}
	if len(first.Stations) == 0 {
		first.Stations, first.Endpoints = a.localStations(own.ID), recordsOf[transport.Endpoint](a.host.Scopes.Peek(), transport.EndpointsScope, own.ID)
	}
	d.Networks = []connections.Network{first}
	routers := recordsOf[transport.Router](watches, transport.RouterScope, own.Router)
	if len(routers) == 0 || !slices.Contains(routers[0].Networks, own.ID) {
		return d
	}
	d.Router, d.FloatingIPs = routers[0], recordsOf[transport.FloatingIP](watches, transport.FloatingIPsScope, own.Router)
	for _, id := range d.Router.Networks {
		if n := recordsOf[transport.Network](watches, transport.NetworkScope, id); id != own.ID && len(n) == 1 && n[0].Router == own.Router {
			d.Networks = append(d.Networks, connections.Network{Network: n[0], Stations: recordsOf[transport.Station](watches, transport.StationsScope, id)})
		}
	}
	return d
}

// localStations returns this host's ports on a network, for when the control plane does not list the network's.
func (a *Agent) localStations(network string) (all []transport.Station) {
	for _, p := range a.host.Prepared.All() {
		if r := p.Record; r.Network == network {
			s := transport.Station{Port: r.ID, Host: a.cfg.Host, MAC: r.MAC, IPs: r.IPs}
			for _, pair := range r.AddressPairs {
				s.Pairs = append(s.Pairs, pair.Prefix)
			}
			all = append(all, s)
		}
	}
	return all
}

// ConfirmConnections says which of this host's ports have the connections that q names.
func (a *Agent) ConfirmConnections(ctx context.Context, q ConnectionInquiry) (ConnectionConfirmation, error) {
	zones := map[pipeline.VLAN]map[string]pipeline.Port{}
	err := a.driver.Ask(ctx, func() {
		for _, id := range q.Ports {
			if p := a.host.Prepared.Peek(id); p.IsUp() && connections.Untracked(p.Wire) == "" {
				if zones[p.Wire.VLAN] == nil {
					zones[p.Wire.VLAN] = map[string]pipeline.Port{}
				}
				zones[p.Wire.VLAN][id] = p.Wire
			}
		}
	})
	if err != nil {
		return nil, err
	}
	all := ConnectionConfirmation{}
	for zone, ports := range zones {
		answer, visit := q.Confirmer(ports)
		if err := a.lister.Each(ctx, zone, visit); err != nil {
			return nil, err
		}
		maps.Copy(all, answer)
	}
	return all, nil
}

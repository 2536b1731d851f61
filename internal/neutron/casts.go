package neutron

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

func sequence(events []event) event {
	return func(m *model) {
		for _, e := range events {
			e(m)
		}
	}
}

func pushDecoder(r resource) decoder {
	return func(raw json.RawMessage) (event, error) {
		var args struct {
			Objects []json.RawMessage `json:"resource_list"`
			Event   string            `json:"event_type"`
		}
		if err := json.Unmarshal(raw, &args); err != nil {
			return nil, err
		}
		if args.Event != "created" && args.Event != "updated" && args.Event != "deleted" {
			return nil, fmt.Errorf("event_type %.40q is unknown", args.Event)
		}
		if args.Objects == nil {
			return nil, errors.New("resource_list is missing")
		}
		var events []event
		var firstErr error
		for _, object := range args.Objects {
			e, err := decodePushed(r, args.Event == "deleted", object)
			if firstErr = cmp.Or(firstErr, err); e != nil {
				events = append(events, e)
			}
		}
		return sequence(events), firstErr
	}
}

func decodePushed(r resource, deleted bool, raw json.RawMessage) (event, error) {
	if r == resSubport {
		var w versioned[struct {
			Trunk string `json:"trunk_id"`
		}]
		if err := json.Unmarshal(raw, &w); err != nil {
			return nil, err
		}
		return func(m *model) { m.subportsChanged(w.Data.Trunk) }, nil
	}
	if deleted {
		id, err := decodeRef(r, raw)
		if err != nil {
			return nil, err
		}
		return func(m *model) { m.cache.applyDeletion(id, true) }, nil
	}
	objects, err := decodeObject(r, raw)
	if err != nil {
		// Something changed, and a pull may say what.
		id, _ := decodeRef(r, raw)
		return func(m *model) { m.cache.refetchHolders(id) }, err
	}
	for _, o := range objects {
		if h := o.metadata(); h.problem != "" {
			// One odd message must not close a port. If a pull says the same, it is the truth.
			return func(m *model) { m.confirmByPull(o) }, fmt.Errorf("%s %.40q: %s", h.resource, h.id, h.problem)
		}
	}
	return func(m *model) { m.applyPush(objects) }, nil
}

// applyPush applies an object and the parts that came inside it.
func (m *model) applyPush(objects []object) {
	switch o := objects[0].(type) {
	case *trunk:
		m.confirmByPull(o) // SubPort pushes may have overtaken it.
		return
	case *port:
		if l, _ := o.levelOn(m.host); l.problem != "" && o.wirableOn(m.host) {
			m.confirmByPull(o) // It would close the port, so it takes a pull, like any other problem.
			return
		}
	}
	if m.cache.applyPush(objects[0]) {
		for _, part := range objects[1:] {
			m.cache.applyPush(part)
		}
	}
}

// confirmByPull pulls whatever holds o or would hold it.
func (m *model) confirmByPull(o object) {
	m.cache.refetchHolders(o.metadata().ref)
	for _, q := range o.queries(m.host) {
		m.cache.refetch(q)
	}
}

func tunnelDecoder(apply func(*model, transport.NetworkType, netip.Addr)) decoder {
	return func(raw json.RawMessage) (event, error) {
		var args struct {
			IP   string                `json:"tunnel_ip"`
			Type transport.NetworkType `json:"tunnel_type"`
		}
		if err := json.Unmarshal(raw, &args); err != nil {
			return nil, err
		}
		addr, err := parsePeer(args.IP)
		if err != nil {
			return nil, err
		}
		return func(m *model) { apply(m, args.Type, addr) }, nil
	}
}

func parsePeer(s string) (netip.Addr, error) {
	addr, err := parseAddr(s)
	if err == nil && (addr.IsUnspecified() || addr.IsMulticast()) {
		err = fmt.Errorf("%s cannot be the address of a host", addr)
	}
	return addr, err
}

type routerMACWire struct {
	Host string        `json:"host"`
	MAC  transport.MAC `json:"mac_address"`
}

func newRouterMACs(id string, list []routerMACWire) (*routerMACs, error) {
	if list == nil {
		return nil, errors.New("the list of DVR MAC addresses is missing")
	}
	macs := &routerMACs{meta: meta{ref: ref{resRouterMACs, id}}, byHost: make(map[string]transport.MAC, len(list))}
	for _, w := range list {
		if w.Host == "" || w.MAC.IsZero() {
			return nil, errors.New("a DVR MAC address lacks host or mac_address")
		}
		macs.byHost[w.Host] = w.MAC
	}
	return macs, nil
}

func decodeDVRUpdate(raw json.RawMessage) (event, error) {
	var args struct {
		MACs []routerMACWire `json:"dvr_macs"`
	}
	if err := json.Unmarshal(raw, &args); err != nil {
		return nil, err
	}
	macs, err := newRouterMACs(allRouterMACs, args.MACs)
	if err != nil {
		return nil, err
	}
	return func(m *model) { m.cache.applyPush(macs) }, nil
}

// fdbEvents returns an event for each pair of MAC and IP address of one peer.
func fdbEvents(network, peer string, pairs [][]string, apply func(*model, fdbEntry)) ([]event, error) {
	addr, err := parsePeer(peer)
	if err != nil {
		return nil, err
	}
	events := make([]event, 0, len(pairs))
	for _, pair := range pairs {
		if len(pair) != 2 {
			return nil, errors.New("an entry is not a pair of MAC and IP address")
		}
		mac, badMAC := transport.ParseMAC(pair[0])
		ip, badIP := parseAddr(pair[1])
		if err := cmp.Or(badMAC, badIP); err != nil {
			return nil, err
		}
		if mac.IsMulticast() {
			return nil, fmt.Errorf("%s is not the MAC address of a port", mac)
		}
		events = append(events, func(m *model) { apply(m, fdbEntry{network: network, peer: addr, mac: mac, ip: ip}) })
	}
	return events, nil
}

func fdbDecoder(apply func(*model, fdbEntry)) decoder {
	return func(raw json.RawMessage) (event, error) {
		var args struct {
			Networks map[string]struct {
				Peers map[string][][]string `json:"ports"`
			} `json:"fdb_entries"`
		}
		if err := json.Unmarshal(raw, &args); err != nil {
			return nil, err
		}
		var events []event
		var firstErr error
		for network, table := range args.Networks {
			for peer, pairs := range table.Peers {
				some, err := fdbEvents(network, peer, pairs, apply)
				events, firstErr = append(events, some...), cmp.Or(firstErr, err)
			}
		}
		return sequence(events), firstErr
	}
}

func decodeFDBUpdate(raw json.RawMessage) (event, error) {
	var args struct {
		Entries struct {
			Networks map[string]map[string]struct {
				Before [][]string `json:"before"`
				After  [][]string `json:"after"`
			} `json:"chg_ip"`
		} `json:"fdb_entries"`
	}
	if err := json.Unmarshal(raw, &args); err != nil {
		return nil, err
	}
	var events []event
	for network, peers := range args.Entries.Networks {
		for peer, change := range peers {
			before, badBefore := fdbEvents(network, peer, change.Before, (*model).removeFDBEntry)
			after, badAfter := fdbEvents(network, peer, change.After, (*model).addFDBEntry)
			if err := cmp.Or(badBefore, badAfter); err != nil {
				return nil, err
			}
			events = append(append(events, before...), after...)
		}
	}
	return sequence(events), nil
}

// marker follows l2population's table through this host's queue.
type marker struct {
	Instance string      `json:"instance"`
	Network  string      `json:"network"`
	Began    logicalTime `json:"began"`
}

func markerDecoder(instance string) decoder {
	return func(raw json.RawMessage) (event, error) {
		var args marker
		if err := json.Unmarshal(raw, &args); err != nil {
			return nil, err
		}
		return func(m *model) {
			if args.Instance == instance {
				m.tableArrived(args.Network, args.Began)
			}
		}, nil
	}
}

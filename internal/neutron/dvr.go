package neutron

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// routerMACs is this host's DVR MAC, or the list of every host's, which the server always sends whole.
type routerMACs struct {
	meta
	byHost map[string]transport.MAC
}

const (
	ownRouterMAC  = "own"
	allRouterMACs = "all"
)

func (*routerMACs) queries(string) []query { return []query{{kind: routerMACsOfCloud}} }

func (m *model) routerMACs(v *view) []transport.Record {
	if !m.dvr {
		return nil
	}
	var records []transport.Record
	for _, list := range all[*routerMACs](m.require(v, query{kind: routerMACsOfCloud})) {
		for host, mac := range list.byHost {
			if local := host == m.host; local == (list.id == ownRouterMAC) {
				records = append(records, transport.RouterMAC{MAC: mac, Local: local})
			}
		}
	}
	return records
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

// routerOf returns the MAC of a distributed router on the subnet, preferring the one that is its gateway.
func routerOf(s *subnet, routers []*port) transport.MAC {
	var mac transport.MAC
	for _, p := range routers {
		if slices.Contains(p.subnets, s.id) && (mac.IsZero() || slices.Contains(p.ips, s.record.Gateway)) {
			mac = p.mac
		}
	}
	return mac
}

package neutron

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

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

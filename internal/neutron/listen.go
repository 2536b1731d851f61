package neutron

import (
	"context"
	"encoding/json"

	"github.com/ovsagentd/ovsagentd/internal/oslo"
)

const (
	topicTunnelUpdate = "q-agent-notifier-tunnel-update"
	topicTunnelDelete = "q-agent-notifier-tunnel-delete"
	topicL2Population = "q-agent-notifier-l2population-update"
	topicDVR          = "q-agent-notifier-dvr-update"

	methodMarker = "ovsagentd_end_of_table"
)

// event is a change to the model.
type event func(*model)

// decoder turns a cast's arguments into an event. It may return both an event and an error, if only part of the
// cast is understood.
type decoder func(args json.RawMessage) (event, error)

// pushedTypes returns the types of object that the configuration has a use for.
func (s settings) pushedTypes() []resource {
	types := []resource{resPort, resNetwork, resGroup, resRule, resAddressGroup}
	if s.dvr || s.dhcp {
		types = append(types, resSubnet)
	}
	if s.qos {
		types = append(types, resQoS)
	}
	if s.logs {
		types = append(types, resLog)
	}
	if s.trunks {
		types = append(types, resTrunk, resSubport)
	}
	return types
}

// casts returns the decoders of each topic, by method.
func (t *Transport) casts() map[string]map[string]decoder {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.model.settings
	// Deployments probe an agent by calling a method that does not exist on this topic, tunnels or not.
	topics := map[string]map[string]decoder{topicTunnelUpdate: {"tunnel_update": tunnelDecoder((*model).tunnelUp)}}
	if len(s.tunnelTypes) > 0 {
		topics[topicTunnelDelete] = map[string]decoder{"tunnel_delete": tunnelDecoder((*model).tunnelDown)}
	}
	if s.l2pop {
		topics[topicL2Population] = map[string]decoder{
			"add_fdb_entries":    fdbDecoder((*model).addFDBEntry),
			"remove_fdb_entries": fdbDecoder((*model).removeFDBEntry),
			"update_fdb_entries": decodeFDBUpdate,
			methodMarker:         markerDecoder(t.instance),
		}
	}
	if s.dvr {
		topics[topicDVR] = map[string]decoder{"dvr_mac_address_update": decodeDVRUpdate}
	}
	for _, r := range s.pushedTypes() {
		for _, topic := range t.versions.topics(r) {
			topics[topic] = map[string]decoder{"push": pushDecoder(r)}
		}
	}
	return topics
}

// listen subscribes to the topics that are not in listening yet, and adds them to it.
func (t *Transport) listen(listening map[string]bool) ([]*oslo.Listener, error) {
	var listeners []*oslo.Listener
	for topic, decoders := range t.casts() {
		if listening[topic] {
			continue
		}
		endpoint := oslo.Endpoint{Version: "1.7", Methods: map[string]oslo.Method{}} // The version of Neutron's agent.
		for method, decode := range decoders {
			endpoint.Methods[method] = t.receiver(topic, decode)
		}
		l, err := t.client.Listen(topic, t.cfg.Host, endpoint)
		if err != nil {
			return nil, err
		}
		listening[topic] = true
		listeners = append(listeners, l)
	}
	return listeners, nil
}

func (t *Transport) receiver(topic string, decode decoder) oslo.Method {
	return func(_ context.Context, args json.RawMessage) (any, error) {
		e, err := decode(args)
		if err != nil {
			t.skipped.Add(1)
			t.sampledLog.Warn().Err(err).Str("topic", topic).Msg("Skipped a malformed message")
		}
		if e != nil {
			t.update(e)
		}
		return nil, nil //nolint:nilnil // A cast has no result.
	}
}

// followVersions subscribes to each object version that a pull reveals, and has it reported.
func (t *Transport) followVersions(ctx context.Context, listening map[string]bool) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-t.wakeSubscriber:
		}
		listeners, err := t.listen(listening)
		if err != nil {
			return err
		}
		if len(listeners) > 0 && awaitListeners(ctx, listeners) {
			t.resync("the server pushes an object version that was not being listened for")
		}
	}
}

func sequence(events []event) event {
	return func(m *model) {
		for _, e := range events {
			e(m)
		}
	}
}

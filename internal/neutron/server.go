package neutron

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/oslo"
)

const (
	topicPlugin  = "q-plugin"
	topicReports = "q-reports-plugin"
	topicTrunk   = "trunk"
)

// server is neutron-server's RPC interface.
type server struct {
	client *oslo.Client
	cfg    *config.Config
	// timeout is zero for the configured one.
	timeout time.Duration
}

// kwargs are the arguments of a call, or the filters of a pull.
type kwargs map[string]any

func (s server) call(ctx context.Context, topic, version, method string, args kwargs, result any) error {
	to := oslo.Target{Topic: topic, Version: version, Timeout: s.timeout}
	if topic == topicTrunk {
		to.Namespace = "trunk"
	}
	if args == nil {
		args = kwargs{}
	}
	return s.client.Call(ctx, to, method, args, result)
}

// pull returns the objects that answer p's queries. Each timeout doubles the next, since a large answer is slow.
func (s server) pull(ctx context.Context, p *pull) ([]object, error) {
	base := s.cfg.RPC.ResponseTimeout
	s.timeout = min(base<<min(p.timeouts, 8), max(s.cfg.RPC.ResponseMaxTimeout, base))
	switch p.kind {
	case serverAlive:
		// A server that stops loses the requests that it had taken, and everything waits for this one.
		s.timeout = min(2*time.Second<<min(p.timeouts, 3), base)
		return nil, s.alive(ctx)
	case portByID:
		return s.bulkPull(ctx, resPort, kwargs{"id": p.ids})
	case networkByID:
		return s.bulkPull(ctx, resNetwork, kwargs{"id": p.ids})
	case groupByID:
		return s.bulkPull(ctx, resGroup, kwargs{"id": p.ids})
	case policyByID:
		return s.bulkPull(ctx, resQoS, kwargs{"id": p.ids})
	case addressGroupByID:
		return s.bulkPull(ctx, resAddressGroup, kwargs{"id": p.ids})
	case subnetsOfNetwork:
		return s.bulkPull(ctx, resSubnet, kwargs{"network_id": p.ids})
	case trunkOfPort:
		return s.bulkPull(ctx, resTrunk, kwargs{"port_id": p.ids})
	case routersOfNetwork:
		return s.bulkPull(ctx, resPort, kwargs{"network_id": p.ids, "device_owner": []string{ownerDVR}})
	case haPortsOfRouter:
		return s.bulkPull(ctx, resPort, kwargs{"device_id": p.ids, "device_owner": []string{ownerVRRP}})
	case portsOfGroup:
		return s.manyPorts(ctx, p, kwargs{"security_group_ids": p.ids})
	case portsOfNetwork:
		return s.manyPorts(ctx, p, kwargs{"network_id": p.ids})
	case portsOfHost:
		return s.hostPorts(ctx, p.ids)
	case logsOfCloud:
		return s.bulkPull(ctx, resLog, kwargs{"resource_type": []string{"security_group"}})
	case tunnelsOfCloud:
		return s.tunnels(ctx)
	case routerMACsOfCloud:
		return s.routerMACs(ctx)
	default:
		return nil, fmt.Errorf("query kind %d cannot be pulled", p.kind)
	}
}

func (s server) alive(ctx context.Context) error {
	var alive bool
	if err := s.call(ctx, topicReports, "1.2", "has_alive_neutron_server", nil, &alive); err != nil {
		return err
	}
	if !alive {
		return errors.New("neutron-server cannot reach its database")
	}
	return nil
}

// bulkPull returns the objects of a type that match the filters.
func (s server) bulkPull(ctx context.Context, r resource, filters kwargs) ([]object, error) {
	var result json.RawMessage
	if err := s.rawPull(ctx, r, filters, &result); err != nil {
		return nil, err
	}
	return decodeList(r, result)
}

// rawPull names no object version, so that the server answers in its own.
func (s server) rawPull(ctx context.Context, r resource, filters kwargs, result any) error {
	return s.call(ctx, topicPlugin, "1.1", "bulk_pull", kwargs{"resource_type": r, "version": nil, "filter_kwargs": filters}, result)
}

type portID struct {
	ID string `json:"id"`
}

func (s server) hostPortIDs(ctx context.Context) ([]string, error) {
	var ports []portID
	args := kwargs{"vnic_type": "normal", "host": s.cfg.Host}
	if err := s.call(ctx, topicPlugin, "1.7", "get_ports_by_vnic_type_and_host", args, &ports); err != nil {
		return nil, err
	}
	ids := make([]string, len(ports))
	for i, p := range ports {
		ids[i] = p.ID
	}
	return ids, nil
}

// hostPorts pulls the ports that the server lists for this host, and those in also. bulk_pull cannot filter by host.
func (s server) hostPorts(ctx context.Context, also []string) ([]object, error) {
	ids, err := s.hostPortIDs(ctx)
	if err != nil {
		return nil, err
	}
	return s.portsByID(ctx, append(ids, also...))
}

// tunnels registers this host's endpoint for each type of tunnel, and returns every host's.
func (s server) tunnels(ctx context.Context) ([]object, error) {
	var objects []object
	for _, kind := range s.cfg.Agent.TunnelTypes {
		var result struct {
			Tunnels []struct {
				IP   string `json:"ip_address"`
				Host string `json:"host"`
			} `json:"tunnels"`
		}
		args := kwargs{"tunnel_ip": s.cfg.OVS.LocalIP.String(), "tunnel_type": kind, "host": s.cfg.Host}
		err := s.call(ctx, topicPlugin, "1.4", "tunnel_sync", args, &result)
		if unsupportedTunnel(err) {
			continue // No network can be of that type, and the other types must not wait for it.
		}
		if err != nil {
			return nil, err
		}
		if result.Tunnels == nil {
			return nil, errors.New("tunnel_sync answered without a list of tunnels")
		}
		for _, w := range result.Tunnels {
			if addr, err := parsePeer(w.IP); err == nil {
				objects = append(objects, newTunnel(kind, addr, w.Host))
			}
		}
	}
	return objects, nil
}

func (s server) routerMACs(ctx context.Context) ([]object, error) {
	var mine routerMACWire
	if err := s.call(ctx, topicPlugin, "1.0", "get_dvr_mac_address_by_host", kwargs{"host": s.cfg.Host}, &mine); err != nil {
		return nil, err
	}
	own, err := newRouterMACs(ownRouterMAC, []routerMACWire{{Host: s.cfg.Host, MAC: mine.MAC}})
	if err != nil {
		return nil, err
	}
	var list []routerMACWire
	if err := s.call(ctx, topicPlugin, "1.0", "get_dvr_mac_address_list", nil, &list); err != nil {
		return nil, err
	}
	everyone, err := newRouterMACs(allRouterMACs, list)
	if err != nil {
		return nil, err
	}
	return []object{own, everyone}, nil
}

// updateDevices returns the ports whose status may not have been stored, with an error if there are any.
func (s server) updateDevices(ctx context.Context, call *statusCall) (failed []string, err error) {
	var result *struct {
		FailedUp   []string `json:"failed_devices_up"`
		FailedDown []string `json:"failed_devices_down"`
	}
	err = s.call(ctx, topicPlugin, "1.9", "update_device_list", kwargs{
		"devices_up": append([]string{}, call.up...), "devices_down": append([]string{}, call.down...),
		"agent_id": "ovs-agent-" + s.cfg.Host, "host": s.cfg.Host, "refresh_tunnels": call.refresh != "",
	}, &result)
	if err == nil && result == nil {
		err = errors.New("update_device_list answered null")
	}
	if err != nil {
		return slices.Concat(call.up, call.down), err
	}
	if failed = slices.Concat(result.FailedUp, result.FailedDown); len(failed) > 0 {
		err = errors.New("neutron-server could not store them; its log says why")
	}
	return failed, err
}

func (s server) castMarker(ctx context.Context, m marker) error {
	return s.client.Cast(ctx, oslo.Target{Topic: topicL2Population, Server: s.cfg.Host}, methodMarker, m)
}

func (s server) updateTrunk(ctx context.Context, call *trunkCall) error {
	if len(call.subports) == 0 {
		return s.call(ctx, topicTrunk, "1.0", "update_trunk_status", kwargs{"trunk_id": call.trunk, "status": call.status}, nil)
	}
	var bound map[string][]portID
	if err := s.call(ctx, topicTrunk, "1.0", "update_subport_bindings", kwargs{"subports": call.subports}, &bound); err != nil {
		return err
	}
	if n := len(bound[call.trunk]); n < len(call.subports) {
		return fmt.Errorf("neutron-server bound %d of %d subports; its log says why", n, len(call.subports))
	}
	return nil
}

// unsupportedTunnel reports whether err is the server's way of saying that it has no driver for a type of tunnel.
func unsupportedTunnel(err error) bool {
	remote, ok := errors.AsType[*oslo.RemoteError](err)
	return ok && remote.Class == "InvalidInput" && strings.Contains(remote.Message, "not supported")
}

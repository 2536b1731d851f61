package config

import "testing"

func TestCheckNamesEveryObstacle(t *testing.T) {
	for text, want := range map[string][]string{
		"[securitygroup]\nfirewall_driver = iptables\n[agent]\nbaremetal_smartnic = true\nextensions = qos,sfc,dhcp,log": {
			`a.ini:2: securitygroup.firewall_driver: "iptables" is the driver for Linux bridges`,
			"a.ini:4: agent.baremetal_smartnic: is not supported", `a.ini:5: agent.extensions: the extension "sfc"`,
		},
		"[securitygroup]\nenable_security_group = false\nfirewall_driver = iptables": {"use iptables_hybrid"},
		"securitygroup: {firewall_driver: iptables_hybrid}":                          {"for hosts under Neutron"},
		"[agent]\nextensions = log\n[network_log]\nrate_limit = 0":                   {"network_log.rate_limit: is 0; use a number from 1"},
		"[agent]\nextensions = fdb":                                                  {"needs fdb.shared_physical_device_mappings"},
		"[fdb]\nshared_physical_device_mappings = eth1":                              {"is not PHYSNET:DEVICE"},
		"[securitygroup]\nfirewall_driver = openvswitch # the good one":              {"put a comment on a line of its own"},
		"[agent]\ntunnel_types = vxlan,stt\nenable_distributed_routing = true": {
			`"stt" is not a tunnel type`, "tunnels need ovs.local_ip", "needs l2_population",
		},
		"[ovs]\novsdb_connection = ssl:192.0.2.1:6640\nssl_key_file = missing.pem": {
			"ovs.ssl_key_file: open missing.pem", "ovs.ssl_cert_file: is needed", "ovs.ssl_ca_cert_file: is needed",
		},
		"[oslo_messaging_rabbit]\nrabbit_quorum_queue = 1\nrabbit_ha_queues = 1": {"a.ini:3: oslo_messaging_rabbit.rabbit_ha_queues"},
		"[DEFAULT]\ntransport_url = rabbit://a/?ssl=maybe":                       {"transport_url"},
		"[DEFAULT]\ntransport_url = kafka://a":                                   {`the scheme "kafka" is not supported`},
		"[DEFAULT]\nconfig_dir = conf.d":                                         {"--config-dir"},
		"[agent]\nbaremetal_smartnic = false":                                    nil,

		"host: a b\nstate_path: ''":                                 {"host:", "state_path: is empty"},
		"ovs: {bridge_mappings: [br-ex]}":                           {"is not PHYSNET:BRIDGE"},
		"ovs: {bridge_mappings: 'p:br-a q:br-b'}":                   {"commas between mappings"},
		"ovs: {bridge_mappings: [p:br-int], tunnel_bridge: br-int}": {"ovs.tunnel_bridge", "ovs.bridge_mappings"},
		"ovs: {tun_peer_patch_port: patch-tun}":                     {"also int_peer_patch_port"},
		"ovs: {ovsdb_connection: /run/db.sock}":                     {"is not unix:PATH"},
		"ovs: {local_ip: 0.0.0.0}\nagent: {tunnel_types: gre}":      {"cannot be a tunnel endpoint"},
		"securitygroup: {permitted_ethertypes: [0x0800]}":           {"pass every security group"},
		"securitygroup: {permitted_ethertypes: [4008]}":             {"written with 0x"},
		"metrics: {listen: 9476}":                                   {"is not HOST:PORT"},
		"syslog_log_facility: LOG_ELSEWHERE":                        {"is not a facility"},
		"nats: {replicas: 3, cert_file: load.go}":                   {"needs key_file", "holds one copy"},
		"nats: {credentials_file: load.go, nkey_file: missing}":     {"excludes credentials_file", "open missing"},

		"ovs: {resource_provider_bandwidths: ['br-x:1:1']}":                             {"not a bridge of bridge_mappings"},
		"ovs: {resource_provider_bandwidths: ['br-x:1']}":                               {"is not NAME:EGRESS:INGRESS"},
		"ovs: {resource_provider_inventory_defaults: {total: 1}}":                       {`"total" is not one of`},
		"host: h\novs.resource_provider_packet_processing_with_direction: ':1:1,h:2:2'": {"has an entry of its own"},
		"ovs.resource_provider_packet_processing_with_direction: ':1:1'\n" +
			"ovs.resource_provider_packet_processing_without_direction: ':1'": {"excludes"},
	} {
		_, err := mustLoad(t, oneFile(t, text)).Check()
		wantEach(t, Obstacles(err), want...)
	}
}

func TestCheckWarns(t *testing.T) {
	const quiet = "[securitygroup]\nfirewall_driver = openvswitch\n"
	for text, want := range map[string][]string{
		quiet + "[database]\nconnection = x\n[ovs]\nenable_tunneling = true\n[agent]\npolling_interval = 1": nil,

		"[securitygroup]\nfirewal_driver = openvswitch":  {"did you mean firewall_driver?", "not enforced without a driver"},
		quiet + "[default]\nhost = h":                    {"did you mean host in [DEFAULT]?"},
		quiet + "[agent]\narp_responder = true":          {"no effect without l2_population"},
		quiet + "[agent]\ndrop_flows_on_start = true":    {"a.ini:4: agent.drop_flows_on_start: has no effect"},
		quiet + "[agent]\nreport_interval = 0":           {"take this agent for dead"},
		quiet + "[ovs]\nuse_veth_interconnection = true": {"Patch ports"},
		"securitygroup: {enable_security_group: no}":     {"not enforced"},
		"metrics: {pprof: true}":                         {"without metrics.listen"},
		"agent: {l2_population: false}":                  nil,
	} {
		warnings, err := mustLoad(t, oneFile(t, text)).Check()
		if err != nil {
			t.Errorf("%q: %v", text, err)
		}
		wantEach(t, warnings, want...)
	}
}

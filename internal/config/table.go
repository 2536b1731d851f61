package config

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

const sectionRabbit = "oslo_messaging_rabbit"

// Values that are checked for their type and stored nowhere.
func anyText() value    { return text(new(string)) }
func anyBoolean() value { return boolean(new(bool)) }
func anyInteger() value { return count(new(int), math.MinInt) }
func anyList() value    { return plainList(new([]string)) }

// options is the option table, bound to the fields of c. The manual's option tables are generated from it.
func (c *Config) options() []option {
	return slices.Concat(
		inSection(sectionDefault, slices.Concat(c.generalOptions(), c.logOptions(), c.rpcOptions())...),
		inSection("ovs", slices.Concat(c.switchOptions(), c.placementOptions())...),
		c.agentOptions(),
		c.featureOptions(),
		c.ownOptions(),
		c.rabbitOptions(),
		c.foreignOptions(),
	)
}

func (c *Config) generalOptions() []option {
	return []option{
		honoured("host", checkedText(&c.Host, parseName), "$HOSTNAME", "The name that ports are bound to."),
		honoured("transport_url", text(&c.TransportURL), "rabbit://", "The URL of the control plane.").onNATS("embedded"),
		honoured("state_path", checkedText(&c.StatePath, parseDirectory), "/var/lib/neutron",
			"The directory of the status socket, the saved state and the embedded store.").onNATS("/var/lib/ovsagentd"),
		honoured("my_ip", anyText(), "", "For $my_ip. Unset, that is the IPv4 source address of the default route."),
		honoured("my_ipv6", anyText(), "", "The same for IPv6."),
		honoured("base_mac", checkedText(&c.DHCP.BaseMAC, transport.ParseMAC), "fa:16:3e:00:00:00",
			"The MAC of the built-in DHCP server derives from it."),
		honoured("dhcp_lease_duration", seconds(&c.DHCP.LeaseDuration, -1), "86400", "Seconds that a DHCP lease lasts. -1 is without end."),
		honoured("dns_domain", text(&c.DHCP.Domain), "openstacklocal", "The domain that DHCP hands out.").onNATS("internal"),
		noMeaning("bind_host", anyText(), "0.0.0.0", "It belongs to neutron-server, and is read for $bind_host."),
		noMeaning("global_physnet_mtu", anyInteger(), "1500", "Only Smart NIC ports use it."),
		refused("config_dir", anyList(), "", "Name the directory with --config-dir."),
		refused("config_source", anyList(), "", "Put the remote settings into a file, and name it with --config-file."),
	}
}

func (c *Config) logOptions() []option {
	l := &c.Log
	return []option{
		honoured("log_level", named(&l.Level, logLevels()), "info", "trace, debug, info, warn or error. SIGHUP rereads it."),
		honoured("debug", boolean(&c.loaded.debug), "false", "Lowers log_level to debug. SIGHUP rereads it."),
		honoured("log_file", text(&c.loaded.logFile), "", "The agent's log file.").formerly("DEFAULT.logfile"),
		honoured("log_dir", text(&c.loaded.logDir), "", "The directory of log_file.").formerly("DEFAULT.logdir"),
		honoured("use_json", boolean(&l.JSON), "false", "JSON even on a terminal."),
		honoured("use_stderr", boolean(&l.Stderr), "false", "Log to standard error as well as to the other destinations."),
		honoured("use_journal", boolean(&l.Journal), "false", "Log to journald."),
		honoured("use_syslog", boolean(&l.Syslog), "false", "Log to the local syslog."),
		honoured("syslog_log_facility", checkedText(&l.SyslogFacility, parseFacility), "LOG_USER", "The facility for use_syslog."),
		noMeaning("log_config_append", anyText(), "", "It configures Python's logging; use log_level and log_file.").
			formerly("DEFAULT.log_config").warned(),
		noMeaning("log_date_format", anyText(), "%Y-%m-%d %H:%M:%S", "Times are in RFC 3339."),
		noMeaning("watch_log_file", anyBoolean(), "false", "A rotated log file is always reopened."),
	}
}

func (c *Config) rpcOptions() []option {
	const noPool = "There is no pool of connections."
	r := &c.RPC
	return []option{
		honoured("control_exchange", checkedText(&r.ControlExchange, parseName), "neutron", "Neutron's topic exchange."),
		honoured("rpc_response_timeout", seconds(&r.ResponseTimeout, 1), "60", "Seconds to wait for neutron-server's answer."),
		honoured("rpc_response_max_timeout", seconds(&r.ResponseMaxTimeout, 1), "600", "How far that wait grows after timeouts."),
		honoured("rpc_resources_processing_step", count(&r.ResourcesStep, 1), "20", "The most ports in one call."),
		honoured("rpc_ping_enabled", boolean(&r.PingEnabled), "false", "Answer oslo.messaging's ping."),
		noMeaning("executor_thread_pool_size", anyInteger(), "64", "There is no pool of threads.").formerly("DEFAULT.rpc_thread_pool_size"),
		noMeaning("rpc_conn_pool_size", anyInteger(), "30", noPool),
		noMeaning("conn_pool_min_size", anyInteger(), "2", noPool),
		noMeaning("conn_pool_ttl", anyInteger(), "1200", noPool),
	}
}

func (c *Config) switchOptions() []option {
	const noController = "OpenFlow goes over each bridge's management socket, not a controller connection."
	o := &c.OVS
	return []option{
		honoured("integration_bridge", checkedText(&o.IntegrationBridge, parseName), "br-int", "The bridge that ports are plugged into."),
		honoured("tunnel_bridge", checkedText(&o.TunnelBridge, parseName), "br-tun", "The bridge of the tunnels."),
		honoured("int_peer_patch_port", checkedText(&o.IntPeerPatchPort, parseName), "patch-tun", "The patch port on the integration bridge that leads to the tunnel bridge."),
		honoured("tun_peer_patch_port", checkedText(&o.TunPeerPatchPort, parseName), "patch-int", "That patch's other end."),
		honoured("local_ip", address(&o.LocalIP), "", "The address at which this host's tunnels end, IPv4 or IPv6."),
		honoured("bridge_mappings", list(&o.BridgeMappings, parseBridgeMappings), "", "PHYSNET:BRIDGE for each physical network."),
		honoured("datapath_type", choice(&o.DatapathType, "system", "netdev", "dummy"), "system",
			"system, netdev for userspace and DPDK, or dummy for trials without root."),
		honoured("vhostuser_socket_dir", text(&o.VhostUserSocketDir), "/var/run/openvswitch", "Reported to neutron-server."),
		honoured("ovsdb_connection", checkedText(&o.OVSDBConnection, parseOVSDBConnection), "tcp:127.0.0.1:6640",
			"unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT. Under Neutron, a missing local listener is added.").onNATS("unix:$OVS_RUNDIR/db.sock"),
		honoured("ssl_key_file", text(&o.SSLKeyFile), "", "The private key, needed for ssl:."),
		honoured("ssl_cert_file", text(&o.SSLCertFile), "", "The certificate, needed for ssl:."),
		honoured("ssl_ca_cert_file", text(&o.SSLCACertFile), "", "The authority, needed for ssl:. The server's name is not checked."),
		honoured("ovsdb_timeout", seconds(&o.OVSDBTimeout, 1), "10", "Seconds to wait for OVSDB's answer.").formerly("DEFAULT.ovs_vsctl_timeout"),
		honoured("of_request_timeout", seconds(&o.OFRequestTimeout, 1), "300", "Seconds to wait for an OpenFlow answer."),
		honoured("bridge_mac_table_size", count(&o.MACTableSize, 1), "50000", "The integration bridge's mac-table-size."),
		noMeaning("qos_meter_bandwidth", anyBoolean(), "false", "Bandwidth is always limited by meters."),
		honoured("trunk_enabled", boolean(&o.TrunkEnabled), "true", "Wire trunks."),
		honoured("igmp_snooping_enable", boolean(&o.IGMPSnooping), "false", "IGMP snooping on the integration bridge."),
		honoured("igmp_flood", boolean(&o.IGMPFlood), "false", "With snooping, send all multicast to the uplinks. Unset under Neutron, the switch keeps its setting."),
		honoured("igmp_flood_reports", boolean(&o.IGMPFloodReports), "true", "With snooping, send reports to the uplinks."),
		honoured("igmp_flood_unregistered", boolean(&o.IGMPFloodUnregistered), "false", "With snooping, flood groups that nobody joined. Unset under Neutron, the switch keeps its setting, or floods."),
		noMeaning("ovsdb_debug", anyBoolean(), "false", "Use log_level."),
		noMeaning("of_listen_address", address(new(netip.Addr)), "127.0.0.1", noController),
		honoured("of_listen_port", integer(&o.OFListenPort, 0, math.MaxUint16), "6633",
			"Nothing listens here. If something does, it is taken for Neutron's agent, and the daemon refuses to start."),
		noMeaning("of_connect_timeout", anyInteger(), "300", noController),
		noMeaning("of_inactivity_probe", anyInteger(), "10", noController),
		noMeaning("openflow_processed_per_port", anyBoolean(), "false", "A port's flows always go in atomically."),
		noMeaning("use_veth_interconnection", anyBoolean(), "false", "Patch ports always join the bridges.").warned(),
	}
}

func (c *Config) placementOptions() []option {
	const prefix, inventory = "resource_provider_", "allocation_ratio:1.0,min_unit:1,step_size:1,reserved:0"
	p, extra := &c.Placement, &c.loaded.placement
	asIs := func(pairs map[string]string) (map[string]string, error) { return pairs, nil }
	return []option{
		honoured(prefix+"bandwidths", list(&p.Bandwidths, parseDirections), "", "BRIDGE:EGRESS:INGRESS in kbps, for Placement."),
		honoured(prefix+"hypervisors", dictionary(&extra.hypervisors, asIs), "", "BRIDGE:HYPERVISOR."),
		honoured(prefix+"default_hypervisor", text(&extra.defaultHypervisor), "", "For the other bridges. Unset, the host's canonical name."),
		honoured(prefix+"inventory_defaults", dictionary(&p.InventoryDefaults, parseInventory), inventory, "Inventory fields for bandwidth."),
		honoured(prefix+"packet_processing_without_direction", list(&p.PacketRates, parseAnyDirection), "", "HYPERVISOR:RATE in kpps."),
		honoured(prefix+"packet_processing_with_direction", list(&p.DirectedPacketRates, parseDirections), "",
			"HYPERVISOR:EGRESS:INGRESS in kpps. It excludes the option above."),
		honoured(prefix+"packet_processing_inventory_defaults", dictionary(&p.PacketInventoryDefaults, parseInventory), inventory,
			"Inventory fields for packet rates."),
	}
}

func (c *Config) agentOptions() []option {
	const noPolling, noChildren, noIPTables = "Nothing is polled.", "The daemon uses no root helper, and keeps no child process.", "The rules are enforced in OpenFlow."
	a := &c.Agent
	dscp := whole(0, 63, func(n int64) { a.DSCP = new(uint8(n)) }) //nolint:gosec // The range is checked.
	return inSection("agent",
		honoured("tunnel_types", list(&a.TunnelTypes, parseTunnelTypes, "vxlan", "gre", "geneve"), "", "Any of vxlan, gre and geneve."),
		honoured("vxlan_udp_port", integer(&a.VXLANPort, 1, math.MaxUint16), "4789", "The UDP port of VXLAN."),
		honoured("dont_fragment", boolean(&a.DontFragment), "true", "Set the don't-fragment bit on a tunnel's outer header."),
		honoured("tunnel_csum", boolean(&a.TunnelCsum), "false", "Checksum the outer header."),
		honoured("dscp", dscp, "", "The outer header's DSCP mark, 0 to 63."),
		honoured("dscp_inherit", boolean(&a.DSCPInherit), "false", "Copy the inner packet's DSCP mark instead."),
		honoured("l2_population", boolean(&a.L2Population), "false", "Send frames to the host that the control plane names for their MAC.").onNATS("true"),
		honoured("arp_responder", boolean(&a.ARPResponder), "false", "Answer ARP for remote ports on this host. It needs l2_population.").onNATS("true"),
		honoured("enable_distributed_routing", boolean(&a.DistributedRouting), "false", "DVR. Over tunnels it needs l2_population."),
		honoured("extensions", plainList(&a.Extensions, ExtensionQoS, ExtensionDHCP, ExtensionFDB, ExtensionLog), "", "qos, dhcp, fdb and log. Any other is refused.").onNATS("qos,dhcp"),
		honoured("report_interval", fractionalSeconds(&a.ReportInterval), "30", "Seconds between heartbeats. 0 is none."),
		honoured("log_agent_heartbeats", boolean(&a.LogHeartbeats), "false", "Ask neutron-server to log them."),
		refused("baremetal_smartnic", anyBoolean(), "false", "Keep Neutron's agent on a Smart NIC."),
		noMeaning("explicitly_egress_direct", anyBoolean(), "false", "Forwarding is always explicit."),
		noMeaning("drop_flows_on_start", anyBoolean(), "false", "A start replaces stale flows without dropping the others.").warned(),
		noMeaning("polling_interval", anyInteger(), "2", noPolling),
		noMeaning("minimize_polling", anyBoolean(), "true", noPolling),
		noMeaning("ovsdb_monitor_respawn_interval", anyInteger(), "30", "A lost OVSDB connection is retried at once."),
		noMeaning("quitting_rpc_timeout", anyInteger(), "10", "Calls are cancelled at exit."),
		noMeaning("root_helper", anyText(), "sudo", noChildren),
		noMeaning("root_helper_daemon", anyText(), "", noChildren),
		noMeaning("check_child_processes_action", anyText(), "respawn", noChildren),
		noMeaning("check_child_processes_interval", anyInteger(), "60", noChildren),
		noMeaning("comment_iptables_rules", anyBoolean(), "true", noIPTables),
		noMeaning("debug_iptables_rules", anyBoolean(), "false", noIPTables),
		noMeaning("veth_mtu", anyInteger(), "9000", "Patch ports have no MTU."),
		noMeaning("prevent_arp_spoofing", anyBoolean(), "true", "Each port's port security decides."),
	)
}

func (c *Config) featureOptions() []option {
	s, d := &c.SecurityGroup, &c.DHCP
	return slices.Concat(
		inSection("securitygroup",
			honoured("enable_security_group", boolean(&c.loaded.securityGroups), "true", "Enforce security groups."),
			honoured("firewall_driver", checkedText(&s.FirewallDriver, parseFirewallDriver), "",
				"openvswitch, iptables_hybrid or noop, by alias or class path. Unset is noop.").onNATS("openvswitch"),
			honoured("permitted_ethertypes", list(&s.PermittedEthertypes, parseEthertypes), "", "Ethertypes that pass unfiltered, such as 0x4008."),
			honoured("filter_multicast", boolean(&s.FilterMulticast), "false",
				"Apply ingress rules to broadcast and multicast IP too. With iptables_hybrid the default is true.").onNATS("true"),
			noMeaning("enable_ipset", anyBoolean(), "true", "The rules are enforced in OpenFlow."),
		),
		inSection("fdb", honoured("shared_physical_device_mappings", list(&c.Agent.SharedDevices, parseSharedDevices), "",
			"PHYSNET:DEVICE for each NIC that also has SR-IOV ports. The fdb extension needs it.")),
		inSection("dhcp",
			honoured("enable_ipv6", boolean(&d.EnableIPv6), "true", "Answer DHCPv6 too."),
			honoured("dhcp_renewal_time", seconds(&d.RenewalTime, 0), "0", "Seconds until a guest renews (T1). 0 is half the lease."),
			honoured("dhcp_rebinding_time", seconds(&d.RebindingTime, 0), "0", "Seconds until it asks any server (T2). 0 is 7/8 of the lease."),
		),
		inSection("ml2",
			honoured("tunnelled_network_rp_name", text(&c.loaded.placement.tunnelledProvider), "rp_tunnelled",
				"The name of the tunnels in resource_provider_bandwidths."),
		),
	)
}

// ownOptions are the sections that Neutron does not have.
func (c *Config) ownOptions() []option {
	n, g := &c.NATS, &c.Guard
	return slices.Concat(
		inSection("nats",
			honoured("credentials_file", text(&n.CredentialsFile), "", "A .creds file with a user's JWT and seed."),
			honoured("nkey_file", text(&n.NKeyFile), "", "A file with an NKey seed. It excludes credentials_file."),
			honoured("ca_file", text(&n.CAFile), "", "The authority of the servers' certificates."),
			honoured("cert_file", text(&n.CertFile), "", "The client certificate."),
			honoured("key_file", text(&n.KeyFile), "", "Its private key."),
			honoured("replicas", integer(&n.Replicas, 0, 5), "0", "Copies of each bucket, up to 5. 0 keeps the present number, or makes one."),
		),
		inSection("saved_state",
			honoured("max_age", seconds(&c.SavedStateMaxAge, 0), "604800",
				"Seconds, since the control plane was last heard, for which ports may start from the saved state. 0 saves none."),
		),
		inSection("limits",
			honoured("flows_per_port", integer(&c.Limits.FlowsPerPort, 0, math.MaxInt32), "100000",
				"Flows that one port's security groups may cost. Beyond it a port that is not working yet fails. 0 is no limit."),
			honoured("connections_per_network", integer(&c.Limits.ConnectionsPerNetwork, 0, math.MaxInt32), "1000000",
				"Tracked connections that one network may hold on this host, up to 3/4 of its table. 0 is no limit."),
		),
		inSection("network_log",
			honoured("rate_limit", count(&c.NetworkLog.RateLimit, math.MinInt), "100",
				"Firewall records a second, for each port and verdict. From 1 to 10000."),
			honoured("burst_limit", count(&c.NetworkLog.BurstLimit, math.MinInt), "25", "How many of them may come at once. From 1 to 10000."),
			honoured("local_output_log_base", text(&c.NetworkLog.File), "", "A file that gets the firewall records, in place of the daemon's log."),
		),
		inSection("gateway",
			honoured("probe_interval", checkedText(&c.Routing.ProbeInterval, parseProbeInterval), "100ms",
				"How often a router's gateway hosts probe each other, from 10ms to 1m. One takes over after six without an answer."),
		),
		inSection("dns",
			honoured("forwarders", list(&c.Routing.Forwarders, parseForwarders), "",
				"The servers, as IP or IP:PORT, that the built-in DNS asks for other names. Without any it refuses those."),
		),
		inSection("metadata",
			honoured("address", checkedText(&c.Routing.MetadataAddress, parseMetadataAddress), "169.254.169.254", "Where guests find their metadata."),
		),
		inSection("metrics",
			honoured("listen", checkedText(&c.Metrics.Listen, parseListen), "", "HOST:PORT of /metrics, /healthz and /readyz. Unset is off."),
			honoured("pprof", boolean(&c.Metrics.PProf), "false", "Serve /debug/pprof there too."),
			honoured("per_port", boolean(&c.Metrics.PerPort), "false",
				"Count each port's packets, bytes and drops, for the metrics and explain. It costs up to 11 flows for each port."),
		),
		inSection("guard",
			honoured("enabled", boolean(&g.Enabled), "true",
				"Attach the eBPF guard to VM devices. On the kernel datapath before Linux 6.6, only if this or the limit is set."),
			honoured("pin_path", checkedText(&g.PinPath, parseDirectory), "/sys/fs/bpf/ovsagentd", "A directory on a bpf file system, where the guard outlives the agent."),
			honoured("max_packets_per_second", integer(&g.MaxPacketsPerSecond, 0, math.MaxInt32), "0", "The guard's rate limit for each device. 0 is none."),
		),
	)
}

func (c *Config) rabbitOptions() []option {
	const old, serverOnly = sectionRabbit + ".", "It concerns the replies of servers."
	const pacing = "Reconnects back off by themselves, with jitter."
	r, q := &c.Rabbit, &c.Rabbit.Queues
	return inSection(sectionRabbit,
		honoured("ssl", boolean(&r.TLS.Enabled), "false", "Use TLS.").formerly(old+"rabbit_use_ssl"),
		honoured("ssl_version", textOrEmpty(&r.TLS.Version), "", "Nothing older than TLS 1.2 is offered.").formerly(old+"kombu_ssl_version"),
		honoured("ssl_ca_file", textOrEmpty(&r.TLS.CAFile), "", "The authority of the brokers' certificates.").formerly(old+"kombu_ssl_ca_certs"),
		honoured("ssl_cert_file", textOrEmpty(&r.TLS.CertFile), "", "The client certificate.").formerly(old+"kombu_ssl_certfile"),
		honoured("ssl_key_file", textOrEmpty(&r.TLS.KeyFile), "", "Its private key.").formerly(old+"kombu_ssl_keyfile"),
		honoured("ssl_enforce_hostname_verification", boolean(&r.TLS.VerifyHostname), "false", "Check the broker's name against its certificate."),
		refused("ssl_enforce_fips_mode", anyBoolean(), "false", "Turn it off, and run the daemon with GODEBUG=fips140=on."),
		honoured("rabbit_login_method", choice(&r.LoginMethod, "PLAIN", "AMQPLAIN", "EXTERNAL", "RABBIT-CR-DEMO"), "AMQPLAIN",
			"AMQPLAIN, PLAIN or EXTERNAL.").formerly("DEFAULT.rabbit_login_method"),
		honoured("amqp_durable_queues", boolean(&q.Durable), "false", "Durable exchanges and queues.").
			formerly("DEFAULT.amqp_durable_queues", "DEFAULT.rabbit_durable_queues"),
		honoured("amqp_auto_delete", boolean(&q.AutoDelete), "false", "Auto-delete exchanges and queues.").formerly("DEFAULT.amqp_auto_delete"),
		honoured("rabbit_ha_queues", boolean(&q.HA), "false", "Mirrored queues.").formerly("DEFAULT.rabbit_ha_queues"),
		honoured("rabbit_quorum_queue", boolean(&q.Quorum), "false", "Quorum queues."),
		honoured("rabbit_quorum_delivery_limit", count(&q.DeliveryLimit, 0), "0", "Their limit of deliveries. 0 is none."),
		honoured("rabbit_quorum_max_memory_length", count(&q.MaxMemoryLength, 0), "0", "Their limit of messages in memory.").
			formerly(old+"rabbit_quroum_max_memory_length"), //nolint:misspell // oslo.messaging's spelling.
		honoured("rabbit_quorum_max_memory_bytes", count(&q.MaxMemoryBytes, 0), "0", "Their limit of bytes in memory.").
			formerly(old+"rabbit_quroum_max_memory_bytes"), //nolint:misspell // oslo.messaging's spelling.
		honoured("rabbit_transient_queues_ttl", seconds(&q.TransientTTL, 0), "1800", "Seconds until an unused reply or fanout queue expires."),
		honoured("rabbit_transient_quorum_queue", boolean(&q.TransientQuorum), "false", "Quorum queues for replies and fanouts."),
		honoured("rabbit_stream_fanout", boolean(&q.StreamFanout), "false", "Streams for fanouts. It needs rabbit_transient_quorum_queue."),
		honoured("use_queue_manager", boolean(&q.Manager), "false", "Stable queue names."),
		honoured("hostname", text(&r.Hostname), "", "The host in those names. Unset, the option host."),
		honoured("processname", text(&r.ProcessName), "ovsagentd", "The program in those names."),
		honoured("heartbeat_timeout_threshold", seconds(&r.Heartbeat, 0), "60", "Seconds of silence that end a connection."),
		honoured("rabbit_qos_prefetch_count", integer(&q.Prefetch, 0, math.MaxUint16), "0", "The most unacknowledged messages. 0 picks a window."),
		honoured("kombu_compression", text(&r.Compression), "", "gzip and bz2 are understood. Any other is refused."),
		honoured("kombu_failover_strategy", named(&r.Shuffle, map[string]bool{"round-robin": false, "shuffle": true}), "round-robin",
			"round-robin or shuffle."),
		honoured("enable_cancel_on_failover", boolean(&q.CancelOnFailover), "false", "Ask to be told when a mirrored queue fails over."),
		noMeaning("kombu_reconnect_delay", fractionalSeconds(new(time.Duration)), "1.0", pacing).formerly("DEFAULT.kombu_reconnect_delay"),
		noMeaning("kombu_reconnect_splay", fractionalSeconds(new(time.Duration)), "0.0", pacing),
		noMeaning("rabbit_retry_interval", anyInteger(), "1", pacing),
		noMeaning("rabbit_retry_backoff", anyInteger(), "2", pacing).formerly("DEFAULT.rabbit_retry_backoff"),
		noMeaning("rabbit_interval_max", anyInteger(), "30", pacing),
		noMeaning("heartbeat_rate", anyInteger(), "2", "The AMQP library paces heartbeats."),
		noMeaning("heartbeat_in_pthread", anyBoolean(), "false", "It concerns Python's threads."),
		noMeaning("direct_mandatory_flag", anyBoolean(), "true", serverOnly),
		noMeaning("kombu_missing_consumer_retry_timeout", anyInteger(), "60", serverOnly).formerly(old+"kombu_reconnect_timeout"),
	)
}

// foreignOptions belong to extensions that Check refuses. Without its extension Neutron ignores each of them too.
func (*Config) foreignOptions() []option {
	of := func(extension string) string {
		return "It belongs to the " + extension + " extension, which is refused."
	}
	metadata, dns := of("metadata_path"), of("dns_forwarder")
	return slices.Concat(
		inSection("local_ip", noMeaning("static_nat", anyBoolean(), "false", of("local_ip"))),
		inSection("metadata",
			noMeaning("provider_cidr", anyText(), "240.0.0.0/16", metadata),
			noMeaning("provider_vlan_id", anyInteger(), "1", metadata),
			noMeaning("provider_base_mac", anyText(), "fa:16:ee:00:00:00", metadata),
			noMeaning("host_proxy_listen_port", anyInteger(), "80", metadata),
			noMeaning("nova_metadata_host", anyText(), "127.0.0.1", metadata),
			noMeaning("nova_metadata_port", anyInteger(), "8775", metadata),
			noMeaning("nova_metadata_protocol", anyText(), "http", metadata),
			noMeaning("nova_metadata_insecure", anyBoolean(), "false", metadata),
			noMeaning("metadata_proxy_shared_secret", anyText(), "", metadata).hidden(),
			noMeaning("auth_ca_cert", anyText(), "", metadata),
			noMeaning("nova_client_cert", anyText(), "", metadata),
			noMeaning("nova_client_priv_key", anyText(), "", metadata),
		),
		inSection("dns_forwarder",
			noMeaning("upstream_dns_server_ports", anyList(), "", dns),
			noMeaning("upstream_dns_query_timeout", fractionalSeconds(new(time.Duration)), "5", dns),
			noMeaning("client_dns_server_ports", anyList(), "169.254.169.254:53,[fd00::254]:53", dns),
		),
	)
}

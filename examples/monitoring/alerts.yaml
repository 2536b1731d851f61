# Prometheus alert rules. They expect a scrape job named ovsagentd:
#
#   rule_files: [alerts.yaml]
#   scrape_configs:
#     - job_name: ovsagentd
#       static_configs: [{targets: ["192.0.2.11:9476"]}]
groups:
  - name: ovsagentd
    rules:
      - alert: OvsagentdDown
        expr: up{job="ovsagentd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "ovsagentd on {{ $labels.instance }} does not answer"
          description: "Running VMs keep their traffic, but no port is wired and no change applies. See 'systemctl status ovsagentd'."
      - alert: OvsagentdStalled
        expr: ovsagentd_loop_responding == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The loop of ovsagentd on {{ $labels.instance }} has stalled"
          description: "Send it SIGQUIT to log its stacks, and restart it. The flows stay in place."
      - alert: OvsagentdNotSynced
        expr: ovsagentd_synced == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has not synced since its start"
          description: "'ovsagentd status' says what it is waiting for."
      - alert: OvsagentdStale
        expr: ovsagentd_control_plane_stale_seconds > 60
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} forwards by stale data"
          description: "New ports and rule changes wait. 'ovsagentd status' says why."
      - alert: OvsagentdDatabaseLost
        expr: ovsagentd_ovsdb_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost ovsdb-server"
          description: "No plug is seen until it is back."
      - alert: OvsagentdBridgeOutOfSync
        expr: ovsagentd_bridge_in_sync == 0 and on (instance) ovsagentd_synced == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Bridge {{ $labels.bridge }} on {{ $labels.instance }} is not in sync"
          description: "'ovsagentd status' shows whether it is missing, disconnected or refusing flows."
      - alert: OvsagentdPortsFailed
        expr: ovsagentd_ports{state="failed"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ports on {{ $labels.instance }} cannot be wired"
          description: "'ovsagentd ports' gives the reasons."
      - alert: OvsagentdTunnelsDown
        expr: ovsagentd_tunnels{state="down"} > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tunnels from {{ $labels.instance }} are down"
          description: "'ovsagentd get tunnels' names the peers. A dead host raises this on every host that shares a network with it."
      - alert: OvsagentdHostCutOff
        expr: ovsagentd_tunnels{state="down"} > 1 and on (instance) ovsagentd_tunnels{state="up"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches none of its peers"
          description: "Its VMs reach no other host. Look at its underlay link, its routes and its firewall."
      - alert: OvsagentdUnderlayMTUTooSmall
        expr: ovsagentd_tunnels_mtu_too_small > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} tunnels from {{ $labels.instance }} lose large packets"
          description: "'ovsagentd status' gives the size that passes and the size needed. Raise the underlay's MTU, or lower the networks'."
      - alert: OvsagentdSlowBinds
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(ovsagentd_bind_duration_seconds_bucket[15m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Ports on {{ $labels.instance }} take over a second to bind"
          description: "'ovsagentd explain PORT' shows which step is slow."
      - alert: OvsagentdRepeatedRepairs
        expr: increase(ovsagentd_repairs_total[15m]) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Something keeps changing the flows on {{ $labels.instance }}"
          description: "Look for another program that writes flows, or a restarting ovs-vswitchd."
      - alert: OvsagentdRejections
        expr: increase(ovsagentd_rejections_total[15m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The switch on {{ $labels.instance }} refuses flows"
          description: "The daemon's log names what was set aside."
      - alert: OvsagentdNoGateway
        expr: max by (router) (ovsagentd_router_gateway_known) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Router {{ $labels.router }} has no gateway"
          description: "Its ports cannot reach the outside by SNAT or IPv6. 'ovsagentd gateways' says what each host knows."
      - alert: OvsagentdTwoGateways
        expr: sum by (router) (ovsagentd_router_gateway) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Several hosts are the gateway of router {{ $labels.router }}"
          description: "They cannot reach each other. Check the external network and the underlay between them."
      - alert: OvsagentdGatewayFlapping
        expr: increase(ovsagentd_gateway_changes_total[15m]) > on (instance, job) 4 * count by (instance, job) (ovsagentd_router_gateway)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Routers keep moving to and from {{ $labels.instance }}"
          description: "Each move can break masqueraded connections. Check its uplink, or raise gateway.probe_interval."
      - alert: OvsagentdRouterIncomplete
        expr: ovsagentd_routers_incomplete > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} routers lack something on {{ $labels.instance }}"
          description: "'ovsagentd status' says what."
      - alert: OvsagentdDNSFailing
        expr: rate(ovsagentd_dns_queries_total{result="failed"}[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Guests' DNS queries fail on {{ $labels.instance }}"
          description: "Check that the host reaches its dns.forwarders."
      - alert: OvsagentdConnectionsRunningOut
        expr: ovsagentd_connections_fullest_network / (ovsagentd_connections_per_network_limit > 0) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A network on {{ $labels.instance }} is near its limit of connections"
          description: "At the limit its new connections fail. 'ovsagentd status' names it."
      - alert: OvsagentdOverFlowBudget
        expr: ovsagentd_ports_over_flow_budget > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ports on {{ $labels.instance }} are over the flow budget"
          description: "They fail, or get no new rules. 'ovsagentd status' names them."
      - alert: OvsagentdBacklog
        expr: ovsagentd_backlog > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not catch up with its rules"
          description: "Large security groups change faster than the switch takes their flows."
      - alert: OvsagentdPortsHeld
        expr: ovsagentd_held_ports > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} ports on {{ $labels.instance }} keep old flows"
          description: "Changes to them do not apply. 'ovsagentd status' names the records that are missing or unreadable."
      - alert: OvsagentdSavedStateFailing
        expr: ovsagentd_saved_state_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its saved state"
          description: "After a reboot its ports would wait for the control plane. 'ovsagentd status' says why."
      - alert: OvsagentdPoolEmpty
        expr: ovsagentd_pool_devices{state="unattached"} == 0 and ignoring (state) ovsagentd_pool_devices{state="attached"} > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "The pool on {{ $labels.instance }} has no {{ $labels.kind }} left"
          description: "Attaches are slow, or fail. Check that 'ovsagentd pool' is running, and its size."
      - alert: OvsagentdIptablesLeft
        expr: ovsagentd_hybrid_iptables_failing == 1 and on (instance) ovsagentd_hybrid_ports > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "iptables rules of Neutron's agent may still be in force on {{ $labels.instance }}"
          description: "They can drop what the groups allow. 'ovsagentd status' says why they were not removed."
      - alert: OvsagentdVLANsRunningOut
        expr: ovsagentd_local_vlans > 3700
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value }} of 4094 local VLANs"
          description: "Ports of further networks will fail. Move some to another host."
      - alert: OvsagentdForgedFrames
        expr: rate(ovsagentd_guard_dropped_frames_total{reason="foreign_mac"}[5m]) > 1000
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "A VM on {{ $labels.instance }} floods from foreign MACs"
          description: "The guard drops the frames. 'ovsagentd explain PORT' has each port's count."
      - alert: OvsagentdFirewallRecordsLost
        expr: rate(ovsagentd_firewall_log_left_out_total{reason!="over_rate"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} loses firewall records ({{ $labels.reason }})"
          description: "Its log, its record file or NATS is too slow or refuses them. Verdicts are not affected."

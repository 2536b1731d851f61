# One host on its own: the daemon runs NATS itself and keeps the resources under state_path.
# Give the same file to the daemon and to the other commands:
#   ovsagentd --config-file examples/one-host.yaml
#   ovsagentd --config-file examples/one-host.yaml get
# docs/reference/configuration.md describes each option.

host: h1
transport_url: embedded
state_path: /var/lib/ovsagentd

ovs:
  # No tunnel leaves a single host, so any local address will do.
  local_ip: 127.0.0.1
  # For vlan and flat networks, name a bridge that exists and holds the uplink:
  # bridge_mappings: [physnet1:br-ex]

agent:
  tunnel_types: [vxlan, gre, geneve]

metrics:
  listen: 127.0.0.1:9476

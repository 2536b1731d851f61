# Several hosts that share a NATS cluster with JetStream. Every host gets this file, and its own two values:
#   ovsagentd --config-file examples/many-hosts.yaml --host h2 --set ovs.local_ip=192.0.2.12
# docs/reference/configuration.md describes each option, and docs/guides/multi-host.md sets up such a cloud.

host: h1 # without this line, the machine's host name
transport_url: nats://192.0.2.1:4222,nats://192.0.2.2:4222,nats://192.0.2.3:4222

nats:
  replicas: 3 # 1 for a single server
  # Whoever can write to NATS controls every port, so use credentials and TLS outside a lab:
  # credentials_file: /etc/ovsagentd/agent.creds
  # ca_file: /etc/ovsagentd/nats-ca.pem

ovs:
  local_ip: 192.0.2.11 # this host's address on the underlay
  bridge_mappings: [physnet1:br-ex] # br-ex must exist and hold the uplink

agent:
  tunnel_types: [vxlan, gre, geneve]

metrics:
  listen: 127.0.0.1:9476

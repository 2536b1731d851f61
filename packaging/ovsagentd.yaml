# The configuration that ovsagentd.service reads. As shipped it runs one host on the embedded NATS server.
#
# Check a change:  ovsagentd check
# Apply it:        systemctl restart ovsagentd
#
# A line that starts with # and no space is an example setting.
# /usr/share/doc/ovsagentd/reference/configuration.md lists them all.

# The control plane: embedded, nats://HOST:4222, or rabbit://USER:PASSWORD@HOST:5672/ for Neutron.
transport_url: embedded

# The name that ports are bound to. The default is the host name.
#host: h1

# The status socket and the embedded store. The unit may write here and in /var/log/ovsagentd.
#state_path: /var/lib/ovsagentd

# trace, debug, info, warn or error. "systemctl reload ovsagentd" rereads it.
#log_level: info

#ovs:
#  ovsdb_connection: unix:/run/openvswitch/db.sock
#  # system for the kernel's datapath, netdev for userspace and DPDK.
#  datapath_type: system
#  # This host's tunnel endpoint. agent.tunnel_types needs it.
#  local_ip: 192.0.2.11
#  # The bridge of each physical network, for VLAN and flat networks.
#  bridge_mappings: [physnet1:br-ex]

#agent:
#  tunnel_types: [vxlan, gre, geneve]

#nats:
#  # For an external server that asks for credentials, or has a private authority.
#  credentials_file: /etc/ovsagentd/agent.creds
#  ca_file: /etc/ovsagentd/ca.pem

#metrics:
#  # Serves /metrics, /healthz and /readyz. It is off by default.
#  listen: 127.0.0.1:9476

#guard:
#  # The eBPF program that drops foreign source MACs before they reach the switch.
#  enabled: true
#  # A limit for each VM device. 0 is none.
#  max_packets_per_second: 0

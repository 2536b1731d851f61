# Every kind of resource. Store them with: ovsagentd apply -f examples/resources.yaml
# docs/reference/resources.md describes each field.

networks:
  - id: blue
    type: vxlan # or gre, geneve, vlan, flat, local
    segmentation_id: 1001
    mtu: 1450
    subnets:
      - cidr: 10.0.0.0/24
        gateway: 10.0.0.1
        dns: [10.0.0.2]
        routes: [{destination: 10.8.0.0/16, nexthop: 10.0.0.254}]
      - {cidr: "2001:db8:1::/64", dhcp: false}
  # A host wires this one if it has physnet1 in ovs.bridge_mappings.
  - {id: storage, type: vlan, physical_network: physnet1, segmentation_id: 100}
  - id: green
    type: vxlan
    segmentation_id: 1002
    domain: green.internal # turns the built-in DNS on
    subnets:
      - {cidr: 10.2.0.0/24, gateway: 10.2.0.1}
      - {cidr: "2001:db8:2::/64", gateway: "2001:db8:2::1", ipv6_mode: slaac}
  - id: public
    type: vlan
    physical_network: physnet1
    segmentation_id: 200
    subnets: [{cidr: 203.0.113.128/25, gateway: 203.0.113.129}]

routers:
  - id: edge
    networks: [green]
    external: {network: public, ip: 203.0.113.130, hosts: [h1, h2]}
    routes: [{destination: 10.9.0.0/16, nexthop: 10.2.0.254}]

floating_ips:
  - {id: mail, network: public, ip: 203.0.113.140, port: mail-1}

address_groups:
  - {id: office, addresses: [198.51.100.0/24, 203.0.113.7]}

security_groups:
  - id: web
    rules:
      - {direction: egress}
      - {direction: egress, ethertype: IPv6}
      - {direction: ingress, protocol: tcp, port_range_min: 443, remote_ip_prefix: 0.0.0.0/0}
      - {direction: ingress, protocol: tcp, port_range_min: 8000, port_range_max: 8099, remote_group: web}
      - {direction: ingress, protocol: icmp, remote_group: web}
      - {direction: ingress, protocol: tcp, port_range_min: 22, remote_address_group: office}

qos_policies:
  - {id: small, egress_kbps: 10000, ingress_kbps: 20000, dscp: 26}

# Only a tunnel peer that runs no agent is listed, such as a gateway with a Linux vxlan device.
hosts:
  - {id: gateway, tunnel_ip: 192.0.2.254, networks: [blue]}

ports:
  - id: web-1 # the external_ids:iface-id of its Interface
    network: blue
    host: h1 # the `host` setting of the agent that wires it
    mac: fa:16:3e:00:00:01
    ips: [10.0.0.11, "2001:db8:1::11"]
    security_groups: [web]
    allowed_address_pairs: [{ip: 10.0.0.100}]
    qos_policy: small
  - id: web-2
    network: blue
    host: h2
    mac: fa:16:3e:00:00:02
    ips: [10.0.0.12]
    security_groups: [web]
  # A subport is bound wherever its trunk's parent is.
  - id: web-1-storage
    network: storage
    mac: fa:16:3e:00:01:01
    ips: [10.1.0.11]
    port_security: false
  # Without a host, a port is wired nowhere yet. Its MAC and addresses are allocated.
  - id: mail-1
    network: green
    security_groups: [web]
    hostname: mail
    ssh_keys: [ssh-ed25519 AAAA... you@example.org]
    user_data: |
      #cloud-config
      packages: [postfix]

trunks:
  - {id: t1, port: web-1, subports: [{port: web-1-storage, vlan: 100}]}

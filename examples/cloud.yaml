# Two tiers behind a router, with a floating IP, names and metadata. docs/guides/cloud.md builds it.

networks:
  - id: front
    type: vxlan
    domain: front.internal
    subnets:
      - {cidr: 10.1.0.0/24, gateway: 10.1.0.1}
      - {cidr: "2001:db8:1::/64", gateway: "2001:db8:1::1", ipv6_mode: slaac}
  - id: back
    type: vxlan
    domain: back.internal
    subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}]
  # The wire that br-ex is on. Its gateways are your upstream router's addresses.
  - id: public
    type: flat
    physical_network: physnet1
    subnets:
      - {cidr: 203.0.113.0/24, gateway: 203.0.113.1, allocation: [{first: 203.0.113.10, last: 203.0.113.99}]}
      - {cidr: "2001:db8:ff::/64", gateway: "2001:db8:ff::1"}

routers:
  - id: main
    networks: [front, back]
    external: {network: public, ip: 203.0.113.10, ipv6: "2001:db8:ff::10", hosts: [h1, h2]}

floating_ips:
  - {id: shop, network: public, ip: 203.0.113.20, port: web}

security_groups:
  - id: web
    rules:
      - {direction: egress}
      - {direction: egress, ethertype: IPv6}
      - {direction: ingress, protocol: icmp}
      - {direction: ingress, protocol: tcp, port_range_min: 22}
      - {direction: ingress, protocol: tcp, port_range_min: 80}
      - {direction: ingress, protocol: tcp, port_range_min: 80, ethertype: IPv6}
  - id: db
    rules:
      - {direction: egress}
      - {direction: ingress, protocol: icmp, remote_group: web}
      - {direction: ingress, protocol: tcp, port_range_min: 5432, remote_group: web}

ports:
  - id: web
    network: front
    host: h1
    security_groups: [web]
    ssh_keys: [ssh-ed25519 AAAA... you@example.org]
    user_data: |
      #cloud-config
      packages: [nginx]
  - {id: db-1, hostname: db, network: back, host: h2, security_groups: [db]}

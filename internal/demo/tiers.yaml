# Two tiers on a router. Only h2 has the provider network.
networks:
  - {id: front, type: vxlan, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}]}
  - {id: back, type: vxlan, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}]}
  - {id: public, type: flat, physical_network: physnet1, subnets: [{cidr: 203.0.113.0/24, gateway: 203.0.113.1}]}
routers:
  - {id: shop, networks: [front, back], external: {network: public, ip: 203.0.113.10, hosts: [h2]}}
floating_ips:
  - {id: shop, network: public, ip: 203.0.113.20, port: shop-web}
security_groups:
  - id: shop-web
    rules:
      - {direction: egress}
      - {direction: ingress, protocol: icmp}
      - {direction: ingress, protocol: tcp, port_range_min: 80}
  - id: shop-db
    rules:
      - {direction: egress}
      - {direction: ingress, protocol: tcp, port_range_min: 5432, remote_group: shop-web}
ports:
  - {id: shop-web, network: front, host: h2, ips: [10.1.0.11], security_groups: [shop-web]}
  - {id: shop-db, network: back, host: h1, ips: [10.2.0.11], security_groups: [shop-db]}

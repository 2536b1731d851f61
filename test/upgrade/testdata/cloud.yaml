# Every kind and field of resource that the release has. The networks share their addresses, so a leak is noticed.
x-network: &network
  mtu: 1400
  subnets:
    - {cidr: 10.0.0.0/24, gateway: 10.0.0.254, dns: [10.0.0.53], routes: [{destination: 10.8.0.0/16, nexthop: 10.0.0.253}]}
    - {cidr: "fd00::/64"}
    - {cidr: 10.9.0.0/24, dhcp: false}
x-client: &client {host: h1, mac: "fa:16:3e:00:00:01", ips: [10.0.0.1, "fd00::1"], security_groups: [clients]}
x-server: &server {host: h2, mac: "fa:16:3e:00:00:02", ips: [10.0.0.2, "fd00::2"], security_groups: [servers]}

networks:
  - {<<: *network, id: vxlan, type: vxlan, segmentation_id: 7}
  - {<<: *network, id: gre, type: gre, segmentation_id: 7}
  - {<<: *network, id: geneve, type: geneve, segmentation_id: 7, qos_policy: roomy}
  - {<<: *network, id: vlan, type: vlan, physical_network: physnet1, segmentation_id: 7}
  - {<<: *network, id: flat, type: flat, physical_network: physnet1}
  - {<<: *network, id: local, type: local}

address_groups:
  - {id: shared, addresses: [10.0.0.100/31, "fd00::100"]}

security_groups:
  - {id: clients, rules: [{direction: egress}, {direction: egress, ethertype: IPv6}]}
  - id: servers
    rules:
      - {id: web, direction: ingress, protocol: tcp, port_range_min: 80, remote_ip_prefix: 10.0.0.0/28}
      - {direction: ingress, protocol: udp, port_range_min: 5000, port_range_max: 5009, remote_group: clients}
      - {direction: ingress, protocol: udp, port_range_min: 7000, port_range_max: 7100, remote_address_group: shared}
      - {direction: ingress, protocol: tcp, port_range_min: 1000, port_range_max: 1999, remote_ip_prefix: 192.0.2.0/24}
      - {direction: ingress, ethertype: IPv6, remote_group: clients}
  - id: stateless
    stateful: false
    rules:
      - {direction: ingress, protocol: udp, port_range_min: 4990, port_range_max: 5010, remote_ip_prefix: 10.0.0.0/24}
      - {direction: ingress, protocol: icmp, port_range_min: 8}
      - {direction: egress, protocol: icmp}

qos_policies:
  - id: roomy
    egress_kbps: 500000
    egress_burst_kbits: 400000
    ingress_kbps: 600000
    ingress_burst_kbits: 400000
    egress_pps: 50000
    egress_burst_packets: 40000
    ingress_pps: 60000
    ingress_burst_packets: 40000
    dscp: 26
  - {id: assured, min_egress_kbps: 3000}

hosts:
  - {id: appliance, tunnel_ip: 198.18.255.1, networks: [geneve]}

ports:
  - {<<: *client, id: vxlan-client, network: vxlan, qos_policy: roomy, allowed_address_pairs: [{ip: 10.0.0.100}, {ip: 10.0.0.101, mac: "fa:16:3e:00:00:65"}]}
  - {<<: *server, id: vxlan-server, network: vxlan}
  - {<<: *client, id: gre-client, network: gre}
  - {<<: *server, id: gre-server, network: gre}
  - {<<: *client, id: geneve-client, network: geneve}
  - {<<: *server, id: geneve-server, network: geneve}
  - {<<: *client, id: vlan-client, network: vlan, qos_policy: assured}
  - {<<: *server, id: vlan-server, network: vlan}
  - {<<: *client, id: flat-client, network: flat}
  - {<<: *server, id: flat-server, network: flat}
  - {<<: *client, id: local-client, network: local}
  - {<<: *server, id: local-server, network: local, host: h1}
  - {id: near, network: vxlan, host: h1, mac: "fa:16:3e:00:00:03", ips: [10.0.0.3], security_groups: [stateless]}
  - {id: stranger, network: vxlan, host: h2, mac: "fa:16:3e:00:00:04", ips: [10.0.0.4], port_security: false}
  - {id: parent, network: vxlan, host: h1, mac: "fa:16:3e:00:00:05", ips: [10.0.0.5], security_groups: [clients]}
  - {id: subport, network: gre, mac: "fa:16:3e:00:00:06", ips: [10.0.0.6], security_groups: [clients]}
  - {id: unplugged, network: vxlan, host: h1, mac: "fa:16:3e:00:00:07", ips: [10.0.0.7], security_groups: [servers]}
  - {id: disabled, network: vxlan, host: h1, mac: "fa:16:3e:00:00:08", admin_up: false}
  - {id: unbound, network: vxlan, mac: "fa:16:3e:00:00:09"}

trunks:
  - {id: trunk, port: parent, subports: [{port: subport, vlan: 100}]}

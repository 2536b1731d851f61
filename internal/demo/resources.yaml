# Two tenants that use the same addresses.
networks:
  - {id: blue, type: vxlan, segmentation_id: 1001, mtu: 1450, subnets: [{cidr: 10.0.0.0/24, gateway: 10.0.0.1}]}
  - {id: red, type: vxlan, segmentation_id: 1002, mtu: 1450, subnets: [{cidr: 10.0.0.0/24, gateway: 10.0.0.1}]}
security_groups:
  - id: client
    rules:
      - {direction: egress}
  - id: web
    rules:
      - {direction: egress}
      - {direction: ingress, protocol: icmp}
      - {direction: ingress, protocol: tcp, port_range_min: 80}
ports:
  - {id: blue-web, network: blue, host: h1, mac: "fa:16:3e:00:01:11", ips: [10.0.0.11], security_groups: [web]}
  - {id: blue-client, network: blue, host: h2, mac: "fa:16:3e:00:01:12", ips: [10.0.0.12], security_groups: [client]}
  - {id: red-web, network: red, host: h1, mac: "fa:16:3e:00:02:11", ips: [10.0.0.11], security_groups: [web]}
  - {id: red-client, network: red, host: h2, mac: "fa:16:3e:00:02:12", ips: [10.0.0.12], security_groups: [client]}
  - {id: red-db, network: red, host: h2, mac: "fa:16:3e:00:02:13", ips: [10.0.0.13], security_groups: [web]}

settings: {routers: true, provider: true, tunnels: [vxlan], localip: 192.0.2.1, nofirewall: true}
networks:
  - {id: front, router: main, mtu: 1400, segment: {type: vxlan, id: 1}, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}]}
  - id: public
    segment: {type: vlan, physicalnetwork: physnet1, id: 100}
    subnets: [{cidr: 203.0.113.0/24, gateway: 203.0.113.1}, {cidr: "2001:db8::/64", gateway: "2001:db8::1"}]
routers: [{id: main, networks: [front], external: public, externalips: [203.0.113.10, "2001:db8::10"], hosts: [h2]}]
floatingips: {main: [{id: shop, addr: 203.0.113.20, port: a, fixed: 10.1.0.2}, {id: mail, addr: 203.0.113.21, port: b, fixed: 10.1.0.3}]}
outlets: {physnet1: [{host: h2}]}
stations: {front: [{port: a, host: h1, mac: "02:00:00:00:00:01", ips: [10.1.0.2]}, {port: b, host: h3, mac: "02:00:00:00:00:02", ips: [10.1.0.3]}]}
ports: [{id: a, network: front, mac: "02:00:00:00:00:01", ips: [10.1.0.2], adminup: true}]
plugs: {a: 1}

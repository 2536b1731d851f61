settings: {routers: true, tunnels: [vxlan], localip: 192.0.2.1, nofirewall: true}
networks:
  - {id: front, router: main, mtu: 1500, segment: {type: vxlan, id: 1}, subnets: [{cidr: 10.1.0.0/24, gateway: 10.1.0.1}, {cidr: "fd00:1::/64", gateway: "fd00:1::1"}]}
  - {id: back, router: main, mtu: 1400, segment: {type: vxlan, id: 2}, subnets: [{cidr: 10.2.0.0/24, gateway: 10.2.0.1}]}
  - {id: unmapped, router: main, segment: {type: vlan, physicalnetwork: physnet9, id: 3}, subnets: [{cidr: 10.3.0.0/24, gateway: 10.3.0.1}]}
routers: [{id: main, networks: [front, back, unmapped], routes: [{destination: 192.168.0.0/16, nexthop: 10.2.0.9}]}]
ports: [{id: a, network: front, mac: "02:00:00:00:00:01", ips: [10.1.0.2], adminup: true}]
stations:
  front: [{port: a, host: h1, mac: "02:00:00:00:00:01", ips: [10.1.0.2, "fd00:1::2"], unsecured: true}]
  back:
    - {port: b, host: h2, mac: "02:00:00:00:00:02", ips: [10.2.0.2], pairs: [10.2.0.8/30]}
    - {port: reserved, mac: "02:00:00:00:00:03", ips: [10.2.0.9]}
endpoints: {back: [{mac: "02:00:00:00:00:02", peer: 192.0.2.2}]}
plugs: {a: 1}

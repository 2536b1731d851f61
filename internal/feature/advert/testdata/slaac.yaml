networks: [{id: red, router: main, segment: {type: local}, subnets: [{cidr: "fd00::/64", gateway: "fd00::1", ipv6mode: slaac}]}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.2], adminup: true}]
plugs: {a: 1}

networks: [{id: red, domain: red.internal, router: main, segment: {type: local}, subnets: [{cidr: 10.0.0.0/24, gateway: 10.0.0.1}]}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.2], adminup: true}]
plugs: {a: 1}

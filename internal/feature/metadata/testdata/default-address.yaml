settings: {routers: true}
networks: [{id: red, segment: {type: local}}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.2], adminup: true, guest: {userdata: secret}}]
plugs: {a: 1}

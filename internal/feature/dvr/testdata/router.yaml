# A distributed router's interface in both families, and another host's router MAC.
settings: {tunnels: [vxlan], localip: 192.0.2.1}
networks:
  - id: red
    segment: {type: vxlan, id: 7}
    subnets: [{cidr: 10.0.0.0/24, routermac: "02:00:00:00:00:01"}, {cidr: "fd00::/64", routermac: "02:00:00:00:00:02"}]
ports:
  - {id: router, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.1, "fd00::1"], distributedrouter: true, adminup: true}
routermacs: [{mac: "fa:16:3f:00:00:01", local: true}, {mac: "fa:16:3f:00:00:02"}]
plugs: {router: 1}

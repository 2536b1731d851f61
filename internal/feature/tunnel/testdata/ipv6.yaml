# One type of tunnel, over IPv6.
settings: {tunnels: [vxlan], localip: "2001:db8::1"}
networks: [{id: red, segment: {type: vxlan, id: 7}}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", adminup: true}]
endpoints:
  red: [{mac: "02:00:00:00:01:01", ips: [10.0.0.11], peer: "2001:db8::2"}]
plugs: {a: 1}

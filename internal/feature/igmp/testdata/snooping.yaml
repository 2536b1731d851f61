# Snooping, before anybody has joined a group.
settings: {snooping: true, tunnels: [vxlan], localip: 192.0.2.1}
networks: [{id: red, segment: {type: vxlan, id: 7}}]
ports:
  - {id: a, network: red, mac: "02:00:00:00:00:01", adminup: true}
  - {id: b, network: red, mac: "02:00:00:00:00:02", adminup: true}
plugs: {a: 1, b: 2}

# Three types of tunnel with equal keys, the ARP responder, and endpoints that are of no use to this host.
settings: {tunnels: [vxlan, gre, geneve], localip: 192.0.2.1, arpresponder: true}
networks:
  - {id: red, segment: {type: vxlan, id: 7}}
  - {id: blue, segment: {type: gre, id: 7}}
  - {id: green, segment: {type: geneve, id: 7}}
ports:
  - {id: a, network: red, mac: "02:00:00:00:00:01", adminup: true}
  - {id: b, network: blue, mac: "02:00:00:00:00:02", adminup: true}
  - {id: c, network: green, mac: "02:00:00:00:00:03", adminup: true}
endpoints:
  red:
    - {mac: "02:00:00:00:01:01", ips: [10.0.0.11, "fd00::11"], peer: 192.0.2.2}
    - {mac: "02:00:00:00:01:02", peer: 192.0.2.18}
    - {mac: "02:00:00:00:01:03", peer: 192.0.2.1}
    - {mac: "02:00:00:00:01:04", peer: "2001:db8::4"}
    - {mac: "02:00:00:00:01:05", ips: [10.0.0.15], peer: 192.0.2.2, movable: true, borrowable: [10.0.0.64/28]}
    - {mac: "02:00:00:00:01:06", peer: 192.0.2.2, target: 192.0.2.18}
  blue: [{mac: "02:00:00:00:01:01", peer: 192.0.2.3}]
peers: [{addr: 192.0.2.9}]
plugs: {a: 1}

settings: {tunnels: [vxlan], localip: 192.0.2.1, arpresponder: true, nofirewall: true}
networks: [{id: red, segment: {type: vxlan, id: 1}}]
ports:
  - {id: a, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.1, "fd00::1"], portsecurity: true, adminup: true, addresspairs: [{prefix: 10.0.0.128/25}]}
  - {id: b, network: red, mac: "02:00:00:00:00:02", ips: [10.0.0.2], portsecurity: true, adminup: true, addresspairs: [{prefix: 10.0.0.128/25}]}
plugs: {a: 1, b: 2}

# Ports of every kind on two local networks, in two flood buckets, and some that must stay closed.
settings: {nofirewall: true}
networks: [{id: red, segment: {type: local}}, {id: blue, segment: {type: local}}]
ports:
  - {id: secured, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.1], portsecurity: true, adminup: true}
  - {id: unsecured, network: red, mac: "02:00:00:00:00:02", adminup: true}
  - id: paired
    network: red
    mac: "02:00:00:00:00:03"
    addresspairs: [{mac: "02:00:00:00:01:03", prefix: 10.0.0.100/32}]
    portsecurity: true
    adminup: true
  - {id: migrating, network: red, mac: "02:00:00:00:00:09", portsecurity: true, replicated: true, adminup: true}
  - {id: standby, network: red, mac: "02:00:00:00:00:0a", replicated: true, pinned: true, adminup: true}
  - {id: other, network: blue, mac: "02:00:00:00:00:01", pinned: true, adminup: true}
  - {id: unplugged, network: blue, mac: "02:00:00:00:00:05", ips: [10.0.0.5], portsecurity: true, adminup: true}
  - {id: disabled, network: red, mac: "02:00:00:00:00:06"}
  - {id: lost, network: green, mac: "02:00:00:00:00:07", adminup: true}
plugs: {secured: 1, unsecured: 2, paired: 40, other: 4, disabled: 6, lost: 7, unbound: 8, migrating: 9, standby: 10}

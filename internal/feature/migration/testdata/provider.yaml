# A port that is migrating from this host, and one that is migrating to it, on a provider network.
settings: {provider: true, nofirewall: true}
networks: [{id: red, segment: {type: vlan, id: 7, physicalnetwork: physnet1}}]
ports:
  - {id: a, network: red, mac: "02:00:00:00:00:01", adminup: true, portsecurity: true, replicated: true, leaving: true}
  - {id: b, network: red, mac: "02:00:00:00:00:02", adminup: true, portsecurity: true, replicated: true, arriving: 5}
plugs: {a: 1, b: 2}

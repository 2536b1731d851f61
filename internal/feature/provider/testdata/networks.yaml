# A VLAN network, a flat one, a port bound to another segment than its network's, and a network that is not mapped.
settings: {provider: true}
networks:
  - {id: tagged, segment: {type: vlan, physicalnetwork: physnet1, id: 100}}
  - {id: flat, segment: {type: flat, physicalnetwork: physnet1}}
  - {id: unmapped, segment: {type: vlan, physicalnetwork: physnet2, id: 100}}
ports:
  - {id: a, network: tagged, mac: "02:00:00:00:00:01", adminup: true}
  - {id: b, network: flat, mac: "02:00:00:00:00:02", adminup: true}
  - {id: c, network: unmapped, mac: "02:00:00:00:00:03", adminup: true}
  - {id: d, network: unmapped, segment: {type: vlan, physicalnetwork: physnet1, id: 200}, mac: "02:00:00:00:00:04", adminup: true}
plugs: {a: 1, b: 2, c: 3}

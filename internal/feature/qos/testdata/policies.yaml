# Every kind of limit, a network's policy, and a port that overrides it.
settings: {qos: true, provider: true}
networks: [{id: red, qospolicy: slow, segment: {type: vlan, physicalnetwork: physnet1, id: 100}}]
policies:
  - {id: slow, egress: {kbps: 1000}}
  - id: all
    egress: {kbps: 2000, burstkbits: 800, packetspersecond: 500}
    ingress: {kbps: 10, packetspersecond: 1000, burstpackets: 50}
    minegresskbps: 500
    markdscp: true
    dscp: 26
ports:
  - {id: a, network: red, mac: "02:00:00:00:00:01", adminup: true}
  - {id: b, network: red, qospolicy: all, mac: "02:00:00:00:00:02", adminup: true}
plugs: {a: 1}

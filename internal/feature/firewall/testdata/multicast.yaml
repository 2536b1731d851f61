# Ingress rules apply to broadcast and multicast.
settings: {filtermulticast: true, ethertypes: [0x88cc]}
networks: [{id: red, segment: {type: local}}]
groups: [{id: vrrp, rules: [{direction: ingress, protocol: 112}]}]
ports:
  - {id: a, network: red, mac: "02:00:00:00:00:01", groups: [vrrp], portsecurity: true, adminup: true}
  - {id: b, network: red, mac: "02:00:00:00:00:02", adminup: true}
plugs: {a: 1, b: 2}

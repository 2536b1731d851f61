# The verdicts of Neutron's iptables driver, for a port that has no fixed address.
settings: {likeiptables: true, filtermulticast: true}
networks: [{id: red, segment: {type: local}}]
groups: [{id: out, rules: [{direction: egress}]}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", groups: [out], portsecurity: true, adminup: true}]
plugs: {a: 1}

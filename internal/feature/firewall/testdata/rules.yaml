# Every kind of rule, two profiles that share a group, a stateless group, and a port in no group.
networks: [{id: red, segment: {type: local}}]
groups:
  - id: default
    rules: [{direction: egress}, {direction: egress, ipv6: true}, {direction: ingress, remotegroup: default}]
  - id: web
    rules:
      - {direction: ingress, protocol: 6, portmin: 443, portmax: 443}
      - {direction: ingress, protocol: 17, portmin: 1000, portmax: 1999, remoteprefix: 10.1.0.0/16}
      - {direction: ingress, protocol: 17, portmin: 1000, portmax: 1999, remoteprefix: 10.2.0.0/16}
      - {direction: ingress, protocol: 132, portmin: 9, portmax: 9, ipv6: true, remoteaddressgroup: office}
      - {direction: ingress, protocol: 1, icmptype: 8, icmpcode: 0}
      - {direction: egress, protocol: 58, ipv6: true, icmptype: 128, remoteprefix: "fd00::/64"}
      - {direction: ingress, protocol: 112}
  - {id: fast, stateless: true, rules: [{direction: ingress, protocol: 17}, {direction: egress, remotegroup: default}]}
members:
  default: [{prefix: 10.0.0.1/32}, {prefix: "fd00::1/128"}, {prefix: 0.0.0.0/0, mac: "02:00:00:00:00:09"}]
addressgroups:
  office: [{prefix: "2001:db8::/32"}]
ports:
  - {id: a, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.1], groups: [default], portsecurity: true, adminup: true}
  - {id: b, network: red, mac: "02:00:00:00:00:02", groups: [web, default], portsecurity: true, adminup: true}
  - {id: c, network: red, mac: "02:00:00:00:00:03", groups: [fast], portsecurity: true, adminup: true}
  - {id: d, network: red, mac: "02:00:00:00:00:04", portsecurity: true, adminup: true}
plugs: {a: 1, b: 2, c: 3, d: 4}

# Port a has a group that logs and one that does not, b is stateless, and c logs by its own record.
networks: [{id: red, segment: {type: local}}]
groups:
  - {id: web, log: all, rules: [{direction: ingress, protocol: 6, portmin: 80, portmax: 80}]}
  - {id: out, rules: [{direction: egress}]}
  - {id: fast, log: allowed, stateless: true, rules: [{direction: ingress}]}
ports:
  - {id: a, network: red, mac: "02:00:00:00:00:01", groups: [out, web], portsecurity: true, adminup: true}
  - {id: b, network: red, mac: "02:00:00:00:00:02", groups: [fast], portsecurity: true, adminup: true}
  - {id: c, network: red, mac: "02:00:00:00:00:03", logs: [{log: all}], portsecurity: true, adminup: true}
plugs: {a: 1, b: 2, c: 3}

# Subports on the parent's network and on another, and one whose tag is taken.
networks: [{id: red, segment: {type: local}}, {id: blue, segment: {type: local}}]
ports:
  - {id: parent, network: red, mac: "02:00:00:00:00:01", adminup: true}
  - {id: near, parent: parent, network: red, mac: "02:00:00:00:00:02", adminup: true}
  - {id: far, parent: parent, network: blue, mac: "02:00:00:00:00:03", portsecurity: true, adminup: true}
  - {id: late, parent: parent, network: blue, mac: "02:00:00:00:00:04", adminup: true}
trunks: [{id: t, parent: parent, subports: [{port: near, vlan: 10}, {port: far, vlan: 200}, {port: late, vlan: 10}]}]
plugs: {parent: 1}

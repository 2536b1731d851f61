# A port that is migrating to this host, and a MAC that is migrating between two others.
settings: {tunnels: [vxlan], localip: 192.0.2.1, nofirewall: true}
networks: [{id: red, segment: {type: vxlan, id: 7}}]
ports: [{id: a, network: red, mac: "02:00:00:00:00:01", adminup: true, portsecurity: true, replicated: true, arriving: 5}]
endpoints: {red: [{mac: "02:00:00:00:00:01", peer: 192.0.2.3}, {mac: "02:00:00:00:01:01", peer: 192.0.2.2}]}
moves: {red: [{mac: "02:00:00:00:01:01", to: 192.0.2.3, revision: 6}]}
plugs: {a: 1}

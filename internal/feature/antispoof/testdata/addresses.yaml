# Both families, pairs with the port's own MAC and with another, and an exempt ethertype.
settings: {nofirewall: true, ethertypes: [0x88cc, 0x0800]}
networks: [{id: red, segment: {type: local}}]
ports:
  - {id: plain, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.1, "fd00::1"], portsecurity: true, adminup: true}
  - id: paired
    network: red
    mac: "02:00:00:00:00:02"
    ips: [10.0.0.2]
    addresspairs: [{prefix: 10.1.0.0/24}, {prefix: 0.0.0.0/0, mac: "02:00:00:00:01:02"}, {prefix: "fd01::/64"}]
    portsecurity: true
    adminup: true

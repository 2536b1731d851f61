# A port without port security is counted only as it sends and receives. A limit passes frames on to be counted.
settings: {countports: true, qos: true}
networks: [{id: red, segment: {type: local}}]
policies: [{id: slow, ingress: {packetspersecond: 10}}]
ports:
  - {id: secured, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.1], portsecurity: true, adminup: true, qospolicy: slow}
  - {id: open, network: red, mac: "02:00:00:00:00:02", ips: [10.0.0.2], adminup: true}

# Ports that are answered in one family, in both, and not at all.
settings: {dhcpv6: true}
networks:
  - {id: red, segment: {type: local}, subnets: [{cidr: 10.0.0.0/24, dhcp: true}, {cidr: "fd00::/64", dhcp: true}]}
ports:
  - {id: four, network: red, mac: "02:00:00:00:00:01", ips: [10.0.0.1], dhcp: true, adminup: true}
  - {id: six, network: red, mac: "02:00:00:00:00:02", ips: ["fd00::2"], dhcp: true, adminup: true}
  - {id: both, network: red, mac: "02:00:00:00:00:03", ips: [10.0.0.3, "fd00::3"], dhcp: true, adminup: true}
  - {id: neither, network: red, mac: "02:00:00:00:00:04", ips: [10.0.0.4], adminup: true}
plugs: {four: 1}

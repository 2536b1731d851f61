// Package neutron holds the end-to-end tests of ovsagentd under a real neutron-server, beside Neutron's own L2, L3 and
// DHCP agents. They carry the build tag neutron; run them with ./task test:neutron.
package neutron

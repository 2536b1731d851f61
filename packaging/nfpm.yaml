# Read by build.sh, which sets the variables. Paths are relative to the repository.
name: ovsagentd
arch: ${GOARCH}
platform: linux
version: ${PACKAGE_VERSION}
version_schema: none
release: "1"
section: net
priority: optional
license: Apache-2.0
maintainer: The ovsagentd project
homepage: https://github.com/ovsagentd/ovsagentd
description: |
  Event-driven Open vSwitch agent for NATS and Neutron
  It wires a hypervisor's Open vSwitch for the ports that a control plane
  binds to it, and can replace neutron-openvswitch-agent.

contents:
  - {src: dist/ovsagentd, dst: /usr/bin/ovsagentd, file_info: {mode: 0755}}
  - {src: packaging/ovsagentd.service, dst: /usr/lib/systemd/system/ovsagentd.service, file_info: {mode: 0644}}
  - {src: packaging/ovsagentd-api.service, dst: /usr/lib/systemd/system/ovsagentd-api.service, file_info: {mode: 0644}}
  - {src: packaging/ovsagentd-pool.service, dst: /usr/lib/systemd/system/ovsagentd-pool.service, file_info: {mode: 0644}}
  - {dst: /etc/ovsagentd, type: dir, file_info: {mode: 0755}}
  # It may come to hold a password.
  - {src: packaging/ovsagentd.yaml, dst: /etc/ovsagentd/ovsagentd.yaml, type: config|noreplace, file_info: {mode: 0640}}
  - {src: packaging/api.yaml, dst: /etc/ovsagentd/api.yaml, type: config|noreplace, file_info: {mode: 0640}}
  - {src: packaging/pool.yaml, dst: /etc/ovsagentd/pool.yaml, type: config|noreplace, file_info: {mode: 0640}}
  - {src: packaging/neutron.conf, dst: /usr/share/ovsagentd/neutron.conf, file_info: {mode: 0644}}
  - {src: dist/doc, dst: /usr/share/doc/ovsagentd, type: tree}
  - {src: LICENSE, dst: /usr/share/doc/ovsagentd/copyright, file_info: {mode: 0644}}
  - {src: dist/completions/bash, dst: /usr/share/bash-completion/completions/ovsagentd, file_info: {mode: 0644}}
  - {src: dist/completions/fish, dst: /usr/share/fish/vendor_completions.d/ovsagentd.fish, file_info: {mode: 0644}}
  - {src: dist/completions/zsh, dst: /usr/share/zsh/vendor-completions/_ovsagentd, packager: deb, file_info: {mode: 0644}}
  - {src: dist/completions/zsh, dst: /usr/share/zsh/site-functions/_ovsagentd, packager: rpm, file_info: {mode: 0644}}

scripts:
  postinstall: packaging/scripts/postinstall.sh
  preremove: packaging/scripts/preremove.sh
  postremove: packaging/scripts/postremove.sh

# Open vSwitch is only suggested. Where it runs in a container, installing a second one would start it on a live host.
overrides:
  deb:
    suggests: [openvswitch-switch]
  rpm:
    suggests: [openvswitch]

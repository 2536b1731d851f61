# What ovsagentd-pool.service reads after the agent's ovsagentd.yaml. With the embedded server it needs nothing. With an
# external one, name a NATS user that may write every resource, which an agent should not have.
# /usr/share/doc/ovsagentd/reference/pool.md describes the service.

#nats:
#  cert_file: /etc/ovsagentd/control.pem
#  key_file: /etc/ovsagentd/control.key

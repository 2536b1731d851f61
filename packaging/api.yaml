# The configuration that ovsagentd-api.service reads. It is apart from the agent's, because the API needs a NATS user that
# may write every resource, and an agent should not have one. /usr/share/doc/ovsagentd/reference/api.md describes the
# service.

transport_url: nats://127.0.0.1:4222

#nats:
#  # Copies of each bucket: 3 on a cluster.
#  replicas: 3
#  ca_file: /etc/ovsagentd/ca.pem
#  cert_file: /etc/ovsagentd/control.pem
#  key_file: /etc/ovsagentd/control.key

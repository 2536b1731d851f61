#!/bin/sh
# Never enables or starts the daemon: on a live hypervisor that is the operator's step. An upgrade restarts one that
# is running, without waiting for its control plane.
set -e

[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true
systemctl --no-block try-restart ovsagentd.service ovsagentd-api.service ovsagentd-pool.service || true

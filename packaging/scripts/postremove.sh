#!/bin/sh
# /var/lib/ovsagentd stays even on a purge: the embedded store may be the only copy of a cloud's resources.
set -e

[ -d /run/systemd/system ] || exit 0
systemctl daemon-reload || true

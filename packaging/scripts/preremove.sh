#!/bin/sh
# Acts on a removal (dpkg says "remove", rpm says 0), not on an upgrade. The switch keeps its flows.
set -e

case "$1" in
remove | 0)
	if [ -d /run/systemd/system ]; then
		systemctl disable --now ovsagentd.service ovsagentd-api.service ovsagentd-pool.service || true
	fi
	# Deleting the pins detaches the guard.
	rm -rf /sys/fs/bpf/ovsagentd || true
	;;
esac

package daemon

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/config"
	"github.com/ovsagentd/ovsagentd/internal/ovsdb"
	"github.com/ovsagentd/ovsagentd/pkg/monitor"
)

// listenerFor returns the target on which this host's ovsdb-server must listen for ovs.ovsdb_connection, and the socket
// by which it can be told to. Neutron's agent does that, and os-vif relies on it. The target is empty if the connection is
// not one to this host's network address.
func listenerFor(cfg *config.Config) (target string, socket monitor.Monitor) {
	socket = monitor.Monitor{Endpoint: "unix:" + filepath.Join(cfg.OVS.RunDir, "db.sock"), Timeout: cfg.OVS.OVSDBTimeout}
	method, address, _ := strings.Cut(cfg.OVS.OVSDBConnection, ":")
	host, port, _ := net.SplitHostPort(strings.Replace(address, "localhost:", "127.0.0.1:", 1))
	ip, err := netip.ParseAddr(host)
	if cfg.Kind() != config.KindNeutron || method == "unix" || err != nil || !ip.IsLoopback() && !isLocal(ip) {
		return "", socket
	}
	if ip.Is6() {
		host = "[" + host + "]"
	}
	return "p" + method + ":" + port + ":" + host, socket
}

// ensureListener adds the listener if nothing answers there. It waits for an ovsdb-server that has yet to start.
func ensureListener(ctx context.Context, cfg *config.Config, log zerolog.Logger) {
	target, socket := listenerFor(cfg)
	_, address, _ := strings.Cut(cfg.OVS.OVSDBConnection, ":")
	for target != "" {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			_ = conn.Close()
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return
		}
		if db, err := socket.Snapshot(ctx); err == nil && db.System.UUID != "" {
			if err := ovsdb.Commit(ctx, socket.Endpoint, nil, ovsdb.AddManager(db.System.UUID, target)...); err != nil {
				log.Warn().Err(err).Str("target", target).Msg("cannot make ovsdb-server listen; see 'ovs-vsctl get-manager'")
			} else {
				log.Info().Str("target", target).Msg("told ovsdb-server to listen")
			}
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(250 * time.Millisecond):
		}
	}
}

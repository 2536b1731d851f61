package trace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/admin/unixpath"
)

// maxReply is well above the longest trace, which the switch ends after 4,096 lookups.
const maxReply = 64 << 20

// Appctl runs a command of the ovs-vswitchd in runDir, as ovs-appctl does.
func Appctl(ctx context.Context, runDir, command string, args ...string) (string, error) {
	conn, err := dialControl(ctx, runDir)
	if err != nil {
		return "", fmt.Errorf("reach ovs-vswitchd's control socket: %w; is it running, is OVS_RUNDIR right, "+
			"and may this user open it?", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	request := struct {
		Method string   `json:"method"`
		Params []string `json:"params"`
		ID     int      `json:"id"`
	}{Method: command, Params: append([]string{}, args...)}
	var reply struct{ Result, Error string }
	if err = json.NewEncoder(conn).Encode(request); err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxReply)).Decode(&reply)
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("ovs-vswitchd did not answer %s: %w", command, errors.Join(ctx.Err(), err))
	case reply.Error != "":
		return "", fmt.Errorf("ovs-vswitchd refused %s: %s", command, strings.TrimSpace(reply.Error))
	}
	return reply.Result, nil
}

// dialControl tries the socket that the pid file names, and then the others, since a switch may run without that file.
func dialControl(ctx context.Context, runDir string) (conn net.Conn, err error) {
	names, _ := fs.Glob(os.DirFS(runDir), "ovs-vswitchd*.ctl") // The pattern is well formed.
	if pid, err := os.ReadFile(filepath.Join(runDir, "ovs-vswitchd.pid")); err == nil {
		names = append([]string{"ovs-vswitchd." + strings.TrimSpace(string(pid)) + ".ctl"}, names...)
	}
	err = fmt.Errorf("there is none in %s", runDir)
	for _, name := range names {
		if conn, err = unixpath.Dial(ctx, filepath.Join(runDir, name)); err == nil {
			break
		}
	}
	return conn, err
}

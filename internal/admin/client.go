package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/ovsagentd/ovsagentd/internal/admin/unixpath"
	"github.com/ovsagentd/ovsagentd/internal/ask"
	"github.com/ovsagentd/ovsagentd/pkg/reconcile"
)

// ErrNotRunning says that no daemon listens on the status socket.
var ErrNotRunning = errors.New("ovsagentd is not running")

// AskStatus is Client.Status for another machine.
const AskStatus ask.Question[struct{}, Status] = "status"

// AskTrace is Client.TracePart for another machine.
const AskTrace ask.Question[reconcile.TraceQuestion, reconcile.TraceAnswer] = "trace"

// clientTimeout leaves the daemon time to say that it has no answer.
const clientTimeout = answerTimeout + 5*time.Second

// Client asks the daemon whose state_path is StateDir. It connects anew for each request.
type Client struct {
	StateDir string
}

// Status returns the daemon's state.
func (c Client) Status(ctx context.Context) (Status, error) {
	return get[Status](ctx, c, "status", nil)
}

// Ports returns the ports that are bound or plugged on the host.
func (c Client) Ports(ctx context.Context) ([]reconcile.Port, error) {
	return get[[]reconcile.Port](ctx, c, "ports", nil)
}

// Explain returns all that the daemon knows about a port.
func (c Client) Explain(ctx context.Context, port string) (reconcile.Explanation, error) {
	return get[reconcile.Explanation](ctx, c, "explain", url.Values{"port": {port}})
}

// Trace returns the switch's verdict on a packet.
func (c Client) Trace(ctx context.Context, p reconcile.Packet) (reconcile.Trace, error) {
	packet, err := json.Marshal(p)
	if err != nil {
		return reconcile.Trace{}, err
	}
	return get[reconcile.Trace](ctx, c, "trace", url.Values{"packet": {string(packet)}})
}

// TracePart returns the host's part of a trace across hosts.
func (c Client) TracePart(ctx context.Context, q reconcile.TraceQuestion) (reconcile.TraceAnswer, error) {
	question, err := json.Marshal(q)
	if err != nil {
		return reconcile.TraceAnswer{}, err
	}
	return get[reconcile.TraceAnswer](ctx, c, "trace-part", url.Values{"question": {string(question)}})
}

func get[T any](ctx context.Context, c Client, what string, query url.Values) (value T, err error) {
	path := SocketPath(c.StateDir)
	client := http.Client{Timeout: clientTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return unixpath.Dial(ctx, path) },
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://ovsagentd/v1/"+what+"?"+query.Encode(), nil)
	if err != nil {
		return value, err
	}
	response, err := client.Do(request)
	if err != nil {
		return value, advise(err, path)
	}
	defer func() { _ = response.Body.Close() }()
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusNotFound:
		return value, fmt.Errorf("the daemon on %s is another version, without %q; restart it", path, what)
	default:
		text, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10)) // As much of the message as arrived.
		return value, errors.New(strings.TrimSpace(string(text)))
	}
	if err := json.NewDecoder(response.Body).Decode(&value); err != nil {
		return value, fmt.Errorf("read the daemon's answer on %s: %w", path, err)
	}
	return value, nil
}

func advise(err error, path string) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		if wrapped.Timeout() {
			return fmt.Errorf("the daemon on %s does not answer; see whether it is stopped or stuck, and restart it", path)
		}
		err = wrapped.Err
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w: nothing answers on %s; run this command on the agent's own host, "+
			"start the agent with 'ovsagentd run' or 'systemctl start ovsagentd', or give this command the daemon's --config-file or --state-path", ErrNotRunning, path)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%s is open to the daemon's user only; run this command as that user, or with sudo", path)
	}
	return fmt.Errorf("ask the daemon on %s: %w", path, err)
}

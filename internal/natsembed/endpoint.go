package natsembed

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"

	"github.com/ovsagentd/ovsagentd/internal/disk"
)

const (
	loopback        = "127.0.0.1"
	endpointVersion = 1
)

// ErrNotRunning says that no daemon has started an embedded server under the state directory.
var ErrNotRunning = errors.New("no embedded NATS server is running")

// endpoint is how commands find the server. It outlives the server, so that a restart keeps the port and the token
// and connected commands carry on.
type endpoint struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	Token   string `json:"token"`
}

func storeDir(stateDir string) string { return filepath.Join(stateDir, "nats") }

func endpointPath(stateDir string) string { return filepath.Join(storeDir(stateDir), "endpoint.json") }

func readEndpoint(stateDir string) (endpoint, error) {
	var e endpoint
	path := endpointPath(stateDir)
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return e, notRunning(stateDir)
	case errors.Is(err, fs.ErrPermission):
		return e, fmt.Errorf("%w; only the daemon's user may use the embedded NATS server, so run as that user", err)
	case err != nil:
		return e, err
	}
	if json.Unmarshal(data, &e) != nil || e.Version != endpointVersion || e.Token == "" || e.port() == 0 {
		return endpoint{}, fmt.Errorf("%s is not an endpoint file of version %d; restart the daemon", path, endpointVersion)
	}
	return e, nil
}

func notRunning(stateDir string) error {
	if full := disk.CheckRoom(stateDir); full != nil {
		return fmt.Errorf("%w: %w", ErrNotRunning, full)
	}
	return fmt.Errorf("%w under %s; start `ovsagentd run`, or set state_path or transport_url", ErrNotRunning, stateDir)
}

// port returns zero unless the endpoint is a port on loopback.
func (e endpoint) port() int {
	u, err := url.Parse(e.URL)
	if err != nil || u.Hostname() != loopback {
		return 0
	}
	port, _ := strconv.Atoi(u.Port()) // Zero if there is none.
	return port
}

func (e endpoint) write(stateDir string) error {
	data, err := json.Marshal(e) //nolint:gosec // The file exists to hold the token, and only its owner can read it.
	if err != nil {
		return err
	}
	return disk.WriteFile(endpointPath(stateDir), append(data, '\n'))
}

// chooseEndpoint returns the endpoint of the last run if its port is free, and otherwise a new one.
func chooseEndpoint(stateDir string) (endpoint, error) {
	if e, err := readEndpoint(stateDir); err == nil {
		if _, err := freePort(e.port()); err == nil {
			return e, nil
		}
	}
	// Whoever has the old port may have been sent the old token.
	address, err := freePort(0)
	return endpoint{Version: endpointVersion, URL: "nats://" + address, Token: rand.Text()}, err
}

// freePort returns the address of that port on loopback, or with zero of any, if it is free.
func freePort(port int) (string, error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(loopback), Port: port})
	if err != nil {
		return "", err
	}
	return l.Addr().String(), l.Close()
}

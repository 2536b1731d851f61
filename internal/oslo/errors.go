package oslo

import (
	"errors"
	"fmt"
)

// After any of these errors, the server may or may not have run the method.
var (
	// ErrTimeout means that no broker, no server or no reply came in time.
	ErrTimeout = errors.New("timed out")
	// ErrDisconnected means that the connection was lost with the request under way.
	ErrDisconnected = errors.New("lost the connection to RabbitMQ")
	// ErrClosed means that Run has returned, or that the listener was closed.
	ErrClosed = errors.New("closed")
)

// Classes of RemoteError that oslo.messaging itself raises.
const (
	NoSuchMethod       = "NoSuchMethod"
	UnsupportedVersion = "UnsupportedVersion"
)

// RemoteError is an exception raised by the other side. A Method may return one to choose what its caller sees.
type RemoteError struct {
	Class   string // such as NetworkNotFound
	Module  string // such as neutron_lib.exceptions
	Message string
}

func (e *RemoteError) Error() string {
	return fmt.Sprintf("remote error %q: %q", clip(e.Class), clip(e.Message))
}

// IsRemote reports whether err is a RemoteError of the given class.
func IsRemote(err error, class string) bool {
	var remote *RemoteError
	return errors.As(err, &remote) && remote.Class == class
}

// clip bounds text from the network before it goes into a log or an error.
func clip(s string) string {
	const limit = 512
	if len(s) > limit {
		return s[:limit] + "..."
	}
	return s
}

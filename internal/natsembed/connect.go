package natsembed

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/ovsagentd/ovsagentd/internal/ask"
)

// Options says which server to connect to, and as whom.
type Options struct {
	// URLs are the servers of one cluster. An element may be a comma-separated list, and a URL may carry a user and
	// password or a token. With none, Connect finds the embedded server under StateDir.
	URLs     []string
	StateDir string

	// CAFile, or CertFile with KeyFile, turns TLS on, as a tls:// URL does.
	CAFile, CertFile, KeyFile string
	// CredentialsFile holds a user JWT and its seed. NKeyFile holds a seed alone.
	CredentialsFile, NKeyFile string

	// Name identifies the client in the server's monitoring.
	Name string
	// KeepTrying makes Connect return a connection that is still being made if no server answers, as a daemon needs.
	KeepTrying bool
	// Dialer, if set, makes the TCP connections.
	Dialer nats.CustomDialer
	Log    zerolog.Logger

	// embedded, if set, stands in for the endpoint file.
	embedded *endpoint
}

// Connect returns a connection that reconnects quickly and for ever. No error or log line holds a secret.
func Connect(o Options) (*nats.Conn, error) {
	opts, err := o.security()
	if err != nil {
		return nil, err
	}
	urls, shown, err := splitURLs(o.URLs)
	if err != nil {
		return nil, err
	}
	embedded := len(urls) == 0
	if embedded {
		e, err := o.findEmbedded()
		if err != nil {
			return nil, err
		}
		urls, shown, opts = []string{e.URL}, []string{e.URL}, []nats.Option{nats.Token(e.Token)}
	}
	nc, err := nats.Connect(strings.Join(urls, ","), append(opts, o.behaviour()...)...)
	switch {
	case embedded && errors.Is(err, nats.ErrNoServers):
		return nil, notRunning(o.StateDir)
	case err != nil:
		return nil, fmt.Errorf("connect to NATS at %s: %w", strings.Join(shown, ", "), err)
	}
	return nc, nil
}

func (o Options) findEmbedded() (endpoint, error) {
	if o.embedded != nil {
		return *o.embedded, nil
	}
	return readEndpoint(o.StateDir)
}

// splitURLs returns each URL as given and without its credentials. It parses them first because the client's own
// error for a malformed URL quotes the password.
func splitURLs(lists []string) (urls, shown []string, err error) {
	for raw := range strings.SplitSeq(strings.Join(lists, ","), ",") {
		if raw = strings.TrimSpace(raw); raw == "" {
			continue
		}
		if !strings.Contains(raw, "://") {
			raw = "nats://" + raw
		}
		u, err := url.Parse(raw)
		if err != nil || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return nil, nil, fmt.Errorf("NATS URL %d is not like nats://[user:password@]host:4222; "+
				"percent-encode any of ,/?#%% in the password", len(urls)+1)
		}
		urls, shown = append(urls, raw), append(shown, u.Scheme+"://"+u.Host)
	}
	return urls, shown, nil
}

func (o Options) security() ([]nats.Option, error) {
	if (o.CertFile == "") != (o.KeyFile == "") {
		return nil, errors.New("a NATS client certificate needs both a certificate file and a key file")
	}
	if o.CredentialsFile != "" && o.NKeyFile != "" {
		return nil, errors.New("give NATS a credentials file or an nkey file, not both")
	}
	var opts []nats.Option
	if o.CAFile != "" {
		opts = append(opts, nats.RootCAs(o.CAFile))
	}
	if o.CertFile != "" {
		opts = append(opts, nats.ClientCert(o.CertFile, o.KeyFile))
	}
	if o.CredentialsFile != "" {
		if _, err := os.ReadFile(o.CredentialsFile); err != nil {
			return nil, fmt.Errorf("NATS credentials file: %w", err)
		}
		opts = append(opts, nats.UserCredentials(o.CredentialsFile))
	}
	if o.NKeyFile != "" {
		opt, err := nats.NkeyOptionFromSeed(o.NKeyFile)
		if err != nil {
			return nil, fmt.Errorf("NATS nkey file %s: %w", o.NKeyFile, err)
		}
		opts = append(opts, opt)
	}
	return opts, nil
}

func (o Options) behaviour() []nats.Option {
	// A server that is down or refuses us does so several times a second.
	repeated := o.Log.Sample(&zerolog.BurstSampler{Burst: 3, Period: time.Minute})
	connected := func(nc *nats.Conn) { o.Log.Info().Str("server", nc.ConnectedAddr()).Msg("connected to NATS") }
	return []nats.Option{
		nats.Name(o.Name),
		nats.SetCustomDialer(o.Dialer),
		nats.RetryOnFailedConnect(o.KeepTrying),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(100 * time.Millisecond),
		nats.ReconnectJitter(150*time.Millisecond, 400*time.Millisecond),
		// A write held back through an outage would land after newer ones. Callers write again instead.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(3 * time.Second),
		nats.MaxPingsOutstanding(2),
		nats.FlusherTimeout(10 * time.Second),
		nats.ConnectHandler(connected),
		nats.ReconnectHandler(connected),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) {
			if err != nil {
				o.Log.Warn().Err(err).Msg("lost the connection to NATS")
			}
		}),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { repeated.Warn().Err(err).Msg("cannot connect to NATS") }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if ask.IsRefusal(err) {
				o.Log.Debug().Err(err).Msg("this NATS user may not take questions from other machines")
				return
			}
			repeated.Warn().Err(err).Msg("NATS error")
		}),
	}
}

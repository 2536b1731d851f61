package oslo

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Config holds the oslo.messaging options that matter to a client. Start from DefaultConfig.
type Config struct {
	// URL is transport_url: rabbit://user:password@host:port,user:password@host:port/vhost?option=value.
	// Its query overrides the fields below, by the names that Set takes.
	URL      string
	Exchange string // control_exchange
	Ping     bool   // rpc_ping_enabled

	// Hostname and ProcessName identify this client's reply and fanout queues, so that a restart finds them again.
	// An empty Hostname is the kernel's.
	Hostname    string
	ProcessName string

	Timeout        time.Duration // rpc_response_timeout
	Heartbeat      time.Duration // heartbeat_timeout_threshold; zero takes the broker's
	ConnectTimeout time.Duration // for finding one broker's address, and again for logging in
	StallTimeout   time.Duration // a broker that answers no probe for this long is abandoned

	LoginMethod     string // rabbit_login_method: AMQPLAIN, PLAIN or EXTERNAL
	Shuffle         bool   // kombu_failover_strategy is shuffle, not round-robin
	Compression     string // kombu_compression: empty, gzip or bzip2
	MaxMessageBytes int    // larger messages are skipped, whether before or after decompression

	TLS    TLS
	Queues Queues

	auditInterval time.Duration // how often bindings are renewed; zero is a minute
}

// TLS holds the ssl options. As in Python, the broker is verified only if CAFile is set.
type TLS struct {
	Enabled        bool   // ssl
	Version        string // ssl_version; nothing older than TLS 1.2 is ever offered
	CAFile         string // ssl_ca_file
	CertFile       string // ssl_cert_file
	KeyFile        string // ssl_key_file; empty if the key is in CertFile
	VerifyHostname bool   // ssl_enforce_hostname_verification
}

// Queues says how exchanges and queues are declared. It must agree with the other services on the broker.
type Queues struct {
	Durable          bool          // amqp_durable_queues
	AutoDelete       bool          // amqp_auto_delete
	HA               bool          // rabbit_ha_queues
	Quorum           bool          // rabbit_quorum_queue
	TransientQuorum  bool          // rabbit_transient_quorum_queue
	StreamFanout     bool          // rabbit_stream_fanout
	Manager          bool          // use_queue_manager
	CancelOnFailover bool          // enable_cancel_on_failover
	DeliveryLimit    int           // rabbit_quorum_delivery_limit
	MaxMemoryLength  int           // rabbit_quorum_max_memory_length
	MaxMemoryBytes   int           // rabbit_quorum_max_memory_bytes
	Prefetch         int           // rabbit_qos_prefetch_count; zero picks a window that bounds memory
	TransientTTL     time.Duration // rabbit_transient_queues_ttl; zero is no expiry
}

// DefaultConfig returns the defaults that Neutron runs with.
func DefaultConfig() Config {
	return Config{
		URL:             "rabbit://",
		Exchange:        "neutron",
		ProcessName:     "ovsagentd",
		Timeout:         time.Minute,
		Heartbeat:       time.Minute,
		ConnectTimeout:  10 * time.Second,
		StallTimeout:    15 * time.Second,
		LoginMethod:     "AMQPLAIN",
		MaxMessageBytes: 128 << 20,
		TLS:             TLS{VerifyHostname: true},
		Queues:          Queues{TransientTTL: 30 * time.Minute},
	}
}

// Set applies one option of [oslo_messaging_rabbit], given by its current or former name.
// It reports false for an option that has no meaning here, such as the pacing of reconnects.
func (c *Config) Set(name, value string) (known bool, err error) {
	set, known := c.options()[name]
	if !known {
		return false, nil
	}
	if err := set(strings.TrimSpace(value)); err != nil {
		return true, fmt.Errorf("%s: %w", name, err)
	}
	return true, nil
}

func (c *Config) options() map[string]func(string) error {
	q := &c.Queues
	return map[string]func(string) error{
		"ssl":                               setBool(&c.TLS.Enabled),
		"rabbit_use_ssl":                    setBool(&c.TLS.Enabled),
		"ssl_version":                       setString(&c.TLS.Version),
		"kombu_ssl_version":                 setString(&c.TLS.Version),
		"ssl_ca_file":                       setString(&c.TLS.CAFile),
		"kombu_ssl_ca_certs":                setString(&c.TLS.CAFile),
		"ssl_cert_file":                     setString(&c.TLS.CertFile),
		"kombu_ssl_certfile":                setString(&c.TLS.CertFile),
		"ssl_key_file":                      setString(&c.TLS.KeyFile),
		"kombu_ssl_keyfile":                 setString(&c.TLS.KeyFile),
		"ssl_enforce_hostname_verification": setBool(&c.TLS.VerifyHostname),
		"rabbit_login_method":               setString(&c.LoginMethod),
		"kombu_compression":                 setString(&c.Compression),
		"hostname":                          setString(&c.Hostname),
		"processname":                       setString(&c.ProcessName),
		"heartbeat_timeout_threshold":       setSeconds(&c.Heartbeat),
		"amqp_durable_queues":               setBool(&q.Durable),
		"rabbit_durable_queues":             setBool(&q.Durable),
		"amqp_auto_delete":                  setBool(&q.AutoDelete),
		"rabbit_ha_queues":                  setBool(&q.HA),
		"rabbit_quorum_queue":               setBool(&q.Quorum),
		"rabbit_transient_quorum_queue":     setBool(&q.TransientQuorum),
		"rabbit_stream_fanout":              setBool(&q.StreamFanout),
		"use_queue_manager":                 setBool(&q.Manager),
		"enable_cancel_on_failover":         setBool(&q.CancelOnFailover),
		"rabbit_quorum_delivery_limit":      setCount(&q.DeliveryLimit),
		"rabbit_quorum_max_memory_length":   setCount(&q.MaxMemoryLength),
		"rabbit_quroum_max_memory_length":   setCount(&q.MaxMemoryLength), //nolint:misspell // Zed spells it so.
		"rabbit_quorum_max_memory_bytes":    setCount(&q.MaxMemoryBytes),
		"rabbit_quroum_max_memory_bytes":    setCount(&q.MaxMemoryBytes), //nolint:misspell // Zed spells it so.
		"rabbit_qos_prefetch_count":         setCount(&q.Prefetch),
		"rabbit_transient_queues_ttl":       setSeconds(&q.TransientTTL),
		"kombu_failover_strategy": func(v string) error {
			if v != "shuffle" && v != "round-robin" {
				return errors.New("must be round-robin or shuffle")
			}
			c.Shuffle = v == "shuffle"
			return nil
		},
	}
}

func setString(p *string) func(string) error {
	return func(v string) error { *p = v; return nil }
}

func setBool(p *bool) func(string) error {
	return func(v string) error {
		switch strings.ToLower(v) {
		case "true", "1", "on", "yes":
			*p = true
		case "false", "0", "off", "no":
			*p = false
		default:
			return errors.New("must be true or false")
		}
		return nil
	}
}

func setCount(p *int) func(string) error {
	return func(v string) error {
		n, err := strconv.Atoi(v)
		if err != nil || n < 0 {
			return errors.New("must be a whole number, 0 or more")
		}
		*p = n
		return nil
	}
}

func setSeconds(p *time.Duration) func(string) error {
	return func(v string) error {
		n, err := strconv.ParseUint(v, 10, 31)
		if err != nil {
			return errors.New("must be a whole number of seconds, 0 or more")
		}
		*p = time.Duration(n) * time.Second
		return nil
	}
}

// Validate reports what New would refuse. It reads the TLS files and connects to nothing.
func (c Config) Validate() error {
	_, _, err := c.resolve()
	return err
}

// AcceptsAnyName reports whether a broker needs a certificate from the authority, but may show one for another name.
func (c Config) AcceptsAnyName() bool {
	c, _, err := c.resolve()
	return err == nil && c.TLS.Enabled && c.TLS.CAFile != "" && !c.TLS.VerifyHostname
}

// resolve applies the URL's query and checks the outcome.
func (c Config) resolve() (Config, transportURL, error) {
	u, err := parseURL(cmp.Or(c.URL, "rabbit://"))
	if err != nil {
		return c, u, fmt.Errorf("transport_url: %w", err)
	}
	c.URL = "" // From here on, the passwords are in u alone.
	for _, name := range slices.Sorted(maps.Keys(u.query)) {
		if _, err := c.Set(name, u.query[name]); err != nil {
			return c, u, fmt.Errorf("transport_url: query option %w", err)
		}
	}
	if c.Hostname == "" {
		if c.Hostname, err = os.Hostname(); err != nil {
			return c, u, fmt.Errorf("hostname: %w", err)
		}
	}
	if err := errors.Join(c.check(), c.Queues.check()); err != nil {
		return c, u, err
	}
	if c.TLS.Enabled {
		_, err = c.TLS.config("")
	}
	return c, u, err
}

func (c Config) check() error {
	switch {
	case c.Exchange == "" || len(c.Exchange) > maxNameBytes:
		return fmt.Errorf("control_exchange: must have 1 to %d bytes", maxNameBytes)
	case c.Timeout <= 0:
		return errors.New("rpc_response_timeout: must be more than 0")
	case c.ConnectTimeout <= 0 || c.StallTimeout < time.Millisecond || c.MaxMessageBytes <= 0:
		return errors.New("the connect timeout, the stall timeout and the message size limit must be more than 0")
	case c.Heartbeat < 0 || c.Heartbeat > math.MaxUint16*time.Second:
		return errors.New("heartbeat_timeout_threshold: must be from 0 to 65535 seconds")
	case !slices.Contains([]string{"AMQPLAIN", "PLAIN", "EXTERNAL"}, c.LoginMethod):
		return errors.New("rabbit_login_method: must be AMQPLAIN, PLAIN or EXTERNAL")
	case !slices.Contains([]string{"", "gzip", "zlib", "bz2", "bzip2", "bzip"}, c.Compression):
		return errors.New("kombu_compression: must be gzip, bzip2 or unset, on every service that sends to this one")
	case c.Queues.Manager && len(c.Hostname)+len(c.ProcessName) > maxIdentityBytes:
		return fmt.Errorf("hostname and processname: must have at most %d bytes together", maxIdentityBytes)
	}
	return nil
}

func (q Queues) check() error {
	switch {
	case q.HA && (q.Quorum || q.TransientQuorum):
		return errors.New("rabbit_ha_queues: cannot be combined with quorum queues; turn one of them off")
	case q.AutoDelete && q.Quorum:
		return errors.New("amqp_auto_delete: cannot be combined with rabbit_quorum_queue; turn one of them off")
	case q.StreamFanout && !q.TransientQuorum:
		return errors.New("rabbit_stream_fanout: needs rabbit_transient_quorum_queue = true")
	case q.Prefetch < 0 || q.Prefetch > math.MaxUint16:
		return errors.New("rabbit_qos_prefetch_count: must be from 0 to 65535")
	case q.TransientTTL < 0 || q.TransientTTL%time.Second != 0:
		return errors.New("rabbit_transient_queues_ttl: must be a whole number of seconds, 0 or more")
	}
	return nil
}

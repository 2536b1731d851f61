package config

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ovsagentd/ovsagentd/internal/oslo"
)

// hidden stands in for a secret.
const hidden = "***"

// applyTransportURL hands TransportURL to the client that will use it, if it has that client's syntax.
// No error quotes the URL, which holds passwords.
func (c *Config) applyTransportURL() (err error) {
	// Python's URL parser drops these, which lets an INI file continue the list of servers on indented lines.
	raw := strings.NewReplacer("\n", "", "\t", "").Replace(c.TransportURL)
	scheme, _, isURL := strings.Cut(strings.ToLower(raw), "://")
	switch {
	case strings.EqualFold(raw, string(KindEmbedded)):
	case !isURL || c.Kind() == KindEmbedded:
		err = errors.New("is not a control plane; give embedded, or a URL that starts with nats:// or rabbit://")
	case c.Kind() == KindNATS:
		c.NATS.URL, err = parseNATSURL(raw)
	case scheme == "rabbit" || scheme == "kombu":
		c.Rabbit.URL = raw
		// The query holds options, which are for Check to judge.
		bare := oslo.DefaultConfig()
		bare.URL, _, _ = strings.Cut(raw, "?")
		if err = bare.Validate(); err != nil {
			err = errors.New(strings.TrimPrefix(err.Error(), "transport_url: "))
		}
	default:
		c.loaded.refusals = append(c.loaded.refusals, c.loaded.settings[keyTransportURL].errorf(
			"the scheme %s is not supported; use rabbit:// for Neutron, nats:// or embedded", quote(scheme)))
	}
	return err
}

// parseNATSURL checks a comma-separated list of servers. One without a scheme takes that of the server before it.
func parseNATSURL(s string) (string, error) {
	var servers []string
	scheme := ""
	for server := range strings.SplitSeq(strings.TrimRight(s, ", "), ",") {
		if server = strings.TrimSpace(server); !strings.Contains(server, "://") {
			server = scheme + "://" + server
		}
		u, err := url.Parse(server)
		if err != nil || kindOf(server) != KindNATS || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return "", errors.New("is not a list of servers such as nats://192.0.2.1:4222,nats://192.0.2.2:4222; " +
				"percent-encode any , / ? or # in a password")
		}
		if host, _, err := splitHostPort(u.Host, 4222); err != nil || host == "" {
			return "", errors.New("each server needs a host, and a port from 1 to 65535 if any, as in nats://192.0.2.1:4222")
		}
		scheme, servers = u.Scheme, append(servers, u.String())
	}
	return strings.Join(servers, ","), nil
}

// Servers returns the HOST:PORT of each server of the control plane, and under Neutron the virtual host after it.
func (c *Config) Servers() []string {
	if c.Kind() == KindNeutron {
		return oslo.Brokers(c.Rabbit.URL)
	}
	var servers []string
	for server := range strings.SplitSeq(c.NATS.URL, ",") {
		if u, err := url.Parse(server); err == nil && u.Host != "" {
			servers = append(servers, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "4222")))
		}
	}
	return servers
}

// splitHostPort reads HOST, HOST:PORT, [IPV6] or [IPV6]:PORT.
func splitHostPort(s string, defaultPort uint16) (string, uint16, error) {
	if !strings.Contains(s, ":") || strings.HasSuffix(s, "]") {
		s += ":"
	}
	host, port, err := net.SplitHostPort(s)
	if err != nil || port == "" {
		return host, defaultPort, err
	}
	n, err := strconv.ParseUint(port, 10, 16)
	if err == nil && n == 0 {
		err = strconv.ErrRange
	}
	return host, uint16(n), err
}

// hidePasswords hides the passwords and tokens of the URLs in s. It serves every value and message, because a stray
// indent or a $ reference can put transport_url into any other option.
func hidePasswords(s string) string {
	start := strings.Index(s, "://")
	if start < 0 {
		return s
	}
	// Each login ends at an @. It is taken to start after the previous server's comma, so that a password with a raw
	// comma in it is hidden whole.
	var out strings.Builder
	out.WriteString(s[:start])
	rest := s[start:]
	for at := strings.Index(rest, "@"); at >= 0; at = strings.Index(rest, "@") {
		end := len(rest)
		if comma := strings.Index(rest[at:], ","); comma >= 0 {
			end = at + comma + 1
		}
		at = strings.LastIndex(rest[:end], "@")
		keep := 0
		if scheme := strings.Index(rest[:at], "://"); scheme >= 0 && scheme == strings.Index(rest, ":") {
			keep = scheme + len("://")
		}
		// A user's name stays. A login without a colon is a token.
		keep += strings.Index(rest[keep:at], ":") + 1
		out.WriteString(rest[:keep] + hidden + rest[at:end])
		rest = rest[end:]
	}
	return hideQuerySecrets(out.String() + rest)
}

func hideQuerySecrets(s string) string {
	before, query, ok := strings.Cut(s, "?")
	if !ok {
		return s
	}
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		name, _, hasValue := strings.Cut(pair, "=")
		has := func(word string) bool { return strings.Contains(strings.ToLower(name), word) }
		if hasValue && slices.ContainsFunc([]string{"pass", "secret", "token"}, has) {
			pairs[i] = name + "=" + hidden
		}
	}
	return before + "?" + strings.Join(pairs, "&")
}

// hideInValue returns a copy of a value of Flat with hidePasswords applied.
func hideInValue(v any) any {
	switch v := v.(type) {
	case string:
		return hidePasswords(v)
	case []string:
		if joined := strings.Join(v, ","); hidePasswords(joined) != joined {
			return strings.Split(hidePasswords(joined), ",")
		}
		return slices.Clone(v)
	case map[string]any:
		clone := make(map[string]any, len(v))
		for key, item := range v {
			clone[key] = hideInValue(item)
		}
		return clone
	}
	return v
}

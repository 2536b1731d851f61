package oslo

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

const (
	maxURLBytes = 64 << 10
	maxBrokers  = 64
	// defaultPort holds with TLS too, as it does in oslo.messaging.
	defaultPort = 5672
	escapeHint  = "in a user name or password, write , / ? # as %2C %2F %3F %23"
)

type transportURL struct {
	brokers []broker
	vhost   string
	query   map[string]string
}

type broker struct {
	host           string
	port           uint16
	user, password string
}

// String is the broker's address, without its credentials.
func (b broker) String() string { return net.JoinHostPort(b.host, strconv.Itoa(int(b.port))) }

// Brokers returns HOST:PORT/VHOST for each broker of a URL, and nothing for one that is not valid.
func Brokers(rawURL string) (names []string) {
	if u, err := parseURL(rawURL); err == nil {
		for _, b := range u.brokers {
			names = append(names, b.String()+"/"+u.vhost)
		}
	}
	return names
}

// parseURL reads oslo.messaging's URL grammar, which net/url cannot: each host has credentials of its own.
// Errors quote nothing, because any part of a mistyped URL may be a piece of a password.
func parseURL(raw string) (transportURL, error) {
	var u transportURL
	if len(raw) > maxURLBytes {
		return u, fmt.Errorf("longer than %d bytes", maxURLBytes)
	}
	scheme, rest, ok := strings.Cut(strings.TrimSpace(raw), "://")
	if scheme = strings.ToLower(scheme); !ok || (scheme != "rabbit" && scheme != "kombu") {
		return u, errors.New("must start with rabbit://; no other oslo.messaging driver is supported")
	}
	rest, fragment, _ := strings.Cut(rest, "#")
	rest, query, _ := strings.Cut(rest, "?")
	hosts, path, _ := strings.Cut(rest, "/")
	// An @ out here most likely ends a password, part of which would otherwise be logged as a host.
	if strings.Contains(path+query+fragment, "@") {
		return u, errors.New("has an @ after its hosts, which must be written %40; " + escapeHint)
	}
	u.vhost = cmp.Or(unquote(path), "/")
	if len(u.vhost) > maxNameBytes {
		return u, fmt.Errorf("the virtual host is longer than %d bytes", maxNameBytes)
	}
	u.query = parseQuery(query)
	for host := range strings.SplitSeq(hosts, ",") {
		if host == "" {
			continue
		}
		b, err := parseBroker(host)
		if err != nil {
			return transportURL{}, fmt.Errorf("host %d: %w; %s", len(u.brokers)+1, err, escapeHint)
		}
		if u.brokers = append(u.brokers, b); len(u.brokers) > maxBrokers {
			return transportURL{}, fmt.Errorf("names more than %d hosts", maxBrokers)
		}
	}
	if len(u.brokers) == 0 {
		u.brokers = []broker{{host: "localhost", port: defaultPort, user: "guest", password: "guest"}}
	}
	// "user:1234,rest@host" is a password cut at its comma, and "user:1234" must not be logged as an address.
	for i, b := range u.brokers[1:] {
		if u.brokers[i].user == "" && b.user != "" {
			return transportURL{}, fmt.Errorf("host %d has no credentials, but the next has; %s", i+1, escapeHint)
		}
		if u.brokers[i].password != "" && b.user != "" && b.password == "" {
			return transportURL{}, fmt.Errorf("host %d has a user but no password; %s", i+2, escapeHint)
		}
	}
	for i := range u.brokers {
		b := &u.brokers[i]
		b.user, b.password = cmp.Or(b.user, "guest"), cmp.Or(b.password, "guest") // As kombu does.
	}
	return u, nil
}

func parseBroker(s string) (broker, error) {
	b := broker{port: defaultPort}
	if at := strings.LastIndexByte(s, '@'); at >= 0 {
		user, password, _ := strings.Cut(s[:at], ":")
		b.user, b.password, s = unquote(user), unquote(password), s[at+1:]
	}
	var port string
	if inner, bracketed := strings.CutPrefix(s, "["); bracketed {
		host, after, closed := strings.Cut(inner, "]")
		if _, err := netip.ParseAddr(host); err != nil || !closed || (after != "" && after[0] != ':') {
			return b, errors.New("the IPv6 address must look like [2001:db8::1]:5672")
		}
		b.host, port = host, strings.TrimPrefix(after, ":")
	} else {
		b.host, port, _ = strings.Cut(s, ":")
		b.host = cmp.Or(b.host, "localhost")
	}
	if strings.ContainsFunc(b.host, func(r rune) bool { return r <= ' ' || r > '~' || r == '[' || r == ']' }) {
		return b, errors.New("the name has a space or another character that no host name has")
	}
	if port != "" {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return b, errors.New("the port must be a number from 1 to 65535")
		}
		b.port = uint16(n)
	}
	return b, nil
}

// parseQuery drops empty values and joins repeated ones with commas.
func parseQuery(s string) map[string]string {
	values := map[string][]string{}
	for pair := range strings.SplitSeq(strings.ReplaceAll(s, "+", " "), "&") {
		if name, value, _ := strings.Cut(pair, "="); value != "" {
			name = unquote(name)
			values[name] = append(values[name], unquote(value))
		}
	}
	query := map[string]string{}
	for name, list := range values {
		query[name] = strings.Join(list, ",")
	}
	return query
}

// unquote decodes %XX and, like Python, leaves any other % alone.
func unquote(s string) string {
	var out strings.Builder
	for i := 0; i < len(s); i++ {
		if s[i] == '%' && i+2 < len(s) {
			if n, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				out.WriteByte(byte(n))
				i += 2
				continue
			}
		}
		out.WriteByte(s[i])
	}
	return out.String()
}

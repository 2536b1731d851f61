package config

import (
	"cmp"
	"errors"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// hidden stands in for a secret.
const hidden = "***"

// The errors in this file never quote the URL, which holds passwords.
const encodeAdvice = "percent-encode any , / ? or # in a password"

// applyTransportURL fills in the fields that come from TransportURL.
func (c *Config) applyTransportURL() []error {
	s := c.loaded.settings[keyTransportURL]
	var err error
	switch c.Kind() {
	case KindEmbedded:
		c.NATS.URL = "nats://" + dialAddress(c.NATS.Listen)
		if !strings.EqualFold(strings.TrimSuffix(c.TransportURL, "://"), string(KindEmbedded)) {
			err = errors.New("write just embedded, and set its address with nats.listen")
		}
	case KindNATS:
		c.NATS.URL, err = parseNATSURL(c.TransportURL)
	case KindNeutron:
		var u brokerURL
		if u, err = parseBrokerURL(c.TransportURL); err == nil {
			c.Rabbit.Brokers, c.Rabbit.VirtualHost = u.brokers, u.virtualHost
			return c.applyQuery(s, u.query)
		}
	}
	if err != nil {
		return []error{s.errorf("%v", err)}
	}
	return nil
}

// applyQuery lets the URL's query override [oslo_messaging_rabbit]. Flat keeps showing the section itself.
func (c *Config) applyQuery(from setting, query url.Values) (faults []error) {
	options := newIndex(c.loaded.options)
	for _, name := range slices.Sorted(maps.Keys(query)) {
		o, known := options[sectionRabbit+"."+name]
		text := strings.Join(query[name], ",")
		if !known || text == "" {
			continue
		}
		flat, err := o.parse(setting{Text: text})
		if err != nil {
			faults = append(faults, from.errorf("query key %s: %v", name, err))
		} else if o.fate == fateRefused && isOn(flat) {
			c.loaded.refusals = append(c.loaded.refusals, from.errorf("query key %s is not supported. %s", name, o.note))
		}
	}
	return faults
}

// dialAddress is where a client on this host reaches a server that listens on listen.
func dialAddress(listen string) string {
	host, port, err := net.SplitHostPort(listen)
	if err != nil {
		return listen
	}
	if addr, err := netip.ParseAddr(host); host == "" || err == nil && addr.IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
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
			return "", errors.New("is not a list of servers such as nats://192.0.2.1:4222,nats://192.0.2.2:4222; " + encodeAdvice)
		}
		if host, _, err := splitHostPort(u.Host, 4222); err != nil || host == "" {
			return "", errors.New("each server needs a host, and a port from 1 to 65535 if any, as in nats://192.0.2.1:4222")
		}
		scheme, servers = u.Scheme, append(servers, u.String())
	}
	return strings.Join(servers, ","), nil
}

// brokerURL is oslo.messaging's scheme://user:password@host:port,user:password@host:port/vhost?query.
type brokerURL struct {
	brokers     []Broker
	virtualHost string
	query       url.Values
}

func parseBrokerURL(s string) (brokerURL, error) {
	_, rest, ok := strings.Cut(s, "://")
	if !ok {
		return brokerURL{}, errors.New("is not a URL; give embedded, nats://HOST:PORT or rabbit://USER:PASSWORD@HOST:PORT/")
	}
	// Python's URL parser drops these, which lets an INI file continue the list of brokers on indented lines.
	rest = strings.NewReplacer("\n", "", "\t", "").Replace(rest)
	hasLogin := strings.Contains(rest, "@")
	rest, _, _ = strings.Cut(rest, "#")
	rest, query, _ := strings.Cut(rest, "?")
	hosts, path, _ := strings.Cut(rest, "/")
	if hasLogin && !strings.Contains(hosts, "@") {
		return brokerURL{}, errors.New("has an @ after its hosts; " + encodeAdvice)
	}

	u := brokerURL{virtualHost: cmp.Or(percentDecode(path), "/")}
	u.query, _ = url.ParseQuery(query) // Like Python, keep the pairs that are well formed.
	for host := range strings.SplitSeq(cmp.Or(strings.Trim(hosts, ","), "localhost"), ",") {
		if host == "" {
			continue
		}
		b, err := parseBroker(host)
		if err != nil {
			return brokerURL{}, err
		}
		u.brokers = append(u.brokers, b)
	}
	return u, nil
}

func parseBroker(s string) (Broker, error) {
	login := ""
	if at := strings.LastIndex(s, "@"); at >= 0 {
		login, s = s[:at], s[at+1:]
	}
	host, port, err := splitHostPort(strings.TrimSpace(s), 5672)
	if err != nil {
		return Broker{}, errors.New("a broker is not HOST or HOST:PORT with a port from 1 to 65535; " + encodeAdvice)
	}
	user, password, _ := strings.Cut(strings.TrimSpace(login), ":")
	return Broker{
		Host:     cmp.Or(host, "localhost"),
		Port:     port,
		User:     cmp.Or(percentDecode(user), "guest"),
		Password: cmp.Or(percentDecode(password), "guest"),
	}, nil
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

// percentDecode leaves a % that starts no escape as it is, as Python does.
func percentDecode(s string) string {
	var out []byte
	for i := 0; i < len(s); i++ {
		if s[i] == '%' && i+2 < len(s) {
			if b, err := strconv.ParseUint(s[i+1:i+3], 16, 8); err == nil {
				out, i = append(out, byte(b)), i+2
				continue
			}
		}
		out = append(out, s[i])
	}
	return string(out)
}

// hidePasswords hides the passwords and tokens of the URLs in s. It serves every value and message, because a stray
// indent or a $ reference can put transport_url into any other option.
func hidePasswords(s string) string {
	start := strings.Index(s, "://")
	if start < 0 {
		return s
	}
	parts := strings.Split(s[start:], ",")
	for i, part := range parts {
		at := strings.LastIndex(part, "@")
		if at < 0 {
			continue
		}
		keep := 0
		if scheme := strings.Index(part[:at], "://"); scheme >= 0 && scheme == strings.Index(part, ":") {
			keep = scheme + len("://")
		}
		// A user's name stays. A login without a colon is a token.
		keep += strings.Index(part[keep:at], ":") + 1
		parts[i] = part[:keep] + hidden + part[at:]
	}
	return s[:start] + hideQuerySecrets(strings.Join(parts, ","))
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

package oslo

import (
	"fmt"
	"net"
	"strings"
	"testing"
	"time"
)

func TestParseURL(t *testing.T) {
	for raw, want := range map[string]string{
		"rabbit://":                                "guest guest localhost:5672, vhost /",
		"rabbit://u:p@a/":                          "u p a:5672, vhost /",
		"rabbit://u:p@a:1,v:q@b:2//":               "u p a:1, v q b:2, vhost /",
		"rabbit://u:p@a,b/v":                       "u p a:5672, guest guest b:5672, vhost v",
		"rabbit://u:a@b+c:d@a:/%2Fopenstack?ssl=1": "u a@b+c:d a:5672, vhost /openstack",
		"rabbit://u:%2C%2f%zz%@[::1]:7,u:p@b,/v":   "u ,/%zz% [::1]:7, u p b:5672, vhost v",
	} {
		u, err := parseURL(raw)
		var got string
		for _, b := range u.brokers {
			got += fmt.Sprintf("%s %s %s, ", b.user, b.password, b)
		}
		if got += "vhost " + u.vhost; err != nil || got != want {
			t.Errorf("%s = %s, %v; want %s", raw, got, err, want)
		}
	}
}

func TestQueryOverridesOptions(t *testing.T) {
	cfg := DefaultConfig()
	cfg.Queues.Durable = true
	cfg.URL = "rabbit://u:p@a/?amqp_durable_queues=No&heartbeat_timeout_threshold=7&hostname=a+b%21&rabbit_retry_interval=9&ssl="
	got, _, err := cfg.resolve()
	if err != nil || got.Queues.Durable || got.Heartbeat != 7*time.Second || got.Hostname != "a b!" {
		t.Errorf("config = %+v, %v", got, err)
	}
}

func TestBadConfigIsRefusedWithoutItsPassword(t *testing.T) {
	const base = "rabbit://u:s3cret@a/?"
	for url, want := range map[string]string{
		"kafka://u:s3cret@a":                              "rabbit://",
		"u:s3cret@a":                                      "rabbit://",
		"rabbit://u:s3cret/x@a":                           "%2F",
		"rabbit://u:123#s3cret@a":                         "%23",
		"rabbit://u:p@a,u:123?s3cret@b":                   "%3F",
		"rabbit://u:x@s3cret/y@a":                         "%2F",
		"rabbit://u:x@s3cret,y@a":                         "%2C",
		"rabbit://u:s3cret,x@a":                           "%2C",
		"rabbit://u:123,s3cret@a":                         "%2C",
		"rabbit://u:s3cret@[::1":                          "IPv6",
		"rabbit://u:s3cret@a:65536":                       "port",
		"rabbit://u:s3cret@a b":                           "space",
		"rabbit://" + strings.Repeat("a,", 65):            "more than 64",
		base + "ssl=s3cret":                               "ssl: must be true or false",
		base + "ssl=1&ssl_version=sslv3":                  "ssl_version",
		base + "ssl=1&ssl_ca_file=testdata/absent":        "ssl_ca_file",
		base + "ssl=1&ssl_ca_file=testdata/peer.py":       "no PEM",
		base + "ssl=1&ssl_key_file=k":                     "needs ssl_cert_file",
		base + "rabbit_login_method=RABBIT-CR-DEMO":       "rabbit_login_method",
		base + "kombu_compression=zstd":                   "kombu_compression",
		base + "rabbit_ha_queues=1&rabbit_quorum_queue=1": "rabbit_ha_queues",
		base + "rabbit_stream_fanout=1":                   "rabbit_transient_quorum_queue",
		base + "rabbit_qos_prefetch_count=70000":          "rabbit_qos_prefetch_count",
		base + "rabbit_transient_queues_ttl=-1":           "rabbit_transient_queues_ttl",
	} {
		cfg := DefaultConfig()
		cfg.URL = url
		if err := cfg.Validate(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v, want %q", url, err, want)
		}
	}
}

func FuzzParseURL(f *testing.F) {
	for _, seed := range []string{"", "a:1/v?x=%41&x=b+c", "[::1]:5,u:p@b//", "a,b#c", "%", "[fe80::1%eth0]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, rest string) {
		const password = "made-up-s3cret"
		if strings.Contains(rest, password) {
			return
		}
		for _, raw := range []string{rest, "rabbit://u:" + password + "@" + rest, "rabbit://u:" + password + rest + "@a"} {
			u, err := parseURL(raw)
			if shown := fmt.Sprint(err, u.brokers); strings.Contains(shown, password) {
				t.Fatalf("%q shows the password: %s", raw, shown)
			}
			if err == nil && (len(u.brokers) == 0 || u.vhost == "") {
				t.Fatalf("%q = %v", raw, u)
			}
			for _, b := range u.brokers {
				if host, _, err := net.SplitHostPort(b.String()); err != nil || host == "" {
					t.Fatalf("%q gives the address %q: %v", raw, b, err)
				}
			}
		}
	})
}

package oslo

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// recorded returns a body that Neutron sent.
func recorded(tb testing.TB, name string) []byte {
	tb.Helper()
	body, err := os.ReadFile("testdata/raw-" + name + ".body")
	if err != nil {
		tb.Fatal(err)
	}
	return body
}

func TestDecodeRecordedMessages(t *testing.T) {
	m, err := decodeEnvelope(recorded(t, "request"))
	if err != nil || m.method != "tunnel_sync" || m.version != "1.4" || m.replyQ != "reply_c5aad59b519947658e08a3a610e62868" ||
		string(m.args) != `{"tunnel_ip": "10.99.1.11", "tunnel_type": "vxlan", "host": "h1"}` {
		t.Errorf("request = %+v, %v", m, err)
	}
	r, err := decodeEnvelope(recorded(t, "reply"))
	if err != nil || r.msgID != m.msgID || !r.ending || r.failure != "" || !json.Valid(r.result) {
		t.Errorf("reply = %+v, %v", r, err)
	}
}

func TestDecodeRefuses(t *testing.T) {
	for body, want := range map[string]string{
		``:               "envelope",
		`[]`:             "envelope",
		`{"method": "m"`: "envelope",
		`{"oslo.version": "3.0", "oslo.message": "{}"}`:  "oslo.version",
		`{"oslo.version": "2.0", "oslo.message": {}}`:    "not a string",
		`{"oslo.version": "2.0", "oslo.message": "\u1"}`: "escape",
		`{"method": 1}`: "method: not a string",
		`{"args": []}`:  "args: not an object",
		`{"_reply_q": "` + strings.Repeat("q", 256) + `"}`: "_reply_q: longer",
		`{"args": ` + strings.Repeat("[", 1<<20):           "envelope",
	} {
		if _, err := decodeEnvelope([]byte(body)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: %v, want %q", body, err, want)
		}
	}
}

// The decoder must survive anything, and agree with encoding/json on a result that both accept.
func FuzzEnvelope(f *testing.F) {
	for _, name := range []string{"request", "reply", "push"} {
		f.Add(recorded(f, name))
	}
	f.Add([]byte(`{"a\u0062": "\ud83d\udc07\ud83d \\\/\b\f\n\r\t\\", "n": -1e3 , "x":[{"]":"}"}],"t":true}`))
	f.Add([]byte(`{"failure": "{\"class\": 1}", "result": NaN}`))
	f.Add([]byte(`"a \"string\" \\"`))
	f.Fuzz(func(t *testing.T, body []byte) {
		if m, err := decodeEnvelope(body); err == nil && decodeFailure(m.failure) == nil {
			t.Error("a failure decoded as a success")
		}
		if !json.Valid(body) || !utf8.Valid(body) {
			return
		}
		envelope, err := encodeEnvelope(reply{Result: body, Ending: true})
		if err != nil {
			return // It is nested too deeply to be sent.
		}
		want, _ := json.Marshal(json.RawMessage(body))
		if m, err := decodeEnvelope(envelope); err != nil || !bytes.Equal(m.result, want) || !m.ending {
			t.Fatalf("result = %s, %v; want %s", m.result, err, want)
		}
	})
}

func TestAPanicBecomesAnError(t *testing.T) {
	endpoints := []Endpoint{{Methods: map[string]Method{
		"m": func(context.Context, json.RawMessage) (any, error) { panic("surprise") },
	}}}
	if _, err := invoke(t.Context(), endpoints, &message{method: "m"}); err == nil || !strings.Contains(err.Error(), "surprise") {
		t.Errorf("err = %v", err)
	}
}

func TestRecentIDsAreBounded(t *testing.T) {
	var r recentIDs
	for i := range 2 * len(r.ring) {
		if id := strconv.Itoa(i); r.repeated(id) || !r.repeated(id) || r.repeated("") {
			t.Fatalf("wrong answer at %d", i)
		}
	}
	if len(r.set) != len(r.ring) {
		t.Errorf("%d ids are kept, want %d", len(r.set), len(r.ring))
	}
}

func BenchmarkDecodePortPush(b *testing.B) {
	body := recorded(b, "push")
	run := func(name string, decode func() error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				if err := decode(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("envelope", func() error { _, err := decodeEnvelope(body); return err })
	run("encoding-json", func() error {
		var outer struct {
			Message string `json:"oslo.message"`
		}
		if err := json.Unmarshal(body, &outer); err != nil {
			return err
		}
		return json.Unmarshal([]byte(outer.Message), new(request))
	})
}

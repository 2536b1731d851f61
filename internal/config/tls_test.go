package config

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// selfSigned returns a PEM file with a key and a certificate that names no host.
func selfSigned(t *testing.T) string {
	t.Helper()
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(keyErr, certErr, err); err != nil {
		t.Fatal(err)
	}
	return file(t, "a.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))+
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))).Name
}

func TestOVSDBTrustsOnlyItsAuthority(t *testing.T) {
	serverFile, clientFile := selfSigned(t), selfSigned(t)
	pair, err := tls.LoadX509KeyPair(serverFile, serverFile)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	defer server.Close()
	address := server.Listener.Addr().String()
	trusting := func(authority string) *Config {
		return mustLoad(t, oneFile(t, fmt.Sprintf(
			"ovs: {ovsdb_connection: 'ssl:%s', ssl_key_file: %[2]q, ssl_cert_file: %[2]q, ssl_ca_cert_file: %[3]q}", address, clientFile, authority)))
	}

	for authority, trusted := range map[string]bool{serverFile: true, clientFile: false} {
		cfg, err := trusting(authority).OVS.TLS()
		if err != nil {
			t.Fatal(err)
		}
		conn, err := (&tls.Dialer{Config: cfg}).DialContext(t.Context(), "tcp", address)
		if err == nil {
			err = conn.Close()
		}
		if (err == nil) != trusted {
			t.Errorf("trusted is %t, but the handshake gave %v", trusted, err)
		}
	}
	_, err = trusting("tls.go").Check()
	wantEach(t, Obstacles(err), "holds no PEM certificate")
}

func TestAnUncheckedBrokerNameIsPointedOut(t *testing.T) {
	const option = "ssl_enforce_hostname_verification"
	base := "[securitygroup]\nfirewall_driver = openvswitch\n[oslo_messaging_rabbit]\nssl_ca_file = " + selfSigned(t) + "\n"
	for text, want := range map[string][]string{
		"ssl = true": {option + ": is not set"},
		"[DEFAULT]\ntransport_url = rabbit://a/?ssl=true": {option + ": is not set"},

		"ssl = false":                        nil,
		"ssl = true\n" + option + " = true":  nil,
		"ssl = true\n" + option + " = false": nil,
	} {
		warnings, err := mustLoad(t, oneFile(t, base+text)).Check()
		if err != nil {
			t.Errorf("%q: %v", text, err)
		}
		wantEach(t, warnings, want...)
	}
}

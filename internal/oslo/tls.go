package oslo

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
)

// config reads the files anew, so that each connection uses the latest certificates.
func (t TLS) config(host string) (*tls.Config, error) {
	switch strings.ToLower(t.Version) {
	case "", "sslv23", "tlsv1", "tlsv1_1", "tlsv1_2", "tlsv1_3":
	default:
		return nil, errors.New("ssl_version: only TLS 1.2 and later are supported; leave it unset")
	}
	// Go's own check always includes the host name, which oslo.messaging's does not. VerifyConnection stands in.
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: host, InsecureSkipVerify: true} //nolint:gosec // See above.
	if t.KeyFile != "" && t.CertFile == "" {
		return nil, errors.New("ssl_key_file: needs ssl_cert_file")
	}
	if t.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(t.CertFile, cmp.Or(t.KeyFile, t.CertFile))
		if err != nil {
			return nil, fmt.Errorf("ssl_cert_file %q with ssl_key_file %q: %w", t.CertFile, t.KeyFile, err)
		}
		cfg.Certificates = []tls.Certificate{pair}
	}
	if t.CAFile == "" {
		return cfg, nil
	}
	pem, err := os.ReadFile(t.CAFile)
	if err != nil {
		return nil, fmt.Errorf("ssl_ca_file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("ssl_ca_file: %q holds no PEM certificate", t.CAFile)
	}
	cfg.VerifyConnection = func(state tls.ConnectionState) error {
		opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		if t.VerifyHostname {
			opts.DNSName = host
		}
		// A client's handshake never gets this far without a certificate.
		for _, cert := range state.PeerCertificates[1:] {
			opts.Intermediates.AddCert(cert)
		}
		_, err := state.PeerCertificates[0].Verify(opts)
		if errors.As(err, new(x509.HostnameError)) {
			return fmt.Errorf("%w; use that name in transport_url, or set ssl_enforce_hostname_verification = false", err)
		}
		return err
	}
	return cfg, nil
}

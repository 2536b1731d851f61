package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
)

func (o OVS) usesTLS() bool { return strings.HasPrefix(o.OVSDBConnection, "ssl:") }

// TLS reads the files for an ssl: OVSDBConnection. For any other connection it returns nil.
//
// As with Open vSwitch's own clients, the authority must vouch for the server, but the server's name is not
// checked: the certificates of ovs-pki name no address.
func (o OVS) TLS() (*tls.Config, error) {
	if !o.usesTLS() {
		return nil, nil //nolint:nilnil // Nil is how a dialer is told to use no TLS.
	}
	pair, err := tls.LoadX509KeyPair(o.SSLCertFile, o.SSLKeyFile)
	if err != nil {
		return nil, fmt.Errorf("ovs.ssl_cert_file %q with ssl_key_file %q: %w; give a PEM certificate and its key",
			o.SSLCertFile, o.SSLKeyFile, err)
	}
	pem, err := readAtMost(o.SSLCACertFile, maxFileBytes)
	if err != nil {
		return nil, fmt.Errorf("ovs.ssl_ca_cert_file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("ovs.ssl_ca_cert_file: %q holds no PEM certificate; give the authority's", o.SSLCACertFile)
	}
	return &tls.Config{
		MinVersion:         tls.VersionTLS12,
		Certificates:       []tls.Certificate{pair},
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection does all of Go's check except for the name.
		VerifyConnection: func(state tls.ConnectionState) error {
			opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
			// A client's handshake never gets this far without a certificate.
			for _, cert := range state.PeerCertificates[1:] {
				opts.Intermediates.AddCert(cert)
			}
			_, err := state.PeerCertificates[0].Verify(opts)
			return err
		},
	}, nil
}

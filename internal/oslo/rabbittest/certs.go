package rabbittest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"time"
)

func (b *Broker) writeCertificates() error {
	b.CAFile, b.CertFile, b.KeyFile = b.path("ca.crt"), b.path("client.crt"), b.path("client.key")
	ca := &x509.Certificate{
		Subject: pkix.Name{CommonName: "rabbittest CA"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	var caKey *ecdsa.PrivateKey
	for _, item := range []struct {
		name string
		cert *x509.Certificate
	}{
		{"ca", ca},
		{"broker", &x509.Certificate{Subject: pkix.Name{CommonName: "broker"}, IPAddresses: []net.IP{{127, 0, 0, 1}}}},
		{"client", &x509.Certificate{Subject: pkix.Name{CommonName: User}}},
	} {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return err
		}
		if item.cert == ca {
			caKey = key
		}
		item.cert.NotBefore, item.cert.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
		certDER, certErr := x509.CreateCertificate(rand.Reader, item.cert, ca, key.Public(), caKey)
		keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
		if err := errors.Join(certErr, keyErr,
			writePEM(b.path(item.name+".crt"), "CERTIFICATE", certDER),
			writePEM(b.path(item.name+".key"), "PRIVATE KEY", keyDER),
		); err != nil {
			return err
		}
	}
	return nil
}

func writePEM(path, kind string, der []byte) error {
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}

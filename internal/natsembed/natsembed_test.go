package natsembed

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"
	"go.uber.org/goleak"
)

const deadline = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func start(t *testing.T, dir string) *Server {
	t.Helper()
	s := must(Start(ServerOptions{StateDir: dir}))
	t.Cleanup(func() { stop(t, s) })
	return s
}

func stop(t *testing.T, s *Server) {
	t.Helper()
	if err := s.Close(); err != nil {
		t.Error(err)
	}
}

func wantRefused(t *testing.T, o Options, cause string) {
	t.Helper()
	nc, err := Connect(o)
	if err == nil {
		nc.Close()
	}
	if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("got %v, want %q and no secret", err, cause)
	}
}

func TestEmbeddedServerIsPrivate(t *testing.T) {
	dir := t.TempDir()
	s := start(t, dir)
	if !s.nats.Addr().(*net.TCPAddr).IP.IsLoopback() {
		t.Errorf("listens on %s", s.nats.Addr())
	}
	for _, path := range []string{storeDir(dir), endpointPath(dir)} {
		if mode := must(os.Stat(path)).Mode(); mode.Perm()&0o077 != 0 {
			t.Errorf("%s has mode %s", path, mode)
		}
	}
	wantRefused(t, Options{URLs: []string{s.nats.ClientURL()}}, "Authorization")
	if _, err := Start(ServerOptions{StateDir: dir}); err == nil || !strings.Contains(err.Error(), "another ovsagentd") {
		t.Errorf("second server: %v", err)
	}
}

func TestRestartKeepsDataAndClients(t *testing.T) {
	dir := t.TempDir()
	wantRefused(t, Options{StateDir: dir}, ErrNotRunning.Error())
	s := start(t, dir)
	nc := must(Connect(Options{StateDir: dir}))
	defer nc.Close()
	kv := must(must(jetstream.New(nc)).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b"}))
	must(kv.PutString(t.Context(), "k", "v"))

	back := nc.StatusChanged(nats.CONNECTED)
	stop(t, s)
	if _, err := Connect(Options{StateDir: dir}); !errors.Is(err, ErrNotRunning) {
		t.Errorf("connect to a stopped server: %v", err)
	}
	start(t, dir)
	select {
	case <-back:
	case <-time.After(deadline):
		t.Fatal("the client did not reconnect")
	}
	if got := must(kv.Get(t.Context(), "k")).Value(); string(got) != "v" {
		t.Errorf("got %q", got)
	}
}

func TestTakenPortMeansANewPortAndToken(t *testing.T) {
	dir := t.TempDir()
	s := start(t, dir)
	old, addr := must(readEndpoint(dir)), s.nats.Addr().(*net.TCPAddr)
	stop(t, s)
	l := must(net.ListenTCP("tcp", addr))
	defer func() { _ = l.Close() }()
	start(t, dir)
	if now := must(readEndpoint(dir)); now.URL == old.URL || now.Token == old.Token {
		t.Error("the endpoint was reused")
	}
	must(Connect(Options{StateDir: dir})).Close()
}

func external(t *testing.T, opts *server.Options) string {
	t.Helper()
	opts.Host, opts.Port, opts.NoSigs, opts.NoLog = loopback, server.RANDOM_PORT, true, true
	opts.AuthTimeout, opts.TLSTimeout = deadline.Seconds(), deadline.Seconds()
	s := must(server.NewServer(opts))
	s.Start()
	t.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	if !s.ReadyForConnections(deadline) {
		t.Fatal("the server did not start")
	}
	return s.Addr().String()
}

func file(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestPasswordsStayOutOfErrors(t *testing.T) {
	addr := external(t, &server.Options{Username: "u", Password: "right"})
	must(Connect(Options{URLs: []string{" u:right@" + addr + ", nats://u:right@" + addr}})).Close()
	wantRefused(t, Options{URLs: []string{"nats://u:s3cret@" + addr}}, "Authorization")
	wantRefused(t, Options{URLs: []string{"nats://s3cret@" + addr}}, "Authorization")
	for _, password := range []string{"s3cret%", "s3cret/", "1/s3cret", "s3cret,x", "1,s3cret/"} {
		wantRefused(t, Options{URLs: []string{"nats://u:" + password + "@" + addr}}, "percent-encode")
	}
}

// selfSigned returns a certificate that serves as CA, server and client.
func selfSigned(t *testing.T) (certFile, keyFile string) {
	t.Helper()
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.ParseIP(loopback)}, IsCA: true, BasicConstraintsValid: true,
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return file(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		file(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}))
}

func TestMutualTLS(t *testing.T) {
	cert, key := selfSigned(t)
	otherCA, _ := selfSigned(t)
	config := must(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: cert, KeyFile: key, CaFile: cert, Verify: true}))
	urls := []string{external(t, &server.Options{TLSConfig: config, TLSVerify: true})}
	must(Connect(Options{URLs: urls, CAFile: cert, CertFile: cert, KeyFile: key})).Close()
	wantRefused(t, Options{URLs: urls, CAFile: otherCA, CertFile: cert, KeyFile: key}, "certificate")
	wantRefused(t, Options{URLs: urls, CAFile: cert}, "connect to NATS")
	wantRefused(t, Options{URLs: urls, CertFile: cert}, "key file")
	wantRefused(t, Options{URLs: []string{external(t, &server.Options{})}, CAFile: cert}, "secure connection not available")
}

func TestNKeyFile(t *testing.T) {
	user := must(nkeys.CreateUser())
	urls := []string{external(t, &server.Options{Nkeys: []*server.NkeyUser{{Nkey: must(user.PublicKey())}}})}
	must(Connect(Options{URLs: urls, NKeyFile: file(t, append(bytes.Clone(must(user.Seed())), "\r\n"...))})).Close()
	wantRefused(t, Options{URLs: urls, NKeyFile: file(t, must(must(nkeys.CreateUser()).Seed()))}, "Authorization")
	wantRefused(t, Options{URLs: urls, NKeyFile: file(t, []byte("s3cret"))}, "nkey file")
}

func TestCredentialsFile(t *testing.T) {
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	resolver := &server.MemAccResolver{}
	name := must(account.PublicKey())
	if err := resolver.Store(name, must(jwt.NewAccountClaims(name).Encode(operator))); err != nil {
		t.Fatal(err)
	}
	urls := []string{external(t, &server.Options{TrustedKeys: []string{must(operator.PublicKey())}, AccountResolver: resolver})}
	creds := must(jwt.FormatUserConfig(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), must(user.Seed())))
	must(Connect(Options{URLs: urls, CredentialsFile: file(t, creds)})).Close()
	wantRefused(t, Options{URLs: urls}, "Authorization")
	wantRefused(t, Options{URLs: urls, CredentialsFile: filepath.Join(t.TempDir(), "none"), KeepTrying: true}, "no such file")
}

package inet

import (
	"crypto/rand"

	"github.com/ovsagentd/ovsagentd/pkg/transport"
)

// RandomMAC returns a locally administered address. With 40 random bits, no record is needed to keep it from coming back.
// Its first octet is below the fe that libvirt gives the host's end of a tap.
func RandomMAC() transport.MAC {
	mac := transport.MAC{0xfa}
	_, _ = rand.Read(mac[1:]) // It never fails.
	return mac
}

package dhcp

import (
	"fmt"

	"github.com/ovsagentd/ovsagentd/internal/inet"
)

// maxRequestLen bounds the work that one frame can cause. Real requests take a few hundred bytes.
const maxRequestLen = 1500

func parseFrame(frame []byte) (inet.Datagram, error) {
	p, err := inet.Parse(frame)
	if err != nil {
		return inet.Datagram{}, err
	}
	d, err := p.Datagram()
	if len(d.Payload) > maxRequestLen {
		return inet.Datagram{}, fmt.Errorf("the request takes %d bytes and the limit is %d", len(d.Payload), maxRequestLen)
	}
	return d, err
}

package flows

// legacyInPort is the header of the input port's 16-bit field. OpenFlow forbids writing the standard one.
const legacyInPort = 2

// ComeFrom makes the packet count as having come in on a port.
func ComeFrom(port OFPort) Action {
	return nicira(nxLoad).put(15, 2).put(legacyInPort, 4).put(uint64(uint16(port)), 8).extension()
}

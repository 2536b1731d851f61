package flows

import (
	"sync"

	"github.com/ovsagentd/ovsagentd/internal/openflow"
)

// The controller action that takes properties, and the property that names its meter.
const nxController, controllerMeter = 37, 5

// ToController delivers a copy of the packet to the Switch's PacketIn function, unless that exceeds a meter. The
// flow's other actions run in either case.
//
// Unlike with Limit, the switch takes the flow even if the meter does not exist, and keeps it when the meter is
// deleted. It looks the meter up only when the flow is added, so a flow must be added again after its meter was.
func ToController(meter uint32) Action {
	return append(nicira(nxController).put(0, 6), body{}.put(uint64(meter), 4).tlv(controllerMeter)...).extension()
}

// meterOfController reads what follows the subtype of a controller action.
func meterOfController(c *openflow.Cursor) uint32 {
	c.Take(6)
	if c.Uint(2) != controllerMeter {
		return 0
	}
	c.Take(2)
	return uint32(c.Uint(4))
}

// meterOfActions returns the meter of the first ToController in a list of actions, or zero.
func meterOfActions(wire []byte) uint32 {
	for kind, c := range elements(wire) {
		if kind == actExperimenter && c.Uint(4) == openflow.Nicira && c.Uint(2) == nxController {
			return meterOfController(c)
		}
	}
	return 0
}

// meterSet holds the ids of meters. Its methods may be called concurrently.
type meterSet struct {
	mu  sync.Mutex
	ids map[uint32]bool
}

func (s *meterSet) add(id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ids == nil {
		s.ids = map[uint32]bool{}
	}
	s.ids[id] = true
}

func (s *meterSet) take() map[uint32]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	ids := s.ids
	s.ids = nil
	return ids
}

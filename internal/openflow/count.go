package openflow

import "fmt"

// Count greets the switch, in place of Start. It returns the flows of some tables, and the packets that each meter has dropped.
func (c *Conn) Count(tables []uint8) (flows []Flow, drops map[uint32]uint64, err error) {
	if err := c.ask(nil, hello(), Barrier()); err != nil {
		return nil, nil, err
	}
	for _, table := range tables {
		some, err := dump(c, flowsRequest(table), parseFlow)
		if err != nil {
			return nil, nil, err
		}
		flows = append(flows, some...)
	}
	meters, err := c.meterStats(wildcard)
	drops = make(map[uint32]uint64, len(meters))
	for _, m := range meters {
		drops[m.id] = m.dropped
	}
	return flows, drops, err
}

// MeterDrops returns how many packets a meter has dropped.
func (c *Conn) MeterDrops(id uint32) (uint64, error) {
	all, err := c.meterStats(id)
	if err != nil {
		return 0, err
	}
	if len(all) != 1 {
		return 0, fmt.Errorf("the switch has no meter %d", id)
	}
	return all[0].dropped, nil
}

func (c *Conn) meterStats(id uint32) ([]meterStats, error) {
	return dump(c, multipart(partMeterStats).u32(id).pad(4), parseMeterStats)
}

type meterStats struct {
	id      uint32
	dropped uint64
}

func parseMeterStats(c *Cursor) (m meterStats, ok bool) {
	const beforeBands, bandSize = 34, 16
	m.id = uint32(c.Uint(4))
	e := c.Sub(int(c.Uint(2)) - 6)
	for e.Take(beforeBands); len(e.Rest) >= bandSize; e.Take(8) {
		m.dropped += e.Uint(8)
	}
	return m, !e.Short
}

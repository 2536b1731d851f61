package openflow

import "fmt"

const partMeterStats = 9

// MeterDrops returns how many packets a meter has dropped.
func (c *Conn) MeterDrops(id uint32) (uint64, error) {
	all, err := dump(c, multipart(partMeterStats).u32(id).pad(4), parseMeterDrops)
	if err != nil {
		return 0, err
	}
	if len(all) != 1 {
		return 0, fmt.Errorf("the switch has no meter %d", id)
	}
	return all[0], nil
}

// parseMeterDrops adds up the packets of a meter's bands.
func parseMeterDrops(c *Cursor) (dropped uint64, ok bool) {
	const beforeBands, band = 34, 16
	c.Take(4)
	e := c.Sub(int(c.Uint(2)) - 6)
	e.Take(beforeBands)
	for len(e.Rest) >= band {
		dropped += e.Uint(8)
		e.Take(8)
	}
	return dropped, !e.Short
}

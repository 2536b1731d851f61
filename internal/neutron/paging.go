package neutron

import (
	"context"
	"fmt"
	"maps"
	"slices"
)

// RabbitMQ 4 refuses a message of more than 16 MiB, which is about 5,000 ports, and the caller then gets no reply at
// all. bulk_pull has no pages. But asked for fields, it leaves out the objects inside each port, which are most of its
// size. So a set of ports that may be large is first listed in that short form, and then pulled by id.

// directPullPorts is the most ports that a pull may expect and still fetch in one call.
const directPullPorts = 1000

// mayBeLarge reports whether the result of a pull of these answers could be too large for one message.
func mayBeLarge(answers []*answer) bool {
	expected := 0
	for _, a := range answers {
		if !a.known || a.timeouts > 0 {
			return true
		}
		expected += len(a.objects)
	}
	return expected > directPullPorts
}

// manyPorts returns the ports that match the filters of p, however many they are.
func (s server) manyPorts(ctx context.Context, p *pull, filters kwargs) ([]object, error) {
	if !p.paged {
		return s.bulkPull(ctx, resPort, filters)
	}
	short := maps.Clone(filters)
	short["fields"] = []string{"id"}
	var list []versioned[portID]
	if err := s.rawPull(ctx, resPort, short, &list); err != nil {
		return nil, err
	}
	if list == nil {
		return nil, fmt.Errorf("%w: null where a list belongs", errUnreadable)
	}
	ids := make([]string, len(list))
	for i, listed := range list {
		if listed.Data.ID == "" {
			return nil, fmt.Errorf("%w: a port has no id", errUnreadable)
		}
		ids[i] = listed.Data.ID
	}
	return s.portsByID(ctx, ids)
}

// portsByID pulls ports, a batch at a time.
func (s server) portsByID(ctx context.Context, ids []string) ([]object, error) {
	slices.Sort(ids)
	var objects []object
	for batch := range slices.Chunk(slices.Compact(ids), portByID.batchSize()) {
		ports, err := s.bulkPull(ctx, resPort, kwargs{"id": batch})
		if err != nil {
			return nil, err
		}
		objects = append(objects, ports...)
	}
	return objects, nil
}

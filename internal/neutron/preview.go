package neutron

import (
	"cmp"
	"context"
	"slices"
)

// SecuredPort is a port of this host that has port security.
type SecuredPort struct {
	ID     string
	Groups []GroupTraits
}

// GroupTraits has what, of a security group, Neutron's firewall drivers and this agent may treat differently.
type GroupTraits struct {
	ID                           string
	Stateless, NamesAddressGroup bool
	// UnmatchedPorts says that a rule has a port range that the switch cannot match.
	UnmatchedPorts bool
	// Problem says why a rule cannot be understood.
	Problem string
}

// securedPorts pulls the ports with these ids and their groups, and returns the secured ones in order.
func (s server) securedPorts(ctx context.Context, ids []string) ([]SecuredPort, error) {
	objects, err := s.pullInSteps(ctx, resPort, ids)
	if err != nil {
		return nil, err
	}
	var ports []*port
	var named []string
	for _, o := range objects {
		if p, ok := o.(*port); ok && p.secured() {
			ports, named = append(ports, p), append(named, p.groups...)
		}
	}
	slices.SortFunc(ports, func(a, b *port) int { return cmp.Compare(a.id, b.id) })
	slices.Sort(named)
	traits, err := s.groupTraits(ctx, slices.Compact(named))
	secured := make([]SecuredPort, len(ports))
	for i, p := range ports {
		secured[i].ID = p.id
		for _, id := range p.groups {
			secured[i].Groups = append(secured[i].Groups, traits[id])
		}
	}
	return secured, err
}

func (s server) groupTraits(ctx context.Context, ids []string) (map[string]GroupTraits, error) {
	objects, err := s.pullInSteps(ctx, resGroup, ids)
	traits := map[string]GroupTraits{}
	for _, o := range objects {
		switch o := o.(type) {
		case *group:
			traits[o.id] = GroupTraits{ID: o.id, Stateless: o.stateless}
		case *rule: // It follows its group.
			t := traits[o.group]
			t.NamesAddressGroup = t.NamesAddressGroup || o.record.RemoteAddressGroup != ""
			t.UnmatchedPorts, t.Problem = t.UnmatchedPorts || o.unmatchedPorts, cmp.Or(t.Problem, o.problem)
			traits[o.group] = t
		}
	}
	return traits, err
}

func (s server) pullInSteps(ctx context.Context, r resource, ids []string) (all []object, err error) {
	for some := range slices.Chunk(ids, max(s.cfg.RPC.ResourcesStep, 1)) {
		objects, err := s.bulkPull(ctx, r, kwargs{"id": some})
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

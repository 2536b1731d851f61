package neutron

import (
	"cmp"
	"context"
	"slices"

	"github.com/ovsagentd/ovsagentd/internal/config"
)

// Bindings is what the server's record of a host's ports shows of the agent that they were bound to. The record of
// the agent itself can be read only through the HTTP API, for which an agent has no credentials.
type Bindings struct {
	// Secured says that some port has security groups, and HybridPlug that one was bound for iptables to enforce them.
	Secured, HybridPlug bool
	// Distributed says that some port belongs to a distributed router.
	Distributed bool
}

// ReadBindings asks about the ports that are bound to this host, and about those that are plugged into it. Like Probe,
// it changes nothing.
func ReadBindings(ctx context.Context, cfg *config.Config, plugged []string) (b Bindings, err error) {
	_, err = visit(ctx, cfg, func(_ *Findings, s server) error {
		objects, err := s.hostPorts(ctx, plugged)
		for _, o := range objects {
			if p, ok := o.(*port); ok {
				b.Secured = b.Secured || p.secured() && len(p.groups) > 0
				b.HybridPlug = b.HybridPlug || p.secured() && p.hybridPlug && p.host == cfg.Host
				b.Distributed = b.Distributed || p.owner == ownerDVR || p.owner == ownerSNAT || p.owner == ownerAgentGateway
			}
		}
		return err
	})
	return b, err
}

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

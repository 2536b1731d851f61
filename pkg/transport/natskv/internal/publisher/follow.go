package publisher

import (
	"slices"

	"github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/schema"
)

// A follower, such as a trunk, is bound where its leader is, and carries along the other resources of the leader's
// kind that it names. Moving the leader therefore rewrites resources that the job does not mention.

// followerClaims returns the claims that would name a follower of ref, each with the follower's kind.
func (p planner) followerClaims(ref schema.Ref) map[string]schema.Kind {
	claims := map[string]schema.Kind{}
	for _, kind := range p.catalog.Followers(ref.Kind) {
		claims[schema.FollowerKey(kind, ref.ID)] = kind
	}
	return claims
}

// followersOf returns the resources that will follow or carry ref after the job.
func (p planner) followersOf(ref schema.Ref) []schema.Resource {
	var followers []schema.Resource
	for _, kind := range p.catalog.Followers(ref.Kind) {
		claimKey := schema.FollowerKey(kind, ref.ID)
		holder := p.claimants[claimKey]
		if _, pending := p.pending(holder); !pending {
			holder, _ = p.tx.Holder(kind, claimKey)
		}
		follower := p.final(holder)
		if slices.ContainsFunc(schema.Followed(follower), func(u schema.Reference) bool { return u.To == ref }) {
			followers = append(followers, follower)
		}
	}
	return followers
}

// dependents returns the followers that the window touches and all that they name of their leader's kind, less what
// is in the window. Their placement may change although they do not.
func (p planner) dependents() []schema.Ref {
	var refs []schema.Ref
	seen := map[schema.Ref]bool{}
	add := func(ref schema.Ref) {
		if !seen[ref] && !p.inWindow(ref) {
			refs = append(refs, ref)
		}
		seen[ref] = true
	}
	addFollowed := func(follower schema.Resource) {
		for _, u := range schema.Followed(follower) {
			add(u.To)
		}
	}
	for _, t := range p.window() {
		addFollowed(t.want)
		addFollowed(p.tx.Stored(t.ref).Resource)
		for _, follower := range p.followersOf(t.ref) {
			if !seen[follower.Ref()] {
				addFollowed(follower)
				add(follower.Ref())
			}
		}
	}
	return refs
}

// place adds to a resource where its leader will be, if it follows one or is carried along with one.
func (p planner) place(res schema.Resource) schema.Record {
	record := schema.Record{Resource: res}
	goWith := func(leader schema.Ref) {
		placed := schema.Record{Resource: p.final(leader)} // A missing leader is bound nowhere.
		record.ParentHost, record.ParentTarget = placed.Host(), placed.Target()
	}
	if leader, follows := res.Leader(); follows {
		goWith(leader)
		return record
	}
	for _, follower := range p.followersOf(res.Ref()) {
		if leader, _ := follower.Leader(); leader != res.Ref() {
			record.Parent = leader.ID
			goWith(leader)
		}
	}
	return record
}

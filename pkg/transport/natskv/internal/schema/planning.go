package schema

import "github.com/ovsagentd/ovsagentd/pkg/transport/natskv/internal/alloc"

// Planning is what a descriptor can ask while one resource is being applied. If the store fails to answer, it gives
// empty answers, and the apply fails afterwards.
type Planning interface {
	// Final returns a resource as it will be after the apply, or nil.
	Final(Ref) Resource
	// Holder returns the resource that will have a claim after the apply, or nil. The claim is one that kind can make.
	Holder(kind Kind, claimKey string) Resource
	// Naming returns the resources of a kind that will name used after the apply, sorted by id. It makes the apply
	// conditional on the whole store, so it is for rare changes.
	Naming(used Ref, kind Kind) []Resource
	// Fail refuses the apply for a field and cause.
	Fail(field, format string, args ...any)
	// Users returns what the resources of a kind that name this one share with it, but for those in the apply. It reads
	// all their keys, so it is for rare changes.
	Users(Kind) map[Ref]Shared
	// Allocate returns a free value from the ranges. If there is none, the apply fails for that field and cause.
	Allocate(pool Pool, allowed []alloc.Range, field, cause string) (alloc.Value, bool)
	// Warn records something that is allowed, but probably not meant.
	Warn(field, format string, args ...any)
}

// Need says that a resource works only with agents that have a feature.
type Need struct {
	// Feature is a word of Heartbeat.Features, and Field is what asks for it.
	Feature, Field string
	// Hosts has any that are concerned besides those of the resource and of what names it.
	Hosts []string
	// Networks are those whose ports' hosts are concerned too.
	Networks []string
}

func storedAs[R any](res Resource) *R {
	if r, ok := As[R](res); ok {
		return &r
	}
	return nil
}

func (r described[R]) Complete(env Planning, stored Resource) Resource {
	if r.Descriptor.Complete == nil {
		return r
	}
	return r.Resource(r.Descriptor.Complete(env, r.value, storedAs[R](stored)))
}

func (r described[R]) Verify(env Planning, stored Resource) {
	if r.Descriptor.Verify != nil {
		r.Descriptor.Verify(env, r.value, storedAs[R](stored))
	}
}

func (r described[R]) Review(env Planning, stored Resource) {
	if r.Descriptor.Review != nil {
		r.Descriptor.Review(env, r.value, storedAs[R](stored))
	}
}

func (r described[R]) Draws() []Pool {
	if r.Descriptor.Draws == nil {
		return nil
	}
	return r.Descriptor.Draws(r.value)
}

func (r described[R]) Needs() []Need {
	if r.Descriptor.Needs == nil {
		return nil
	}
	return r.Descriptor.Needs(r.value)
}

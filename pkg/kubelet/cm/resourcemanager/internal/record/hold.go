package record

import (
	"maps"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
)

// HoldPhase is how near a plugin is to having nothing for a pod.
type HoldPhase int

const (
	// Held is stored before the first Allocate, so that a crash cannot leak a grant.
	Held HoldPhase = iota
	// Releasing is waiting for a call to RemovePod.
	Releasing
	// Removing is waiting for that call's answer.
	Removing
)

// Hold says that a plugin may have something for a pod, with or without a grant to show for it.
type Hold struct {
	// AfterVersion is the checkpoint that must be on disk before RemovePod, or a
	// crash could bring back grants that the plugin has freed.
	AfterVersion uint64
	// Retry spaces out the calls to RemovePod.
	Retry Backoff

	phase HoldPhase
}

// Phase returns the hold's phase.
func (h *Hold) Phase() HoldPhase { return h.phase }

// Ending reports whether a hold, which may be nil, is Releasing or Removing.
func (h *Hold) Ending() bool { return h != nil && h.phase != Held }

// Remove takes a Releasing hold to Removing.
func (h *Hold) Remove() {
	if h.phase == Releasing {
		h.phase = Removing
	}
}

// RemoveFailed takes a Removing hold back to Releasing.
func (h *Hold) RemoveFailed() {
	if h.phase == Removing {
		h.phase = Releasing
	}
}

// Hold returns a resource's hold, or nil.
func (p *Pod) Hold(resource string) *Hold { return p.holds[resource] }

// Holders lists, in order, the resources that have a hold.
func (p *Pod) Holders() []string { return slices.Sorted(maps.Keys(p.holds)) }

// HasEndingHold reports whether any hold is Ending.
func (p *Pod) HasEndingHold() bool {
	for _, h := range p.holds {
		if h.Ending() {
			return true
		}
	}
	return false
}

// AddHold gives a resource a hold that is Held, and reports whether it had none.
func (p *Pod) AddHold(resource string) bool {
	if p.holds[resource] != nil {
		return false
	}
	p.Find()
	p.holds[resource] = &Hold{}
	return true
}

// Release drops a resource's grants, and takes its hold to Releasing. The checkpoint has that from version on.
func (p *Pod) Release(resource string, version uint64) {
	if h := p.holds[resource]; h != nil {
		if p.HasGrantFrom(resource) {
			h.AfterVersion = version
		}
		h.phase = max(h.phase, Releasing)
	}
	delete(p.Failures, resource)
	maps.DeleteFunc(p.grants, func(s Slot, _ *Grant) bool { return s.Resource == resource })
}

// StartAfresh takes a resource's hold to Releasing, and keeps its grants as Unconfirmed
// at the sizes that the spec has. The checkpoint has that from version on.
func (p *Pod) StartAfresh(resource string, version uint64) {
	if h := p.holds[resource]; h != nil {
		h.phase, h.AfterVersion = max(h.phase, Releasing), version
	}
	for _, need := range request.Of(p.needs, resource) {
		if g := p.grants[SlotOf(need)]; g != nil {
			g.Unconfirm(need.Size)
		}
	}
}

// ReleaseUnused takes the holds that have no grant to Releasing, and reports whether there were any.
func (p *Pod) ReleaseUnused() (released bool) {
	for resource, h := range p.holds {
		if h.phase == Held && !p.HasGrantFrom(resource) {
			h.phase, released = Releasing, true
		}
	}
	return released
}

// DropHold forgets a hold, once its plugin is known to have nothing or is gone for good.
func (p *Pod) DropHold(resource string) { delete(p.holds, resource) }

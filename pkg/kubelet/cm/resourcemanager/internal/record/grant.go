package record

import (
	"cmp"
	"iter"
	"maps"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cgroup"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Slot is one container's place with one plugin.
type Slot struct {
	Container, Resource string
}

// SlotOf returns the slot whose grant meets a need.
func SlotOf(need request.Need) Slot { return Slot{need.Container.Name, need.Resource} }

// GrantPhase is how far a grant can be relied on.
type GrantPhase int

const (
	// Saving is a plugin's answer that is not on disk yet. No container starts on it.
	Saving GrantPhase = iota
	// Granted is in force.
	Granted
	// Restored is read from the checkpoint, which may lag behind a running
	// container. It serves new containers, and is not forced on running ones.
	Restored
	// Unsettled is what the container has, while the plugin may hold another size: a
	// resize has begun, or a report does not match. The container may restart on it.
	Unsettled
	// Unconfirmed is what the plugin may no longer hold, after a reboot or a loss of
	// its state. No container starts on it.
	Unconfirmed
)

// Grant is what one plugin has given one container. Its maps are replaced, never changed.
type Grant struct {
	// Size is what the plugin was last asked for, and Hint what it was told.
	Size request.Size
	Hint numa.Hint
	// Confined means that the cpusets must stay within the hint's nodes.
	Confined bool
	// Devices holds the IDs that the plugin chose, by associated device resource.
	Devices map[string][]string
	// Entries and Placements are keyed by the names in the plugin's replies.
	Entries    map[string]state.Entry
	Placements map[string]state.Placement
	// PlacementsStale means that a polled plugin must be asked where the grant is.
	PlacementsStale bool
	// GrantedAt, a tick, and Revision place the Allocate reply among the plugin's reports.
	GrantedAt, Revision uint64
	// Omissions spaces out the requests to a plugin that keeps forgetting the grant.
	Omissions Backoff
	// Listed means that the plugin has reported the grant, and so its effects on others, or never will.
	Listed bool
	// Doubted means that the plugin has been asked again for reporting another quantity, and is believed if it still does.
	Doubted bool

	phase GrantPhase
	// mayLag means that the values are the checkpoint's, and the plugin has yet to confirm them.
	mayLag bool
	// replaces is the grant that stays in force while this one is Saving.
	replaces *Grant
}

// Phase returns the grant's phase.
func (g *Grant) Phase() GrantPhase { return g.phase }

// Usable reports whether a container can start on a grant, which may be nil.
func (g *Grant) Usable() bool { return g.settled() || g != nil && g.phase == Unsettled }

func (g *Grant) settled() bool { return g != nil && (g.phase == Granted || g.phase == Restored) }

// InDoubt reports whether only a new Allocate can tell what the plugin holds.
func (g *Grant) InDoubt() bool { return g.phase >= Unsettled }

// InForce returns the grant, or while it is Saving the one before it. Either may be nil.
func (g *Grant) InForce() *Grant {
	if g != nil && g.phase == Saving {
		return g.replaces
	}
	return g
}

// Enforced reports whether a running container is kept at the grant's values.
func (g *Grant) Enforced() bool { return g.phase == Granted }

// LastWord reports whether the values are the last that the plugin gave, even if it no longer holds them.
func (g *Grant) LastWord() bool { return !g.mayLag }

// Saved takes a Saving grant to Granted.
func (g *Grant) Saved() {
	if g.phase == Saving {
		g.phase, g.replaces = Granted, nil
	}
}

// Confirm takes a Restored grant to Granted once its plugin has listed it, and reports whether it did.
func (g *Grant) Confirm() bool {
	restored := g.phase == Restored
	if restored {
		g.phase, g.mayLag = Granted, false
	}
	return restored
}

// Unsettle notes that the plugin may now hold this size. It reports whether that is news.
func (g *Grant) Unsettle(size request.Size) bool { return g.doubt(max(g.phase, Unsettled), size) }

// Unconfirm notes that the plugin may now hold this size, or nothing. It reports whether that is news.
func (g *Grant) Unconfirm(size request.Size) bool { return g.doubt(Unconfirmed, size) }

func (g *Grant) doubt(phase GrantPhase, size request.Size) bool {
	news := g.phase != phase || g.Size != size
	g.phase, g.Size = phase, size
	return news
}

// Revert undoes an Unsettle or Unconfirm that no call to the plugin followed, and reports whether there was one.
func (g *Grant) Revert(before Grant) bool { return g.InDoubt() && g.doubt(before.phase, before.Size) }

// Cpusets returns the grant's CPUs and memory nodes. The grant may be nil.
func (g *Grant) Cpusets() (cpusets state.Cpusets, exclusive string) {
	if g == nil {
		return cpusets, ""
	}
	for _, entry := range g.Entries {
		switch entry.Property {
		case pluginapi.PropertyCpusetCpus:
			cpusets.CPUs, exclusive = cmp.Or(entry.Value, cpusets.CPUs), max(entry.Exclusive, exclusive)
		case pluginapi.PropertyCpusetMems:
			cpusets.Mems = cmp.Or(entry.Value, cpusets.Mems)
		}
	}
	return cpusets, exclusive
}

// Values returns the grant's cgroup values.
func (g *Grant) Values() cgroup.Values { return ValuesOf(g.Entries) }

// ValuesOf returns the cgroup values in entries.
func ValuesOf(entries map[string]state.Entry) cgroup.Values {
	values := cgroup.Values{}
	for _, entry := range entries {
		if entry.Value != "" {
			values[entry.Property] = entry.Value
		}
	}
	return values
}

// Grant returns a slot's grant, or nil.
func (p *Pod) Grant(s Slot) *Grant { return p.grants[s] }

// Grants yields all of the pod's grants.
func (p *Pod) Grants() iter.Seq2[Slot, *Grant] { return maps.All(p.grants) }

// HasGrantFrom reports whether any container has a grant of a resource.
func (p *Pod) HasGrantFrom(resource string) bool {
	for s := range p.grants {
		if s.Resource == resource {
			return true
		}
	}
	return false
}

// Replace puts new grants and their containers' affinity in the record. The
// function that it returns brings back the old ones, unless they were released since.
func (p *Pod) Replace(grants map[Slot]*Grant, affinity map[string]numa.Hint) (undo func()) {
	oldGrants, oldAffinity := maps.Clone(p.grants), maps.Clone(p.Affinity)
	for s, g := range grants {
		g.replaces, p.grants[s] = p.grants[s].InForce(), g
		if hint, found := affinity[s.Container]; found {
			p.Affinity[s.Container] = hint
		}
	}
	return func() {
		maps.DeleteFunc(oldGrants, func(s Slot, _ *Grant) bool { return p.grants[s] == nil })
		p.grants, p.Affinity = oldGrants, oldAffinity
	}
}

// AnyGrant includes every grant in Values.
func AnyGrant(*Grant) bool { return true }

// Values returns a container's cgroup values, from the grants in force that include accepts. The record may be nil.
func (p *Pod) Values(container string, include func(*Grant) bool) cgroup.Values {
	if p == nil {
		return nil
	}
	if p.IsEphemeral(container) {
		return p.Values(request.MainContainer(p.spec), include).Select(cgroup.IsCpuset)
	}
	values := cgroup.Values{}
	for s, g := range p.grants {
		if g = g.InForce(); s.Container == container && g != nil && include(g) {
			values.Merge(g.Values())
		}
	}
	return values
}

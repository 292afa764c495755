package record

import (
	"cmp"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// FoundWithoutCpusets lists the running containers of a pod that has yet to be admitted, for which
// plugins have not given both cpusets. The record may be nil.
func (p *Pod) FoundWithoutCpusets() []string {
	if p == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.running), func(container string) bool {
		granted := p.Granted(container)
		return granted.CPUs != "" && granted.Mems != ""
	})
}

// Inherit notes the cpusets that something else, such as a static manager, gave a running container.
func (p *Pod) Inherit(container string, cpusets state.Cpusets) {
	if p.inherited == nil {
		p.inherited = map[string]state.Cpusets{}
	}
	p.inherited[container] = cpusets
}

// Inherited returns them, until the container is created anew.
func (p *Pod) Inherited(container string) state.Cpusets { return p.inherited[container] }

// Granted returns the cpusets that plugins have given a container.
func (p *Pod) Granted(container string) (granted state.Cpusets) {
	container = p.StandIn(container)
	for s, g := range p.grants {
		if s.Container == container {
			cpusets, _ := g.InForce().Cpusets()
			granted = orElse(granted, cpusets)
		}
	}
	return granted
}

// Current returns where a container runs, or last ran.
func (p *Pod) Current(container string) state.Cpusets {
	return orElse(p.Granted(container), p.inherited[container])
}

// Uses reports whether a pod that has run has something for a need, which its plugin could give away.
func (p *Pod) Uses(need request.Need) bool {
	return p.Reached(Started) && (p.grants[SlotOf(need)] != nil || need.Requested && p.inherited[need.Container.Name] != state.Cpusets{})
}

// Unaccounted reports whether the pod runs on CPUs that may be exclusive for all that is known.
func (p *Pod) Unaccounted() bool { return p.phase == Found && len(p.running) > 0 && len(p.grants) == 0 }

func orElse(first, second state.Cpusets) state.Cpusets {
	return state.Cpusets{CPUs: cmp.Or(first.CPUs, second.CPUs), Mems: cmp.Or(first.Mems, second.Mems)}
}

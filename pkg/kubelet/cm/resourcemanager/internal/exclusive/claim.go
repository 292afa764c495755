// Package exclusive works out which CPUs belong to one container alone, and from
// that where every container may run. It has no lock, no I/O and no clock.
package exclusive

import (
	"math"

	v1 "k8s.io/api/core/v1"
	v1qos "k8s.io/kubernetes/pkg/apis/core/v1/helper/qos"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// strength is whom a claim keeps off its CPUs.
type strength int

const (
	// presumed keeps off the containers that have no grant. Those that have one go by their plugin's word.
	presumed strength = iota
	// unheard is presumed, but the plugin's word on the others may not allow for it yet or any more. It keeps all off.
	unheard
	// stated comes from the plugin. It keeps all off, even one that is left with none of its own CPUs.
	stated
)

// claim is the CPUs that are exclusive to one container.
type claim struct {
	cpus     cpumask.Set
	strength strength
}

// claimsOf returns a pod's claims by container. states says whether a resource's plugin names exclusive CPUs itself.
func claimsOf(p *record.Pod, states func(resource string) bool) map[string]claim {
	claims := map[string]claim{}
	// followers have a cpuset that says nothing by itself.
	followers := map[string]string{}
	for s, g := range p.Grants() {
		if g = g.InForce(); p.Finished(s.Container) {
			continue
		}
		switch cpusets, exclusive := g.Cpusets(); {
		case exclusive != "":
			claims[s.Container] = claim{cpumask.Parse(exclusive), stated}
		case cpusets.CPUs == "" || states(s.Resource) || claims[s.Container].strength == stated:
		case !looksExclusive(p.Level, requested(p, s, g), cpumask.Parse(cpusets.CPUs)):
			followers[s.Container] = cpusets.CPUs
		case g.Listed && !g.InDoubt():
			claims[s.Container] = claim{cpumask.Parse(cpusets.CPUs), presumed}
		default:
			claims[s.Container] = claim{cpumask.Parse(cpusets.CPUs), unheard}
		}
	}
	for container, cpus := range followers {
		// Katalyst gives a sidecar the CPUs of its main container.
		for _, other := range claims {
			if other.strength != stated && other.cpus.String() == cpus {
				claims[container] = other
			}
		}
	}
	for _, need := range p.Needs() {
		if name := need.Container.Name; need.Resource == string(v1.ResourceCPU) && p.Inherited(name).CPUs != "" && p.Granted(name).CPUs == "" {
			// It was pinned by the static CPU manager, or by a grant that is lost.
			cpus := cpumask.Parse(p.Inherited(name).CPUs)
			pinnable := p.Level == pluginapi.QoSLevelDedicated || p.Level == "" && v1qos.GetPodQOS(p.Spec()) == v1.PodQOSGuaranteed
			if size := float64(cpus.Size()); pinnable && (size == need.PodLimit || size == need.Quantity || p.Level != "" && size == math.Ceil(need.Quantity)) {
				claims[name] = claim{cpus, unheard}
			}
		}
	}
	return claims
}

// requested is what a grant answers. Its own size runs ahead of that in a resize.
func requested(p *record.Pod, s record.Slot, g *record.Grant) float64 {
	for _, need := range p.Needs() {
		if record.SlotOf(need) == s {
			return need.Quantity
		}
	}
	return g.Size.Quantity
}

func looksExclusive(level string, quantity float64, cpus cpumask.Set) bool {
	return level == pluginapi.QoSLevelDedicated && quantity > 0 || level == "" && float64(cpus.Size()) == quantity
}

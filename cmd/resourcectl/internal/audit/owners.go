package audit

import (
	"fmt"
	"slices"

	"k8s.io/utils/cpuset"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

type owner struct {
	Name
	cpus cpuset.CPUSet
}

// owners lists the containers that have exclusive CPUs.
type owners []owner

func ownersOf(status *api.GetStatusResponse) (owners, error) {
	var all owners
	for _, pod := range status.GetPods() {
		for _, container := range pod.GetContainers() {
			cpus, err := cpuset.Parse(container.GetExclusiveCpus())
			if err != nil {
				return nil, fmt.Errorf("the exclusive CPUs of pod %s/%s: %w", pod.GetNamespace(), pod.GetName(), err)
			}
			if !cpus.IsEmpty() {
				all = append(all, owner{Name{pod.GetNamespace(), pod.GetName(), pod.GetUid(), container.GetName()}, cpus})
			}
		}
	}
	return all, nil
}

func (all owners) cpus(include func(Name) bool) cpuset.CPUSet {
	cpus := cpuset.New()
	for _, o := range all {
		if include(o.Name) {
			cpus = cpus.Union(o.cpus)
		}
	}
	return cpus
}

// keptUntil returns what each owner still has at a later time.
func (all owners) keptUntil(later owners) owners {
	var kept owners
	for _, o := range all {
		if o.cpus = o.cpus.Intersection(later.cpus(o.isSame)); !o.cpus.IsEmpty() {
			kept = append(kept, o)
		}
	}
	return kept
}

// closedTo returns the exclusive CPUs that a container must not have. It may share
// with its own pod those that it has listed, in any of the readings.
func (all owners) closedTo(name Name, readings ...owners) cpuset.CPUSet {
	ofOthers := all.cpus(func(n Name) bool { return n.PodUID != name.PodUID })
	if name.Container == "" {
		return ofOthers
	}
	ofPod := all.cpus(func(n Name) bool { return n.PodUID == name.PodUID })
	return ofOthers.Union(ofPod.Difference(slices.Concat(readings...).cpus(name.isSame)))
}

func (n Name) isSame(other Name) bool {
	return n.PodUID == other.PodUID && n.Container == other.Container
}

package zones

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/client"
)

// Placement is the CPUs that one container is confined to.
type Placement struct {
	Pod       PodName
	Container string
	CPUs      cpuset.CPUSet
	// Mems is the container's cpuset.mems, if a plugin sets it.
	Mems string
	// Dedicated is set if the CPUs are the pod's own, rather than a pool.
	Dedicated bool
	// Exclusive is what the kubelet keeps other pods off, if it says. It may be less than CPUs, or more.
	Exclusive cpuset.CPUSet
	// NUMABound is set if the pod asks to stay on its NUMA nodes.
	NUMABound bool

	request        float64
	dedicatedLevel bool
}

// Placements lists the containers that a plugin or the kubelet's static CPU
// manager has confined. Init containers that run to completion are left out.
func (s *Snapshot) Placements() []Placement {
	statuses := s.statuses()
	var all []Placement
	for _, pod := range s.Pods {
		for _, container := range pod.Containers {
			if placement := place(pod, container, statuses[nameOf(pod)]); !placement.CPUs.IsEmpty() {
				all = append(all, placement)
			}
		}
	}
	// Not every plugin names its exclusive CPUs, so they are also told from signs.
	for i, p := range all {
		switch {
		case p.Dedicated:
		case p.dedicatedLevel:
			// A plugin may put a pod in a pool whatever its level.
			all[i].Dedicated = !slices.ContainsFunc(all, func(other Placement) bool { return other.Pod != p.Pod && other.CPUs.Equals(p.CPUs) })
		case p.request == float64(p.CPUs.Size()):
			all[i].Dedicated = !slices.ContainsFunc(all, func(other Placement) bool {
				return other.Pod != p.Pod && !other.CPUs.Intersection(p.CPUs).IsEmpty()
			})
		}
	}
	return all
}

func place(pod client.Pod, container client.Container, status *api.PodStatus) Placement {
	p := Placement{Pod: nameOf(pod), Container: container.GetName(), CPUs: toCPUSet(container.GetCpuIds())}
	granted := statusOf(status, container.GetName())
	// A bad list or annotation counts as none. Zones reports the second.
	p.Exclusive, _ = cpuset.Parse(granted.GetExclusiveCpus())
	p.NUMABound, _ = numaBound(pod)
	p.Dedicated = !p.CPUs.IsEmpty() || !p.Exclusive.IsEmpty()
	p.dedicatedLevel = pod.Annotations[pluginapi.AnnotationQoSLevel] == pluginapi.QoSLevelDedicated
	for _, allocation := range granted.GetAllocations() {
		cgroup := allocation.GetCgroup()
		if cpus, err := cpuset.Parse(cgroup[pluginapi.PropertyCpusetCpus]); err == nil && !cpus.IsEmpty() {
			p.CPUs = cpus
		}
		if mems := cgroup[pluginapi.PropertyCpusetMems]; mems != "" {
			p.Mems = mems
		}
		if cgroup[pluginapi.PropertyCPUQuota] == "-1" {
			p.Dedicated = true
		}
		if allocation.GetResource() == string(v1.ResourceCPU) {
			p.request = allocation.GetRequest()
		}
	}
	return p
}

func statusOf(pod *api.PodStatus, container string) *api.ContainerStatus {
	for _, status := range pod.GetContainers() {
		if status.GetName() == container {
			return status
		}
	}
	return nil
}

func toCPUSet(ids []int64) cpuset.CPUSet {
	cpus := make([]int, len(ids))
	for i, id := range ids {
		cpus[i] = int(id)
	}
	return cpuset.New(cpus...)
}

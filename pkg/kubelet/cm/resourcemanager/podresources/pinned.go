package podresources

import (
	"io/fs"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/view"
	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

// Stock clients know only upstream's cpu_ids and memory, so plugins' grants are shown
// there as the static managers' would be. What those managers have filled in stands.

func fillPinned(pod *podresourcesv1.PodResources, pinned map[string]view.Pinned, allocations *podresourcesapi.PodAllocations) {
	for _, container := range pod.Containers {
		if len(container.CpuIds) == 0 {
			container.CpuIds = ids(pinned[container.Name].CPUs)
		}
		i := slices.IndexFunc(allocations.GetContainers(), func(c *podresourcesapi.ContainerAllocations) bool { return c.Name == container.Name })
		if i < 0 || !pinned[container.Name].Memory || len(container.Memory) > 0 {
			continue
		}
		for _, resource := range allocations.Containers[i].Resources {
			container.Memory = append(container.Memory, memoryBlocks(resource.ResourceName, resource.TopologyAwareQuantityList)...)
		}
	}
}

// fillAllocatable takes the NUMA node of each online CPU from cpuNodes.
func fillAllocatable(reply *podresourcesv1.AllocatableResourcesResponse, v *resourcemanager.View, cpuNodes func() map[int]int) {
	staticMemory := len(reply.Memory) > 0
	for _, resource := range v.Allocatable.GetResources() {
		if !staticMemory {
			reply.Memory = append(reply.Memory, memoryBlocks(resource.ResourceName, resource.TopologyAwareAllocatableQuantityList)...)
		}
		if resource.ResourceName == string(v1.ResourceCPU) && len(reply.CpuIds) == 0 {
			reply.CpuIds = ids(allocatableCPUs(resource.TopologyAwareAllocatableQuantityList, v, cpuNodes()))
		}
	}
}

// allocatableCPUs takes a plugin's own list for each node. From one that gives only
// counts, it takes the CPUs that pods hold and then the highest, since reserved ones are usually the lowest.
func allocatableCPUs(zones []*podresourcesapi.TopologyAwareQuantity, v *resourcemanager.View, cpuNodes map[int]int) cpuset.CPUSet {
	online := cpuset.New(slices.Collect(maps.Keys(cpuNodes))...)
	held := cpuset.New()
	for _, pod := range v.Pinned {
		for _, container := range pod {
			held = held.Union(container.CPUs)
		}
	}
	// A held CPU is always listed, or a client that subtracts would count too few as free.
	all, unheld := held, online.Difference(held).List()
	for _, zone := range slices.DeleteFunc(slices.Clone(zones), isNotANode) {
		elsewhere := func(cpu int) bool {
			node, found := cpuNodes[cpu]
			return !found || uint64(node) != zone.Node
		}
		if listed, found := zone.Annotations[extensionapi.AnnotationAllocatableCPUs]; found {
			if cpus, err := (validation.Machine{CPUs: online}).CPUList(listed); err == nil {
				all = all.Union(cpus)
				continue
			}
		}
		free := slices.DeleteFunc(slices.Clone(unheld), elsewhere)
		lacking := int(zone.ResourceValue) - len(slices.DeleteFunc(held.UnsortedList(), elsewhere))
		all = all.Union(cpuset.New(free[len(free)-min(len(free), max(0, lacking)):]...))
	}
	return all
}

// memoryBlocks returns a block for each NUMA node, or none if the resource is not memory.
func memoryBlocks(resource string, zones []*podresourcesapi.TopologyAwareQuantity) (blocks []*podresourcesv1.ContainerMemory) {
	if name := v1.ResourceName(resource); name != v1.ResourceMemory && !v1helper.IsHugePageResourceName(name) {
		return nil
	}
	for _, zone := range zones {
		if !isNotANode(zone) && zone.ResourceValue > 0 {
			blocks = append(blocks, &podresourcesv1.ContainerMemory{
				MemoryType: resource, Size: uint64(zone.ResourceValue),
				Topology: &podresourcesv1.TopologyInfo{Nodes: []*podresourcesv1.NUMANode{{ID: int64(zone.Node)}}},
			})
		}
	}
	return blocks
}

func isNotANode(zone *podresourcesapi.TopologyAwareQuantity) bool {
	return zone.Type != "" || zone.TopologyLevel != podresourcesapi.TopologyLevel_NUMA
}

func ids(cpus cpuset.CPUSet) (list []int64) {
	for _, cpu := range cpus.List() {
		list = append(list, int64(cpu))
	}
	return list
}

// followCPUNodes returns a function that reads the NUMA node of each online CPU from /sys/devices/system.
func followCPUNodes(system fs.FS) func() map[int]int {
	follower := machine.Follow(machine.Machine{}, system, func(cpuset.CPUSet) bool { return true })
	return func() map[int]int {
		follower.Refresh()
		current, nodes := follower.Current(), map[int]int{}
		for _, cpu := range current.Online.UnsortedList() {
			// On a kernel without NUMA, that is node 0.
			nodes[cpu] = current.CPUNodes[cpu]
		}
		return nodes
	}
}

package podresources

import (
	"slices"

	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

func isInitContainer(spec *v1.Pod, name string) bool {
	return slices.ContainsFunc(spec.Spec.InitContainers, func(c v1.Container) bool { return c.Name == name })
}

// foldContainers moves what upstream reports for init containers to the main container.
func foldContainers(pod *podresourcesv1.PodResources, spec *v1.Pod) {
	mainName := request.MainContainer(spec)
	i := slices.IndexFunc(pod.Containers, func(c *podresourcesv1.ContainerResources) bool { return c.Name == mainName })
	if i < 0 {
		return
	}
	main := pod.Containers[i]
	pod.Containers = slices.DeleteFunc(pod.Containers, func(c *podresourcesv1.ContainerResources) bool {
		if !isInitContainer(spec, c.Name) {
			return false
		}
		main.Devices = append(main.Devices, c.Devices...)
		main.CpuIds = append(main.CpuIds, c.CpuIds...)
		main.Memory = append(main.Memory, c.Memory...)
		main.DynamicResources = append(main.DynamicResources, c.DynamicResources...)
		return true
	})
}

// foldAllocations adds what plugins report for init containers to the main container's.
func foldAllocations(containers []*podresourcesapi.ContainerAllocations, spec *v1.Pod) []*podresourcesapi.ContainerAllocations {
	main := &podresourcesapi.ContainerAllocations{Name: request.MainContainer(spec)}
	folded := []*podresourcesapi.ContainerAllocations{main}
	for _, container := range containers {
		if container.Name != main.Name && !isInitContainer(spec, container.Name) {
			folded = append(folded, container)
			continue
		}
		for _, resource := range container.Resources {
			i := slices.IndexFunc(main.Resources, func(r *podresourcesapi.TopologyAwareResource) bool { return r.ResourceName == resource.ResourceName })
			if i < 0 {
				main.Resources = append(main.Resources, proto.CloneOf(resource))
				continue
			}
			sum := main.Resources[i]
			sum.AggregatedQuantity += resource.AggregatedQuantity
			sum.OriginalAggregatedQuantity += resource.OriginalAggregatedQuantity
			sum.TopologyAwareQuantityList = addQuantities(sum.TopologyAwareQuantityList, resource.TopologyAwareQuantityList)
			sum.OriginalTopologyAwareQuantityList = addQuantities(sum.OriginalTopologyAwareQuantityList, resource.OriginalTopologyAwareQuantityList)
		}
	}
	return folded
}

func addQuantities(sums, more []*podresourcesapi.TopologyAwareQuantity) []*podresourcesapi.TopologyAwareQuantity {
	for _, q := range more {
		i := slices.IndexFunc(sums, func(sum *podresourcesapi.TopologyAwareQuantity) bool {
			return sum.Node == q.Node && sum.TopologyLevel == q.TopologyLevel && sum.Type == q.Type && sum.Name == q.Name
		})
		if i < 0 {
			sums = append(sums, proto.CloneOf(q))
		} else {
			sums[i].ResourceValue += q.ResourceValue
		}
	}
	return sums
}

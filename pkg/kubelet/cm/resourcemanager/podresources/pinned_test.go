package podresources

import (
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/view"
	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

type zones = []*podresourcesapi.TopologyAwareQuantity

func describe(blocks []*podresourcesv1.ContainerMemory) (lines []string) {
	for _, block := range blocks {
		lines = append(lines, fmt.Sprintf("%d %s on %d", block.Size, block.MemoryType, block.Topology.Nodes[0].ID))
	}
	return lines
}

func TestStockClientsSeePinnedContainers(t *testing.T) {
	l, v := newLister(1, nil)
	v.Pinned = map[types.UID]map[string]view.Pinned{"pod0": {"main": {CPUs: cpuset.New(2, 3), Memory: true}, "proxy": {CPUs: cpuset.New(5)}}}
	for _, container := range v.Pods["pod0"].Containers {
		container.Resources = append(container.Resources, &podresourcesapi.TopologyAwareResource{
			ResourceName: "hugepages-2Mi", TopologyAwareQuantityList: zones{{Node: 0, ResourceValue: 8}, {Node: 1, ResourceValue: 2}},
		})
	}
	proxy, main := list(t, l)[0].Containers[0], list(t, l)[0].Containers[1]
	require.Equal(t, []int64{2, 3}, main.CpuIds)
	require.Equal(t, []string{"8 hugepages-2Mi on 0", "2 hugepages-2Mi on 1"}, describe(main.Memory))
	require.Equal(t, []int64{5}, proxy.CpuIds)
	require.Empty(t, proxy.Memory)

	l.foldSidecars = true
	require.Equal(t, []int64{2, 3, 5}, list(t, l)[0].Containers[0].CpuIds)
}

func TestStockClientsSeeWhatIsAllocatable(t *testing.T) {
	cpuNodes := followCPUNodes(fstest.MapFS{
		"cpu/online": {Data: []byte("0-11")}, "node/online": {Data: []byte("0-2")},
		"node/node0/cpulist": {Data: []byte("0-3")}, "node/node1/cpulist": {Data: []byte("4-7")}, "node/node2/cpulist": {Data: []byte("8-11")},
	})
	listing := func(cpus string) map[string]string {
		return map[string]string{extensionapi.AnnotationAllocatableCPUs: cpus}
	}
	v := &resourcemanager.View{
		Pinned: map[types.UID]map[string]view.Pinned{"pod": {"main": {CPUs: cpuset.New(4)}}},
		Allocatable: &podresourcesapi.AllocatableExtension{Resources: []*podresourcesapi.AllocatableTopologyAwareResource{
			{ResourceName: "cpu", TopologyAwareAllocatableQuantityList: zones{
				{Node: 0, ResourceValue: 2, Annotations: listing("0,2")}, {Node: 1, ResourceValue: 3}, {Node: 2, ResourceValue: 1, Annotations: listing("0-2000000000")},
			}},
			{ResourceName: "memory", TopologyAwareAllocatableQuantityList: zones{{Node: 1, ResourceValue: 64}, {Node: 1, ResourceValue: 9, Type: "GPU"}}},
		}},
	}
	reply := &podresourcesv1.AllocatableResourcesResponse{}
	fillAllocatable(reply, v, cpuNodes)
	require.Equal(t, []int64{0, 2, 4, 6, 7, 11}, reply.CpuIds)
	require.Equal(t, []string{"64 memory on 1"}, describe(reply.Memory))

	static := &podresourcesv1.AllocatableResourcesResponse{CpuIds: []int64{1}, Memory: reply.Memory}
	fillAllocatable(static, v, cpuNodes)
	require.Equal(t, []int64{1}, static.CpuIds)
	require.Len(t, static.Memory, 1)
}

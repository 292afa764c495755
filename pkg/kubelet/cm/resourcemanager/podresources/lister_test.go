package podresources

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// upstreamLister answers as upstream's server does for pods with nothing allocated.
type upstreamLister struct {
	podresourcesv1.UnimplementedPodResourcesListerServer
	pods []*v1.Pod
}

func (u upstreamLister) List(context.Context, *podresourcesv1.ListPodResourcesRequest) (*podresourcesv1.ListPodResourcesResponse, error) {
	reply := &podresourcesv1.ListPodResourcesResponse{}
	for _, spec := range u.pods {
		pod := &podresourcesv1.PodResources{Namespace: spec.Namespace, Name: spec.Name}
		for _, container := range slices.Concat(spec.Spec.InitContainers, spec.Spec.Containers) {
			pod.Containers = append(pod.Containers, &podresourcesv1.ContainerResources{Name: container.Name})
		}
		reply.PodResources = append(reply.PodResources, pod)
	}
	return reply, nil
}

func oneCPU(container string) *podresourcesapi.ContainerAllocations {
	return &podresourcesapi.ContainerAllocations{Name: container, Resources: []*podresourcesapi.TopologyAwareResource{{
		ResourceName: "cpu", AggregatedQuantity: 1, TopologyAwareQuantityList: []*podresourcesapi.TopologyAwareQuantity{{ResourceValue: 1, Node: 1}},
	}}}
}

func newLister(count int, annotations map[string]string) (*lister, *resourcemanager.View) {
	view := &resourcemanager.View{Pods: map[types.UID]*podresourcesapi.PodAllocations{}}
	var pods []*v1.Pod
	for i := range count {
		name := fmt.Sprint("pod", i)
		pods = append(pods, &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: map[string]string{pluginapi.LabelPodRole: "role"}, Annotations: annotations},
			Spec:       v1.PodSpec{InitContainers: []v1.Container{{Name: "proxy"}}, Containers: []v1.Container{{Name: "main"}}},
		})
		view.Pods[types.UID(name)] = &podresourcesapi.PodAllocations{Containers: []*podresourcesapi.ContainerAllocations{oneCPU("main"), oneCPU("proxy")}}
	}
	return &lister{upstream: upstreamLister{pods: pods}, view: func() *resourcemanager.View { return view }, activePods: func() []*v1.Pod { return pods }}, view
}

// list returns a reply as a stock client with gRPC's default limit would decode it.
func list(t *testing.T, l *lister) []*podresourcesv1.PodResources {
	reply, err := l.List(t.Context(), nil)
	require.NoError(t, err)
	wire, err := proto.Marshal(reply)
	require.NoError(t, err)
	require.LessOrEqual(t, len(wire), 4<<20)
	decoded := &podresourcesv1.ListPodResourcesResponse{}
	require.NoError(t, proto.Unmarshal(wire, decoded))
	return decoded.PodResources
}

func resourcesOf(t *testing.T, container *podresourcesv1.ContainerResources) []*podresourcesapi.TopologyAwareResource {
	extension := &podresourcesapi.ContainerExtension{}
	require.NoError(t, proto.Unmarshal(container.ProtoReflect().GetUnknown(), extension))
	return extension.Resources
}

func TestUpstreamHasNotTakenOurFieldNumbers(t *testing.T) {
	for upstream, ours := range map[proto.Message]proto.Message{
		&podresourcesv1.PodResources{}:                 &podresourcesapi.PodExtension{},
		&podresourcesv1.ContainerResources{}:           &podresourcesapi.ContainerExtension{},
		&podresourcesv1.AllocatableResourcesResponse{}: &podresourcesapi.AllocatableExtension{},
	} {
		fields := ours.ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			assert.Nil(t, upstream.ProtoReflect().Descriptor().Fields().ByNumber(fields.Get(i).Number()), fields.Get(i).FullName())
		}
	}
}

func TestLargeAnnotationsStillFit(t *testing.T) {
	annotations := map[string]string{"huge": strings.Repeat("x", 200<<10), katalystPrefix + "memory_enhancement": strings.Repeat("y", 2<<10), "small": "z"}
	for i := range 50 {
		annotations[fmt.Sprint("medium", i)] = strings.Repeat("m", 1<<10)
	}
	for _, count := range []int{250, 1100} {
		l, _ := newLister(count, annotations)
		pods := list(t, l)
		require.Len(t, pods, count)
		last := &podresourcesapi.PodExtension{}
		require.NoError(t, proto.Unmarshal(pods[count-1].ProtoReflect().GetUnknown(), last))
		assert.Equal(t, "role", last.PodRole)
		assert.Equal(t, "z", last.Annotations["small"])
		assert.Len(t, last.Annotations[katalystPrefix+"memory_enhancement"], 2<<10)
		assert.NotContains(t, last.Annotations, "huge")
		assert.Len(t, resourcesOf(t, pods[count-1].Containers[1]), 1)
	}
}

func TestHugeTopologyDoesNotBreakStockClients(t *testing.T) {
	l, view := newLister(100, nil)
	for _, pod := range view.Pods {
		pod.Containers[0].Resources[0].TopologyAwareQuantityList[0].Name = strings.Repeat("n", 100<<10)
	}
	pods := list(t, l)
	assert.Len(t, pods, 100)
	assert.Len(t, resourcesOf(t, pods[0].Containers[1]), 1)
}

func TestListFollowsChanges(t *testing.T) {
	l, view := newLister(1, nil)
	require.Len(t, resourcesOf(t, list(t, l)[0].Containers[1]), 1)
	delete(view.Pods, "pod0")
	assert.Empty(t, resourcesOf(t, list(t, l)[0].Containers[1]))
}

func TestKatalystsViewFoldsSidecars(t *testing.T) {
	l, view := newLister(1, nil)
	l.foldSidecars = true
	containers := list(t, l)[0].Containers
	require.Len(t, containers, 1)
	cpus := resourcesOf(t, containers[0])[0]
	assert.EqualValues(t, 2, cpus.AggregatedQuantity)
	require.Len(t, cpus.TopologyAwareQuantityList, 1)
	assert.EqualValues(t, 2, cpus.TopologyAwareQuantityList[0].ResourceValue)
	assert.True(t, proto.Equal(oneCPU("main"), view.Pods["pod0"].Containers[0]), "the shared view must not change")
}

func TestDifference(t *testing.T) {
	same, before, after := &podresourcesapi.PodAllocations{Uid: "same"}, &podresourcesapi.PodAllocations{Uid: "changed"}, &podresourcesapi.PodAllocations{Uid: "changed", Name: "n"}
	allocatable := &podresourcesapi.AllocatableExtension{}
	event := difference(
		&resourcemanager.View{Allocatable: allocatable, Pods: map[types.UID]*podresourcesapi.PodAllocations{"same": same, "changed": before, "gone": {}}},
		&resourcemanager.View{Allocatable: allocatable, Pods: map[types.UID]*podresourcesapi.PodAllocations{"same": same, "changed": after}},
	)
	assert.True(t, proto.Equal(&podresourcesapi.WatchEvent{Changed: []*podresourcesapi.PodAllocations{after}, RemovedPodUids: []string{"gone"}}, event), event)
}

func BenchmarkList(b *testing.B) {
	for _, count := range []int{110, 1100} {
		b.Run(fmt.Sprint("pods=", count), func(b *testing.B) {
			l, _ := newLister(count, map[string]string{"kubernetes.io/config.source": "api"})
			for b.Loop() {
				reply, err := l.List(b.Context(), nil)
				require.NoError(b, err)
				_, err = proto.Marshal(reply)
				require.NoError(b, err)
			}
		})
	}
}

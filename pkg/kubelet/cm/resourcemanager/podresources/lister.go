package podresources

import (
	"context"
	"sync"

	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

const (
	// maxReplyBytes leaves a margin below the 4 MiB at which stock gRPC clients stop.
	maxReplyBytes = 4<<20 - 128<<10
	// maxMetadataBytes is the most that one pod's labels and annotations take.
	maxMetadataBytes = 8 << 10
)

// lister decorates upstream's PodResourcesLister.
type lister struct {
	podresourcesv1.UnsafePodResourcesListerServer
	upstream   podresourcesv1.PodResourcesListerServer
	view       func() *resourcemanager.View
	activePods func() []*v1.Pod
	// cpuNodes returns the NUMA node of each online CPU.
	cpuNodes func() map[int]int
	// foldSidecars counts restartable init containers under the main one.
	// Katalyst's reporter fails on a container that is not in spec.containers.
	foldSidecars bool

	mu sync.Mutex
	// encoded saves marshalling pods again that have not changed since the last List.
	encoded map[types.UID]*encodedPod
}

// encodedPod holds a pod's added fields, and what they were made from.
type encodedPod struct {
	spec        *v1.Pod
	allocations *podresourcesapi.PodAllocations
	metadata    []byte
	containers  map[string][]byte
}

func (l *lister) List(ctx context.Context, r *podresourcesv1.ListPodResourcesRequest) (*podresourcesv1.ListPodResourcesResponse, error) {
	reply, err := l.upstream.List(ctx, r)
	if err != nil {
		return nil, err
	}
	view := l.view()
	pods := l.encodeAll(reply.PodResources, view)
	for i, pod := range reply.PodResources {
		if pods[i] == nil {
			continue
		}
		fillPinned(pod, view.Pinned[pods[i].spec.UID], pods[i].allocations)
		if l.foldSidecars {
			foldContainers(pod, pods[i].spec)
		}
	}

	// Allocations have first call on the room, and labels and annotations share the rest.
	room, omitted := maxReplyBytes-proto.Size(reply), 0
	for i, pod := range reply.PodResources {
		if pods[i] == nil {
			continue
		}
		if size := pods[i].containersSize(); size <= room {
			room -= size
			pods[i].attachContainers(pod)
		} else {
			omitted++
		}
	}
	if omitted > 0 {
		klog.FromContext(ctx).Error(nil, "Resource plugins report more topology data than fits in a reply; use Get or Watch for the rest", "omittedPods", omitted)
	}
	for i, pod := range reply.PodResources {
		if pods[i] == nil {
			continue
		}
		encoded := pods[i].metadata
		if share := room / len(pods); len(encoded) > share {
			encoded = encodeMetadata(pods[i].spec, share)
		}
		pod.ProtoReflect().SetUnknown(encoded)
	}
	return reply, nil
}

// encodeAll returns the added fields for each pod of a reply, or nil for one that has just left.
func (l *lister) encodeAll(pods []*podresourcesv1.PodResources, view *resourcemanager.View) []*encodedPod {
	active := l.activePods()
	// Replies have no UID, and a static pod can share its name with its predecessor.
	byName := make(map[types.NamespacedName][]*v1.Pod, len(active))
	for _, spec := range active {
		name := types.NamespacedName{Namespace: spec.Namespace, Name: spec.Name}
		byName[name] = append(byName[name], spec)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	all, kept := make([]*encodedPod, len(pods)), make(map[types.UID]*encodedPod, len(pods))
	for i, pod := range pods {
		name := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
		if len(byName[name]) == 0 {
			continue
		}
		spec := byName[name][0]
		byName[name] = byName[name][1:]
		encoded := l.encoded[spec.UID]
		if encoded == nil || encoded.spec != spec || encoded.allocations != view.Pods[spec.UID] {
			encoded = l.encode(spec, view.Pods[spec.UID])
		}
		all[i], kept[spec.UID] = encoded, encoded
	}
	l.encoded = kept
	return all
}

func (l *lister) encode(spec *v1.Pod, allocations *podresourcesapi.PodAllocations) *encodedPod {
	encoded := &encodedPod{spec: spec, allocations: allocations, metadata: encodeMetadata(spec, maxMetadataBytes), containers: map[string][]byte{}}
	containers := allocations.GetContainers()
	if l.foldSidecars {
		containers = foldAllocations(containers, spec)
	}
	for _, container := range containers {
		encoded.containers[container.Name] = marshal(&podresourcesapi.ContainerExtension{Resources: container.Resources})
	}
	return encoded
}

func (e *encodedPod) containersSize() int {
	size := 0
	for _, encoded := range e.containers {
		size += len(encoded)
	}
	return size
}

func (e *encodedPod) attachContainers(pod *podresourcesv1.PodResources) {
	for _, container := range pod.Containers {
		container.ProtoReflect().SetUnknown(e.containers[container.Name])
	}
}

func (l *lister) Get(ctx context.Context, r *podresourcesv1.GetPodResourcesRequest) (*podresourcesv1.GetPodResourcesResponse, error) {
	reply, err := l.upstream.Get(ctx, r)
	if err != nil {
		return nil, err
	}
	for _, spec := range l.activePods() {
		if spec.Namespace != r.PodNamespace || spec.Name != r.PodName {
			continue
		}
		view := l.view()
		fillPinned(reply.PodResources, view.Pinned[spec.UID], view.Pods[spec.UID])
		if l.foldSidecars {
			foldContainers(reply.PodResources, spec)
		}
		encoded := l.encode(spec, view.Pods[spec.UID])
		encoded.attachContainers(reply.PodResources)
		reply.PodResources.ProtoReflect().SetUnknown(encoded.metadata)
		break
	}
	return reply, nil
}

func (l *lister) GetAllocatableResources(ctx context.Context, r *podresourcesv1.AllocatableResourcesRequest) (*podresourcesv1.AllocatableResourcesResponse, error) {
	reply, err := l.upstream.GetAllocatableResources(ctx, r)
	if err != nil {
		return nil, err
	}
	view := l.view()
	fillAllocatable(reply, view, l.cpuNodes)
	reply.ProtoReflect().SetUnknown(marshal(view.Allocatable))
	return reply, nil
}

// marshal fails only on invalid UTF-8, and all text here was decoded from JSON or protobuf.
func marshal(message proto.Message) []byte {
	encoded, _ := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	return encoded
}

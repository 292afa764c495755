package client

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"
	podresourcesv1 "k8s.io/kubelet/pkg/apis/podresources/v1"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

// Pod is upstream's message for a pod, with the added fields decoded.
type Pod struct {
	*podresourcesv1.PodResources

	Role        string
	Type        string
	Labels      map[string]string
	Annotations map[string]string
	// Containers stands in for upstream's field of that name.
	Containers []Container
	// Err is set if added fields could not be decoded, and those are left
	// empty. It is kept with the pod so that one pod cannot fail a List.
	Err error
}

// Container is upstream's message for a container, with the added field decoded.
type Container struct {
	*podresourcesv1.ContainerResources

	// Resources is what plugins have allocated to the container.
	Resources []*api.TopologyAwareResource
}

// Allocatable is upstream's message, with the added field decoded.
type Allocatable struct {
	*podresourcesv1.AllocatableResourcesResponse

	// Resources is what plugins manage.
	Resources []*api.AllocatableTopologyAwareResource
}

func decodePod(upstream *podresourcesv1.PodResources) Pod {
	var added api.PodExtension
	err := decodeAdded(upstream, &added)
	pod := Pod{
		PodResources: upstream,
		Role:         added.GetPodRole(),
		Type:         added.GetPodType(),
		Labels:       added.GetLabels(),
		Annotations:  added.GetAnnotations(),
	}
	for _, container := range upstream.GetContainers() {
		var added api.ContainerExtension
		err = errors.Join(err, decodeAdded(container, &added))
		pod.Containers = append(pod.Containers, Container{ContainerResources: container, Resources: added.GetResources()})
	}
	if err != nil {
		pod.Err = fmt.Errorf("decode the plugins' data for pod %s/%s: %w", upstream.GetNamespace(), upstream.GetName(), err)
	}
	return pod
}

func decodeAllocatable(upstream *podresourcesv1.AllocatableResourcesResponse) (Allocatable, error) {
	var added api.AllocatableExtension
	if err := decodeAdded(upstream, &added); err != nil {
		return Allocatable{}, fmt.Errorf("decode the plugins' allocatable resources: %w", err)
	}
	return Allocatable{AllocatableResourcesResponse: upstream, Resources: added.GetResources()}, nil
}

// decodeAdded fills added from upstream's unknown fields, or leaves it empty.
func decodeAdded(upstream, added proto.Message) error {
	err := proto.Unmarshal(upstream.ProtoReflect().GetUnknown(), added)
	if err != nil {
		proto.Reset(added)
	}
	return err
}

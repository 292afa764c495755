package resourceplugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

func decodeRequest(ctx context.Context, in *api.ResourceRequest) (Request, error) {
	request := Request{
		Container: Container{
			PodUID: in.PodUid, PodNamespace: in.PodNamespace, PodName: in.PodName,
			Name: in.ContainerName, Type: decodeContainerType(in.ContainerType),
		},
		Resource:    in.ResourceName,
		Quantity:    in.ResourceRequests[in.ResourceName],
		Resize:      in.Annotations[api.AnnotationResizing] == "true",
		QoSClass:    in.NativeQosClass,
		Labels:      in.Labels,
		Annotations: in.Annotations,
	}
	request.Capabilities = capabilitiesOf(ctx)
	if in.PodUid == "" || in.ContainerName == "" {
		return Request{}, errors.New("the request lacks a pod UID or a container name")
	}
	if !isQuantity(request.Quantity) {
		return Request{}, fmt.Errorf("the request is for %v of %s", request.Quantity, request.Resource)
	}
	for _, node := range in.GetHint().GetNodes() {
		request.Nodes = append(request.Nodes, int(node))
	}
	values := metadata.ValueFromIncomingContext(ctx, extension.PodRequestsMetadata)
	if len(values) == 0 {
		request.Pod = []ContainerRequests{{Name: in.ContainerName, Type: request.Container.Type, Requests: map[string]float64{request.Resource: request.Quantity}}}
		return request, nil
	}
	var pod extension.PodRequests
	if err := proto.Unmarshal([]byte(values[0]), &pod); err != nil {
		return Request{}, fmt.Errorf("metadata %s: %w", extension.PodRequestsMetadata, err)
	}
	request.WholePod, request.PodRequests, request.PodLimits, request.TakenCPUs = pod.PodScope, pod.Requests, pod.Limits, pod.TakenCpus
	err := checkQuantities("the pod", pod.Requests, pod.Limits)
	for _, container := range pod.Containers {
		err = cmp.Or(err, checkQuantities("container "+container.Name, container.Requests, container.Limits))
		request.Pod = append(request.Pod, ContainerRequests{
			Name: container.Name, Type: decodeContainerType(container.Type), Requests: container.Requests, Limits: container.Limits,
			Current: Cpusets{CPUs: container.GetCurrent().GetCpus(), Mems: container.GetCurrent().GetMems()},
		})
	}
	return request, err
}

func checkQuantities(owner string, lists ...map[string]float64) error {
	for _, list := range lists {
		for resource, quantity := range list {
			if !isQuantity(quantity) {
				return fmt.Errorf("%s requests %v of %s", owner, quantity, resource)
			}
		}
	}
	return nil
}

func decodeContainerType(t api.ContainerType) ContainerType {
	switch t {
	case api.ContainerType_INIT:
		return Init
	case api.ContainerType_MAIN:
		return Main
	default:
		return Sidecar
	}
}

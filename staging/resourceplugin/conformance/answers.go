package conformance

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/grpc/status"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/validation"
)

// validAnswer names the check that is about the replies to all the others too.
const validAnswer = "valid-answer"

func (k *kubelet) checkValidAnswer(ctx context.Context) error {
	_, err := k.admitFirst(ctx)
	return err
}

// inspect remembers the first reply of the run that the kubelet would reject.
// The check that met it goes on, so that one fault does not hide the rest.
func (k *kubelet) inspect(method string, reply any, callErr error) {
	err := validation.Undecodable(status.Convert(callErr))
	if callErr == nil {
		err = k.validate(reply)
	}
	if err != nil && k.invalid == nil {
		k.invalid = fmt.Errorf("%s: %w", method, err)
	}
}

func (k *kubelet) validate(reply any) (err error) {
	allocation := func(a *api.ResourceAllocation) error {
		_, err := k.Machine.Allocation(a)
		return err
	}
	switch reply := reply.(type) {
	case *api.ResourceHintsResponse:
		_, err = k.Machine.Hints(reply, k.Resource)
	case *api.ResourceAllocationResponse:
		err = allocation(reply.GetAllocationResult())
	case *api.GetResourcesAllocationResponse:
		for _, pod := range reply.GetPodResources() {
			for _, container := range pod.GetContainerResources() {
				err = cmp.Or(err, allocation(container))
			}
		}
	case *api.GetTopologyAwareResourcesResponse:
		err = k.Machine.Topology(reply.GetContainerTopologyAwareResources().GetAllocatedResources())
	case *api.GetTopologyAwareAllocatableResourcesResponse:
		err = k.Machine.Allocatable(reply)
	case *extension.Update:
		err = k.Machine.Allocatable(reply.GetAllocatable())
		for _, container := range reply.GetChanged() {
			err = cmp.Or(err, allocation(container.GetAllocation()), k.Machine.Topology(container.GetTopology()))
		}
	}
	return err
}

package endpoint

import (
	"context"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Method names, as they appear in errors and metrics.
const (
	MethodHints      = "GetTopologyHints"
	MethodAllocate   = "Allocate"
	MethodPreStart   = "PreStartContainer"
	MethodRemovePod  = "RemovePod"
	MethodPoll       = "GetResourcesAllocation"
	MethodPlacements = "GetTopologyAwareResources"
	MethodSupplies   = "GetTopologyAwareAllocatableResources"
	MethodWatch      = "WatchUpdates"
)

// Hints asks where a request would fit: nil means anywhere, empty means nowhere.
func (e *Endpoint) Hints(ctx context.Context, r request.Request) ([]numa.Hint, error) {
	var reply *pluginapi.ResourceHintsResponse
	if err := e.call(e.withPodRequests(ctx, r), MethodHints, CallTimeout, func(ctx context.Context) (err error) {
		reply, err = e.client.GetTopologyHints(ctx, r.HintsMessage())
		return err
	}); err != nil {
		return nil, err
	}
	hints, err := e.checker.Hints(reply, r.Need.Resource, r.Need.Name)
	return hints, e.Invalid(MethodHints, err)
}

// Allocation is a plugin's answer to Allocate.
type Allocation struct {
	Entries map[string]state.Entry
	// Revision places the answer among the plugin's pushed updates. Zero is unknown.
	Revision uint64
}

// Allocate asks for a grant.
func (e *Endpoint) Allocate(ctx context.Context, r request.Request, hint numa.Hint) (Allocation, error) {
	var (
		reply   *pluginapi.ResourceAllocationResponse
		trailer metadata.MD
	)
	if err := e.call(e.withPodRequests(ctx, r), MethodAllocate, CallTimeout, func(ctx context.Context) (err error) {
		reply, err = e.client.Allocate(ctx, r.AllocateMessage(hint), grpc.Trailer(&trailer))
		return err
	}); err != nil {
		return Allocation{}, err
	}
	entries, err := e.checker.Entries(reply.AllocationResult)
	allocation := Allocation{Entries: entries}
	for _, value := range trailer.Get(extensionapi.RevisionTrailer) {
		if revision, err := strconv.ParseUint(value, 10, 64); err == nil {
			allocation.Revision = revision
		}
	}
	return allocation, e.Invalid(MethodAllocate, err)
}

func (e *Endpoint) withPodRequests(ctx context.Context, r request.Request) context.Context {
	if !e.Options.PodRequests {
		return ctx
	}
	// Only invalid UTF-8 fails to marshal, and the API server admits no such name.
	encoded, _ := proto.Marshal(r.PodRequests(e.Options.DaemonSets))
	return metadata.AppendToOutgoingContext(ctx, extensionapi.PodRequestsMetadata, string(encoded))
}

// PreStart tells the plugin that a container is about to start.
func (e *Endpoint) PreStart(ctx context.Context, pod *v1.Pod, container string) error {
	return e.call(ctx, MethodPreStart, preStartTimeout, func(ctx context.Context) error {
		_, err := e.client.PreStartContainer(ctx, &pluginapi.PreStartContainerRequest{
			PodUid: string(pod.UID), PodNamespace: pod.Namespace, PodName: pod.Name, ContainerName: container,
		})
		return err
	})
}

// RemovePod tells the plugin to free all that a pod holds.
func (e *Endpoint) RemovePod(ctx context.Context, uid types.UID) error {
	return e.call(ctx, MethodRemovePod, CallTimeout, func(ctx context.Context) error {
		_, err := e.client.RemovePod(ctx, &pluginapi.RemovePodRequest{PodUid: string(uid)})
		return err
	})
}

// Placements asks where on the machine a container's allocation is.
func (e *Endpoint) Placements(ctx context.Context, uid types.UID, container string) (map[string]state.Placement, error) {
	var reply *pluginapi.GetTopologyAwareResourcesResponse
	if err := e.call(ctx, MethodPlacements, CallTimeout, func(ctx context.Context) (err error) {
		reply, err = e.client.GetTopologyAwareResources(ctx, &pluginapi.GetTopologyAwareResourcesRequest{PodUid: string(uid), ContainerName: container})
		return err
	}); err != nil {
		return nil, err
	}
	placements, err := e.checker.Placements(reply.GetContainerTopologyAwareResources().GetAllocatedResources())
	return placements, e.Invalid(MethodPlacements, err)
}

// Supplies asks what the plugin manages.
func (e *Endpoint) Supplies(ctx context.Context) (map[string]state.Supply, error) {
	var reply *pluginapi.GetTopologyAwareAllocatableResourcesResponse
	if err := e.call(ctx, MethodSupplies, CallTimeout, func(ctx context.Context) (err error) {
		reply, err = e.client.GetTopologyAwareAllocatableResources(ctx, &pluginapi.GetTopologyAwareAllocatableResourcesRequest{})
		return err
	}); err != nil {
		return nil, err
	}
	supplies, err := e.checker.Supplies(reply)
	return supplies, e.Invalid(MethodSupplies, err)
}

package resourceplugin

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// service answers the kubelet's calls for one plugin.
type service struct {
	api.UnimplementedResourcePluginServer
	extension.UnimplementedFeaturesServer
	extension.UnimplementedUpdatesServer

	plugin   Plugin
	ledger   *ledger
	logger   *slog.Logger
	stopping <-chan struct{}

	inventory inventory
}

// toStatus picks the code that tells the kubelet an outage from a refusal.
func toStatus(err error) error {
	code := codes.Unknown
	if errors.Is(err, ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		code = codes.Unavailable
	}
	return status.Error(code, err.Error())
}

func (s *service) GetResourcePluginOptions(context.Context, *api.Empty) (*api.ResourcePluginOptions, error) {
	return &api.ResourcePluginOptions{
		PreStartRequired:      s.plugin.PreStart != nil,
		WithTopologyAlignment: s.plugin.givesHints(),
		NeedReconcile:         true,
		AssociatedDevices:     s.plugin.deviceResources(),
	}, nil
}

func (s *service) GetFeatures(ctx context.Context, _ *extension.GetFeaturesRequest) (*extension.GetFeaturesResponse, error) {
	// Every kubelet takes an error here for a failed registration, and reports its text.
	if err := lacking(ctx, s.plugin.Needs...); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	if err := lacking(ctx, GuaranteedDaemonSets); err != nil && s.plugin.GuaranteedDaemonSets {
		s.logger.Warn("Serving without a feature", "err", err)
	}
	return &extension.GetFeaturesResponse{AllContainers: s.plugin.AllContainers, PushesUpdates: true, PodRequests: true, GuaranteedDaemonSets: s.plugin.GuaranteedDaemonSets}, nil
}

func (s *service) GetTopologyHints(ctx context.Context, in *api.ResourceRequest) (*api.ResourceHintsResponse, error) {
	request, err := decodeRequest(ctx, in)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	request.Nodes = nil
	hints, err := s.ledger.hints(ctx, s.plugin, request)
	if err != nil {
		s.logger.Info("Gave no hints", "pod", in.PodNamespace+"/"+in.PodName, "container", in.ContainerName, "err", err)
		return nil, toStatus(err)
	}
	return &api.ResourceHintsResponse{
		PodUid: in.PodUid, PodNamespace: in.PodNamespace, PodName: in.PodName, PodRole: in.PodRole, PodType: in.PodType,
		ContainerName: in.ContainerName, ContainerType: in.ContainerType, ContainerIndex: in.ContainerIndex,
		ResourceName:  s.plugin.Resource,
		ResourceHints: []*api.ResourceHintsEntry{{Key: s.plugin.Resource, Value: encodeHints(hints)}},
	}, nil
}

func (s *service) Allocate(ctx context.Context, in *api.ResourceRequest) (*api.ResourceAllocationResponse, error) {
	request, err := decodeRequest(ctx, in)
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	request.WholePod = false
	logger := s.logger.With("pod", in.PodNamespace+"/"+in.PodName, "container", in.ContainerName, "quantity", request.Quantity)
	current, err := s.ledger.allocate(ctx, s.plugin, request)
	if err != nil {
		logger.Info("Did not allocate", "err", err)
		return nil, toStatus(err)
	}
	grant := current.entries[containerKey{in.PodUid, in.ContainerName}].grant
	if err := lacking(ctx, CgroupFiles); err != nil && len(grant.Unified) > 0 {
		logger.Error("Cannot set the cgroup v2 files of an allocation", "err", err)
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	logger.Debug("Allocated", "nodes", grant.Nodes(), "cgroup", grant.Cgroup)
	if err := grpc.SetTrailer(ctx, metadata.Pairs(extension.RevisionTrailer, strconv.FormatUint(current.revision, 10))); err != nil {
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return &api.ResourceAllocationResponse{
		PodUid: in.PodUid, PodNamespace: in.PodNamespace, PodName: in.PodName, PodRole: in.PodRole, PodType: in.PodType,
		ContainerName: in.ContainerName, ContainerType: in.ContainerType, ContainerIndex: in.ContainerIndex,
		ResourceName:     s.plugin.Resource,
		AllocationResult: encodeAllocation(grant),
	}, nil
}

func (s *service) PreStartContainer(ctx context.Context, in *api.PreStartContainerRequest) (*api.PreStartContainerResponse, error) {
	if err := s.ledger.preStart(ctx, s.plugin, in.PodUid, in.ContainerName); err != nil {
		return nil, toStatus(err)
	}
	return &api.PreStartContainerResponse{}, nil
}

func (s *service) RemovePod(ctx context.Context, in *api.RemovePodRequest) (*api.RemovePodResponse, error) {
	if err := cmp.Or(s.ledger.removePod(ctx, s.plugin, in.PodUid), s.ledger.forgetChoices(ctx, s.plugin, in.PodUid)); err != nil {
		s.logger.Error("Failed to release a pod", "uid", in.PodUid, "err", err)
		return nil, toStatus(err)
	}
	s.logger.Debug("Released", "uid", in.PodUid)
	return &api.RemovePodResponse{}, nil
}

func (s *service) GetResourcesAllocation(ctx context.Context, _ *api.GetResourcesAllocationRequest) (*api.GetResourcesAllocationResponse, error) {
	current, err := s.ledger.view(ctx, s.plugin.Resource)
	if err != nil {
		return nil, toStatus(err)
	}
	pods := map[string]*api.ContainerResources{}
	for key, e := range current.entries {
		if pods[key.podUID] == nil {
			pods[key.podUID] = &api.ContainerResources{ContainerResources: map[string]*api.ResourceAllocation{}}
		}
		pods[key.podUID].ContainerResources[key.name] = encodeAllocation(e.grant)
	}
	return &api.GetResourcesAllocationResponse{PodResources: pods}, nil
}

func (s *service) GetTopologyAwareResources(ctx context.Context, in *api.GetTopologyAwareResourcesRequest) (*api.GetTopologyAwareResourcesResponse, error) {
	current, err := s.ledger.view(ctx, s.plugin.Resource)
	if err != nil {
		return nil, toStatus(err)
	}
	e, found := current.entries[containerKey{in.PodUid, in.ContainerName}]
	if !found {
		return nil, status.Errorf(codes.NotFound, "container %q of pod %q holds no %s", in.ContainerName, in.PodUid, s.plugin.Resource)
	}
	return &api.GetTopologyAwareResourcesResponse{
		PodUid: in.PodUid, PodNamespace: e.grant.Container.PodNamespace, PodName: e.grant.Container.PodName,
		ContainerTopologyAwareResources: &api.ContainerTopologyAwareResources{
			ContainerName:      in.ContainerName,
			AllocatedResources: encodeTopology(e, current.zones),
		},
	}, nil
}

func (s *service) GetTopologyAwareAllocatableResources(context.Context, *api.GetTopologyAwareAllocatableResourcesRequest) (*api.GetTopologyAwareAllocatableResourcesResponse, error) {
	return encodeZones(s.plugin.Resource, s.ledger.views[s.plugin.Resource].Load().zones), nil
}

// WatchUpdates queues nothing: after each send it jumps to the latest view, so a
// slow reader gets fewer and larger updates and never delays a call.
func (s *service) WatchUpdates(_ *extension.WatchUpdatesRequest, stream grpc.ServerStreamingServer[extension.Update]) error {
	current, err := s.ledger.view(stream.Context(), s.plugin.Resource)
	if err != nil {
		return toStatus(err)
	}
	for sent := (&view{}); ; sent, current = current, s.ledger.views[s.plugin.Resource].Load() {
		if err := stream.Send(encodeUpdate(s.plugin.Resource, sent, current)); err != nil {
			return err
		}
		select {
		case <-current.superseded:
		case <-stream.Context().Done():
			return toStatus(stream.Context().Err())
		case <-s.stopping:
			return status.Error(codes.Unavailable, "the plugin is stopping")
		}
	}
}

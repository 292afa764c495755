package scripted

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"k8s.io/utils/cpuset"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

type plugin struct {
	api.UnimplementedResourcePluginServer
	extension.UnimplementedFeaturesServer
	extension.UnimplementedUpdatesServer

	resource, instance string
	files              Files
	calls              io.Writer

	// mutex covers changes to the holdings, and the two fields below.
	mutex    sync.Mutex
	revision uint64
	// changed is closed and replaced when the revision grows.
	changed chan struct{}
}

func (p *plugin) announce() {
	p.revision++
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *plugin) holdings() ([]Holding, error) {
	var holdings []Holding
	if err := readJSON(p.files.Holdings(), &holdings); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return holdings, nil
}

// save is durable, so that the holdings outlive a power cut.
func (p *plugin) save(holdings []Holding) error {
	temporary := p.files.Holdings() + "." + p.instance
	file, err := os.Create(temporary)
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(holdings), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(temporary, p.files.Holdings()); err != nil {
		return err
	}
	p.announce()
	dir, err := os.Open(string(p.files))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func indexOf(holdings []Holding, podUID, container string) int {
	return slices.IndexFunc(holdings, func(h Holding) bool { return h.PodUID == podUID && h.Container == container })
}

// plan works out a grant. A container keeps the IDs that it has, as far as it needs them.
func (s Script) plan(holdings []Holding, request *api.ResourceRequest) (Holding, error) {
	grant := Holding{
		PodUID: request.GetPodUid(), Pod: request.GetPodName(), Container: request.GetContainerName(),
		Request: request.GetResourceRequests()[request.GetResourceName()],
		Nodes:   request.GetHint().GetNodes(),
	}
	if s.Pool == nil {
		return grant, nil
	}
	free := slices.Clone(s.Pool)
	for _, holding := range holdings {
		free = slices.DeleteFunc(free, func(id int) bool { return slices.Contains(holding.IDs, id) })
	}
	if own := indexOf(holdings, grant.PodUID, grant.Container); own >= 0 {
		free = slices.Concat(holdings[own].IDs, free)
	}
	need := int(math.Ceil(grant.Request))
	if need > len(free) {
		return grant, errors.New(Exhausted)
	}
	grant.IDs = free[:need]
	return grant, nil
}

func (s Script) allocation(holding Holding) *api.ResourceAllocation {
	own := &api.ResourceAllocationInfo{IsScalarResource: true, AllocatedQuantity: holding.Request}
	if ids := cpuset.New(holding.IDs...).String(); ids != "" {
		own.Envs = map[string]string{GrantedEnv: ids}
		if s.Pin {
			own.OciPropertyName, own.AllocationResult = api.PropertyCpusetCpus, ids
		}
	}
	entries := map[string]*api.ResourceAllocationInfo{s.Resource: own}
	if s.BindMemory {
		var nodes []string
		for _, node := range holding.Nodes {
			nodes = append(nodes, strconv.FormatUint(node, 10))
		}
		entries["example.com/memory-nodes"] = &api.ResourceAllocationInfo{OciPropertyName: api.PropertyCpusetMems, AllocationResult: strings.Join(nodes, ",")}
	}
	maps.Copy(entries, s.Entries)
	return &api.ResourceAllocation{ResourceAllocation: entries}
}

func (s Script) isExtended() bool { return strings.Contains(s.Resource, "/") }

func (s Script) placement(holding Holding) map[string]*api.TopologyAwareResource {
	zone := &api.TopologyAwareQuantity{ResourceValue: holding.Request}
	if len(holding.Nodes) > 0 {
		zone.Node = holding.Nodes[0]
	}
	zones := []*api.TopologyAwareQuantity{zone}
	return map[string]*api.TopologyAwareResource{s.Resource: {
		IsNodeResource: s.isExtended(), IsScalarResource: true,
		AggregatedQuantity: holding.Request, TopologyAwareQuantityList: zones,
		OriginalAggregatedQuantity: holding.Request, OriginalTopologyAwareQuantityList: zones,
	}}
}

func (s Script) allocatable() *api.GetTopologyAwareAllocatableResourcesResponse {
	capacity := cmp.Or(s.Capacity, DefaultCapacity)
	zones := []*api.TopologyAwareQuantity{{ResourceValue: capacity}}
	return &api.GetTopologyAwareAllocatableResourcesResponse{AllocatableResources: map[string]*api.AllocatableTopologyAwareResource{s.Resource: {
		IsNodeResource: s.isExtended(), IsScalarResource: true,
		AggregatedCapacityQuantity: capacity, TopologyAwareCapacityQuantityList: zones,
		AggregatedAllocatableQuantity: capacity, TopologyAwareAllocatableQuantityList: zones,
	}}}
}

func (p *plugin) GetResourcePluginOptions(context.Context, *api.Empty) (*api.ResourcePluginOptions, error) {
	s := p.script()
	return &api.ResourcePluginOptions{WithTopologyAlignment: !s.NoHints, NeedReconcile: s.Poll, PreStartRequired: s.PreStart, AssociatedDevices: s.AssociatedDevices}, nil
}

func (p *plugin) GetFeatures(context.Context, *extension.GetFeaturesRequest) (*extension.GetFeaturesResponse, error) {
	return &extension.GetFeaturesResponse{PushesUpdates: p.script().Push}, nil
}

func (p *plugin) GetTopologyHints(_ context.Context, request *api.ResourceRequest) (*api.ResourceHintsResponse, error) {
	s := p.script()
	holdings, err := p.holdings()
	if err != nil {
		return nil, err
	}
	entry := &api.ResourceHintsEntry{Key: s.Resource}
	if request.GetContainerType() != api.ContainerType_INIT {
		if _, err := s.plan(holdings, request); err != nil {
			return nil, err
		}
		hints, named := s.PodHints[request.GetPodName()]
		if !named {
			hints = s.Hints
		}
		if hints != nil {
			entry.Value = &api.ListOfTopologyHints{Hints: hints}
		}
	}
	return &api.ResourceHintsResponse{ResourceHints: []*api.ResourceHintsEntry{entry}}, nil
}

func (p *plugin) Allocate(ctx context.Context, request *api.ResourceRequest) (*api.ResourceAllocationResponse, error) {
	s := p.script()
	if request.GetContainerType() == api.ContainerType_INIT {
		return &api.ResourceAllocationResponse{}, nil
	}
	if s.NeedsNodes && len(request.GetHint().GetNodes()) == 0 {
		return nil, errors.New("the hint names no NUMA node")
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	holdings, err := p.holdings()
	if err != nil {
		return nil, err
	}
	grant, err := s.plan(holdings, request)
	if err != nil {
		return nil, err
	}
	if own := indexOf(holdings, grant.PodUID, grant.Container); own >= 0 {
		holdings[own] = grant
	} else {
		holdings = append(holdings, grant)
	}
	if err := p.save(holdings); err != nil {
		return nil, err
	}
	// This fails only if the call has timed out, and then nobody is listening.
	_ = grpc.SetTrailer(ctx, metadata.Pairs(extension.RevisionTrailer, strconv.FormatUint(p.revision, 10)))
	return &api.ResourceAllocationResponse{AllocationResult: s.allocation(grant)}, nil
}

func (p *plugin) AllocateAssociatedDevice(_ context.Context, request *api.AssociatedDeviceRequest) (*api.AssociatedDeviceAllocationResponse, error) {
	offer := request.DeviceRequest[slices.IndexFunc(request.DeviceRequest, func(r *api.DeviceRequest) bool { return r.DeviceName == request.DeviceName })]
	others := slices.DeleteFunc(offer.AvailableDevices, func(id string) bool { return slices.Contains(offer.ReusableDevices, id) })
	ids := slices.Concat(others, offer.ReusableDevices)
	return &api.AssociatedDeviceAllocationResponse{AllocationResult: &api.AssociatedDeviceAllocation{AllocatedDevices: ids[len(ids)-int(offer.DeviceRequest):]}}, nil
}

func (p *plugin) PreStartContainer(context.Context, *api.PreStartContainerRequest) (*api.PreStartContainerResponse, error) {
	return &api.PreStartContainerResponse{}, nil
}

func (p *plugin) RemovePod(_ context.Context, request *api.RemovePodRequest) (*api.RemovePodResponse, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	holdings, err := p.holdings()
	if err != nil {
		return nil, err
	}
	return &api.RemovePodResponse{}, p.save(slices.DeleteFunc(holdings, func(h Holding) bool { return h.PodUID == request.GetPodUid() }))
}

func (p *plugin) GetResourcesAllocation(context.Context, *api.GetResourcesAllocationRequest) (*api.GetResourcesAllocationResponse, error) {
	s := p.script()
	holdings, err := p.holdings()
	pods := map[string]*api.ContainerResources{}
	for _, holding := range holdings {
		if pods[holding.PodUID] == nil {
			pods[holding.PodUID] = &api.ContainerResources{ContainerResources: map[string]*api.ResourceAllocation{}}
		}
		pods[holding.PodUID].ContainerResources[holding.Container] = s.allocation(holding)
	}
	return &api.GetResourcesAllocationResponse{PodResources: pods}, err
}

func (p *plugin) GetTopologyAwareResources(_ context.Context, request *api.GetTopologyAwareResourcesRequest) (*api.GetTopologyAwareResourcesResponse, error) {
	holdings, err := p.holdings()
	own := indexOf(holdings, request.GetPodUid(), request.GetContainerName())
	if own < 0 {
		return nil, cmp.Or(err, errors.New("no such container"))
	}
	return &api.GetTopologyAwareResourcesResponse{
		PodUid: request.GetPodUid(),
		ContainerTopologyAwareResources: &api.ContainerTopologyAwareResources{
			ContainerName:      request.GetContainerName(),
			AllocatedResources: p.script().placement(holdings[own]),
		},
	}, nil
}

func (p *plugin) GetTopologyAwareAllocatableResources(context.Context, *api.GetTopologyAwareAllocatableResourcesRequest) (*api.GetTopologyAwareAllocatableResourcesResponse, error) {
	return p.script().allocatable(), nil
}

// WatchUpdates repeats the whole state on every change, which the protocol allows.
func (p *plugin) WatchUpdates(_ *extension.WatchUpdatesRequest, stream grpc.ServerStreamingServer[extension.Update]) error {
	var sent []Holding
	for {
		s := p.script()
		p.mutex.Lock()
		holdings, err := p.holdings()
		update, changed := &extension.Update{Revision: p.revision, Allocatable: s.allocatable()}, p.changed
		p.mutex.Unlock()
		if err != nil {
			return err
		}
		for _, holding := range holdings {
			update.Changed = append(update.Changed, &extension.ContainerAllocation{
				Container:  &extension.ContainerReference{PodUid: holding.PodUID, ContainerName: holding.Container},
				Allocation: s.allocation(holding),
				Topology:   s.placement(holding),
			})
		}
		for _, old := range sent {
			if indexOf(holdings, old.PodUID, old.Container) < 0 {
				update.Removed = append(update.Removed, &extension.ContainerReference{PodUid: old.PodUID, ContainerName: old.Container})
			}
		}
		if err := stream.Send(update); err != nil {
			return err
		}
		sent = holdings
		select {
		case <-changed:
		case <-stream.Context().Done():
			return nil
		}
	}
}

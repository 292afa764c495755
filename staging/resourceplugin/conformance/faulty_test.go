package conformance

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	extension "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	slots        = "example.com/slots"
	slotsPerNode = 2
)

// faulty is a plugin written without the SDK, with at most one fault.
type faulty struct {
	api.UnimplementedResourcePluginServer
	registration.UnimplementedRegistrationServer
	extension.UnimplementedFeaturesServer
	extension.UnimplementedUpdatesServer
	fault string

	mutex    sync.Mutex
	nodeOf   map[string]uint64
	leaked   [2]int
	calls    int
	revision uint64
	streams  []chan *extension.Update
}

func startFaulty(t *testing.T, fault string) (string, Options) {
	f := &faulty{fault: fault, nodeOf: map[string]uint64{}, revision: 1}
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, in any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		f.mutex.Lock()
		defer f.mutex.Unlock()
		return handle(ctx, in)
	}))
	api.RegisterResourcePluginServer(server, f)
	if fault != "base protocol only" {
		registration.RegisterRegistrationServer(server, f)
		extension.RegisterFeaturesServer(server, f)
		extension.RegisterUpdatesServer(server, f)
	}
	socket := filepath.Join(shortDir(t), "plugin.sock")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return socket, Options{Restart: func(context.Context) (string, error) {
		f.mutex.Lock()
		defer f.mutex.Unlock()
		if fault == "forgets on restart" {
			clear(f.nodeOf)
		}
		return socket, nil
	}}
}

func (f *faulty) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	info := &registration.PluginInfo{Type: api.PluginType, Name: slots, SupportedVersions: []string{api.Version}}
	if f.fault == "wrong version" {
		info.SupportedVersions = []string{"v1"}
	}
	return info, nil
}

func (f *faulty) GetResourcePluginOptions(context.Context, *api.Empty) (*api.ResourcePluginOptions, error) {
	return &api.ResourcePluginOptions{WithTopologyAlignment: true, NeedReconcile: true}, nil
}

func (f *faulty) GetFeatures(context.Context, *extension.GetFeaturesRequest) (*extension.GetFeaturesResponse, error) {
	return &extension.GetFeaturesResponse{PushesUpdates: true}, nil
}

func (f *faulty) hasRoom(node uint64, except string) bool {
	used := f.leaked[node]
	for pod, n := range f.nodeOf {
		if n == node && pod != except {
			used++
		}
	}
	return used < slotsPerNode || f.fault == "overbooks" && used == slotsPerNode
}

func (f *faulty) GetTopologyHints(_ context.Context, in *api.ResourceRequest) (*api.ResourceHintsResponse, error) {
	except := in.PodUid
	if f.fault == "hints count the container's own grant" {
		except = ""
	}
	list := &api.ListOfTopologyHints{}
	for node := range uint64(2) {
		if f.hasRoom(node, except) || f.fault == "hints ignore what is taken" {
			list.Hints = append(list.Hints, &api.TopologyHint{Nodes: []uint64{node}, Preferred: true})
		}
	}
	return &api.ResourceHintsResponse{ResourceHints: []*api.ResourceHintsEntry{{Key: slots, Value: list}}}, nil
}

func (f *faulty) allocation(pod string) *api.ResourceAllocation {
	entry := &api.ResourceAllocationInfo{OciPropertyName: api.PropertyCpusetMems, AllocationResult: fmt.Sprint(f.nodeOf[pod]), AllocatedQuantity: 1}
	entries := map[string]*api.ResourceAllocationInfo{slots: entry}
	switch f.fault {
	case "quota below the kernel's least":
		entries["example.com/quota"] = &api.ResourceAllocationInfo{OciPropertyName: api.PropertyCPUQuota, AllocationResult: "500"}
	case "relative mount":
		entry.Mounts = []*api.Mount{{ContainerPath: "/slots", HostPath: "slots"}}
	case "two values for a property":
		entries["example.com/mems"] = &api.ResourceAllocationInfo{OciPropertyName: api.PropertyCpusetMems, AllocationResult: "0-1"}
	case "bad env only when nearly full":
		if len(f.nodeOf) > slotsPerNode {
			entry.Envs = map[string]string{"SLOT": "\x00"}
		}
	case "unknown property":
		entry.OciPropertyName = "Mems"
	case "malformed cpuset":
		entry.AllocationResult = "[0]"
	case "new result each time":
		entry.Envs = map[string]string{"SLOT": strconv.Itoa(f.calls)}
	}
	return &api.ResourceAllocation{ResourceAllocation: entries}
}

func (f *faulty) change(pod string) *extension.ContainerAllocation {
	change := &extension.ContainerAllocation{Container: &extension.ContainerReference{PodUid: pod, ContainerName: containerName}, Allocation: f.allocation(pod)}
	if f.fault == "bad topology only in pushes" {
		change.Topology = map[string]*api.TopologyAwareResource{slots: {TopologyAwareQuantityList: []*api.TopologyAwareQuantity{{Node: 64}}}}
	}
	return change
}

func (f *faulty) push(update *extension.Update) {
	f.revision++
	update.Revision = f.revision
	for _, stream := range f.streams {
		stream <- update
	}
}

func (f *faulty) Allocate(ctx context.Context, in *api.ResourceRequest) (*api.ResourceAllocationResponse, error) {
	f.calls++
	node := in.Hint.Nodes[0]
	if f.fault == "ignores the hint" && f.hasRoom(0, in.PodUid) {
		node = 0
	}
	if in.ResourceRequests[slots] != 1 || !f.hasRoom(node, in.PodUid) {
		if f.fault == "drops a container that it cannot resize" {
			delete(f.nodeOf, in.PodUid)
		}
		return nil, errors.New("no room")
	}
	f.nodeOf[in.PodUid] = node
	stale := f.revision
	f.push(&extension.Update{Changed: []*extension.ContainerAllocation{f.change(in.PodUid)}})
	trailer := metadata.Pairs(extension.RevisionTrailer, fmt.Sprint(f.revision))
	switch f.fault {
	case "no trailer":
		trailer = nil
	case "stale trailer":
		trailer.Set(extension.RevisionTrailer, fmt.Sprint(stale))
	}
	return &api.ResourceAllocationResponse{AllocationResult: f.allocation(in.PodUid)}, grpc.SetTrailer(ctx, trailer)
}

func (f *faulty) RemovePod(_ context.Context, in *api.RemovePodRequest) (*api.RemovePodResponse, error) {
	node, found := f.nodeOf[in.PodUid]
	if !found && f.fault == "fails for an unknown pod" {
		return nil, errors.New("no such pod")
	}
	if found && f.fault == "leaks when full" && !f.hasRoom(0, "") && !f.hasRoom(1, "") && f.leaked == [2]int{} {
		f.leaked[node]++
	}
	delete(f.nodeOf, in.PodUid)
	f.push(&extension.Update{Removed: []*extension.ContainerReference{{PodUid: in.PodUid, ContainerName: containerName}}})
	return &api.RemovePodResponse{}, nil
}

func (f *faulty) GetResourcesAllocation(context.Context, *api.GetResourcesAllocationRequest) (*api.GetResourcesAllocationResponse, error) {
	pods := map[string]*api.ContainerResources{}
	for pod := range f.nodeOf {
		allocation := f.allocation(pod)
		if f.fault == "bad annotation only in polls" {
			allocation.ResourceAllocation[slots].Annotations = map[string]string{"a b": ""}
		}
		if f.fault != "polls are empty" {
			pods[pod] = &api.ContainerResources{ContainerResources: map[string]*api.ResourceAllocation{containerName: allocation}}
		}
	}
	if f.fault == "oversized reply" {
		pods[strings.Repeat("x", 17<<20)] = &api.ContainerResources{}
	}
	return &api.GetResourcesAllocationResponse{PodResources: pods}, nil
}

func (f *faulty) GetTopologyAwareResources(_ context.Context, in *api.GetTopologyAwareResourcesRequest) (*api.GetTopologyAwareResourcesResponse, error) {
	return &api.GetTopologyAwareResourcesResponse{ContainerTopologyAwareResources: &api.ContainerTopologyAwareResources{
		AllocatedResources: map[string]*api.TopologyAwareResource{slots: {
			AggregatedQuantity:        1,
			TopologyAwareQuantityList: []*api.TopologyAwareQuantity{{Node: f.nodeOf[in.PodUid], ResourceValue: 1}},
		}},
	}}, nil
}

func (f *faulty) allocatable() *api.GetTopologyAwareAllocatableResourcesResponse {
	list := []*api.TopologyAwareQuantity{{Node: 0, ResourceValue: slotsPerNode}, {Node: 1, ResourceValue: slotsPerNode}}
	all := &api.AllocatableTopologyAwareResource{
		IsNodeResource: true, AggregatedCapacityQuantity: 4, AggregatedAllocatableQuantity: 4,
		TopologyAwareCapacityQuantityList: list, TopologyAwareAllocatableQuantityList: list,
	}
	resources := map[string]*api.AllocatableTopologyAwareResource{slots: all}
	switch f.fault {
	case "capacity under a native name":
		resources["slots"] = &api.AllocatableTopologyAwareResource{IsNodeResource: true, IsScalarResource: true}
	case "parts exceed the total":
		all.AggregatedCapacityQuantity = 3
	case "more allocatable than capacity":
		all.AggregatedAllocatableQuantity = 5
	case "allocatable means free":
		all.AggregatedAllocatableQuantity -= float64(len(f.nodeOf))
	}
	return &api.GetTopologyAwareAllocatableResourcesResponse{AllocatableResources: resources}
}

func (f *faulty) GetTopologyAwareAllocatableResources(context.Context, *api.GetTopologyAwareAllocatableResourcesRequest) (*api.GetTopologyAwareAllocatableResourcesResponse, error) {
	return f.allocatable(), nil
}

func (f *faulty) WatchUpdates(_ *extension.WatchUpdatesRequest, stream grpc.ServerStreamingServer[extension.Update]) error {
	f.mutex.Lock()
	snapshot := &extension.Update{Revision: f.revision, Allocatable: f.allocatable()}
	for pod := range f.nodeOf {
		if f.fault != "no snapshot" {
			snapshot.Changed = append(snapshot.Changed, f.change(pod))
		}
	}
	updates := make(chan *extension.Update, 1000)
	updates <- snapshot
	f.streams = append(f.streams, updates)
	f.mutex.Unlock()
	for {
		select {
		case update := <-updates:
			if err := stream.Send(update); err != nil {
				return err
			}
		case <-stream.Context().Done():
			return nil
		}
	}
}

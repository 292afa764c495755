package resourcemanager

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	extensionapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/extension/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	cpu = "cpu"
	nic = "example.com/nic"
	// unitsPerNode is how many CPUs, and how many of any other resource, each of the two NUMA nodes has.
	unitsPerNode = 4
)

var allUnits = cpuset.New(0, 1, 2, 3, 4, 5, 6, 7)

func unitsOf(node int) cpuset.CPUSet {
	return cpuset.New(allUnits.List()[node*unitsPerNode:][:unitsPerNode]...)
}

// call is one request that a fakePlugin received.
type call struct {
	method  string
	uid     types.UID
	request *pluginapi.ResourceRequest
	pod     *extensionapi.PodRequests
	message any
}

// fakePlugin hands out numbered units: CPUs as a cpuset, anything else in an
// env. A request of 0 shares the units that are left. Its state outlives its
// instances, as a real plugin's does on disk.
type fakePlugin struct {
	pluginapi.UnimplementedResourcePluginServer
	extensionapi.UnimplementedFeaturesServer
	extensionapi.UnimplementedUpdatesServer

	name    string
	options state.Options
	// states makes it name exclusive CPUs and push defaults. It keeps CPU 0 for those.
	states bool
	chooser

	mu       sync.Mutex
	held     map[endpoint.Key]cpuset.CPUSet
	calls    []call
	revision uint64
	changed  chan struct{}
	// edits counts the changes that may concern every container.
	edits int
	// before runs ahead of each call, which fails with its error. after may edit or delay the reply.
	before func(context.Context, call) error
	after  func(call, any)
	// streamFaults ends those that streams are in.
	streamFaults []context.CancelFunc
	// edit changes every allocation that the plugin reports.
	edit func(*pluginapi.ResourceAllocation)
	// onRemove sees each RemovePod as it arrives.
	onRemove func(types.UID)
}

func newFakePlugin(name string) *fakePlugin {
	return &fakePlugin{name: name, options: state.Options{Hints: true, Reconcile: true}, held: map[endpoint.Key]cpuset.CPUSet{}, revision: 1, changed: make(chan struct{})}
}

// change edits the plugin under its lock, and tells its streams.
func (f *fakePlugin) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
	f.edits++
	f.changedLocked()
}

func (f *fakePlugin) changedLocked() {
	f.revision++
	close(f.changed)
	f.changed = make(chan struct{})
}

// on runs fault ahead of every call to a method, in place of any earlier fault.
func (f *fakePlugin) on(method string, fault func(context.Context, call) error) {
	f.change(func() {
		f.before = func(ctx context.Context, c call) error {
			if c.method == method {
				return fault(ctx, c)
			}
			return nil
		}
	})
}

func (f *fakePlugin) heal() {
	f.change(func() {
		for _, end := range f.streamFaults {
			end()
		}
		f.before, f.after, f.edit, f.streamFaults = nil, nil, nil, nil
	})
}

// untilHealed runs a stream's fault. Unlike a call, a stream has no deadline that would end a hang.
func (f *fakePlugin) untilHealed(ctx context.Context, fault func(context.Context, call) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	f.mu.Lock()
	if f.streamFaults = append(f.streamFaults, cancel); f.before == nil {
		cancel()
	}
	f.mu.Unlock()
	return fault(ctx, call{method: endpoint.MethodWatch})
}

func (f *fakePlugin) forget() { f.change(func() { clear(f.held) }) }

func hang(ctx context.Context, _ call) error {
	<-ctx.Done()
	return status.FromContextError(ctx.Err()).Err()
}

func refuse(context.Context, call) error { return errors.New("not today") }

// delay makes the plugin act late, whether or not the kubelet still waits.
func delay(d time.Duration) func(context.Context, call) error {
	return func(context.Context, call) error {
		time.Sleep(d)
		return nil
	}
}

func (f *fakePlugin) intercept(ctx context.Context, message any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	c := call{method: filepath.Base(info.FullMethod), message: message}
	for _, encoded := range metadata.ValueFromIncomingContext(ctx, extensionapi.PodRequestsMetadata) {
		c.pod = &extensionapi.PodRequests{}
		if err := proto.Unmarshal([]byte(encoded), c.pod); err != nil {
			return nil, err
		}
	}
	c.request, _ = message.(*pluginapi.ResourceRequest)
	if forDevice, ok := message.(*pluginapi.AssociatedDeviceRequest); ok {
		c.request, c.uid = forDevice.ResourceRequest, types.UID(forDevice.ResourceRequest.PodUid)
	}
	if withUID, ok := message.(interface{ GetPodUid() string }); ok {
		c.uid = types.UID(withUID.GetPodUid())
	}
	f.mu.Lock()
	f.calls = append(f.calls, c)
	before, after, onRemove := f.before, f.after, f.onRemove
	f.mu.Unlock()
	if c.method == endpoint.MethodRemovePod && onRemove != nil {
		onRemove(c.uid)
	}
	if before != nil {
		if err := before(ctx, c); err != nil {
			return nil, err
		}
	}
	f.mu.Lock()
	reply, err := handle(ctx, message)
	f.mu.Unlock()
	if after != nil && err == nil {
		after(c, reply)
	}
	return reply, err
}

func (f *fakePlugin) callsTo(method string) []call {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.calls), func(c call) bool { return method != "" && c.method != method })
}

func (f *fakePlugin) holders() []types.UID {
	f.mu.Lock()
	defer f.mu.Unlock()
	uids := sets.New[types.UID]()
	for key := range f.held {
		uids.Insert(key.Pod)
	}
	return sets.List(uids)
}

func (f *fakePlugin) unitsHeld(uid types.UID, container string) (cpuset.CPUSet, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	units, found := f.held[endpoint.Key{Pod: uid, Container: container}]
	if found && units.IsEmpty() {
		units = f.free(endpoint.Key{})
	}
	return units, found
}

// free returns the units that nothing holds, except the container named by own.
func (f *fakePlugin) free(own endpoint.Key) cpuset.CPUSet {
	free := allUnits
	for key, units := range f.held {
		if !units.IsEmpty() && key != own {
			free = free.Difference(units)
		}
	}
	return free
}

func (f *fakePlugin) grantable(own endpoint.Key) cpuset.CPUSet {
	if f.states {
		return f.free(own).Difference(cpuset.New(0))
	}
	return f.free(own)
}

func keyOf(r *pluginapi.ResourceRequest) endpoint.Key {
	return endpoint.Key{Pod: types.UID(r.PodUid), Container: r.ContainerName}
}

func (f *fakePlugin) GetResourcePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.ResourcePluginOptions, error) {
	return &pluginapi.ResourcePluginOptions{PreStartRequired: f.options.PreStart, WithTopologyAlignment: f.options.Hints, NeedReconcile: f.options.Reconcile, AssociatedDevices: f.associated}, nil
}

func (f *fakePlugin) GetFeatures(context.Context, *extensionapi.GetFeaturesRequest) (*extensionapi.GetFeaturesResponse, error) {
	return &extensionapi.GetFeaturesResponse{AllContainers: f.options.AllContainers, PushesUpdates: f.options.Pushes, PodRequests: f.options.PodRequests}, nil
}

func (f *fakePlugin) GetTopologyHints(_ context.Context, r *pluginapi.ResourceRequest) (*pluginapi.ResourceHintsResponse, error) {
	entry := &pluginapi.ResourceHintsEntry{Key: f.name}
	if wanted := int(r.ResourceRequests[r.ResourceName]); wanted > 0 {
		entry.Value = &pluginapi.ListOfTopologyHints{}
		for node := range 2 {
			if f.grantable(keyOf(r)).Intersection(unitsOf(node)).Size() >= wanted {
				entry.Value.Hints = append(entry.Value.Hints, &pluginapi.TopologyHint{Nodes: []uint64{uint64(node)}, Preferred: true})
			}
		}
	}
	return &pluginapi.ResourceHintsResponse{ResourceHints: []*pluginapi.ResourceHintsEntry{entry}}, nil
}

func (f *fakePlugin) Allocate(ctx context.Context, r *pluginapi.ResourceRequest) (*pluginapi.ResourceAllocationResponse, error) {
	key, wanted := keyOf(r), int(r.ResourceRequests[r.ResourceName])
	if units, found := f.held[key]; !found || units.Size() != wanted {
		free := f.grantable(key)
		if nodes := r.Hint.Nodes; len(nodes) == 1 {
			free = free.Intersection(unitsOf(int(nodes[0])))
		}
		if free.Size() < wanted {
			return nil, fmt.Errorf("%d wanted, %d free", wanted, free.Size())
		}
		f.held[key] = cpuset.New(free.List()[:wanted]...)
		f.changedLocked()
	}
	if err := grpc.SetTrailer(ctx, metadata.Pairs(extensionapi.RevisionTrailer, strconv.FormatUint(f.revision, 10))); err != nil {
		return nil, err
	}
	return &pluginapi.ResourceAllocationResponse{AllocationResult: f.allocation(key, f.free(endpoint.Key{}))}, nil
}

func (f *fakePlugin) allocation(key endpoint.Key, pool cpuset.CPUSet) *pluginapi.ResourceAllocation {
	units := f.held[key]
	if units.IsEmpty() {
		units = pool
	}
	info := &pluginapi.ResourceAllocationInfo{Envs: map[string]string{"UNITS": units.String()}}
	if f.name == cpu {
		info = &pluginapi.ResourceAllocationInfo{OciPropertyName: pluginapi.PropertyCpusetCpus, AllocationResult: units.String()}
	}
	if info.AllocatedQuantity = float64(f.held[key].Size()); f.states {
		info.Annotations = map[string]string{extensionapi.AnnotationExclusiveCPUs: f.held[key].String()}
	}
	allocation := &pluginapi.ResourceAllocation{ResourceAllocation: map[string]*pluginapi.ResourceAllocationInfo{f.name: info}}
	if f.edit != nil {
		f.edit(allocation)
	}
	return allocation
}

func (f *fakePlugin) PreStartContainer(context.Context, *pluginapi.PreStartContainerRequest) (*pluginapi.PreStartContainerResponse, error) {
	return &pluginapi.PreStartContainerResponse{}, nil
}

func (f *fakePlugin) RemovePod(_ context.Context, r *pluginapi.RemovePodRequest) (*pluginapi.RemovePodResponse, error) {
	maps.DeleteFunc(f.held, func(key endpoint.Key, _ cpuset.CPUSet) bool { return string(key.Pod) == r.PodUid })
	f.changedLocked()
	return &pluginapi.RemovePodResponse{}, nil
}

func (f *fakePlugin) GetResourcesAllocation(context.Context, *pluginapi.GetResourcesAllocationRequest) (*pluginapi.GetResourcesAllocationResponse, error) {
	reply, pool := &pluginapi.GetResourcesAllocationResponse{PodResources: map[string]*pluginapi.ContainerResources{}}, f.free(endpoint.Key{})
	for key := range f.held {
		if reply.PodResources[string(key.Pod)] == nil {
			reply.PodResources[string(key.Pod)] = &pluginapi.ContainerResources{ContainerResources: map[string]*pluginapi.ResourceAllocation{}}
		}
		reply.PodResources[string(key.Pod)].ContainerResources[key.Container] = f.allocation(key, pool)
	}
	return reply, nil
}

func (f *fakePlugin) placements(key endpoint.Key) map[string]*pluginapi.TopologyAwareResource {
	size := float64(f.held[key].Size())
	return map[string]*pluginapi.TopologyAwareResource{f.name: {AggregatedQuantity: size, TopologyAwareQuantityList: []*pluginapi.TopologyAwareQuantity{{ResourceValue: size}}}}
}

func (f *fakePlugin) GetTopologyAwareResources(_ context.Context, r *pluginapi.GetTopologyAwareResourcesRequest) (*pluginapi.GetTopologyAwareResourcesResponse, error) {
	key := endpoint.Key{Pod: types.UID(r.PodUid), Container: r.ContainerName}
	if _, found := f.held[key]; !found {
		return nil, errors.New("no such container")
	}
	return &pluginapi.GetTopologyAwareResourcesResponse{ContainerTopologyAwareResources: &pluginapi.ContainerTopologyAwareResources{AllocatedResources: f.placements(key)}}, nil
}

func (f *fakePlugin) supplies() *pluginapi.GetTopologyAwareAllocatableResourcesResponse {
	return &pluginapi.GetTopologyAwareAllocatableResourcesResponse{AllocatableResources: map[string]*pluginapi.AllocatableTopologyAwareResource{
		f.name: {IsNodeResource: f.name != cpu, IsScalarResource: true, AggregatedAllocatableQuantity: 8, AggregatedCapacityQuantity: 8},
	}}
}

func (f *fakePlugin) GetTopologyAwareAllocatableResources(context.Context, *pluginapi.GetTopologyAwareAllocatableResourcesRequest) (*pluginapi.GetTopologyAwareAllocatableResourcesResponse, error) {
	return f.supplies(), nil
}

func (f *fakePlugin) WatchUpdates(_ *extensionapi.WatchUpdatesRequest, stream extensionapi.Updates_WatchUpdatesServer) error {
	sent, sentEdits, sentUnits := map[endpoint.Key]*extensionapi.ContainerAllocation{}, 0, allUnits
	for {
		f.mu.Lock()
		f.calls = append(f.calls, call{method: endpoint.MethodWatch})
		before, changed, pool := f.before, f.changed, f.free(endpoint.Key{})
		update := &extensionapi.Update{Revision: f.revision, Allocatable: f.supplies()}
		if f.states {
			update.Defaults = &extensionapi.Cpusets{Cpus: pool.String()}
		}
		// Tests that count the manager's work must not count as much again for each container here.
		onlyNew := f.edits == sentEdits && sentUnits.Equals(allUnits) && pool.Equals(allUnits)
		sentEdits, sentUnits = f.edits, pool
		for key := range f.held {
			if onlyNew && sent[key] != nil {
				continue
			}
			now := &extensionapi.ContainerAllocation{
				Container:  &extensionapi.ContainerReference{PodUid: string(key.Pod), ContainerName: key.Container},
				Allocation: f.allocation(key, pool), Topology: f.placements(key),
			}
			if !proto.Equal(now, sent[key]) {
				update.Changed, sent[key] = append(update.Changed, now), now
			}
		}
		for key, last := range sent {
			if _, found := f.held[key]; !found {
				update.Removed = append(update.Removed, last.Container)
				delete(sent, key)
			}
		}
		f.mu.Unlock()
		if before != nil {
			if err := f.untilHealed(stream.Context(), before); err != nil {
				return err
			}
		}
		if err := stream.Send(update); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return nil
		}
	}
}

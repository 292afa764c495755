package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/resourceplugin/v1alpha1"
)

const (
	reclaimedMilliCPU  = "resource.katalyst.kubewharf.io/reclaimed_millicpu"
	resizingAnnotation = "pod.kubernetes.io/inplace-update-resizing"
	podTotalAnnotation = "pod.kubernetes.io/pod-aggregated-requests"
	// grantedAnnotation is in a container's first reply and in no later one.
	grantedAnnotation = "katalyst.example.com/granted-"
)

var pluginOptions = &pluginapi.ResourcePluginOptions{WithTopologyAlignment: true, NeedReconcile: true}

type entries = map[string]*pluginapi.ResourceAllocationInfo

// policy is the part of a plugin that knows its resource.
type policy interface {
	resource() string
	// hints returns nil for no preference. An error is a refusal.
	hints(held grants, want *grant) (*pluginapi.ListOfTopologyHints, error)
	// place completes want, on the hinted nodes.
	place(held grants, want *grant, nodes []uint64) error
	// entries returns what Allocate or a poll says about a grant.
	entries(held grants, g *grant, poll bool) entries
	allocated(held grants, g *grant) []*pluginapi.TopologyAwareQuantity
	allocatable() *pluginapi.AllocatableTopologyAwareResource
}

// plugin has the habits that Katalyst's plugins share, awkward ones included.
// Like theirs, all of its errors have gRPC code Unknown.
type plugin struct {
	pluginapi.UnimplementedResourcePluginServer
	name      string
	policy    policy
	statePath string
	// calls is nil if no record is kept.
	calls *json.Encoder

	mu   sync.Mutex
	held grants
	// unsaved means that held may differ from the file.
	unsaved bool
}

func newPlugin(name string, policy policy, stateDir string, record bool) (*plugin, error) {
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return nil, err
	}
	p := &plugin{name: name, policy: policy, statePath: filepath.Join(stateDir, name+".state")}
	if record {
		calls, err := os.OpenFile(filepath.Join(stateDir, name+".calls"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
		if err != nil {
			return nil, err
		}
		p.calls = json.NewEncoder(calls)
	}
	var err error
	p.held, err = loadGrants(p.statePath)
	return p, err
}

func (p *plugin) Name() string         { return "qrm_" + p.name + "_plugin" }
func (p *plugin) ResourceName() string { return p.policy.resource() }
func (p *plugin) Start() error         { return nil }
func (p *plugin) Stop() error          { return nil }

// call runs one method under the lock, saves what it has changed, and appends a line about it for specs to read.
func call[Reply any](p *plugin, method string, request any, handle func() (*Reply, error)) (*Reply, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	reply, err := handle()
	if p.unsaved {
		if saveErr := p.held.save(p.statePath); saveErr != nil {
			return nil, saveErr
		}
		p.unsaved = false
	}
	if p.calls == nil {
		return reply, err
	}
	record := map[string]any{"method": method, "request": request, "reply": reply}
	if err != nil {
		record["error"] = err.Error()
	}
	if recordErr := p.calls.Encode(record); recordErr != nil {
		return nil, recordErr
	}
	return reply, err
}

func (p *plugin) GetResourcePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.ResourcePluginOptions, error) {
	return pluginOptions, nil
}

func (p *plugin) PreStartContainer(_ context.Context, req *pluginapi.PreStartContainerRequest) (*pluginapi.PreStartContainerResponse, error) {
	return call(p, "PreStartContainer", req, func() (*pluginapi.PreStartContainerResponse, error) {
		return nil, errors.New("PreStartContainer was not asked for")
	})
}

func parseRequest(req *pluginapi.ResourceRequest) (*grant, error) {
	if len(req.ResourceRequests) != 1 {
		return nil, fmt.Errorf("got %d resource requests, want one", len(req.ResourceRequests))
	}
	name := requestedName(req)
	quantity, found := req.ResourceRequests[name]
	if !found {
		return nil, fmt.Errorf("no request is named %s", name)
	}
	if encoded, sent := req.Annotations[podTotalAnnotation]; sent && booksPodTotal && req.ContainerType == pluginapi.ContainerType_MAIN {
		var totals v1.ResourceList
		if err := json.Unmarshal([]byte(encoded), &totals); err != nil {
			return nil, err
		}
		// Katalyst takes a missing name for zero.
		total := totals[v1.ResourceName(name)]
		quantity = float64(total.MilliValue()) / 1000
	}
	if name == reclaimedMilliCPU {
		quantity /= 1000
	}
	want := newGrant(req, quantity)
	if !pluginapi.SupportedKatalystQoSLevels.Has(want.Level) {
		return nil, fmt.Errorf("unknown QoS level %s", want.Level)
	}
	return want, nil
}

func isResize(req *pluginapi.ResourceRequest) bool {
	return understandsResize && req.Annotations[resizingAnnotation] == pluginapi.KatalystValueTrue
}

func (p *plugin) GetTopologyHints(_ context.Context, req *pluginapi.ResourceRequest) (*pluginapi.ResourceHintsResponse, error) {
	return call(p, "GetTopologyHints", req, func() (*pluginapi.ResourceHintsResponse, error) {
		hints, err := p.hints(req)
		if err != nil {
			return nil, err
		}
		return &pluginapi.ResourceHintsResponse{
			PodUid: req.PodUid, ContainerName: req.ContainerName, ResourceName: p.ResourceName(),
			ResourceHints: map[string]*pluginapi.ListOfTopologyHints{p.ResourceName(): hints},
		}, nil
	})
}

func (p *plugin) hints(req *pluginapi.ResourceRequest) (*pluginapi.ListOfTopologyHints, error) {
	want, err := parseRequest(req)
	if err != nil || req.ContainerType == pluginapi.ContainerType_INIT || (want.Bound && want.Sidecar) {
		return nil, err
	}
	switch old := p.held[req.PodUid][req.ContainerName]; {
	case old == nil:
	case isResize(req) && old.Level == pluginapi.KatalystQoSLevelDedicatedCores:
		return nil, errors.New("dedicated_cores pods can't be resized")
	case old.Quantity >= want.Quantity && len(old.Nodes) > 0:
		return hintsFor(old.Nodes), nil
	}
	return p.policy.hints(p.held, want)
}

func (p *plugin) Allocate(_ context.Context, req *pluginapi.ResourceRequest) (*pluginapi.ResourceAllocationResponse, error) {
	return call(p, "Allocate", req, func() (*pluginapi.ResourceAllocationResponse, error) { return p.allocate(req) })
}

func (p *plugin) allocate(req *pluginapi.ResourceRequest) (*pluginapi.ResourceAllocationResponse, error) {
	nodes := req.Hint.Nodes // Without a hint, Katalyst crashes too.
	want, err := parseRequest(req)
	if err != nil {
		return nil, err
	}
	p.unsaved = true
	if p.held[req.PodUid] == nil {
		p.held[req.PodUid] = map[string]*grant{}
	}
	pod := p.held[req.PodUid]
	reply := &pluginapi.ResourceAllocationResponse{
		PodUid: req.PodUid, ContainerName: req.ContainerName, ResourceName: p.ResourceName(),
		Labels: req.Labels, Annotations: req.Annotations,
	}

	old := pod[req.ContainerName]
	resizing := old != nil && isResize(req)
	switch {
	case req.ContainerType == pluginapi.ContainerType_INIT:
		return reply, nil
	case resizing && !old.RampUpUntil.IsZero():
		return nil, errors.New("a pod can't be resized during its ramp-up")
	case !resizing && old != nil && old.Quantity >= want.Quantity:
		reply.AllocationResult = &pluginapi.ResourceAllocation{ResourceAllocation: p.policy.entries(p.held, old, false)}
		return reply, nil
	}

	delete(pod, req.ContainerName)
	switch main := p.held.boundMain(req.PodUid); {
	case want.Bound && want.Sidecar && main == nil:
		return &pluginapi.ResourceAllocationResponse{}, nil
	case want.Bound && want.Sidecar:
		want.Nodes, want.CPUs = main.Nodes, main.CPUs
	case want.Bound && len(nodes) == 0:
		err = errors.New("a NUMA-bound pod needs nodes in its hint")
	default:
		err = p.policy.place(p.held, want, nodes)
	}
	if err != nil {
		if resizing {
			pod[req.ContainerName] = old
		}
		return nil, err
	}
	if resizing {
		want.RampUpUntil = time.Time{}
	}
	pod[req.ContainerName] = want

	granted := p.policy.entries(p.held, want, false)
	own := granted[p.ResourceName()]
	own.ResourceHints = &pluginapi.ListOfTopologyHints{Hints: []*pluginapi.TopologyHint{req.Hint}}
	own.Annotations = map[string]string{grantedAnnotation + p.name: want.Level}
	reply.AllocationResult = &pluginapi.ResourceAllocation{ResourceAllocation: granted}
	return reply, nil
}

func (p *plugin) RemovePod(_ context.Context, req *pluginapi.RemovePodRequest) (*pluginapi.RemovePodResponse, error) {
	return call(p, "RemovePod", req, func() (*pluginapi.RemovePodResponse, error) {
		delete(p.held, req.PodUid)
		p.unsaved = true
		return &pluginapi.RemovePodResponse{}, nil
	})
}

func (p *plugin) GetResourcesAllocation(context.Context, *pluginapi.GetResourcesAllocationRequest) (*pluginapi.GetResourcesAllocationResponse, error) {
	return call(p, "GetResourcesAllocation", nil, func() (*pluginapi.GetResourcesAllocationResponse, error) {
		pods, bound := map[string]*pluginapi.ContainerResources{}, p.held.bound()
		for uid, containers := range p.held {
			// A pod that holds nothing is listed all the same.
			pods[uid] = &pluginapi.ContainerResources{ContainerResources: map[string]*pluginapi.ResourceAllocation{}}
			for name, g := range containers {
				if !g.RampUpUntil.IsZero() && time.Now().After(g.RampUpUntil) {
					g.RampUpUntil, p.unsaved = time.Time{}, true
				}
				pods[uid].ContainerResources[name] = &pluginapi.ResourceAllocation{ResourceAllocation: p.policy.entries(bound, g, true)}
			}
		}
		return &pluginapi.GetResourcesAllocationResponse{PodResources: pods}, nil
	})
}

func (p *plugin) GetTopologyAwareResources(_ context.Context, req *pluginapi.GetTopologyAwareResourcesRequest) (*pluginapi.GetTopologyAwareResourcesResponse, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.held[req.PodUid][req.ContainerName]
	if g == nil {
		return nil, fmt.Errorf("container %s of pod %s holds nothing", req.ContainerName, req.PodUid)
	}
	resource := &pluginapi.TopologyAwareResource{IsScalarResource: true, IsNodeResource: p.policy.allocatable().IsNodeResource}
	// A sidecar's share is counted under the main container.
	if !g.Sidecar {
		list := p.policy.allocated(p.held, g)
		resource.TopologyAwareQuantityList, resource.AggregatedQuantity = list, sum(list)
		resource.OriginalTopologyAwareQuantityList, resource.OriginalAggregatedQuantity = list, sum(list)
	}
	return &pluginapi.GetTopologyAwareResourcesResponse{
		PodUid: req.PodUid,
		ContainerTopologyAwareResources: &pluginapi.ContainerTopologyAwareResources{
			ContainerName:      req.ContainerName,
			AllocatedResources: map[string]*pluginapi.TopologyAwareResource{p.ResourceName(): resource},
		},
	}, nil
}

func (p *plugin) GetTopologyAwareAllocatableResources(context.Context, *pluginapi.GetTopologyAwareAllocatableResourcesRequest) (*pluginapi.GetTopologyAwareAllocatableResourcesResponse, error) {
	return &pluginapi.GetTopologyAwareAllocatableResourcesResponse{
		AllocatableResources: map[string]*pluginapi.AllocatableTopologyAwareResource{p.ResourceName(): p.policy.allocatable()},
	}, nil
}

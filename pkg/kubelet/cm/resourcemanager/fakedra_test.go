package resourcemanager

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing/fstest"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourceclient "k8s.io/client-go/kubernetes/typed/resource/v1"
	"k8s.io/utils/ptr"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
)

// fakeDRA is an API server on which a claim named after digits has a device on each of those NUMA nodes.
type fakeDRA struct {
	resourceclient.ResourceV1Interface

	mu               sync.Mutex
	delay            time.Duration
	away, hideSlices bool
	// wiped means that the driver has yet to publish its slice again.
	wiped    bool
	requests int
}

func (f *fakeDRA) configure(c *Config) { c.DRA, c.Sys = f, fstest.MapFS{} }

func (f *fakeDRA) with(use func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	use()
}

func (f *fakeDRA) serve(ctx context.Context, slices bool) error {
	var delay time.Duration
	var fails bool
	f.with(func() { f.requests, delay, fails = f.requests+1, f.delay, f.away || slices && f.hideSlices })
	if !monitor.Sleep(ctx, delay, nil) || fails {
		return errors.New("no answer")
	}
	return nil
}

func (f *fakeDRA) ResourceClaims(string) resourceclient.ResourceClaimInterface {
	return fakeClaims{api: f}
}

func (f *fakeDRA) ResourceSlices() resourceclient.ResourceSliceInterface { return fakeSlices{api: f} }

type fakeClaims struct {
	resourceclient.ResourceClaimInterface
	api *fakeDRA
}

func (c fakeClaims) Get(ctx context.Context, name string, _ metav1.GetOptions) (*resourceapi.ResourceClaim, error) {
	allocation := &resourceapi.AllocationResult{NodeSelector: &v1.NodeSelector{NodeSelectorTerms: []v1.NodeSelectorTerm{
		{MatchFields: []v1.NodeSelectorRequirement{{Key: "metadata.name"}}},
	}}}
	for _, node := range name {
		allocation.Devices.Results = append(allocation.Devices.Results, resourceapi.DeviceRequestAllocationResult{Driver: "gpu.io", Pool: "pool", Device: "gpu-" + string(node)})
	}
	return &resourceapi.ResourceClaim{Status: resourceapi.ResourceClaimStatus{Allocation: allocation}}, c.api.serve(ctx, false)
}

type fakeSlices struct {
	resourceclient.ResourceSliceInterface
	api *fakeDRA
}

func (s fakeSlices) List(ctx context.Context, _ metav1.ListOptions) (*resourceapi.ResourceSliceList, error) {
	spec := resourceapi.ResourceSliceSpec{Driver: "gpu.io", Pool: resourceapi.ResourcePool{Name: "pool"}}
	for node := range int64(3) {
		spec.Devices = append(spec.Devices, resourceapi.Device{
			Name:       fmt.Sprint("gpu-", node),
			Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"resource.kubernetes.io/numaNode": {IntValue: ptr.To(node)}},
		})
	}
	list := &resourceapi.ResourceSliceList{}
	s.api.with(func() {
		if !s.api.wiped {
			list.Items = []resourceapi.ResourceSlice{{Spec: spec}}
		}
	})
	return list, s.api.serve(ctx, true)
}

// claiming gives a pod's first container a device on each of some NUMA nodes, such as "01".
func claiming(nodes string, spec *v1.Pod) *v1.Pod {
	spec.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "gpus", ResourceClaimName: &nodes}}
	spec.Spec.Containers[0].Resources.Claims = []v1.ResourceClaim{{Name: "gpus"}}
	return spec
}

package claims

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	resourceclient "k8s.io/client-go/kubernetes/typed/resource/v1"
	"k8s.io/utils/ptr"
)

func TestAttributes(t *testing.T) {
	source := Source{Attributes: []string{"gpu.io/numa", "other.io/address"}, Sys: fstest.MapFS{
		"bus/pci/devices/0000:3b:00.0/numa_node":    {Data: []byte("1\n")},
		"bus/pci/devices/10000:01:00.0/numa_node":   {Data: []byte("2\n")},
		"bus/pci/devices/0000:00:02.0/numa_node":    {Data: []byte("-1\n")},
		"devices/pci0000:80/0000:80:01.0/numa_node": {Data: []byte("3\n")},
	}}
	const standard = `"resource.kubernetes.io/`
	for attributes, want := range map[string]string{
		standard + `numaNode": {"int": 0}`:                                                                      "0",
		standard + `numaNode": {"int": -1}`:                                                                     "",
		standard + `numaNode": {"int": 64}`:                                                                     "",
		standard + `pciBusID": {"string": "0000:3b:00.0"}`:                                                      "1",
		standard + `pciBusID": {"string": "00000000:3B:00.0"}`:                                                  "1",
		standard + `pciBusID": {"string": "10000:01:00.0"}`:                                                     "2",
		standard + `pciBusID": {"string": "0000:00:02.0"}`:                                                      "",
		standard + `pciBusID": {"string": "../0000:3b:00.0"}`:                                                   "",
		standard + `pcieRoot": {"string": "pci0000:80"}`:                                                        "3",
		standard + `pcieRoot": {"string": "*"}`:                                                                 "",
		standard + `pciBusID": {"string": "0000:ff:00.0"}, ` + standard + `pcieRoot": {"string": "pci0000:80"}`: "3",
		standard + `numaNode": {"int": 0}, "numa": {"int": 5}`:                                                  "5",
		`"gpu.io/numa": {"string": "4"}`:                                                                        "4",
		`"other.io/address": {"string": "0000:3b:00.0"}`:                                                        "1",
		`"address": {"string": "0000:3b:00.0"}`:                                                                 "",
		`"numaNode": {"int": 1}`:                                                                                "",
	} {
		var device resourceapi.Device
		require.NoError(t, json.Unmarshal([]byte(`{"attributes": {`+attributes+`}}`), &device))
		assert.Equal(t, want, source.nodeOf("gpu.io", device.Attributes).String(), attributes)
	}
}

func TestAListsFirstEntryCounts(t *testing.T) {
	var attribute resourceapi.DeviceAttribute
	require.NoError(t, json.Unmarshal([]byte(`{"ints": [3, 2]}`), &attribute))
	if attribute.Size() == 0 {
		t.Skip("This release has no list attributes")
	}
	assert.Equal(t, "3", firstValue(attribute))
}

// fakeAPI has claims' results by name, and the slices of the node "node".
type fakeAPI struct {
	resourceclient.ResourceV1Interface
	results map[string][]resourceapi.DeviceRequestAllocationResult
	slices  []resourceapi.ResourceSlice
}

type fakeClaims struct {
	resourceclient.ResourceClaimInterface
	api fakeAPI
}

type fakeSlices struct {
	resourceclient.ResourceSliceInterface
	api fakeAPI
}

func (f fakeAPI) ResourceClaims(string) resourceclient.ResourceClaimInterface {
	return fakeClaims{api: f}
}

func (f fakeAPI) ResourceSlices() resourceclient.ResourceSliceInterface { return fakeSlices{api: f} }

func (c fakeClaims) Get(_ context.Context, name string, _ metav1.GetOptions) (*resourceapi.ResourceClaim, error) {
	allocation := &resourceapi.AllocationResult{Devices: resourceapi.DeviceAllocationResult{Results: c.api.results[name]}}
	return &resourceapi.ResourceClaim{Status: resourceapi.ResourceClaimStatus{Allocation: allocation}}, nil
}

func (s fakeSlices) List(_ context.Context, options metav1.ListOptions) (*resourceapi.ResourceSliceList, error) {
	if options.FieldSelector != "spec.nodeName=node" {
		return nil, errors.New("forbidden by the node authorizer")
	}
	return &resourceapi.ResourceSliceList{Items: s.api.slices}, nil
}

func TestWhichContainersHaveWhichDevices(t *testing.T) {
	result := func(request, device string) resourceapi.DeviceRequestAllocationResult {
		return resourceapi.DeviceRequestAllocationResult{Request: request, Driver: "d", Pool: "p", Device: device, AdminAccess: ptr.To(request == "admin")}
	}
	results := map[string][]resourceapi.DeviceRequestAllocationResult{
		"shared":   {result("big/fallback", "a"), result("small", "b"), result("admin", "c"), result("unused", "d")},
		"pod-nic":  {result("nic", "e")},
		"extended": {result("request-0", "f"), result("request-1", "remote")},
	}
	slice := func(generation, node int64, devices ...string) (s resourceapi.ResourceSlice) {
		s.Spec.Driver, s.Spec.Pool = "d", resourceapi.ResourcePool{Name: "p", Generation: generation}
		for _, name := range devices {
			s.Spec.Devices = append(s.Spec.Devices, resourceapi.Device{Name: name, Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
				"resource.kubernetes.io/numaNode": {IntValue: &node},
			}})
		}
		return s
	}
	api := fakeAPI{results: results, slices: []resourceapi.ResourceSlice{slice(2, 1, "a", "e"), slice(1, 0, "a", "b", "f")}}
	container := func(name string, requests ...string) v1.Container {
		c := v1.Container{Name: name}
		for _, request := range requests {
			c.Resources.Claims = append(c.Resources.Claims, v1.ResourceClaim{Name: "gpus", Request: request})
		}
		return c
	}
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default"},
		Spec: v1.PodSpec{
			InitContainers: []v1.Container{container("init", "big")},
			Containers:     []v1.Container{container("main", "big", "small"), container("side")},
			ResourceClaims: []v1.PodResourceClaim{
				{Name: "gpus", ResourceClaimName: ptr.To("shared")},
				{Name: "nic", ResourceClaimTemplateName: ptr.To("template")},
				{Name: "not-needed", ResourceClaimTemplateName: ptr.To("template")},
			},
		},
		Status: v1.PodStatus{
			ResourceClaimStatuses: []v1.PodResourceClaimStatus{{Name: "nic", ResourceClaimName: ptr.To("pod-nic")}, {Name: "not-needed"}},
			ExtendedResourceClaimStatus: &v1.PodExtendedResourceClaimStatus{ResourceClaimName: "extended", RequestMappings: []v1.ContainerExtendedResourceRequest{
				{ContainerName: "side", RequestName: "request-0"}, {ContainerName: "main", RequestName: "request-1"},
			}},
		},
	}
	devices, err := (&Locator{Source: Source{API: api, NodeName: "node"}}).locate(t.Context(), pod)
	require.NoError(t, err)
	var got []string
	for _, device := range devices {
		got = append(got, fmt.Sprintf("%s %v {%s}", device.Name, device.Containers, device.Node))
	}
	assert.Equal(t, []string{"d/p/a [init main] {1}", "d/p/b [main] {0}", "d/p/e [init main side] {1}", "d/p/f [side] {0}", "d/p/remote [main] {}"}, got)
}

package resourcemanager

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/device"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

const (
	gpu       = "example.com/gpu"
	rdma      = "example.com/rdma"
	gpuMemory = "example.com/gpu-memory"
)

// fakeDevices is a device manager with two GPUs on each NUMA node. Left to itself, it takes the first that are free.
type fakeDevices struct {
	activePods func() []*v1.Pod

	mu      sync.Mutex
	devices []device.Device
	// unused holds the devices of other resources, which no pod gets.
	unused    map[string][]device.Device
	held      map[endpoint.Key][]string
	assignErr error
	// preparing is how long the device plugin takes.
	preparing time.Duration
}

func newFakeDevices(activePods func() []*v1.Pod) *fakeDevices {
	f := &fakeDevices{activePods: activePods, held: map[endpoint.Key][]string{}}
	for i := range int64(4) {
		f.devices = append(f.devices, device.Device{ID: fmt.Sprint("gpu", i), NUMANodes: []int64{i / 2}, Healthy: true})
	}
	return f
}

func (f *fakeDevices) with(use func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	use()
}

func (f *fakeDevices) List(resource string) (devices []device.Device) {
	if resource != gpu {
		f.with(func() { devices = f.unused[resource] })
		return devices
	}
	active := f.activePods()
	f.with(func() {
		devices = slices.Clone(f.devices)
		for key, ids := range f.held {
			for i, d := range devices {
				devices[i].InUse = d.InUse || slices.Contains(ids, d.ID) && slices.ContainsFunc(active, func(p *v1.Pod) bool { return p.UID == key.Pod })
			}
		}
	})
	return devices
}

func (f *fakeDevices) Held(pod types.UID, container, _ string) (ids []string) {
	f.with(func() { ids = f.held[endpoint.Key{Pod: pod, Container: container}] })
	return ids
}

func (f *fakeDevices) Assign(_ context.Context, pod *v1.Pod, container, resource string, ids []string) (err error) {
	if held := f.Held(pod.UID, container, resource); held != nil {
		if len(ids) > 0 && !slices.Equal(held, ids) {
			return device.ErrTaken
		}
		return nil
	}
	time.Sleep(f.preparing)
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	count := containers[slices.IndexFunc(containers, func(c v1.Container) bool { return c.Name == container })].Resources.Requests[gpu]
	for _, d := range f.List(resource) {
		if len(ids) < int(count.Value()) && d.Healthy && !d.InUse {
			ids = append(slices.Clone(ids), d.ID)
		}
	}
	if len(ids) < int(count.Value()) {
		return errors.New("too few devices")
	}
	f.with(func() {
		if err = f.assignErr; err == nil {
			f.held[endpoint.Key{Pod: pod.UID, Container: container}] = ids
		}
	})
	return err
}

// chooser is a fakePlugin's part in associated devices. It takes the last that will do.
type chooser struct {
	associated  []string
	deviceHints *pluginapi.ListOfTopologyHints
	known       []*pluginapi.AssociatedDevice
}

func (f *fakePlugin) UpdateAllocatableAssociatedDevices(_ context.Context, r *pluginapi.UpdateAllocatableAssociatedDevicesRequest) (*pluginapi.UpdateAllocatableAssociatedDevicesResponse, error) {
	if r.DeviceName == gpu {
		f.known = r.Devices
	}
	return &pluginapi.UpdateAllocatableAssociatedDevicesResponse{}, nil
}

func (f *fakePlugin) GetAssociatedDeviceTopologyHints(context.Context, *pluginapi.AssociatedDeviceRequest) (*pluginapi.AssociatedDeviceHintsResponse, error) {
	return &pluginapi.AssociatedDeviceHintsResponse{DeviceHints: f.deviceHints}, nil
}

func (f *fakePlugin) AllocateAssociatedDevice(_ context.Context, r *pluginapi.AssociatedDeviceRequest) (*pluginapi.AssociatedDeviceAllocationResponse, error) {
	wanted := r.DeviceRequest[0]
	ids := slices.Clone(wanted.ReusableDevices)
	for _, d := range slices.Backward(f.known) {
		near := len(wanted.Hint.Nodes) == 0 || slices.Contains(wanted.Hint.Nodes, uint64(d.Topology.Nodes[0].ID))
		if near && slices.Contains(wanted.AvailableDevices, d.ID) && !slices.Contains(ids, d.ID) {
			ids = append(ids, d.ID)
		}
	}
	return &pluginapi.AssociatedDeviceAllocationResponse{
		AllocationResult: &pluginapi.AssociatedDeviceAllocation{AllocatedDevices: ids[:min(len(ids), int(wanted.DeviceRequest))]},
	}, nil
}

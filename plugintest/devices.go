package plugintest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/device"
)

// Device is one that a device plugin offers.
type Device struct {
	ID string
	// Nodes holds its NUMA nodes, if the device plugin gives any.
	Nodes     []int
	Unhealthy bool
}

type holder struct {
	pod                 types.UID
	container, resource string
}

// deviceRecord is the device manager's checkpoint, which outlasts restarts.
type deviceRecord struct {
	mu   sync.Mutex
	held map[holder][]string
}

func (r *deviceRecord) forget(pod types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.held, func(h holder, _ []string) bool { return h.pod == pod })
}

// of returns a container's IDs by resource.
func (r *deviceRecord) of(pod types.UID, container string) map[string][]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	ids := map[string][]string{}
	for h, held := range r.held {
		if h.pod == pod && h.container == container {
			ids[h.resource] = slices.Clone(held)
		}
	}
	return ids
}

// deviceManager is the kubelet's, as far as the resource manager uses it.
type deviceManager struct {
	*deviceRecord
	offered map[string][]Device
}

func (m deviceManager) List(resource string) []device.Device {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.list(resource)
}

func (m deviceManager) list(resource string) (devices []device.Device) {
	for _, offered := range m.offered[resource] {
		d := device.Device{ID: offered.ID, Healthy: !offered.Unhealthy}
		for _, node := range offered.Nodes {
			d.NUMANodes = append(d.NUMANodes, int64(node))
		}
		for h, ids := range m.held {
			d.InUse = d.InUse || h.resource == resource && slices.Contains(ids, d.ID)
		}
		devices = append(devices, d)
	}
	slices.SortFunc(devices, func(a, b device.Device) int { return cmp.Compare(a.ID, b.ID) })
	return devices
}

func (m deviceManager) Held(pod types.UID, container, resource string) []string {
	return m.of(pod, container)[resource]
}

func (m deviceManager) Assign(_ context.Context, pod *v1.Pod, container, resource string, ids []string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	key, ids := holder{pod.UID, container, resource}, slices.Sorted(slices.Values(ids))
	if held := m.held[key]; held != nil {
		if len(ids) > 0 && !slices.Equal(ids, held) {
			return device.ErrTaken
		}
		return nil
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	count := containers[slices.Index(containerNames(pod), container)].Resources.Requests[v1.ResourceName(resource)]
	for _, d := range m.list(resource) {
		if len(ids) < int(count.Value()) && d.Healthy && !d.InUse && !slices.Contains(ids, d.ID) {
			ids = append(ids, d.ID)
		}
	}
	if len(ids) < int(count.Value()) {
		return fmt.Errorf("%d of %s are requested, and %d are free", count.Value(), resource, len(ids))
	}
	slices.Sort(ids)
	m.held[key] = ids
	return nil
}

/*
Copyright The Kubernetes Authors.

Licensed under the Apache License, Version 2.0 (the "License");
you may not use this file except in compliance with the License.
You may obtain a copy of the License at

    http://www.apache.org/licenses/LICENSE-2.0

Unless required by applicable law or agreed to in writing, software
distributed under the License is distributed on an "AS IS" BASIS,
WITHOUT WARRANTIES OR CONDITIONS OF ANY KIND, either express or implied.
See the License for the specific language governing permissions and
limitations under the License.
*/

package devicemanager

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager/device"
	kubecontainer "k8s.io/kubernetes/pkg/kubelet/container"
)

// assignTimeout bounds a device plugin's Allocate, to which the manager gives no deadline.
const assignTimeout = 30 * time.Second

// ForResourcePlugins returns the means for resource plugins to choose a manager's devices, or nil if it has none.
func ForResourcePlugins(manager Manager) device.Manager {
	if impl, ok := manager.(*ManagerImpl); ok {
		return &associatedDevices{manager: impl}
	}
	return nil
}

// associatedDevices stays away from devicesToReuse, which has no lock and belongs to admission.
type associatedDevices struct {
	manager *ManagerImpl
	// assigning holds a mutex for each resource, which keeps a device free from its check until it is recorded.
	assigning sync.Map
}

func (a *associatedDevices) List(resource string) []device.Device {
	m, ended := a.manager, a.endedPods()
	// The next allocation frees what those have.
	inUse := a.recorded(resource, func(pod string) bool { return !ended.Has(pod) })
	m.mutex.Lock()
	defer m.mutex.Unlock()
	var devices []device.Device
	for _, id := range slices.Sorted(maps.Keys(m.allDevices[resource])) {
		d := device.Device{ID: id, Healthy: m.healthyDevices[resource].Has(id), InUse: inUse.Has(id)}
		for _, node := range m.getNUMANodeIds(m.allDevices[resource][id].Topology) {
			d.NUMANodes = append(d.NUMANodes, int64(node))
		}
		devices = append(devices, d)
	}
	return devices
}

// recorded returns the devices of some pods. podDevices' own method takes the read
// lock twice, which a writer on another goroutine would turn into a deadlock.
func (a *associatedDevices) recorded(resource string, include func(pod string) bool) sets.Set[string] {
	records, ids := a.manager.podDevices, sets.New[string]()
	records.RLock()
	defer records.RUnlock()
	for pod, containers := range records.devs {
		for _, resources := range containers {
			if include(pod) {
				ids = ids.Union(resources[resource].deviceIds.Devices())
			}
		}
	}
	return ids
}

// endedPods returns the pods that have devices and are no longer active.
func (a *associatedDevices) endedPods() sets.Set[string] {
	if !a.manager.sourcesReady.AllReady() {
		return nil
	}
	ended := a.manager.podDevices.pods()
	for _, pod := range a.manager.activePods() {
		ended.Delete(string(pod.UID))
	}
	return ended
}

func (a *associatedDevices) Held(pod types.UID, container, resource string) []string {
	return sets.List(a.manager.podDevices.containerDevices(string(pod), container, resource))
}

func (a *associatedDevices) Assign(ctx context.Context, pod *v1.Pod, container, resource string, ids []string) error {
	lock, _ := a.assigning.LoadOrStore(resource, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()
	ctx, cancel := context.WithTimeout(ctx, assignTimeout)
	defer cancel()
	m, chosen := a.manager, sets.New(ids...)
	if held := m.podDevices.containerDevices(string(pod.UID), container, resource); held.Len() > 0 {
		if !held.IsSuperset(chosen) {
			return device.ErrTaken
		}
		return nil
	}
	own, usable := a.recorded(resource, func(other string) bool { return other == string(pod.UID) }), sets.New[string]()
	for _, d := range a.List(resource) {
		if d.Healthy && (!d.InUse || own.Has(d.ID)) {
			usable.Insert(d.ID)
		}
	}
	if !usable.IsSuperset(chosen) {
		return device.ErrTaken
	}
	// The manager rebuilds this set at times, and then forgets devices that were still being prepared.
	m.mutex.Lock()
	m.allocatedDevices[resource] = m.allocatedDevices[resource].Union(a.recorded(resource, func(string) bool { return true }))
	m.mutex.Unlock()
	name := v1.ResourceName(resource)
	limits := v1.ResourceList{name: kubecontainer.GetContainerSpec(pod, container).Resources.Limits[name]}
	// The manager takes the devices that it may reuse before any others.
	return m.allocateContainerResources(ctx, pod, &v1.Container{Name: container, Resources: v1.ResourceRequirements{Limits: limits}}, map[string]sets.Set[string]{resource: chosen})
}

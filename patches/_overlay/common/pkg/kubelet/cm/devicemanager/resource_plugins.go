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

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubernetes/pkg/kubelet/cm/resourcemanager/device"
	kubecontainer "k8s.io/kubernetes/pkg/kubelet/container"
)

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
	// assigning keeps a device free from its check until it is recorded.
	assigning sync.Mutex
}

func (a *associatedDevices) List(resource string) []device.Device {
	m, ended := a.manager, a.endedPods()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	inUse := m.allocatedDevices[resource].Union(m.podDevices.devices()[resource])
	// The next allocation frees these.
	for pod := range ended {
		inUse = inUse.Difference(m.podDevices.podDevices(pod, resource))
	}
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
	a.assigning.Lock()
	defer a.assigning.Unlock()
	m, chosen := a.manager, sets.New(ids...)
	if held := m.podDevices.containerDevices(string(pod.UID), container, resource); held.Len() > 0 {
		if !held.IsSuperset(chosen) {
			return device.ErrTaken
		}
		return nil
	}
	own, usable := m.podDevices.podDevices(string(pod.UID), resource), sets.New[string]()
	for _, d := range a.List(resource) {
		if d.Healthy && (!d.InUse || own.Has(d.ID)) {
			usable.Insert(d.ID)
		}
	}
	if !usable.IsSuperset(chosen) {
		return device.ErrTaken
	}
	name := v1.ResourceName(resource)
	limits := v1.ResourceList{name: kubecontainer.GetContainerSpec(pod, container).Resources.Limits[name]}
	// The manager takes the devices that it may reuse before any others.
	return m.allocateContainerResources(ctx, pod, &v1.Container{Name: container, Resources: v1.ResourceRequirements{Limits: limits}}, map[string]sets.Set[string]{resource: chosen})
}

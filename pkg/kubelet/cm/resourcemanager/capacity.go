package resourcemanager

import (
	"fmt"
	"maps"
	"reflect"
	"time"

	v1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// capacityGrace is how long the node keeps a resource's capacity after its last plugin left.
const capacityGrace = 5 * time.Minute

func (m *Manager) setSuppliesLocked(pl *plugin, supplies map[string]state.Supply, err error) {
	m.complainLocked(pl, endpoint.MethodSupplies, err)
	if err == nil && !reflect.DeepEqual(pl.Supplies, supplies) {
		pl.Supplies = supplies
		m.changedLocked()
		m.invalidateViewLocked()
	}
}

func (m *Manager) expireSuppliesLocked() {
	for _, pl := range m.plugins {
		if pl.endpoint != nil || time.Since(pl.downSince) < capacityGrace {
			continue
		}
		// The names stay, so that a restarted kubelet still reports them as zero.
		expired := maps.Clone(pl.Supplies)
		for name, supply := range expired {
			expired[name] = state.Supply{NodeResource: supply.NodeResource, Scalar: supply.Scalar}
		}
		m.setSuppliesLocked(pl, expired, nil)
	}
}

// byOwner merges what plugins say about resource names. If two speak of one
// name, its own plugin wins, and otherwise the first in alphabetical order.
func byOwner[V any](byPlugin map[string]map[string]V) map[string]V {
	merged := map[string]V{}
	for _, owner := range sortedKeys(byPlugin) {
		for name, value := range byPlugin[owner] {
			if _, taken := merged[name]; !taken || name == owner {
				merged[name] = value
			}
		}
	}
	return merged
}

func (m *Manager) suppliesLocked() map[string]state.Supply {
	byPlugin := map[string]map[string]state.Supply{}
	for name, pl := range m.plugins {
		byPlugin[name] = pl.Supplies
	}
	return byOwner(byPlugin)
}

// suppliesInUseLocked leaves out the plugins that stand by, whose zones would look
// free for ever. They keep their node capacity, or pods that request it would fail.
func (m *Manager) suppliesInUseLocked() map[string]state.Supply {
	byPlugin := map[string]map[string]state.Supply{}
	for name, pl := range m.plugins {
		if pl.standingBy == "" {
			byPlugin[name] = pl.Supplies
		}
	}
	return byOwner(byPlugin)
}

// Capacity returns the plugins' part of the node's capacity and allocatable. It
// leaves out the names in devices, which device plugins offer.
func (m *Manager) Capacity(devices sets.Set[string]) (capacity, allocatable v1.ResourceList) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range sortedKeys(m.plugins) {
		pl := m.plugins[name]
		if devices.Has(name) && !pl.nameConflict {
			m.nodeEvent(v1.EventTypeWarning, eventNameConflict, errNameConflict(name).Error())
		}
		pl.nameConflict = devices.Has(name)
	}
	supplies := m.suppliesLocked()
	for name, supply := range supplies {
		if supply.NodeResource && supply.Scalar {
			m.advertised.Insert(name)
		}
	}
	capacity, allocatable = v1.ResourceList{}, v1.ResourceList{}
	// The Node keeps a name that is merely left out, so one that is gone is reported as zero.
	for name := range m.advertised.Difference(devices) {
		supply := supplies[name]
		if !supply.NodeResource || !supply.Scalar {
			supply = state.Supply{}
		}
		capacity[v1.ResourceName(name)] = *apiresource.NewQuantity(int64(supply.Capacity.Total), apiresource.DecimalSI)
		allocatable[v1.ResourceName(name)] = *apiresource.NewQuantity(int64(supply.Allocatable.Total), apiresource.DecimalSI)
	}
	return capacity, allocatable
}

// AllocatableFloor returns the least that the node must be taken to have of the
// extended resources that a pod in admission requests. The Node object lags
// behind the plugins, and a restart must not fail a pod because a plugin is late.
func (m *Manager) AllocatableFloor(spec *v1.Pod, others []*v1.Pod) map[v1.ResourceName]int64 {
	requests := resourcehelper.PodRequests(spec, resourcehelper.PodResourcesOptions{})
	maps.DeleteFunc(requests, func(name v1.ResourceName, _ apiresource.Quantity) bool { return !v1helper.IsExtendedResourceName(name) })
	if len(requests) == 0 {
		return nil
	}
	devices := m.kubelet.DeviceResources()
	m.mu.Lock()
	p, supplies := m.pods[spec.UID], m.suppliesLocked()
	admittedBefore := p != nil && (p.restored || p.ran)
	m.mu.Unlock()

	floor := map[v1.ResourceName]int64{}
	for name, quantity := range requests {
		if supply := supplies[string(name)]; supply.NodeResource && supply.Scalar && !devices.Has(string(name)) {
			floor[name] = int64(supply.Allocatable.Total)
		}
		// With the checkpoint lost, any extended resource may be a plugin's.
		if admittedBefore && !devices.Has(string(name)) {
			for _, other := range others {
				quantity.Add(resourcehelper.PodRequests(other, resourcehelper.PodResourcesOptions{})[name])
			}
			floor[name] = max(floor[name], quantity.Value())
		}
	}
	return floor
}

func errNameConflict(resource string) error {
	return fmt.Errorf("%s is offered by both a device plugin and a resource plugin; remove one of them, and retire the resource if it is the latter", resource)
}

// nameSharedWithDevicePlugin complains if a pod requests a resource that would be allocated twice.
func (m *Manager) nameSharedWithDevicePlugin(spec *v1.Pod) error {
	var owned []string
	m.mu.Lock()
	for name := range resourcehelper.PodRequests(spec, resourcehelper.PodResourcesOptions{}) {
		if m.plugins[string(name)] != nil && v1helper.IsExtendedResourceName(name) {
			owned = append(owned, string(name))
		}
	}
	m.mu.Unlock()
	if len(owned) == 0 {
		return nil
	}
	if shared := sets.List(m.kubelet.DeviceResources().Intersection(sets.New(owned...))); len(shared) > 0 {
		return errNameConflict(shared[0])
	}
	return nil
}

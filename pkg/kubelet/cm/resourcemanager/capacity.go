package resourcemanager

import (
	"fmt"
	"maps"

	v1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// nodeCapacity is what the manager has told the Node object.
type nodeCapacity struct {
	// advertised holds every name that this process has put in the capacity.
	advertised sets.Set[string]
	// conflicts holds the owned resources that a device plugin offers too.
	conflicts sets.Set[string]
}

func newNodeCapacity() nodeCapacity { return nodeCapacity{advertised: sets.New[string]()} }

// Capacity returns the plugins' part of the node's capacity and allocatable. It
// leaves out the names in devices, which device plugins offer.
func (m *Manager) Capacity(devices sets.Set[string]) (capacity, allocatable v1.ResourceList) {
	m.mon.Lock()
	defer m.mon.Unlock()
	conflicts := sets.New[string]()
	for _, pl := range m.store.Plugins() {
		if devices.Has(pl.Name) {
			if conflicts.Insert(pl.Name); !m.capacity.conflicts.Has(pl.Name) {
				m.notifier.Node(v1.EventTypeWarning, notify.NameConflict, errNameConflict(pl.Name).Error())
			}
		}
	}
	m.capacity.conflicts = conflicts
	// A plugin that stands by keeps its capacity, or pods that request it would fail.
	supplies := m.store.Supplies(store.AnyPlugin)
	for name, supply := range supplies {
		if supply.NodeResource && supply.Scalar {
			m.capacity.advertised.Insert(name)
		}
	}
	capacity, allocatable = v1.ResourceList{}, v1.ResourceList{}
	// The Node keeps a name that is merely left out, so one that is gone is reported as zero.
	for name := range m.capacity.advertised.Difference(devices) {
		supply := supplies[name]
		if !supply.NodeResource || !supply.Scalar {
			supply = state.Supply{}
		}
		capacity[v1.ResourceName(name)] = *apiresource.NewQuantity(int64(supply.Capacity.Total), apiresource.DecimalSI)
		allocatable[v1.ResourceName(name)] = *apiresource.NewQuantity(int64(supply.Allocatable.Total), apiresource.DecimalSI)
	}
	return capacity, allocatable
}

// HugePages lists the sizes of huge page that plugins own.
func (m *Manager) HugePages() (names []v1.ResourceName) {
	m.mon.Lock()
	defer m.mon.Unlock()
	for _, pl := range m.store.Plugins() {
		if name := v1.ResourceName(pl.Name); isHugePageSize(name) && pl.StandingBy() == "" {
			names = append(names, name)
		}
	}
	return names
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
	m.mon.Lock()
	p, supplies := m.store.Pod(spec.UID), m.store.Supplies(store.AnyPlugin)
	admittedBefore := p != nil && p.Reached(record.Readmitted)
	m.mon.Unlock()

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
	m.mon.Lock()
	for name := range resourcehelper.PodRequests(spec, resourcehelper.PodResourcesOptions{}) {
		if m.store.Plugin(string(name)) != nil && v1helper.IsExtendedResourceName(name) {
			owned = append(owned, string(name))
		}
	}
	m.mon.Unlock()
	if len(owned) == 0 {
		return nil
	}
	if shared := sets.List(m.kubelet.DeviceResources().Intersection(sets.New(owned...))); len(shared) > 0 {
		return errNameConflict(shared[0])
	}
	return nil
}

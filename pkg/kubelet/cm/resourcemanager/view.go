package resourcemanager

import (
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// View is the plugins' part of pod-resources at one moment. Nothing in it is
// ever changed, and a part that is the same in the next View is the same pointer.
type View struct {
	// Pods leaves out those about which no plugin has anything to say.
	Pods        map[types.UID]*podresourcesapi.PodAllocations
	Allocatable *podresourcesapi.AllocatableExtension

	outdated chan struct{}
}

// Outdated is closed when there may be a newer View.
func (v *View) Outdated() <-chan struct{} { return v.outdated }

func (m *Manager) invalidateViewLocked() {
	if m.view != nil && !m.viewStale {
		close(m.view.outdated)
	}
	m.viewStale = true
}

// View returns what plugins have last said. It calls none of them.
func (m *Manager) View() *View {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.view != nil && !m.viewStale {
		return m.view
	}
	view := &View{Pods: make(map[types.UID]*podresourcesapi.PodAllocations, len(m.pods)), Allocatable: allocatableView(m.suppliesInUseLocked()), outdated: make(chan struct{})}
	if m.view != nil && proto.Equal(view.Allocatable, m.view.Allocatable) {
		view.Allocatable = m.view.Allocatable
	}
	for uid, p := range m.pods {
		if p.viewStale {
			if fresh := p.allocationsView(); !proto.Equal(fresh, p.view) {
				p.view = fresh
			}
			p.viewStale = false
		}
		if p.view != nil {
			view.Pods[uid] = p.view
		}
	}
	m.view, m.viewStale = view, false
	return view
}

func (p *pod) allocationsView() *podresourcesapi.PodAllocations {
	byContainer := map[string]map[string]map[string]state.Placement{}
	for s, g := range p.grants {
		if g.Placements == nil {
			continue
		}
		if byContainer[s.container] == nil {
			byContainer[s.container] = map[string]map[string]state.Placement{}
		}
		byContainer[s.container][s.resource] = g.Placements
	}
	// As in upstream's List, init containers that run to completion are not shown.
	for _, need := range p.needs {
		if need.Container.Type == pluginapi.ContainerType_INIT {
			delete(byContainer, need.Container.Name)
		}
	}
	if len(byContainer) == 0 {
		return nil
	}
	view := &podresourcesapi.PodAllocations{Uid: string(p.uid), Namespace: p.namespace, Name: p.name}
	for _, name := range sortedKeys(byContainer) {
		container := &podresourcesapi.ContainerAllocations{Name: name}
		placements := byOwner(byContainer[name])
		for _, resource := range sortedKeys(placements) {
			placement := placements[resource]
			container.Resources = append(container.Resources, &podresourcesapi.TopologyAwareResource{
				ResourceName:                      resource,
				IsNodeResource:                    placement.NodeResource,
				IsScalarResource:                  placement.Scalar,
				AggregatedQuantity:                placement.Current.Total,
				OriginalAggregatedQuantity:        placement.Original.Total,
				TopologyAwareQuantityList:         zonesView(placement.Current),
				OriginalTopologyAwareQuantityList: zonesView(placement.Original),
			})
		}
		view.Containers = append(view.Containers, container)
	}
	return view
}

func allocatableView(supplies map[string]state.Supply) *podresourcesapi.AllocatableExtension {
	view := &podresourcesapi.AllocatableExtension{}
	for _, name := range sortedKeys(supplies) {
		supply := supplies[name]
		view.Resources = append(view.Resources, &podresourcesapi.AllocatableTopologyAwareResource{
			ResourceName:                         name,
			IsNodeResource:                       supply.NodeResource,
			IsScalarResource:                     supply.Scalar,
			AggregatedAllocatableQuantity:        supply.Allocatable.Total,
			TopologyAwareAllocatableQuantityList: zonesView(supply.Allocatable),
			AggregatedCapacityQuantity:           supply.Capacity.Total,
			TopologyAwareCapacityQuantityList:    zonesView(supply.Capacity),
		})
	}
	return view
}

func zonesView(amount state.Amount) []*podresourcesapi.TopologyAwareQuantity {
	var quantities []*podresourcesapi.TopologyAwareQuantity
	for _, zone := range amount.Zones {
		quantity := &podresourcesapi.TopologyAwareQuantity{ResourceValue: zone.Value, Node: zone.Node, Name: zone.Name, Type: zone.Type, Annotations: zone.Annotations}
		if zone.Socket {
			quantity.TopologyLevel = podresourcesapi.TopologyLevel_SOCKET
		}
		quantities = append(quantities, quantity)
	}
	return quantities
}

// Package view turns the manager's records into the messages of pod-resources. It calls no plugin.
package view

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/cpumask"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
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
	// Pinned is by pod and container. Unlike the rest, it is made anew for each View.
	Pinned map[types.UID]map[string]Pinned

	outdated chan struct{}
}

// Pinned is what a container has in the sense of upstream's static managers.
type Pinned struct {
	// CPUs is exclusive. One that several containers of a pod share is listed for only one of them.
	CPUs cpuset.CPUSet
	// Memory means that its quantities of memory are its own, and not those of a pool.
	Memory bool
}

// Outdated is closed when there may be a newer View.
func (v *View) Outdated() <-chan struct{} { return v.outdated }

// Cache keeps the last View, and rebuilds only what has changed. The zero value is ready.
type Cache struct {
	last    View
	current *View
	// unchanged holds the pods whose part of last still holds.
	unchanged sets.Set[types.UID]
}

// PodChanged outdates one pod's part of the View.
func (c *Cache) PodChanged(uid types.UID) {
	c.unchanged.Delete(uid)
	c.Outdate()
}

// Outdate makes the next Get build a new View.
func (c *Cache) Outdate() {
	if c.current != nil {
		close(c.current.outdated)
		c.current = nil
	}
}

// Get returns the present View.
func (c *Cache) Get(s *store.Store) *View {
	if c.current != nil {
		return c.current
	}
	// The zones of a plugin that stands by would look free for ever.
	supplies := s.Supplies(func(pl *store.Plugin) bool { return pl.StandingBy() == "" })
	view := &View{Pods: make(map[types.UID]*podresourcesapi.PodAllocations, len(c.last.Pods)), Allocatable: reuse(c.last.Allocatable, allocatableView(supplies)), outdated: make(chan struct{})}
	view.Pinned = map[types.UID]map[string]Pinned{}
	// A plugin that states defaults leaves unbound containers without quantities.
	stated := s.Defaults().Mems != ""
	if c.unchanged == nil {
		c.unchanged = sets.New[types.UID]()
	}
	for p := range s.Pods() {
		allocations := c.last.Pods[p.UID]
		if !c.unchanged.Has(p.UID) {
			allocations = reuse(allocations, allocationsView(p))
			c.unchanged.Insert(p.UID)
		}
		if allocations != nil {
			view.Pods[p.UID] = allocations
		}
		if pinned := pinnedView(s, p, stated); len(pinned) > 0 {
			view.Pinned[p.UID] = pinned
		}
	}
	c.last, c.current = *view, view
	return view
}

func reuse[M proto.Message](old, fresh M) M {
	if proto.Equal(old, fresh) {
		return old
	}
	return fresh
}

func pinnedView(s *store.Store, p *record.Pod, ownMemory bool) map[string]Pinned {
	pinned := map[string]Pinned{}
	// owners has those with exclusive CPUs, with the main container first.
	var owners []string
	var listed, unused cpumask.Set
	for _, need := range p.Needs() {
		name := need.Container.Name
		if _, seen := pinned[name]; seen || need.Container.Type == pluginapi.ContainerType_INIT {
			continue
		}
		exclusive := s.ExclusiveCPUs(p, name)
		if exclusive.IsEmpty() {
			if ownMemory {
				pinned[name] = Pinned{Memory: true}
			}
			continue
		}
		running := cpumask.Parse(p.Current(name).CPUs)
		cpus := exclusive.Intersection(running).Difference(listed)
		pinned[name] = Pinned{CPUs: cpuset.New(cpus.List()...), Memory: true}
		owners, listed, unused = append(owners, name), listed.Union(cpus), unused.Union(exclusive)
	}
	// CPUs that are only kept idle are not free either.
	if len(owners) > 0 {
		pinned[owners[0]] = Pinned{CPUs: pinned[owners[0]].CPUs.Union(cpuset.New(unused.Difference(listed).List()...)), Memory: true}
	}
	return pinned
}

func allocationsView(p *record.Pod) *podresourcesapi.PodAllocations {
	byContainer := map[string]map[string]map[string]state.Placement{}
	for s, g := range p.Grants() {
		if g.Placements == nil {
			continue
		}
		if byContainer[s.Container] == nil {
			byContainer[s.Container] = map[string]map[string]state.Placement{}
		}
		byContainer[s.Container][s.Resource] = g.Placements
	}
	// As in upstream's List, init containers that run to completion are not shown.
	for _, need := range p.Needs() {
		if need.Container.Type == pluginapi.ContainerType_INIT {
			delete(byContainer, need.Container.Name)
		}
	}
	if len(byContainer) == 0 {
		return nil
	}
	view := &podresourcesapi.PodAllocations{Uid: string(p.UID), Namespace: p.Namespace, Name: p.Name}
	for _, name := range slices.Sorted(maps.Keys(byContainer)) {
		container := &podresourcesapi.ContainerAllocations{Name: name}
		placements := store.ByOwner(byContainer[name])
		for _, resource := range slices.Sorted(maps.Keys(placements)) {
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
	for _, name := range slices.Sorted(maps.Keys(supplies)) {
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

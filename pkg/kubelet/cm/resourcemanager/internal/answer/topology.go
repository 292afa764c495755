package answer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Placements checks one container's topology-aware resources.
func (c *Checker) Placements(resources map[string]*pluginapi.TopologyAwareResource) (map[string]state.Placement, error) {
	size := proto.Size(&pluginapi.ContainerTopologyAwareResources{AllocatedResources: resources})
	if err := cmp.Or(atMost(len(resources), maxEntries, "entries"), atMost(size, maxContainerBytes, "bytes for one container")); err != nil {
		return nil, err
	}
	placements := map[string]state.Placement{}
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		resource := resources[name]
		current, currentErr := c.amount(resource.GetAggregatedQuantity(), resource.GetTopologyAwareQuantityList())
		original, originalErr := c.amount(resource.GetOriginalAggregatedQuantity(), resource.GetOriginalTopologyAwareQuantityList())
		if err := cmp.Or(ResourceName(name), currentErr, originalErr); err != nil {
			return nil, fmt.Errorf("%.64s: %w", name, err)
		}
		placements[name] = state.Placement{NodeResource: resource.GetIsNodeResource(), Scalar: resource.GetIsScalarResource(), Current: current, Original: original}
	}
	return nilIfEmpty(placements), nil
}

// Supplies checks what a plugin says that it manages.
func (c *Checker) Supplies(reply *pluginapi.GetTopologyAwareAllocatableResourcesResponse) (map[string]state.Supply, error) {
	resources := reply.GetAllocatableResources()
	if err := cmp.Or(atMost(len(resources), maxEntries, "entries"), atMost(proto.Size(reply), maxSupplyBytes, "bytes of allocatable resources")); err != nil {
		return nil, err
	}
	supplies := map[string]state.Supply{}
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		resource := resources[name]
		allocatable, allocatableErr := c.amount(resource.GetAggregatedAllocatableQuantity(), resource.GetTopologyAwareAllocatableQuantityList())
		capacity, capacityErr := c.amount(resource.GetAggregatedCapacityQuantity(), resource.GetTopologyAwareCapacityQuantityList())
		if err := cmp.Or(ResourceName(name), allocatableErr, capacityErr); err != nil {
			return nil, fmt.Errorf("%.64s: %w", name, err)
		}
		supply := state.Supply{NodeResource: resource.GetIsNodeResource(), Scalar: resource.GetIsScalarResource(), Allocatable: allocatable, Capacity: capacity}
		if supply.NodeResource && supply.Scalar && !v1helper.IsExtendedResourceName(v1.ResourceName(name)) {
			return nil, fmt.Errorf("%s: only an extended resource, such as example.com/name, can be node capacity", name)
		}
		supplies[name] = supply
	}
	return nilIfEmpty(supplies), nil
}

func (c *Checker) amount(total float64, quantities []*pluginapi.TopologyAwareQuantity) (state.Amount, error) {
	if err := cmp.Or(quantity(total), atMost(len(quantities), maxZones, "quantities")); err != nil {
		return state.Amount{}, err
	}
	amount := state.Amount{Total: total}
	for _, q := range quantities {
		zone := state.Zone{Value: q.GetResourceValue(), Node: q.GetNode(), Name: q.GetName(), Type: q.GetType(), Annotations: nilIfEmpty(q.GetAnnotations())}
		var levelErr error
		switch q.GetTopologyLevel() {
		case pluginapi.TopologyLevel_NUMA:
			levelErr = c.node(zone.Node)
		case pluginapi.TopologyLevel_SOCKET:
			zone.Socket = true
		default:
			levelErr = fmt.Errorf("unknown topology level %d", q.GetTopologyLevel())
		}
		if err := cmp.Or(levelErr, quantity(zone.Value), annotations(zone.Annotations)); err != nil {
			return state.Amount{}, err
		}
		amount.Zones = append(amount.Zones, zone)
	}
	// Plugins often range over a map. Their order must not count as a change.
	slices.SortStableFunc(amount.Zones, func(a, b state.Zone) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name))
	})
	return amount, nil
}

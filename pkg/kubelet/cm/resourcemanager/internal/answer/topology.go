package answer

import (
	"cmp"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Placements checks one container's topology-aware resources.
func (c *Checker) Placements(resources map[string]*pluginapi.TopologyAwareResource) (map[string]state.Placement, error) {
	if err := c.machine().Topology(resources); err != nil {
		return nil, err
	}
	placements := map[string]state.Placement{}
	for name, resource := range resources {
		placements[name] = state.Placement{
			NodeResource: resource.GetIsNodeResource(),
			Scalar:       resource.GetIsScalarResource(),
			Current:      plainAmount(resource.GetAggregatedQuantity(), resource.GetTopologyAwareQuantityList()),
			Original:     plainAmount(resource.GetOriginalAggregatedQuantity(), resource.GetOriginalTopologyAwareQuantityList()),
		}
	}
	return nilIfEmpty(placements), nil
}

// Supplies checks what a plugin says that it manages.
func (c *Checker) Supplies(reply *pluginapi.GetTopologyAwareAllocatableResourcesResponse) (map[string]state.Supply, error) {
	if err := c.machine().Allocatable(reply); err != nil {
		return nil, err
	}
	supplies := map[string]state.Supply{}
	for name, resource := range reply.GetAllocatableResources() {
		supplies[name] = state.Supply{
			NodeResource: resource.GetIsNodeResource(),
			Scalar:       resource.GetIsScalarResource(),
			Allocatable:  plainAmount(resource.GetAggregatedAllocatableQuantity(), resource.GetTopologyAwareAllocatableQuantityList()),
			Capacity:     plainAmount(resource.GetAggregatedCapacityQuantity(), resource.GetTopologyAwareCapacityQuantityList()),
		}
	}
	return nilIfEmpty(supplies), nil
}

func plainAmount(total float64, quantities []*pluginapi.TopologyAwareQuantity) state.Amount {
	amount := state.Amount{Total: total}
	for _, q := range quantities {
		amount.Zones = append(amount.Zones, state.Zone{
			Value: q.GetResourceValue(), Node: q.GetNode(), Socket: q.GetTopologyLevel() == pluginapi.TopologyLevel_SOCKET,
			Name: q.GetName(), Type: q.GetType(), Annotations: nilIfEmpty(q.GetAnnotations()),
		})
	}
	// Plugins often range over a map. Their order must not count as a change.
	slices.SortStableFunc(amount.Zones, func(a, b state.Zone) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name))
	})
	return amount
}

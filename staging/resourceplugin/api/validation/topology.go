package validation

import (
	"cmp"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Topology checks where a plugin says that one container's resources are.
func (m Machine) Topology(resources map[string]*api.TopologyAwareResource) error {
	size := proto.Size(&api.ContainerTopologyAwareResources{AllocatedResources: resources})
	if err := cmp.Or(atMost(len(resources), maxEntries, "entries"), atMost(size, maxContainerBytes, "bytes for one container")); err != nil {
		return err
	}
	for _, name := range sortedKeys(resources) {
		resource := resources[name]
		if err := cmp.Or(
			ResourceName(name),
			m.amount(resource.GetAggregatedQuantity(), resource.GetTopologyAwareQuantityList()),
			m.amount(resource.GetOriginalAggregatedQuantity(), resource.GetOriginalTopologyAwareQuantityList()),
		); err != nil {
			return fmt.Errorf("%.64s: %w", name, err)
		}
	}
	return nil
}

// Allocatable checks what a plugin says that it manages.
func (m Machine) Allocatable(reply *api.GetTopologyAwareAllocatableResourcesResponse) error {
	resources := reply.GetAllocatableResources()
	if err := cmp.Or(atMost(len(resources), maxEntries, "entries"), atMost(proto.Size(reply), maxSupplyBytes, "bytes of allocatable resources")); err != nil {
		return err
	}
	for _, name := range sortedKeys(resources) {
		resource := resources[name]
		if err := cmp.Or(
			ResourceName(name),
			m.amount(resource.GetAggregatedAllocatableQuantity(), resource.GetTopologyAwareAllocatableQuantityList()),
			m.amount(resource.GetAggregatedCapacityQuantity(), resource.GetTopologyAwareCapacityQuantityList()),
		); err != nil {
			return fmt.Errorf("%.64s: %w", name, err)
		}
		if resource.GetIsNodeResource() && resource.GetIsScalarResource() && !isExtendedResource(name) {
			return fmt.Errorf("%s: only an extended resource, such as example.com/name, can be node capacity", name)
		}
	}
	return nil
}

// isExtendedResource is the API server's rule, whose own code is in k8s.io/kubernetes:
// a domain that is not Kubernetes', and a name that a quota can put its prefix on.
func isExtendedResource(name string) bool {
	const quotaPrefix = "requests."
	return strings.Contains(name, "/") && !strings.Contains(name, "kubernetes.io/") &&
		!strings.HasPrefix(name, quotaPrefix) && ResourceName(quotaPrefix+name) == nil
}

func (m Machine) amount(total float64, parts []*api.TopologyAwareQuantity) error {
	if err := cmp.Or(quantity(total), atMost(len(parts), maxZones, "quantities")); err != nil {
		return err
	}
	for _, part := range parts {
		var levelErr error
		switch level := part.GetTopologyLevel(); level {
		case api.TopologyLevel_NUMA:
			levelErr = m.node(part.GetNode())
		case api.TopologyLevel_SOCKET:
		default:
			levelErr = fmt.Errorf("unknown topology level %d", level)
		}
		if err := cmp.Or(levelErr, quantity(part.GetResourceValue()), annotations(part.GetAnnotations())); err != nil {
			return err
		}
	}
	return nil
}

package main

import pluginapi "k8s.io/kubelet/pkg/apis/resourceplugin/v1alpha1"

// hintsFor returns a list of one preferred hint.
func hintsFor(nodes []uint64) *pluginapi.ListOfTopologyHints {
	return &pluginapi.ListOfTopologyHints{Hints: []*pluginapi.TopologyHint{{Nodes: nodes, Preferred: true}}}
}

// fittingHints offers each set of nodes with enough free, and prefers those as
// narrow as an empty machine allows. The list is empty, not nil, if none has.
func fittingHints(m machine, quantity float64, capacity, free func(numaNode) float64) *pluginapi.ListOfTopologyHints {
	narrowest := len(m)
	for _, set := range m.subsets() {
		if len(set) < narrowest && sum(perNode(set, capacity)) >= quantity {
			narrowest = len(set)
		}
	}
	list := &pluginapi.ListOfTopologyHints{}
	for _, set := range m.subsets() {
		if sum(perNode(set, free)) >= quantity {
			list.Hints = append(list.Hints, &pluginapi.TopologyHint{Nodes: set.ids(), Preferred: len(set) == narrowest})
		}
	}
	return list
}

// perNode lists the nodes' values that aren't zero.
func perNode(m machine, value func(numaNode) float64) []*pluginapi.TopologyAwareQuantity {
	var list []*pluginapi.TopologyAwareQuantity
	for _, node := range m {
		if v := value(node); v != 0 {
			list = append(list, &pluginapi.TopologyAwareQuantity{Node: uint64(node.id), ResourceValue: v})
		}
	}
	return list
}

func sum(list []*pluginapi.TopologyAwareQuantity) float64 {
	var total float64
	for _, quantity := range list {
		total += quantity.ResourceValue
	}
	return total
}

// allAllocatable describes a resource of which nothing is reserved.
func allAllocatable(list []*pluginapi.TopologyAwareQuantity) *pluginapi.AllocatableTopologyAwareResource {
	return &pluginapi.AllocatableTopologyAwareResource{
		IsScalarResource:                     true,
		AggregatedAllocatableQuantity:        sum(list),
		TopologyAwareAllocatableQuantityList: list,
		AggregatedCapacityQuantity:           sum(list),
		TopologyAwareCapacityQuantityList:    list,
	}
}

package main

import (
	"fmt"
	"strconv"

	pluginapi "k8s.io/kubelet/pkg/apis/resourceplugin/v1alpha1"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpuset"
)

// memoryPolicy binds NUMA-bound pods to their nodes.
type memoryPolicy struct {
	machine machine
	// wholeNodes keeps the other pods off those.
	wholeNodes bool
}

func (memoryPolicy) resource() string { return "memory" }

func memorySize(node numaNode) float64 { return node.memory }

func freeMemory(held grants) func(numaNode) float64 {
	return func(node numaNode) float64 {
		free := node.memory
		for _, g := range held.boundMains() {
			if len(machine{node}.among(g.Nodes)) > 0 {
				free -= g.Quantity / float64(len(g.Nodes))
			}
		}
		return free
	}
}

func (m memoryPolicy) hints(held grants, want *grant) (*pluginapi.ListOfTopologyHints, error) {
	if !want.Bound {
		return nil, nil
	}
	return fittingHints(m.machine, want.Quantity, memorySize, freeMemory(held)), nil
}

func (m memoryPolicy) place(held grants, want *grant, nodes []uint64) error {
	if !want.Bound {
		return nil
	}
	if sum(perNode(m.machine.among(nodes), freeMemory(held))) < want.Quantity {
		return fmt.Errorf("nodes %v have too little free memory", nodes)
	}
	want.Nodes = nodes
	return nil
}

func (m memoryPolicy) entries(held grants, g *grant, poll bool) entries {
	nodes := m.machine
	if g.Bound {
		nodes = nodes.among(g.Nodes)
	} else if m.wholeNodes {
		nodes = held.unbound(nodes)
	}
	mems := cpuset.NewBuilder()
	for _, node := range nodes {
		mems.Add(node.id)
	}
	all := entries{m.resource(): {
		OciPropertyName: "CpusetMems", IsScalarResource: true,
		AllocatedQuantity: g.Quantity, AllocationResult: mems.Result().String(),
	}}
	// The kubelet sets no limit for reclaimed memory. This one arrives only in polls.
	if poll && g.Level == pluginapi.KatalystQoSLevelReclaimedCores {
		all["memory_limit_in_bytes"] = &pluginapi.ResourceAllocationInfo{
			OciPropertyName: "MemoryLimitInBytes", AllocationResult: strconv.FormatInt(int64(g.Quantity), 10),
		}
	}
	return all
}

func (m memoryPolicy) allocated(_ grants, g *grant) []*pluginapi.TopologyAwareQuantity {
	return perNode(m.machine.among(g.Nodes), func(numaNode) float64 { return g.Quantity / float64(len(g.Nodes)) })
}

func (m memoryPolicy) allocatable() *pluginapi.AllocatableTopologyAwareResource {
	return allAllocatable(perNode(m.machine, memorySize))
}

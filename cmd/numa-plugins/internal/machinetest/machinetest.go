// Package machinetest makes up machines for tests. No program imports it.
package machinetest

import (
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

// Shape describes a machine whose NUMA nodes are alike. Each has 8 GiB of regular
// memory and 1 GiB of 2 MiB pages, and two of them make a socket.
type Shape struct {
	Nodes, CachesPerNode, CoresPerCache, Threads int
}

// Topology numbers CPUs as Linux does on x86: every core's first thread, then every second.
func (s Shape) Topology() *machine.Topology {
	topology := &machine.Topology{}
	perNode := s.CachesPerNode * s.CoresPerCache
	for id := range s.Nodes {
		node := machine.Node{ID: id, Memory: 9 << 30, HugePages: []machine.HugePages{{Size: 2 << 20, Count: 512}}}
		for core := id * perNode; core < (id+1)*perNode; core++ {
			var cpus []int
			for thread := range s.Threads {
				cpus = append(cpus, core+thread*perNode*s.Nodes)
			}
			node.Cores = append(node.Cores, machine.Core{CPUs: cpuset.New(cpus...), Socket: id / 2, L3: core / s.CoresPerCache})
		}
		topology.Nodes = append(topology.Nodes, node)
	}
	return topology
}

// WithOffline is Topology with some CPUs offline.
func (s Shape) WithOffline(cpus ...int) *machine.Topology {
	topology := s.Topology()
	topology.Offline = cpuset.New(cpus...)
	for i, node := range topology.Nodes {
		topology.Nodes[i].Cores = without(node.Cores, topology.Offline)
	}
	return topology
}

func without(cores []machine.Core, cpus cpuset.CPUSet) (rest []machine.Core) {
	for _, core := range cores {
		if core.CPUs = core.CPUs.Difference(cpus); !core.CPUs.IsEmpty() {
			rest = append(rest, core)
		}
	}
	return rest
}

// Draw returns a machine of 1 to 8 NUMA nodes, with or without SMT. Some have gaps
// in their node IDs, offline or isolated CPUs, and nodes without CPUs or memory.
func Draw(t *rapid.T) *machine.Topology {
	topology := Shape{
		Nodes:         rapid.IntRange(1, 8).Draw(t, "nodes"),
		CachesPerNode: rapid.IntRange(1, 3).Draw(t, "caches"),
		CoresPerCache: rapid.IntRange(1, 3).Draw(t, "cores"),
		Threads:       rapid.SampledFrom([]int{1, 2, 4}).Draw(t, "threads"),
	}.Topology()
	if rapid.Bool().Draw(t, "regular") {
		return topology
	}
	// CPU 0 stays online and ordinary, and node 0 keeps its memory.
	offline := Subset(t, topology.CPUs().Difference(cpuset.New(0)), "offline")
	for i := range topology.Nodes {
		node := &topology.Nodes[i]
		node.ID *= 2
		node.Cores = without(node.Cores, offline)
		if i > 0 && rapid.IntRange(0, 5).Draw(t, "memory") == 5 {
			node.Memory, node.HugePages = 0, nil
		}
	}
	topology.Isolated = Subset(t, topology.CPUs().Difference(cpuset.New(0)), "isolated")
	return topology
}

// Subset draws some of the CPUs.
func Subset(t *rapid.T, cpus cpuset.CPUSet, label string) cpuset.CPUSet {
	if cpus.IsEmpty() {
		return cpus
	}
	return cpuset.New(rapid.SliceOfN(rapid.SampledFrom(cpus.List()), 0, cpus.Size()).Draw(t, label)...)
}

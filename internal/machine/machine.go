// Package machine describes the processors and memory of the machine that it
// runs on, as sysfs shows them.
package machine

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// CPULimit is far above the most CPUs that Linux can be built for.
const CPULimit = 1 << 16

// ParseList is cpuset.Parse for a list that may be damaged, and too large to expand.
func ParseList(list string) (cpuset.CPUSet, error) { return numa.ParseList(list, CPULimit) }

// Topology is a machine's online CPUs and its memory.
type Topology struct {
	// Nodes is sorted by ID. IDs can have gaps, and a node can lack CPUs or memory.
	Nodes []Node
	// Isolated holds the online CPUs that the kernel's isolcpus parameter names.
	Isolated cpuset.CPUSet
	// Offline holds the CPUs that the machine has besides, which are in no node.
	Offline cpuset.CPUSet
}

// Node is a NUMA node.
type Node struct {
	ID int
	// Cores is sorted by lowest CPU.
	Cores []Core
	// Memory is in bytes, and includes the huge pages.
	Memory uint64
	// HugePages is sorted by page size.
	HugePages []HugePages
	// Distances holds the firmware's cost of reaching each node, by ID, or is nil.
	Distances map[int]uint64
}

// Core is a physical core.
type Core struct {
	// CPUs holds its hardware threads.
	CPUs   cpuset.CPUSet
	Socket int
	// L3 is equal for the cores of one NUMA node that share a level 3 cache, and
	// differs between nodes. Without cache data, each socket of a node counts as one.
	L3 int
}

// HugePages is a node's pool of pages of one size.
type HugePages struct {
	// Size is in bytes.
	Size  uint64
	Count uint64
}

// Resource returns the name that containers request, such as hugepages-2Mi.
func (h HugePages) Resource() string {
	return "hugepages-" + resource.NewQuantity(int64(h.Size), resource.BinarySI).String()
}

// CPUs returns all online CPUs.
func (t *Topology) CPUs() cpuset.CPUSet {
	var sets []cpuset.CPUSet
	for _, node := range t.Nodes {
		sets = append(sets, node.CPUs())
	}
	return cpuset.New().Union(sets...)
}

// PresentCPUs returns the CPUs that are online or can be brought online.
func (t *Topology) PresentCPUs() cpuset.CPUSet { return t.CPUs().Union(t.Offline) }

// NameableNodeIDs returns, in order, those of the NUMA nodes that the kubelet's masks
// can hold. It rejects the whole of an answer that names another.
func (t *Topology) NameableNodeIDs() (ids []int) {
	for _, node := range t.Nodes {
		if node.ID < numa.MaxNodes {
			ids = append(ids, node.ID)
		}
	}
	return ids
}

// Node returns the NUMA node with the given ID.
func (t *Topology) Node(id int) (Node, bool) {
	i := slices.IndexFunc(t.Nodes, func(n Node) bool { return n.ID == id })
	if i < 0 {
		return Node{}, false
	}
	return t.Nodes[i], true
}

// CPUs returns the node's online CPUs.
func (n Node) CPUs() cpuset.CPUSet {
	var ids []int
	for _, core := range n.Cores {
		ids = append(ids, core.CPUs.UnsortedList()...)
	}
	return cpuset.New(ids...)
}

// Sockets returns the sorted sockets of the node's cores: usually one, none for
// a node that has only memory, and several where the firmware interleaves memory.
func (n Node) Sockets() []int {
	var sockets []int
	for _, core := range n.Cores {
		sockets = append(sockets, core.Socket)
	}
	slices.Sort(sockets)
	return slices.Compact(sockets)
}

// RegularMemory returns the bytes that are not set aside as huge pages.
func (n Node) RegularMemory() uint64 {
	free := n.Memory
	for _, pool := range n.HugePages {
		free -= min(free, pool.Size*pool.Count)
	}
	return free
}

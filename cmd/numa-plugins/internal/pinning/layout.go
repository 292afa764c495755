package pinning

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// CheckNodeIDs says why the kubelet will not start on a machine, if it has a NUMA node that it cannot name.
func CheckNodeIDs(topology *machine.Topology) error {
	for _, node := range topology.Nodes {
		if node.ID >= numa.MaxNodes {
			return fmt.Errorf("this machine has NUMA node %d, and a kubelet with resource plugins on does not start with a node numbered %d or more", node.ID, numa.MaxNodes)
		}
	}
	return nil
}

// layout is a topology, indexed for placement.
type layout struct {
	topology *machine.Topology
	// cpuNodes have CPUs, and memoryNodes memory. cpulessNodes are those without
	// CPUs, whose memory, if any, is persistent, CXL or a GPU's.
	cpuNodes, memoryNodes, cpulessNodes []int

	nodeOfCPU map[int]int
	socketsOf map[int][]int
	distances map[int]map[int]uint64
}

func newLayout(topology *machine.Topology) layout {
	l := layout{topology: topology, nodeOfCPU: map[int]int{}, socketsOf: map[int][]int{}, distances: map[int]map[int]uint64{}}
	for _, node := range topology.Nodes {
		// Naming one that has come since the kubelet started would spoil every answer.
		if node.ID >= numa.MaxNodes {
			continue
		}
		if len(node.Cores) > 0 {
			l.cpuNodes = append(l.cpuNodes, node.ID)
		} else {
			l.cpulessNodes = append(l.cpulessNodes, node.ID)
		}
		if node.Memory > 0 {
			l.memoryNodes = append(l.memoryNodes, node.ID)
		}
		for _, cpu := range node.CPUs().UnsortedList() {
			l.nodeOfCPU[cpu] = node.ID
		}
		l.socketsOf[node.ID], l.distances[node.ID] = node.Sockets(), node.Distances
	}
	return l
}

// cpuAmounts counts the online CPUs by node.
func (l layout) cpuAmounts(cpus cpuset.CPUSet) []resourceplugin.Amount {
	counts := map[int]float64{}
	for _, cpu := range cpus.UnsortedList() {
		if node, online := l.nodeOfCPU[cpu]; online {
			counts[node]++
		}
	}
	var amounts []resourceplugin.Amount
	for _, node := range slices.Sorted(maps.Keys(counts)) {
		amounts = append(amounts, amountOn(node, counts[node]))
	}
	return amounts
}

func amountOn(node int, quantity float64) resourceplugin.Amount {
	return resourceplugin.Amount{Location: resourceplugin.Location{Node: node}, Quantity: quantity}
}

func (l layout) nodesOf(cpus cpuset.CPUSet) []int {
	return resourceplugin.Allocation{Amounts: l.cpuAmounts(cpus)}.Nodes()
}

func (l layout) sockets(nodes []int) []int {
	var sockets []int
	for _, node := range nodes {
		sockets = append(sockets, l.socketsOf[node]...)
	}
	return union(sockets, nil)
}

// distance sums the firmware's distances from some nodes to others.
func (l layout) distance(from, to []int) int {
	total := 0
	for _, a := range from {
		for _, b := range to {
			total += int(l.distances[a][b])
		}
	}
	return total
}

// remoteness orders the nodes around one: its own socket first, then by distance.
func (l layout) remoteness(from, to int) int {
	const otherSocket = 1 << 16
	distance := int(l.distances[from][to])
	if !slices.Equal(l.socketsOf[from], l.socketsOf[to]) {
		distance += otherSocket
	}
	return distance
}

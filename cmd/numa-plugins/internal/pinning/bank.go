package pinning

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// MemoryConfig is the memory section of the configuration file.
type MemoryConfig struct {
	// ReservedMemory has the form of the kubelet's setting of that name.
	ReservedMemory []Reservation `json:"reservedMemory"`
}

// Reservation is what pinned containers cannot have of one NUMA node.
type Reservation struct {
	NUMANode configfile.Int `json:"numaNode"`
	// Limits holds quantities of memory and of hugepages-SIZE.
	Limits map[string]configfile.Quantity `json:"limits"`
}

// bank is the machine's regular memory, or its huge pages of one size.
type bank struct {
	resource string
	// unit is the bytes that cannot be split between nodes.
	unit  float64
	zones []resourceplugin.Zone
}

func newBanks(topology *machine.Topology, config MemoryConfig) ([]bank, error) {
	banks := []bank{{resource: resourceMemory, unit: 1}}
	find := func(name string) int { return slices.IndexFunc(banks, func(b bank) bool { return b.resource == name }) }
	add := func(name string, unit, bytes uint64, node int) {
		if bytes == 0 {
			return
		}
		if find(name) < 0 {
			banks = append(banks, bank{resource: name, unit: float64(unit)})
		}
		b := &banks[find(name)]
		b.zones = append(b.zones, resourceplugin.Zone{Location: resourceplugin.Location{Node: node}, Capacity: float64(bytes)})
	}
	for _, node := range topology.Nodes {
		add(resourceMemory, 1, node.RegularMemory(), node.ID)
		for _, pool := range node.HugePages {
			add("hugepages-"+resource.NewQuantity(int64(pool.Size), resource.BinarySI).String(), pool.Size, pool.Size*pool.Count, node.ID)
		}
	}
	for i, reservation := range config.ReservedMemory {
		key := fmt.Sprintf("memory.reservedMemory[%d]", i)
		if _, found := topology.Node(int(reservation.NUMANode)); !found {
			return nil, fmt.Errorf("%s.numaNode: the machine has no NUMA node %d", key, reservation.NUMANode)
		}
		for name, quantity := range reservation.Limits {
			err := fmt.Errorf("the machine has no %s", name)
			if b := find(name); b >= 0 {
				err = banks[b].reserve(int(reservation.NUMANode), quantity.Value)
			}
			if err != nil {
				return nil, fmt.Errorf("%s.limits.%s: %w", key, name, err)
			}
		}
	}
	return banks, nil
}

func (b bank) reserve(node int, quantity resource.Quantity) error {
	i := slices.IndexFunc(b.zones, func(zone resourceplugin.Zone) bool { return zone.Node == node })
	if i < 0 {
		return fmt.Errorf("NUMA node %d has no %s", node, b.resource)
	}
	zone, bytes := &b.zones[i], quantity.AsApproximateFloat64()
	switch {
	case zone.Reserved > 0:
		return fmt.Errorf("NUMA node %d is listed twice", node)
	case bytes > 0 && bytes < 1:
		return fmt.Errorf("%s is less than a byte; mebibytes are written Mi", &quantity)
	case bytes < 0 || bytes > zone.Capacity:
		return fmt.Errorf("%s is not between 0 and the %s that NUMA node %d has", &quantity, formatBytes(zone.Capacity), node)
	}
	zone.Reserved = b.roundUp(bytes)
	return nil
}

func (b bank) roundUp(bytes float64) float64 { return math.Ceil(bytes/b.unit) * b.unit }

// split charges bytes to the nodes as evenly as their free memory allows. The
// kernel takes from any node of a cpuset, so for several this is an estimate.
func (b bank) split(bytes float64, nodes []int, free []resourceplugin.Amount) []resourceplugin.Amount {
	amounts := slices.DeleteFunc(slices.Clone(free), func(a resourceplugin.Amount) bool { return !slices.Contains(nodes, a.Node) })
	slices.SortStableFunc(amounts, func(a, b resourceplugin.Amount) int { return cmp.Compare(a.Quantity, b.Quantity) })
	for i := range amounts {
		amounts[i].Quantity = min(amounts[i].Quantity, b.roundUp(bytes/float64(len(amounts)-i)))
		bytes -= amounts[i].Quantity
	}
	slices.SortFunc(amounts, func(a, b resourceplugin.Amount) int { return cmp.Compare(a.Node, b.Node) })
	return slices.DeleteFunc(amounts, func(a resourceplugin.Amount) bool { return a.Quantity == 0 })
}

func memoryShortage(name string, bytes float64, free []resourceplugin.Amount) error {
	var nodes []string
	for _, amount := range free {
		nodes = append(nodes, fmt.Sprintf("%s on NUMA node %d", formatBytes(amount.Quantity), amount.Node))
	}
	return fmt.Errorf("not enough %s to pin: %s requested, but %s is free (%s)", name, formatBytes(bytes), formatBytes(sum(free)), strings.Join(nodes, ", "))
}

// formatBytes keeps to one unit, so that the figures of a refusal can be compared.
func formatBytes(bytes float64) string {
	return strings.TrimSuffix(fmt.Sprintf("%.1f", bytes/(1<<20)), ".0") + "Mi"
}

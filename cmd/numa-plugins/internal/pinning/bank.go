package pinning

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// bank is the machine's regular memory, or its huge pages of one size.
type bank struct {
	resource string
	// unit is the bytes that cannot be split between nodes.
	unit  float64
	zones []resourceplugin.Zone
}

// newBanks begins with the banks of before, since their grants outlast their pages.
func newBanks(topology *machine.Topology, before []bank, config MemoryConfig) []bank {
	banks := []bank{{resource: resourceMemory, unit: 1}}
	for _, b := range before[min(1, len(before)):] {
		banks = append(banks, bank{resource: b.resource, unit: b.unit})
	}
	add := func(name string, unit, bytes uint64, node machine.Node) {
		if bytes == 0 {
			return
		}
		i := slices.IndexFunc(banks, func(b bank) bool { return b.resource == name })
		if i < 0 {
			i, banks = len(banks), append(banks, bank{resource: name, unit: float64(unit)})
		}
		zone := resourceplugin.Zone{Location: resourceplugin.Location{Node: node.ID}, Capacity: float64(bytes), Reserved: float64(bytes)}
		if len(node.Cores) > 0 || config.CPULessNodes.allowsRequests() {
			zone.Reserved = min(zone.Capacity, banks[i].roundUp(config.reserved(name, node.ID)))
		}
		banks[i].zones = append(banks[i].zones, zone)
	}
	for _, node := range topology.Nodes {
		if node.ID >= numa.MaxNodes {
			continue
		}
		add(resourceMemory, 1, node.RegularMemory(), node)
		for _, pool := range node.HugePages {
			add(pool.Resource(), pool.Size, pool.Size*pool.Count, node)
		}
	}
	return banks
}

// free returns what is neither reserved nor held by the grants. The SDK's State.Free
// goes by the zones of the last refresh, which can be behind the machine.
func (b bank) free(grants []resourceplugin.Grant) byNode {
	free := byNode{}
	for _, zone := range b.zones {
		free[zone.Node] = zone.Capacity - zone.Reserved
	}
	for _, grant := range grants {
		for _, amount := range grant.Amounts {
			free[amount.Node] = max(0, free[amount.Node]-amount.Quantity)
		}
	}
	return free
}

func (b bank) roundUp(bytes float64) float64 { return math.Ceil(bytes/b.unit) * b.unit }

// split fills one tier of nodes after another, each as evenly as its free memory allows.
func (b bank) split(bytes float64, tiers [][]int, free byNode) (amounts []resourceplugin.Amount) {
	for _, tier := range tiers {
		tier = slices.SortedStableFunc(slices.Values(tier), func(x, y int) int { return cmp.Compare(free[x], free[y]) })
		for i, node := range tier {
			if part := min(free[node], b.roundUp(bytes/float64(len(tier)-i))); part > 0 {
				amounts, bytes = append(amounts, amountOn(node, part)), bytes-part
			}
		}
	}
	slices.SortFunc(amounts, func(x, y resourceplugin.Amount) int { return cmp.Compare(x.Node, y.Node) })
	return amounts
}

func memoryShortage(name string, bytes float64, free byNode, nodes []int) error {
	var parts []string
	total := 0.0
	for _, node := range nodes {
		if quantity, has := free[node]; has {
			parts, total = append(parts, fmt.Sprintf("%s on NUMA node %d", formatBytes(quantity), node)), total+quantity
		}
	}
	return fmt.Errorf("not enough %s to pin: %s requested, but %s is free (%s)", name, formatBytes(bytes), formatBytes(total), strings.Join(parts, ", "))
}

// formatBytes keeps to one unit, so that the figures of a refusal can be compared.
func formatBytes(bytes float64) string {
	return strings.TrimSuffix(fmt.Sprintf("%.1f", bytes/(1<<20)), ".0") + "Mi"
}

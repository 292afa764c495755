// Package validation decides whether a resource plugin's reply is valid. The
// kubelet and the conformance kit both use it, so they cannot disagree.
package validation

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	names "k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/cpuset"
)

// The limits on replies, all far above real use. docs/protocol.md lists them.
const (
	maxHints          = 1024
	maxEntries        = 32
	maxFiles          = 24
	maxEnvs           = 256
	maxAnnotations    = 256
	maxMounts         = 64
	maxDevices        = 256
	maxZones          = 1024
	maxContainerBytes = 128 << 10
	maxSupplyBytes    = 1 << 20
	// maxQuantity keeps a quantity exact when it becomes an integer.
	maxQuantity = 1 << 53
	// maxCPUs is the most that a Linux kernel can be built for.
	maxCPUs = 8192
	// maxNodes is the most that the topology manager can tell apart.
	maxNodes = 64
)

// Machine holds the CPUs, NUMA nodes and cgroup files that a reply may name.
type Machine struct {
	CPUs, Nodes cpuset.CPUSet
	Cgroups     Cgroups
}

// LargestMachine has every CPU and NUMA node that a kubelet could accept.
func LargestMachine() Machine {
	upTo := func(count int) cpuset.CPUSet {
		ids := make([]int, count)
		for id := range ids {
			ids[id] = id
		}
		return cpuset.New(ids...)
	}
	return Machine{CPUs: upTo(maxCPUs), Nodes: upTo(maxNodes)}
}

// ResourceName checks a name that a plugin registers or reports.
func ResourceName(name string) error {
	if problems := names.IsQualifiedName(name); len(problems) > 0 {
		return fmt.Errorf("resource name %.64q: %s", name, problems[0])
	}
	return nil
}

func (m Machine) node(id uint64) error {
	if id >= maxNodes || !m.Nodes.Contains(int(id)) {
		return fmt.Errorf("NUMA node %d does not exist (the machine has %s)", id, m.Nodes)
	}
	return nil
}

func quantity(value float64) error {
	if math.IsNaN(value) || value < 0 || value > maxQuantity {
		return fmt.Errorf("quantity %v is not between 0 and 2^53", value)
	}
	return nil
}

func annotations(values map[string]string) error {
	if err := atMost(len(values), maxAnnotations, "annotations"); err != nil {
		return err
	}
	for _, name := range sortedKeys(values) {
		if problems := names.IsQualifiedName(strings.ToLower(name)); len(problems) > 0 {
			return fmt.Errorf("annotation name %.64q: %s", name, problems[0])
		}
	}
	return nil
}

func atMost(count, limit int, what string) error {
	if count > limit {
		return fmt.Errorf("%d %s exceed the limit of %d", count, what, limit)
	}
	return nil
}

// sortedKeys makes the same reply always give the same error.
func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

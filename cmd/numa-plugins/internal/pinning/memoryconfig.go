package pinning

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

// MemoryConfig is the memory section of the configuration file.
type MemoryConfig struct {
	// ReservedMemory has the form of the kubelet's setting of that name.
	ReservedMemory []Reservation `json:"reservedMemory"`
	// BindFractional binds the memory of Guaranteed containers that have no exclusive CPUs.
	BindFractional configfile.Bool `json:"bindFractional"`
	// CPULessNodes says whose memory may be charged to NUMA nodes without CPUs.
	CPULessNodes CPULessUse `json:"cpulessNodes"`
	// GPUResources holds patterns for the resources whose memory may be such a node.
	GPUResources []string `json:"gpuResources"`
}

// Reservation is what pinned containers cannot have of one NUMA node.
type Reservation struct {
	NUMANode configfile.Int `json:"numaNode"`
	// Limits holds quantities of memory and of hugepages-SIZE.
	Limits map[string]string `json:"limits"`
}

// CPULessUse is a value of MemoryConfig.CPULessNodes.
type CPULessUse string

const (
	cpulessNever     CPULessUse = "Never"
	cpulessOnRequest CPULessUse = "OnRequest"
	cpulessAlways    CPULessUse = "Always"
)

func (u CPULessUse) allowsRequests() bool { return u == cpulessOnRequest || u == cpulessAlways }

func (c MemoryConfig) gpuResources() []string {
	if c.GPUResources == nil {
		return []string{"nvidia.com/*", "amd.com/gpu"}
	}
	return c.GPUResources
}

// check compares the settings with a machine and its banks.
func (c MemoryConfig) check(topology *machine.Topology, banks []bank) error {
	if c.CPULessNodes != "" && c.CPULessNodes != cpulessNever && !c.CPULessNodes.allowsRequests() {
		return fmt.Errorf("memory.cpulessNodes: bad value %+.60q: want Never, OnRequest or Always", c.CPULessNodes)
	}
	if err := checkPatterns("memory.gpuResources", c.GPUResources, "nvidia.com/*"); err != nil {
		return err
	}
	for i, reservation := range c.ReservedMemory {
		key, node := fmt.Sprintf("memory.reservedMemory[%d]", i), int(reservation.NUMANode)
		if _, found := topology.Node(node); !found {
			return fmt.Errorf("%s.numaNode: the machine has no NUMA node %d", key, node)
		}
		for _, name := range slices.Sorted(maps.Keys(reservation.Limits)) {
			err := checkReservation(banks, name, node, reservation.Limits[name])
			if err == nil && (MemoryConfig{ReservedMemory: c.ReservedMemory[:i]}).reserved(name, node) > 0 {
				err = fmt.Errorf("NUMA node %d is listed twice", node)
			}
			if err != nil {
				return fmt.Errorf("%s.limits.%s: %w", key, name, err)
			}
		}
	}
	return nil
}

func checkReservation(banks []bank, name string, node int, text string) error {
	bytes, err := parseBytes(text)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(banks, func(b bank) bool { return b.resource == name })
	if i < 0 {
		return fmt.Errorf("the machine has no %s", name)
	}
	for _, zone := range banks[i].zones {
		switch {
		case zone.Node != node:
		case bytes < 0 || bytes > zone.Capacity:
			return fmt.Errorf("%s is not between 0 and the %s that NUMA node %d has", text, formatBytes(zone.Capacity), node)
		default:
			return nil
		}
	}
	return fmt.Errorf("NUMA node %d has no %s", node, name)
}

// reserved returns the bytes that checked settings keep back on a node.
func (c MemoryConfig) reserved(resource string, node int) (total float64) {
	for _, reservation := range c.ReservedMemory {
		if bytes, err := parseBytes(reservation.Limits[resource]); err == nil && int(reservation.NUMANode) == node {
			total += bytes
		}
	}
	return total
}

func parseBytes(text string) (float64, error) {
	var quantity configfile.Quantity
	// An empty value is null in YAML.
	if text != "" && quantity.UnmarshalText([]byte(text)) != nil {
		return 0, fmt.Errorf("bad value %+.60q: want a quantity such as 512Mi or 2Gi", text)
	}
	switch bytes := quantity.Value.AsApproximateFloat64(); {
	case bytes > 0 && bytes < 1:
		return 0, fmt.Errorf("%s is less than a byte; mebibytes are written Mi", text)
	case bytes > 0 && strings.ContainsAny(text, "mun"):
		return 0, fmt.Errorf("%s is only %g bytes; mebibytes are written Mi", text, bytes)
	default:
		return bytes, nil
	}
}

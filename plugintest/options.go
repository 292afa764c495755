package plugintest

import (
	"cmp"
	"fmt"
	"log/slog"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// maxCPUs is the most that Linux supports.
const maxCPUs = 8192

// Options describes the machine and the kubelet's settings. The zero value is a
// kubelet with its defaults, on two NUMA nodes that have CPUs 0-3 and 4-7.
type Options struct {
	// NUMANodes holds each node's CPUs, such as "0-3,8-11", by its ID. A node may have none.
	NUMANodes map[int]string
	// Devices holds device plugins' devices by resource, for a plugin that chooses among them.
	// Requests for those that no plugin chooses are ignored.
	Devices map[string][]Device

	// TopologyPolicy is none, best-effort, restricted, single-numa-node or numeric.
	// Under none, which is the default, plugins are not asked for hints.
	TopologyPolicy string
	// TopologyScope is container, which is the default, or pod.
	TopologyScope string
	// NumericAligned is the kubelet's numericTopologyAlignResources.
	NumericAligned []string
	// FailurePolicies is its qosResourceManagerFailurePolicies: Wait, Reject or Ignore, by resource.
	FailurePolicies map[string]string
	// NamesMap is its qosResourceManagerResourceNamesMap.
	NamesMap map[string]string
	// NonResizable is its qosResourceManagerNonResizableResources.
	NonResizable []string

	// Logger gets the kubelet's decisions and the SDK's log. The default is the test's log.
	Logger *slog.Logger
}

// config returns the part of the manager's configuration that the options decide.
func (o Options) config() (resourcemanager.Config, error) {
	config := resourcemanager.Config{
		Settings: resourcemanager.Settings{
			NamesMap: o.NamesMap, NumericAligned: o.NumericAligned, FailurePolicies: o.FailurePolicies, NonResizable: o.NonResizable,
		}.WithDefaults(),
		TopologyPolicy: cmp.Or(o.TopologyPolicy, "none"), TopologyScope: cmp.Or(o.TopologyScope, "container"), CPUNodes: map[int]int{},
	}
	if len(o.NUMANodes) == 0 {
		o.NUMANodes = map[int]string{0: "0-3", 1: "4-7"}
	}
	for node, list := range o.NUMANodes {
		if node < 0 || node >= numa.MaxNodes {
			return config, fmt.Errorf("NUMANodes: ID %d is not between 0 and %d", node, numa.MaxNodes-1)
		}
		cpus, err := numa.ParseList(list, maxCPUs)
		if err != nil {
			return config, fmt.Errorf("NUMANodes[%d]: %w", node, err)
		}
		if shared := cpus.Intersection(config.CPUs); !shared.IsEmpty() {
			return config, fmt.Errorf("NUMANodes: CPUs %s are on two nodes", shared)
		}
		config.NUMANodes, config.CPUs = config.NUMANodes|numa.MaskOf(node), config.CPUs.Union(cpus)
		for _, cpu := range cpus.UnsortedList() {
			config.CPUNodes[cpu] = node
		}
	}
	if config.CPUs.IsEmpty() {
		return config, fmt.Errorf("NUMANodes: no node of %v has a CPU", o.NUMANodes)
	}
	return config, nil
}

// Package pinning holds the cpu, memory and hugepages plugins.
//
// They are one package because they make one decision: whether a container is
// pinned, and to which NUMA nodes. Each looks at all that the container requests,
// so whichever is called first picks nodes that suit the others, which follow it.
// That holds under every topology policy, including none.
package pinning

import (
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const (
	resourceCPU    = "cpu"
	resourceMemory = "memory"
	guaranteed     = "Guaranteed"
)

type pinner struct {
	topology *machine.Topology
	nodes    []int
	// pool is nil when the cpu plugin is off, and banks is empty when the memory plugin is.
	pool          *cpupool.Pool
	alignBySocket bool
	banks         []bank
	strays        strays
	// sharedPool is what the last Adjust derived.
	sharedPool cpuset.CPUSet
}

// Plugins returns the cpu plugin, and the memory plugin with one more for each size
// of huge page that the machine has. A nil configuration leaves that part out.
func Plugins(topology *machine.Topology, cpu *cpupool.Config, memory *MemoryConfig) ([]resourceplugin.Plugin, error) {
	p := &pinner{topology: topology}
	for _, node := range topology.Nodes {
		if len(node.Cores) > 0 || node.Memory > 0 {
			p.nodes = append(p.nodes, node.ID)
		}
	}
	var plugins []resourceplugin.Plugin
	var err error
	if cpu != nil {
		if p.pool, err = cpupool.New(topology, *cpu); err != nil {
			return nil, err
		}
		p.alignBySocket = bool(cpu.AlignBySocket)
		plugins = append(plugins, p.cpuPlugin())
	}
	if memory != nil {
		if p.banks, err = newBanks(topology, *memory); err != nil {
			return nil, err
		}
		for _, b := range p.banks {
			plugins = append(plugins, p.memoryPlugin(b))
		}
	}
	return plugins, nil
}

// resources lists the resources that are pinned together.
func (p *pinner) resources() []string {
	resources := []string{resourceCPU}
	for _, b := range p.banks {
		resources = append(resources, b.resource)
	}
	return resources
}

func (p *pinner) memoryNodes() []int {
	var nodes []int
	for _, node := range p.topology.Nodes {
		if node.Memory > 0 {
			nodes = append(nodes, node.ID)
		}
	}
	return nodes
}

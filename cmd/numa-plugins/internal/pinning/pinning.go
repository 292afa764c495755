// Package pinning holds the cpu, memory and hugepages plugins.
//
// They are one package because they make one decision: whether a container is
// pinned, and to which NUMA nodes. Each looks at all that the container requests,
// so whichever is called first picks nodes that suit the others, which follow it.
// That holds under every topology policy, including none.
package pinning

import (
	"maps"
	"math"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
	api "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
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

// mode is how a container runs.
type mode int

const (
	// shared runs in the shared pool, with memory anywhere.
	shared mode = iota
	// exclusive has CPUs of its own.
	exclusive
	// besideMain runs on the CPUs of its pod's main container.
	besideMain
)

func modeOf(request resourceplugin.Request, container resourceplugin.ContainerRequests) mode {
	cpus := container.Requests[resourceCPU]
	whole := cpus >= 1 && cpus == math.Trunc(cpus)
	if container.Type == resourceplugin.Init {
		return shared
	}
	switch request.Annotations[api.AnnotationQoSLevel] {
	case api.QoSLevelShared, api.QoSLevelReclaimed, api.QoSLevelSystem:
	case api.QoSLevelDedicated:
		if whole || container.Type == resourceplugin.Main && cpus > 0 {
			return exclusive
		}
		if container.Type == resourceplugin.Sidecar && !mainIsShared(request) {
			return besideMain
		}
	default:
		if whole && request.QoSClass == guaranteed {
			return exclusive
		}
	}
	return shared
}

func mainIsShared(request resourceplugin.Request) bool {
	for _, container := range request.Pod {
		if container.Type == resourceplugin.Main {
			return container.Requests[resourceCPU] == 0
		}
	}
	return false
}

// containersOf returns the containers that a request is for: one, or a whole pod's.
func containersOf(request resourceplugin.Request) []resourceplugin.ContainerRequests {
	if request.WholePod {
		return request.Pod
	}
	own := resourceplugin.ContainerRequests{Name: request.Container.Name, Type: request.Container.Type, Requests: map[string]float64{}}
	for _, container := range request.Pod {
		if container.Name == own.Name {
			maps.Copy(own.Requests, container.Requests)
		}
	}
	own.Requests[request.Resource] = request.Quantity
	return []resourceplugin.ContainerRequests{own}
}

// resources lists the resources that are pinned together.
func (p *pinner) resources() []string {
	resources := []string{resourceCPU}
	for _, b := range p.banks {
		resources = append(resources, b.resource)
	}
	return resources
}

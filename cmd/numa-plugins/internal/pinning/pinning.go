// Package pinning holds the cpu, memory and hugepages plugins.
//
// They are one package because they make one decision: whether a container is
// pinned, and to which NUMA nodes. Each looks at all that the container requests,
// so whichever is called first picks nodes that suit the others, which follow it.
// That holds under every topology policy, including none.
package pinning

import (
	"fmt"
	"path"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/wishes"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const (
	resourceCPU    = "cpu"
	resourceMemory = "memory"
	guaranteed     = "Guaranteed"
)

// Pinner is the plugins' common ground. It has no lock: the SDK calls one function at a time.
type Pinner struct {
	// cpu and memory are zero if that plugin is off.
	cpu     cpupool.Config
	memory  MemoryConfig
	allowed wishes.Allowed

	machine func() *machine.Topology
	layout
	// pool is nil when the cpu plugin is off, and banks is empty when the memory plugin is.
	pool  *cpupool.Pool
	banks []bank

	strays strays
	// sharedPool is what the last Adjust derived.
	sharedPool cpuset.CPUSet
}

// New checks the settings against the machine, which it then follows. A nil
// configuration leaves that plugin out.
func New(current func() *machine.Topology, cpu *cpupool.Config, memory *MemoryConfig) (*Pinner, error) {
	p := &Pinner{machine: current, layout: newLayout(current())}
	var err error
	if cpu != nil {
		p.cpu = *cpu
		if p.pool, err = cpupool.New(p.topology, *cpu); err != nil {
			return nil, err
		}
		if p.allowed, err = wishes.Allow(cpu.AllowedAnnotations); err != nil {
			return nil, err
		}
		if err := checkPatterns("cpu.reservedNamespaces", cpu.ReservedNamespaces, "kube-*"); err != nil {
			return nil, err
		}
	}
	if memory != nil {
		p.memory = *memory
		p.banks = newBanks(p.topology, nil, *memory)
		if err := memory.check(p.topology, p.banks); err != nil {
			return nil, err
		}
		if memory.CPULessNodes.allowsRequests() {
			p.allowed = append(p.allowed, wishes.CPULessMemory)
		}
	}
	return p, nil
}

// Plugins returns the cpu plugin, and the memory plugin with one more for each size
// of huge page that the machine has had pages of. No server may be running them.
func (p *Pinner) Plugins() []resourceplugin.Plugin {
	p.follow()
	var plugins []resourceplugin.Plugin
	if p.pool != nil {
		plugins = append(plugins, p.cpuPlugin())
	}
	for i := range p.banks {
		plugins = append(plugins, p.memoryPlugin(i))
	}
	for i := range plugins {
		plugins[i].GuaranteedDaemonSets = bool(p.cpu.PinDaemonSets)
	}
	return plugins
}

// Plugins returns the plugins for a machine that never changes, as in tests.
func Plugins(topology *machine.Topology, cpu *cpupool.Config, memory *MemoryConfig) ([]resourceplugin.Plugin, error) {
	p, err := New(func() *machine.Topology { return topology }, cpu, memory)
	if err != nil {
		return nil, err
	}
	return p.Plugins(), nil
}

// Outgrown reports whether a machine has pages of a size that none of the plugins serves.
func Outgrown(plugins []resourceplugin.Plugin, topology *machine.Topology) bool {
	serves := func(b bank) bool {
		return slices.ContainsFunc(plugins, func(plugin resourceplugin.Plugin) bool { return plugin.Resource == b.resource })
	}
	banks := newBanks(topology, nil, MemoryConfig{})
	return serves(banks[0]) && len(slices.DeleteFunc(banks, serves)) > 0
}

// follow catches up with the machine. Settings that name what has gone apply to what is left.
func (p *Pinner) follow() {
	topology := p.machine()
	if topology == p.topology {
		return
	}
	p.layout = newLayout(topology)
	if p.pool != nil {
		p.pool = p.pool.On(topology)
	}
	if len(p.banks) > 0 {
		p.banks = newBanks(topology, p.banks, p.memory)
	}
}

// resources lists the resources that are pinned together.
func (p *Pinner) resources() []string {
	resources := []string{resourceCPU}
	for _, b := range p.banks {
		resources = append(resources, b.resource)
	}
	return resources
}

func checkPatterns(key string, patterns []string, example string) error {
	for i, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("%s[%d]: bad value %+.60q: want a name or a pattern such as %s", key, i, pattern, example)
		}
	}
	return nil
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		// The patterns have been checked.
		matches, _ := path.Match(pattern, name)
		return matches
	})
}

// Package cpupool decides which CPUs a container gets, as pure functions of the
// machine, the settings and the CPUs that are taken.
package cpupool

import (
	"errors"
	"fmt"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/machine"
)

// Pool is a machine's CPUs under one configuration.
type Pool struct {
	topology *machine.Topology
	config   Config
	domain   Domain
	// shareable is the shared pool of an idle machine, and floor never leaves it.
	shareable, floor cpuset.CPUSet
	online, reserved cpuset.CPUSet
	// classes are the sets that exclusive CPUs come from, best first.
	classes []cpuset.CPUSet
	// threads is the size of the largest core.
	threads int
}

// New checks the settings against the machine. They may name CPUs that are offline.
func New(topology *machine.Topology, config Config) (*Pool, error) {
	p := build(topology, config)
	if extra := config.ReservedCPUs.Difference(p.online.Union(topology.Offline)); !extra.IsEmpty() {
		return nil, fmt.Errorf("cpu.reservedCPUs: %s is not among the online CPUs, %s", extra, p.online)
	}
	if p.shareable.IsEmpty() {
		return nil, errors.New("cpu.strictReservation: every CPU is reserved or isolated, which leaves none for the shared pool")
	}
	if extra := config.SharedCPUs.Difference(p.shareable.Union(topology.Offline)); !extra.IsEmpty() {
		return nil, fmt.Errorf("cpu.sharedCPUs: %s is missing, isolated or strictly reserved; choose from %s", extra, p.shareable)
	}
	if config.WholeCores && config.SpreadAcrossCores {
		return nil, errors.New("cpu.wholeCores and cpu.spreadAcrossCores contradict each other: set only one")
	}
	switch config.IsolatedCPUs {
	case IsolatedPrefer, IsolatedNever, "":
	case IsolatedOnly:
		if p.Grantable().IsEmpty() {
			return nil, errors.New("cpu.isolatedCPUs: Only, but the kernel has isolated no CPU that could be used")
		}
	default:
		return nil, fmt.Errorf("cpu.isolatedCPUs: bad value %q: want Prefer, Only or Never", config.IsolatedCPUs)
	}
	return p, nil
}

// On returns the pool of the same settings on a machine that has changed.
func (p *Pool) On(topology *machine.Topology) *Pool { return build(topology, p.config) }

func build(topology *machine.Topology, config Config) *Pool {
	p := &Pool{topology: topology, config: config, online: topology.CPUs()}
	ordinary := p.online.Difference(topology.Isolated)
	if p.reserved = config.ReservedCPUs.Intersection(p.online); config.ReservedCPUs.IsEmpty() {
		p.reserved = lowest(ordinary, 1)
	}
	if p.shareable = ordinary; config.StrictReservation {
		p.shareable = ordinary.Difference(p.reserved)
	}
	if p.floor = config.SharedCPUs.Union(p.reserved).Intersection(p.shareable); p.floor.IsEmpty() {
		p.floor = lowest(p.Shared(cpuset.New()), 1)
	}
	for _, node := range topology.Nodes {
		for _, core := range node.Cores {
			p.threads = max(p.threads, core.CPUs.Size())
		}
	}
	kept := p.reserved.Union(p.floor)
	if config.IsolatedCPUs != IsolatedNever {
		p.classes = append(p.classes, p.usable(topology.Isolated.Difference(kept)))
	}
	if config.IsolatedCPUs != IsolatedOnly {
		p.classes = append(p.classes, p.usable(ordinary.Difference(kept)))
	}
	return p
}

// Shared returns the shared pool, which is never empty. If grants made under other
// settings have taken all of it, reserved and then isolated CPUs stand in.
func (p *Pool) Shared(taken cpuset.CPUSet) cpuset.CPUSet {
	for _, cpus := range []cpuset.CPUSet{p.shareable, p.online.Difference(p.topology.Isolated), p.online} {
		if rest := cpus.Difference(taken); !rest.IsEmpty() {
			return rest
		}
	}
	return p.floor
}

// Part returns n of the CPUs that lie close together, or all of them if there are no more.
func (p *Pool) Part(cpus cpuset.CPUSet, n int) cpuset.CPUSet {
	var nodes []int
	for _, node := range p.topology.Nodes {
		if !node.CPUs().Intersection(cpus).IsEmpty() {
			nodes = append(nodes, node.ID)
		}
	}
	all := p.tree(nodes, cpus, cpuset.New())
	return cpuset.New(picker{order: p.preferences()}.pick(all, min(n, all.free))...)
}

// CPUsOf returns the CPUs of some NUMA nodes.
func (p *Pool) CPUsOf(nodes []int) cpuset.CPUSet {
	var sets []cpuset.CPUSet
	for _, id := range nodes {
		node, _ := p.topology.Node(id)
		sets = append(sets, node.CPUs())
	}
	return cpuset.New().Union(sets...)
}

// Reserved returns the reserved CPUs that are online.
func (p *Pool) Reserved() cpuset.CPUSet { return p.reserved }

// SpreadsAcrossNodes reports whether a container is split evenly between the nodes that Take is given.
func (p *Pool) SpreadsAcrossNodes() bool { return bool(p.config.SpreadAcrossNodes) }

// Grantable returns every CPU that could be exclusive.
func (p *Pool) Grantable() cpuset.CPUSet { return cpuset.New().Union(p.classes...) }

// CheckSize says why no container can have n CPUs, if that is so.
func (p *Pool) CheckSize(n int) error {
	if n%p.unit() != 0 {
		return fmt.Errorf("only whole cores are given out: request a multiple of %d CPUs, not %d", p.threads, n)
	}
	return nil
}

func (p *Pool) unit() int {
	if p.config.WholeCores {
		return p.threads
	}
	return 1
}

// usable drops, under WholeCores, the cores that are small or not wholly in cpus.
func (p *Pool) usable(cpus cpuset.CPUSet) cpuset.CPUSet {
	if !p.config.WholeCores {
		return cpus
	}
	var whole []int
	for _, node := range p.topology.Nodes {
		for _, core := range node.Cores {
			if core.CPUs.Size() == p.threads && core.CPUs.IsSubsetOf(cpus) {
				whole = append(whole, core.CPUs.UnsortedList()...)
			}
		}
	}
	return cpuset.New(whole...)
}

func lowest(cpus cpuset.CPUSet, n int) cpuset.CPUSet {
	return cpuset.New(cpus.List()[:min(n, cpus.Size())]...)
}

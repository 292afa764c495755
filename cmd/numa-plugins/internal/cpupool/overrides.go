package cpupool

import (
	"cmp"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/internal/configfile"
)

// Overrides is what one pod asks for in place of the node's settings. A zero field changes nothing.
type Overrides struct {
	WholeCores, SpreadAcrossCores, SpreadAcrossNodes *configfile.Bool
	IsolatedCPUs                                     IsolatedUse
	Domain                                           Domain
}

// Domain is a part of the machine that a container has to itself, whether it runs on all of it or not.
type Domain string

// The domains.
const (
	L3Cache  Domain = "L3Cache"
	NUMANode Domain = "NUMANode"
)

// With returns the pool as a pod with overrides sees it.
func (p *Pool) With(o Overrides) *Pool {
	if o == (Overrides{}) {
		return p
	}
	config := p.config
	// The two contradict each other, so asking for one turns off the node's other.
	if o.WholeCores != nil {
		config.WholeCores, config.SpreadAcrossCores = *o.WholeCores, config.SpreadAcrossCores && !*o.WholeCores
	}
	if o.SpreadAcrossCores != nil {
		config.SpreadAcrossCores, config.WholeCores = *o.SpreadAcrossCores, config.WholeCores && !*o.SpreadAcrossCores
	}
	config.SpreadAcrossNodes = *cmp.Or(o.SpreadAcrossNodes, &config.SpreadAcrossNodes)
	config.IsolatedCPUs = cmp.Or(o.IsolatedCPUs, config.IsolatedCPUs)
	pool := build(p.topology, config)
	pool.domain = o.Domain
	return pool
}

// domains returns the CPUs of each, or nil if the pod asks for none.
func (p *Pool) domains() map[int]cpuset.CPUSet {
	if p.domain == "" {
		return nil
	}
	domains := map[int]cpuset.CPUSet{}
	for _, node := range p.topology.Nodes {
		for _, core := range node.Cores {
			id := node.ID
			if p.domain == L3Cache {
				id = core.L3
			}
			domains[id] = domains[id].Union(core.CPUs)
		}
	}
	return domains
}

// WithDomains returns the CPUs, and the rest of each domain that they are in.
func (p *Pool) WithDomains(cpus cpuset.CPUSet) cpuset.CPUSet {
	for _, domain := range p.domains() {
		if !domain.Intersection(cpus).IsEmpty() {
			cpus = cpus.Union(domain)
		}
	}
	return cpus
}

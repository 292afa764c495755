package cpupool

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/utils/cpuset"
)

// Free is the CPUs that one container could have.
type Free struct {
	pool    *Pool
	classes []class
}

type class struct {
	cpus   cpuset.CPUSet
	byNode map[int]int
}

// Free returns what is left once other containers have taken theirs.
func (p *Pool) Free(taken cpuset.CPUSet) Free {
	if p.floor.IsSubsetOf(taken) {
		// Grants made under other settings cover the floor, so the shared pool needs another.
		taken = taken.Union(lowest(p.Shared(taken), 1))
	}
	free := Free{pool: p}
	for _, all := range p.classes {
		c := class{cpus: p.usable(all.Difference(taken)), byNode: map[int]int{}}
		for _, node := range p.topology.Nodes {
			c.byNode[node.ID] = node.CPUs().Intersection(c.cpus).Size()
		}
		free.classes = append(free.classes, c)
	}
	return free
}

func (c class) count(nodes []int) int {
	total := 0
	for _, node := range nodes {
		total += c.byNode[node]
	}
	return total
}

// Most returns the largest request that the NUMA nodes can serve.
func (f Free) Most(nodes []int) int {
	most := 0
	for _, c := range f.classes {
		most = max(most, c.count(nodes))
	}
	return most
}

// Contains reports whether a container could have just these CPUs.
func (f Free) Contains(cpus cpuset.CPUSet) bool {
	return slices.ContainsFunc(f.classes, func(c class) bool { return cpus.IsSubsetOf(c.cpus) }) && f.pool.usable(cpus).Equals(cpus)
}

// FitsOneCache reports whether one L3 cache of the nodes has n CPUs free.
func (f Free) FitsOneCache(nodes []int, n int) bool {
	return slices.ContainsFunc(f.classes, func(c class) bool {
		caches := groupBy(f.pool.cores(nodes, c.cpus, cpuset.New()), byCache)
		return slices.ContainsFunc(caches, func(cache cores) bool { return cache.free() >= n })
	})
}

// String gives the numbers behind a refusal.
func (f Free) String() string {
	var parts []string
	for i, c := range f.classes {
		all := f.pool.classes[i]
		if all.IsEmpty() {
			continue
		}
		var nodes []string
		for _, node := range f.pool.topology.Nodes {
			nodes = append(nodes, fmt.Sprintf("%d on NUMA node %d", c.byNode[node.ID], node.ID))
		}
		kind := ""
		if all.IsSubsetOf(f.pool.topology.Isolated) {
			kind += " isolated"
		}
		if f.pool.config.WholeCores {
			kind += " whole-core"
		}
		parts = append(parts, fmt.Sprintf("%d of %d%s CPUs are free (%s)", c.cpus.Size(), all.Size(), kind, strings.Join(nodes, ", ")))
	}
	if len(parts) == 0 {
		return "0 CPUs can be exclusive under the plugin's settings"
	}
	return strings.Join(parts, " and, apart from those, ")
}

// Take picks n CPUs on the NUMA nodes, where n is at most Most(nodes) and passes
// CheckSize. A container that holds some keeps as many of them as it can.
func (f Free) Take(nodes []int, n int, held cpuset.CPUSet) cpuset.CPUSet {
	var from cpuset.CPUSet
	for _, c := range f.classes {
		if c.count(nodes) >= n && (from.IsEmpty() || c.cpus.Intersection(held).Size() > from.Intersection(held).Size()) {
			from = c.cpus
		}
	}
	kept := cpuset.New(f.pool.cores(nodes, f.pool.usable(held.Intersection(from)), cpuset.New()).cpus()...)
	if kept.Size() >= n {
		from, kept = kept, cpuset.New()
	}
	candidates := f.pool.cores(nodes, from.Difference(kept), kept)
	return kept.Union(cpuset.New(f.pool.pick(candidates, n-kept.Size())...))
}

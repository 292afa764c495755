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

// class counts its CPUs by NUMA node: all of them, those in whole cores, and the most in one cache.
type class struct {
	cpus                    cpuset.CPUSet
	byNode, whole, oneCache map[int]int
}

// Free returns what is left once other containers have taken theirs.
func (p *Pool) Free(taken cpuset.CPUSet) Free {
	if p.floor.IsSubsetOf(taken) {
		// Grants made under other settings cover the floor, so the shared pool needs another.
		taken = taken.Union(lowest(p.Shared(taken), 1))
	}
	if p.domain != "" {
		taken = p.WithDomains(taken.Union(p.reserved, p.floor))
	}
	free := Free{pool: p}
	for _, all := range p.classes {
		c := class{cpus: p.usable(all.Difference(taken)), byNode: map[int]int{}, whole: map[int]int{}, oneCache: map[int]int{}}
		byCache := map[int]int{}
		for _, node := range p.topology.Nodes {
			for _, core := range node.Cores {
				n := core.CPUs.Intersection(c.cpus).Size()
				c.byNode[node.ID] += n
				c.whole[node.ID] += n / p.threads * p.threads
				byCache[core.L3] += n
				c.oneCache[node.ID] = max(c.oneCache[node.ID], byCache[core.L3])
			}
		}
		free.classes = append(free.classes, c)
	}
	return free
}

func total(byNode map[int]int, nodes []int) int {
	sum := 0
	for _, node := range nodes {
		sum += byNode[node]
	}
	return sum
}

// ByNode counts the CPUs of each NUMA node, once for each kind that is not mixed with another.
func (f Free) ByNode() []map[int]int {
	var counts []map[int]int
	for _, c := range f.classes {
		if !c.cpus.IsEmpty() {
			counts = append(counts, c.byNode)
		}
	}
	return counts
}

// Most returns the largest request that the NUMA nodes can serve.
func (f Free) Most(nodes []int) int {
	most := 0
	for _, c := range f.classes {
		most = max(most, total(c.byNode, nodes))
	}
	return most
}

// Contains reports whether a container could have just these CPUs.
func (f Free) Contains(cpus cpuset.CPUSet) bool {
	return slices.ContainsFunc(f.classes, func(c class) bool { return cpus.IsSubsetOf(c.cpus) }) && f.pool.usable(cpus).Equals(cpus)
}

// classFor returns the class that n CPUs of the nodes come from, or an empty one.
func (f Free) classFor(nodes []int, n int, held cpuset.CPUSet) class {
	var best class
	for _, c := range f.classes {
		if total(c.byNode, nodes) >= n && (best.cpus.IsEmpty() || c.cpus.Intersection(held).Size() > best.cpus.Intersection(held).Size()) {
			best = c
		}
	}
	return best
}

// Flaws is how far n CPUs on some NUMA nodes fall short of the ideal. Zero is best.
type Flaws struct {
	// Uneven is the CPUs that the nodes lack for an even split, if the settings want one.
	Uneven int
	// SplitCache is 1 if no L3 cache holds them all.
	SplitCache int
	// SplitCores is the CPUs that could be in whole cores but are not.
	SplitCores int
}

// Flaws rates a set of NUMA nodes that has room for n CPUs, without picking any.
func (f Free) Flaws(nodes []int, n int) Flaws {
	var flaws Flaws
	if n == 0 {
		return flaws
	}
	c, p := f.classFor(nodes, n, cpuset.CPUSet{}), f.pool
	if p.config.SpreadAcrossNodes {
		// Each node is due the same share, and some one unit more.
		share, room := n/p.unit()/len(nodes)*p.unit(), 0
		for _, node := range nodes {
			flaws.Uneven += max(0, share-c.byNode[node])
			room += min(c.byNode[node], share+p.unit())
		}
		flaws.Uneven += max(0, n-room)
	}
	if !slices.ContainsFunc(nodes, func(node int) bool { return c.oneCache[node] >= n }) {
		flaws.SplitCache = 1
	}
	if !p.config.SpreadAcrossCores {
		flaws.SplitCores = max(0, n/p.threads*p.threads-total(c.whole, nodes))
	}
	return flaws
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
			if len(node.Cores) > 0 {
				nodes = append(nodes, fmt.Sprintf("%d on NUMA node %d", c.byNode[node.ID], node.ID))
			}
		}
		kind, where := "", ""
		if all.IsSubsetOf(f.pool.topology.Isolated) {
			kind += " isolated"
		}
		if f.pool.config.WholeCores {
			kind += " whole-core"
		}
		if f.pool.domain != "" {
			where = " in an unused " + string(f.pool.domain)
		}
		parts = append(parts, fmt.Sprintf("%d of %d%s CPUs are free%s (%s)", c.cpus.Size(), all.Size(), kind, where, strings.Join(nodes, ", ")))
	}
	if len(parts) == 0 {
		return "0 CPUs can be exclusive under the plugin's settings"
	}
	return strings.Join(parts, " and, apart from those, ")
}

// Take picks n CPUs on the NUMA nodes, where n is at most Most(nodes) and passes
// CheckSize. A container that holds some keeps as many of them as it can.
func (f Free) Take(nodes []int, n int, held cpuset.CPUSet) cpuset.CPUSet {
	p := f.pool
	from := f.classFor(nodes, n, held).cpus.Intersection(p.CPUsOf(nodes))
	kept := p.usable(held.Intersection(from))
	if kept.Size() >= n {
		from, kept = kept, cpuset.New()
	}
	picked := picker{p.preferences(), bool(p.config.WholeCores)}.pick(p.tree(nodes, from.Difference(kept), kept), n-kept.Size())
	return kept.Union(cpuset.New(picked...))
}

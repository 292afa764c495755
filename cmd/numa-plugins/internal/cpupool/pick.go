package cpupool

import (
	"cmp"
	"slices"

	"k8s.io/utils/cpuset"
)

// core is a physical core as one container sees it.
type core struct {
	node, socket, cache int
	// index is unique in the machine.
	index int
	// free is the threads to pick from, and own counts those that it has already.
	free      []int
	own, size int
}

// cores is a node, a cache or any other group of cores.
type cores []core

func byNode(c core) int   { return c.node }
func bySocket(c core) int { return c.socket }
func byCache(c core) int  { return c.cache }
func byCore(c core) int   { return c.index }

func (p *Pool) cores(nodes []int, free, own cpuset.CPUSet) cores {
	var all cores
	for _, node := range p.topology.Nodes {
		if !slices.Contains(nodes, node.ID) {
			continue
		}
		for _, c := range node.Cores {
			all = append(all, core{
				node: node.ID, socket: c.Socket, cache: c.L3, index: len(all),
				free: c.CPUs.Intersection(free).List(), own: c.CPUs.Intersection(own).Size(), size: c.CPUs.Size(),
			})
		}
	}
	return all
}

func (g cores) sum(value func(core) int) int {
	total := 0
	for _, c := range g {
		total += value(c)
	}
	return total
}

func (g cores) free() int { return g.sum(func(c core) int { return len(c.free) }) }
func (g cores) own() int  { return g.sum(func(c core) int { return c.own }) }

// untouched counts the cores that have a free thread and none of the container's.
func (g cores) untouched() int {
	return g.sum(func(c core) int {
		if c.own > 0 {
			return 0
		}
		return min(1, len(c.free))
	})
}

func (g cores) cpus() []int {
	var cpus []int
	for _, c := range g {
		cpus = append(cpus, c.free...)
	}
	return cpus
}

func groupBy(all cores, key func(core) int) []cores {
	var groups []cores
	positions := map[int]int{}
	for _, c := range all {
		if _, seen := positions[key(c)]; !seen {
			positions[key(c)] = len(groups)
			groups = append(groups, nil)
		}
		groups[positions[key(c)]] = append(groups[positions[key(c)]], c)
	}
	return groups
}

// pick returns n of the candidates' free CPUs.
func (p *Pool) pick(candidates cores, n int) []int {
	if !p.config.SpreadAcrossNodes {
		return p.pack(candidates, n, byNode, bySocket, byCache, byCore)
	}
	nodes := groupBy(candidates, byNode)
	free, own, shares := make([]int, len(nodes)), make([]int, len(nodes)), make([]int, len(nodes))
	for i, node := range nodes {
		free[i], own[i] = node.free(), node.own()
	}
	for ; n > 0; n -= p.unit() {
		poorest := -1
		for i := range nodes {
			if shares[i] < free[i] && (poorest < 0 || own[i]+shares[i] < own[poorest]+shares[poorest]) {
				poorest = i
			}
		}
		shares[poorest] += p.unit()
	}
	var cpus []int
	for i, node := range nodes {
		cpus = append(cpus, p.pack(node, shares[i], bySocket, byCache, byCore)...)
	}
	return cpus
}

// pack puts n CPUs in as few groups of each level as it can. It empties the
// largest groups until the rest fits one, and then picks the best of those.
func (p *Pool) pack(candidates cores, n int, levels ...func(core) int) []int {
	if n == 0 {
		return nil
	}
	if len(levels) == 0 {
		return candidates.cpus()[:n]
	}
	groups := groupBy(candidates, levels[0])
	if p.config.SpreadAcrossCores && len(groupBy(candidates, byNode)) == 1 {
		// Within a node, a core for each thread matters more than a single cache.
		if !slices.ContainsFunc(groups, func(g cores) bool { return g.untouched() >= n }) || len(levels) == 1 {
			return spread(candidates, n)
		}
	}
	slices.SortStableFunc(groups, func(a, b cores) int {
		return cmp.Or(compareWanted(a.own() > 0, b.own() > 0), cmp.Compare(b.free(), a.free()))
	})
	var cpus []int
	for ; ; groups = groups[1:] {
		fitting := slices.DeleteFunc(slices.Clone(groups), func(g cores) bool { return g.free() < n })
		// A growing container first fills the core that it has part of.
		finishCore := len(levels) == 1 && groups[0].own() > 0 && groups[0].free() < n
		if len(fitting) > 0 && !finishCore {
			best := slices.MinFunc(fitting, func(a, b cores) int { return p.compareHomes(a, b, n) })
			return append(cpus, p.pack(best, n, levels[1:]...)...)
		}
		cpus, n = append(cpus, groups[0].cpus()...), n-groups[0].free()
	}
}

// compareHomes orders groups that each have room for n CPUs. All else being equal
// the fullest wins, which keeps large holes for large containers.
func (p *Pool) compareHomes(a, b cores, n int) int {
	oneCache := func(g cores) bool {
		return slices.ContainsFunc(groupBy(g, byCache), func(cache cores) bool { return cache.free() >= n })
	}
	wholeCores := func(g cores) bool {
		whole := g.sum(func(c core) int { return len(c.free) / c.size * c.size })
		return whole >= n/p.threads*p.threads
	}
	spreadable := func(g cores) bool { return bool(p.config.SpreadAcrossCores) && g.untouched() >= n }
	return cmp.Or(
		compareWanted(spreadable(a), spreadable(b)),
		compareWanted(a.own() > 0, b.own() > 0),
		compareWanted(oneCache(a), oneCache(b)),
		compareWanted(wholeCores(a), wholeCores(b)),
		cmp.Compare(a.free(), b.free()),
	)
}

// spread takes each thread from the core where the container has fewest, and
// among those from the one that others use least.
func spread(candidates cores, n int) []int {
	left := slices.Clone(candidates)
	var cpus []int
	for range n {
		left = slices.DeleteFunc(left, func(c core) bool { return len(c.free) == 0 })
		slices.SortStableFunc(left, func(a, b core) int {
			return cmp.Or(cmp.Compare(a.own, b.own), cmp.Compare(len(b.free), len(a.free)))
		})
		cpus = append(cpus, left[0].free[0])
		left[0].free, left[0].own = left[0].free[1:], left[0].own+1
	}
	return cpus
}

// compareWanted sorts true before false.
func compareWanted(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

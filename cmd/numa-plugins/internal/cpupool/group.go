package cpupool

import (
	"slices"

	"k8s.io/utils/cpuset"
)

// level is a kind of group.
type level int

const (
	machineLevel level = iota
	socketLevel
	nodeLevel
	cacheLevel
	coreLevel
)

// group is a part of the machine as one container sees it.
type group struct {
	level level
	// free counts the CPUs to pick from, own those that it has already, and size all.
	free, own, size int
	parts           []*group
	// cpus is a core's free threads.
	cpus []int

	id int
}

// tree groups the CPUs of some NUMA nodes. A socket may hold nodes, and a node
// sockets, so there are sockets both above and below the nodes.
func (p *Pool) tree(nodes []int, free, own cpuset.CPUSet) *group {
	root := &group{level: machineLevel}
	for _, node := range p.topology.Nodes {
		if !slices.Contains(nodes, node.ID) {
			continue
		}
		for i, core := range node.Cores {
			cpus, owned := core.CPUs.Intersection(free).List(), core.CPUs.Intersection(own).Size()
			g := root
			for _, step := range []group{
				{level: socketLevel, id: node.Cores[0].Socket}, {level: nodeLevel, id: node.ID},
				{level: socketLevel, id: core.Socket}, {level: cacheLevel, id: core.L3}, {level: coreLevel, id: i},
			} {
				g = g.part(step)
				g.free, g.own, g.size = g.free+len(cpus), g.own+owned, g.size+core.CPUs.Size()
			}
			g.cpus, root.free = cpus, root.free+len(cpus)
		}
	}
	return root
}

// part returns the part that is like another, which it adds if there is none.
func (g *group) part(like group) *group {
	if i := slices.IndexFunc(g.parts, func(part *group) bool { return part.id == like.id }); i >= 0 {
		return g.parts[i]
	}
	added := like
	g.parts = append(g.parts, &added)
	return &added
}

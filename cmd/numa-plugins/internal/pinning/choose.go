package pinning

import (
	"slices"
)

// choose returns the best set of nodes that has room and contains required. Like
// the kubelet's own managers, it leaves the kubelet's affinity only if that has no
// room, which the strict policies have ruled out by then.
func (pl *placement) choose(required []int) []int {
	cpus, affinity := int(pl.open[resourceCPU]), intersect(pl.Nodes, pl.nodes)
	candidates := pl.narrowest(pl.room, pl.open, required, affinity)
	switch {
	case len(candidates) == 0:
		candidates = pl.narrowest(pl.room, pl.open, required, pl.nodes)
	case cpus > 0 && pl.cpus.SpreadsAcrossNodes() && len(candidates[0]) > 1:
		// The kubelet's choice is wider than the CPUs need when devices are on the other nodes.
		return union(required, affinity)
	}
	if len(candidates) == 1 {
		return candidates[0]
	}
	devices, pod := pl.deviceNodes(), pl.podNodes()
	var best, least []int
	for _, nodes := range candidates {
		flaws, sockets, aligned := pl.room.cpus.Flaws(nodes, cpus), len(pl.sockets(nodes)), 0
		if pl.cpu.AlignBySocket {
			aligned = sockets
		}
		costs := []int{
			len(intersect(nodes, pl.cpulessNodes)), -len(intersect(nodes, affinity)), -len(intersect(nodes, devices)), -len(intersect(nodes, pod)),
			aligned, flaws.Uneven, sockets, flaws.SplitCache, flaws.SplitCores, pl.distance(nodes, nodes),
		}
		if best == nil || slices.Compare(costs, least) < 0 {
			best, least = nodes, costs
		}
	}
	return best
}

// deviceNodes returns the nodes where the container has, or could have, the other
// resources that this process serves, such as NIC bandwidth.
func (pl *placement) deviceNodes() []int {
	var nodes []int
	for resource, quantity := range pl.own().Requests {
		if _, pinned := pl.held[resource]; pinned {
			continue
		}
		if grant, found := pl.state.Grant(resource, pl.Container); found {
			nodes = union(nodes, grant.Nodes())
			continue
		}
		for _, free := range pl.state.Free(resource, pl.Request) {
			if free.Quantity >= quantity {
				nodes = union(nodes, []int{free.Node})
			}
		}
	}
	return nodes
}

// podNodes returns the nodes that the pod's containers use.
func (pl *placement) podNodes() []int {
	var nodes []int
	for _, container := range pl.Pod {
		for _, resource := range pl.resources() {
			grant, _ := pl.state.Grant(resource, pl.id(container))
			nodes = union(nodes, grant.Nodes())
		}
	}
	return nodes
}

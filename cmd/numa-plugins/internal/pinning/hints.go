package pinning

import (
	"cmp"
	"context"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

const (
	// listedInFull is the most NUMA nodes whose every set fits in the kubelet's limit on hints.
	listedInFull = 10
	maxHints     = 1024
)

// hints offers the sets of nodes with room for every resource. All plugins then
// prefer the same sets, even if the memory needs two nodes and the CPUs one.
func (p *Pinner) hints(resource string) func(context.Context, resourceplugin.Request, *resourceplugin.State) ([]resourceplugin.Hint, error) {
	return func(_ context.Context, request resourceplugin.Request, state *resourceplugin.State) ([]resourceplugin.Hint, error) {
		q, err := p.read(request)
		if err != nil {
			return nil, err
		}
		placed := slices.DeleteFunc(slices.Clone(q.containers()), func(c resourceplugin.ContainerRequests) bool { return !q.modeOf(c).isPlaced() })
		// The kubelet holds a plugin that gives hints to them, so one whose cpusets go further gives none.
		switch {
		case len(placed) == 0,
			resource == resourceCPU && !slices.ContainsFunc(placed, func(c resourceplugin.ContainerRequests) bool { return q.modeOf(c) != memoryBound }),
			resource == resourceMemory && slices.ContainsFunc(placed, func(c resourceplugin.ContainerRequests) bool { return p.reachesCPULess(q, c) }):
			return nil, nil
		case q.modeOf(placed[0]) == nodeBound:
			return p.newBinding(q, state).hints()
		}
		pl := p.newPlacement(resource, q, state)
		for _, container := range placed {
			if err := pl.add(container, q.modeOf(container)); err != nil {
				return nil, err
			}
		}
		if err := pl.check(); err != nil {
			return nil, err
		}
		return pl.hints(), nil
	}
}

func (pl *placement) hints() []resourceplugin.Hint {
	// A running container grows where it is.
	footprint, idle := pl.footprint(""), pl.idleRoom(pl.query)
	width, sockets := len(pl.nodes), 0
	if sets := pl.narrowest(idle, pl.total, nil, pl.nodes); len(sets) > 0 {
		width = len(sets[0])
	}
	if pl.cpu.AlignBySocket {
		sockets = len(pl.sockets(pl.nodes))
		for _, set := range pl.fewestSockets(idle, pl.total, pl.nodes) {
			sockets = min(sockets, len(pl.sockets(set)))
		}
	}
	aligned := func(nodes []int) bool { return sockets > 0 && len(pl.sockets(nodes)) <= sockets }
	hints := []resourceplugin.Hint{}
	for _, set := range pl.fitting(footprint) {
		// The affinity that a container was admitted with may be wider than its footprint.
		preferred := len(set) <= width || aligned(set) || slices.Equal(set, footprint) || pl.staying && pl.adopted
		hints = append(hints, resourceplugin.Hint{Nodes: set, Preferred: preferred})
	}
	// The kubelet takes the first of the narrowest preferred sets, so worse ones must not be among them.
	if len(footprint) == 0 {
		preferOnly(hints, aligned)
		preferOnly(hints, func(nodes []int) bool { return pl.room.cpus.Flaws(nodes, int(pl.open[resourceCPU])).Uneven == 0 })
	}
	return hints
}

// fitting lists, narrowest first, sets that have room and contain the footprint.
func (pl *placement) fitting(footprint []int) (sets [][]int) {
	fits := func(nodes []int) bool { return contains(nodes, footprint) && pl.room.fits(pl.open, nodes) }
	if len(pl.nodes) <= listedInFull {
		for _, hint := range resourceplugin.NodeHints(pl.nodes, fits, func([]int) bool { return true }) {
			sets = append(sets, hint.Nodes)
		}
		return sets
	}
	sets = [][]int{pl.nodes}
	if pl.cpu.AlignBySocket {
		for _, socket := range pl.fewestSockets(pl.room, pl.open, pl.nodes) {
			narrowest := pl.narrowest(pl.room, pl.open, footprint, socket)
			sets = append(append(sets, socket), narrowest[:min(1, len(narrowest))]...)
		}
	}
	sets = append(sets, pl.narrowest(pl.room, pl.open, footprint, pl.nodes)...)
	sets = slices.DeleteFunc(sets[:min(len(sets), maxHints)], func(set []int) bool { return !fits(set) })
	slices.SortFunc(sets, func(a, b []int) int { return cmp.Or(cmp.Compare(len(a), len(b)), slices.Compare(a, b)) })
	return slices.CompactFunc(sets, slices.Equal)
}

// preferOnly takes the preference from the sets that are not good, unless that is all of them.
func preferOnly(hints []resourceplugin.Hint, good func(nodes []int) bool) {
	if slices.ContainsFunc(hints, func(hint resourceplugin.Hint) bool { return hint.Preferred && good(hint.Nodes) }) {
		for i, hint := range hints {
			hints[i].Preferred = hint.Preferred && good(hint.Nodes)
		}
	}
}

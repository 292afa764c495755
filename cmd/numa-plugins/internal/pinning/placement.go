package pinning

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// demand is what pinned containers need, by resource.
type demand map[string]float64

// room is what a request could have.
type room struct {
	cpus   cpupool.Free
	memory map[string][]resourceplugin.Amount
}

func (r room) most(resource string, nodes []int) float64 {
	if resource == resourceCPU {
		return float64(r.cpus.Most(nodes))
	}
	total := 0.0
	for _, free := range r.memory[resource] {
		if slices.Contains(nodes, free.Node) {
			total += free.Quantity
		}
	}
	return total
}

func (r room) fits(need demand, nodes []int) bool {
	for resource, quantity := range need {
		if r.most(resource, nodes) < quantity {
			return false
		}
	}
	return true
}

// placement is one plugin's view of one request.
type placement struct {
	*pinner
	resource string
	request  resourceplugin.Request
	state    *resourceplugin.State
	room     room
	// total is the whole demand, and open the part that has no place yet.
	total, open demand
	// held is the nodes that the containers already use, by resource.
	held map[string][]int
	// start is the exclusive CPUs that they have so far.
	start cpuset.CPUSet
	// staying means that those are just where they run now, and as many as they need.
	staying bool
	// adopted means that they also have no grant for them.
	adopted bool
	// mems is the memory nodes that they stay on, if any.
	mems []int
}

func (p *pinner) newPlacement(resource string, request resourceplugin.Request, state *resourceplugin.State) *placement {
	pl := &placement{
		pinner: p, resource: resource, request: request, state: state, staying: true,
		room: room{memory: map[string][]resourceplugin.Amount{}}, total: demand{}, held: map[string][]int{},
	}
	// A resize can turn containers' own CPUs into a pool, or a pool into those.
	replaced := request
	replaced.WholePod = request.WholePod || modeOf(request, containersOf(request)[0]) == poolOwner
	if p.pool != nil {
		others := slices.DeleteFunc(state.Grants(resourceCPU), func(grant resourceplugin.Grant) bool {
			return replaced.Replaces(grant) || grant.Container.PodUID == request.Container.PodUID && grantedMode(grant) == poolOwner
		})
		pl.room.cpus = p.pool.Free(exclusiveCPUs(others...).Union(parseList(request.TakenCPUs), siblingsCPUs(request, state)))
	}
	for _, b := range p.banks {
		pl.room.memory[b.resource] = state.Free(b.resource, replaced)
	}
	return pl
}

// add counts a pinned container's requests, and the nodes that it is on.
func (pl *placement) add(container resourceplugin.ContainerRequests, m mode) error {
	id := pl.request.Container
	id.Name = container.Name
	staying, err := pl.addCPUs(container, id, m)
	if err != nil {
		return err
	}
	need := demand{}
	container.Requests = maps.Clone(container.Requests)
	for _, b := range pl.banks {
		grant, found := pl.state.Grant(b.resource, id)
		if _, requested := container.Requests[b.resource]; found && !requested && container.Requests != nil {
			container.Requests[b.resource] = grant.Requested
		}
		need[b.resource] = b.toHold(pl.request, container, m)
		pl.total[b.resource] += need[b.resource]
	}
	var mems []int
	if staying && m != poolMember {
		mems = pl.currentMems(container, id, need)
	}
	pl.mems, pl.staying = union(pl.mems, mems), pl.staying && staying
	for _, b := range pl.banks {
		grant, found := pl.state.Grant(b.resource, id)
		nodes := grant.Nodes()
		if len(mems) > 0 {
			nodes, pl.adopted = mems, pl.adopted || !found && b.resource == resourceMemory
		}
		pl.hold(b.resource, nodes)
	}
	return nil
}

// addCPUs reports whether the container stays on the CPUs that it runs on.
func (pl *placement) addCPUs(container resourceplugin.ContainerRequests, id resourceplugin.Container, m mode) (staying bool, err error) {
	if pl.pool == nil {
		pl.hold(resourceCPU, nil)
		return true, nil
	}
	current := currentCPUs(pl.request, container, m)
	if m.followsMain() {
		main := mainOf(id, pl.state.Grants(resourceCPU))
		pl.hold(resourceCPU, main.Nodes())
		if m == poolMember && grantedMode(main) == poolOwner {
			pl.hold(resourceCPU, pl.boundNodes(main.Container, pl.state))
		}
		return !current.IsEmpty() && current.IsSubsetOf(exclusiveCPUs(main).Union(pl.start)), nil
	}
	n := cpusToHold(pl.request, container, m)
	// The cpu plugin alone refuses, so that the pod's status names the right one.
	if err := pl.pool.CheckSize(n); err != nil && pl.resource == resourceCPU {
		return false, err
	}
	grant, found := pl.state.Grant(resourceCPU, id)
	start := pl.startingCPUs(container, m, exclusiveCPUs(grant))
	staying = start.Size() == n && start.Equals(current) && pl.room.cpus.Contains(start)
	pl.total[resourceCPU] += float64(n)
	pl.start, pl.adopted = pl.start.Union(start), pl.adopted || staying && !found
	pl.hold(resourceCPU, pl.nodesOf(start))
	return staying, nil
}

func (pl *placement) hold(resource string, nodes []int) {
	pl.held[resource] = intersect(union(pl.held[resource], nodes), pl.nodes)
}

// check works out the open demand, and refuses if the machine is short of the
// plugin's own resource. A shortage of another is left to that one's plugin: the
// kubelet may know that it is about to be released.
func (pl *placement) check() error {
	pl.open = maps.Clone(pl.total)
	for resource, quantity := range pl.total {
		short := pl.room.most(resource, pl.nodes) < quantity
		if resource == pl.resource && short {
			return pl.shortage(resource)
		}
		grant, _ := pl.state.Grant(resource, pl.request.Container)
		placed := !pl.request.WholePod && sum(grant.Amounts) == quantity || resource == resourceCPU && pl.staying
		if resource != pl.resource && (short || placed) {
			delete(pl.open, resource)
		}
	}
	return nil
}

func (pl *placement) shortage(resource string) error {
	if resource == resourceCPU {
		return fmt.Errorf("not enough exclusive CPUs: %.0f requested, but %s", pl.total[resource], pl.room.cpus)
	}
	return memoryShortage(resource, pl.total[resource], pl.room.memory[resource])
}

// footprint returns the nodes that the containers use of any resource but one.
func (pl *placement) footprint(except string) []int {
	var nodes []int
	for resource, held := range pl.held {
		if resource != except {
			nodes = union(nodes, held)
		}
	}
	return nodes
}

// hints offers the sets of nodes with room for every resource. All plugins then
// prefer the same sets, even if the memory needs two nodes and the CPUs one.
func (p *pinner) hints(resource string) func(context.Context, resourceplugin.Request, *resourceplugin.State) ([]resourceplugin.Hint, error) {
	return func(_ context.Context, request resourceplugin.Request, state *resourceplugin.State) ([]resourceplugin.Hint, error) {
		pinned := slices.DeleteFunc(slices.Clone(containersOf(request)), func(c resourceplugin.ContainerRequests) bool {
			return modeOf(request, c) == shared
		})
		if len(pinned) == 0 {
			return nil, nil
		}
		pl := p.newPlacement(resource, request, state)
		for _, container := range pinned {
			if err := pl.add(container, modeOf(request, container)); err != nil {
				return nil, err
			}
		}
		if err := pl.check(); err != nil {
			return nil, err
		}
		// A running container grows where it is.
		footprint, idle := pl.footprint(""), p.idleRoom()
		fitsIdle := func(nodes []int) bool { return idle.fits(pl.total, nodes) }
		hints := resourceplugin.NodeHints(p.nodes, func(nodes []int) bool {
			return contains(nodes, footprint) && pl.room.fits(pl.open, nodes)
		}, fitsIdle)
		sockets := 0
		if p.alignBySocket {
			sockets = p.fewestSockets(fitsIdle)
		}
		for i, hint := range hints {
			// The affinity that a container was admitted with may be wider than its footprint.
			if pl.staying && pl.adopted || slices.Equal(hint.Nodes, footprint) || p.alignBySocket && len(p.sockets(hint.Nodes)) <= sockets {
				hints[i].Preferred = true
			}
		}
		return hints, nil
	}
}

func (p *pinner) idleRoom() room {
	idle := room{memory: map[string][]resourceplugin.Amount{}}
	if p.pool != nil {
		idle.cpus = p.pool.Free(cpuset.New())
	}
	for _, b := range p.banks {
		for _, zone := range b.zones {
			idle.memory[b.resource] = append(idle.memory[b.resource], resourceplugin.Amount{Location: zone.Location, Quantity: zone.Capacity - zone.Reserved})
		}
	}
	return idle
}

func (p *pinner) sockets(nodes []int) []int {
	var sockets []int
	for _, id := range nodes {
		node, _ := p.topology.Node(id)
		sockets = union(sockets, node.Sockets())
	}
	return sockets
}

func (p *pinner) fewestSockets(fits func([]int) bool) int {
	fewest := len(p.sockets(p.nodes))
	for _, hint := range resourceplugin.NodeHints(p.nodes, fits, fits) {
		fewest = min(fewest, len(p.sockets(hint.Nodes)))
	}
	return fewest
}

// choose returns the best set of nodes that has room and contains required. Like
// the kubelet's own managers, it leaves the kubelet's affinity only if that has no
// room, which the strict policies have ruled out by then.
func (pl *placement) choose(required []int) []int {
	affinity := intersect(pl.request.Nodes, pl.nodes)
	candidates := pl.candidates(required, affinity)
	if len(candidates) == 0 {
		candidates = pl.candidates(required, pl.nodes)
	}
	width := len(candidates[0])
	candidates = slices.DeleteFunc(candidates, func(nodes []int) bool { return len(nodes) > width })
	if len(candidates) == 1 {
		return candidates[0]
	}
	devices, pod := pl.deviceNodes(), pl.podNodes()
	costs := func(nodes []int) []int {
		splitCache := 0
		if cpus := int(pl.open[resourceCPU]); cpus > 0 && width == 1 && !pl.room.cpus.FitsOneCache(nodes, cpus) {
			splitCache = 1
		}
		return []int{
			-len(intersect(nodes, affinity)), -len(intersect(nodes, devices)), -len(intersect(nodes, pod)),
			splitCache, pl.distance(nodes),
		}
	}
	return slices.MinFunc(candidates, func(a, b []int) int { return slices.Compare(costs(a), costs(b)) })
}

// candidates lists, narrowest first, the ways to add some of the optional nodes.
func (pl *placement) candidates(required, optional []int) [][]int {
	if len(required) > 0 && pl.room.fits(pl.open, required) {
		return [][]int{required}
	}
	fits := func(extra []int) bool { return pl.room.fits(pl.open, union(required, extra)) }
	var sets [][]int
	for _, hint := range resourceplugin.NodeHints(without(optional, required), fits, fits) {
		sets = append(sets, union(required, hint.Nodes))
	}
	return sets
}

// deviceNodes returns the nodes where the container has, or could have, the other
// resources that this process serves, such as NIC bandwidth.
func (pl *placement) deviceNodes() []int {
	var nodes []int
	for resource, quantity := range containersOf(pl.request)[0].Requests {
		if _, pinned := pl.held[resource]; pinned {
			continue
		}
		if grant, found := pl.state.Grant(resource, pl.request.Container); found {
			nodes = union(nodes, grant.Nodes())
			continue
		}
		for _, free := range pl.state.Free(resource, pl.request) {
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
	for _, resource := range pl.resources() {
		for _, grant := range pl.state.Grants(resource) {
			if grant.Container.PodUID == pl.request.Container.PodUID {
				nodes = union(nodes, grant.Nodes())
			}
		}
	}
	return nodes
}

func (p *pinner) distance(nodes []int) int {
	total := 0
	for _, from := range nodes {
		node, _ := p.topology.Node(from)
		for _, to := range nodes {
			total += int(node.Distances[to])
		}
	}
	return total
}

func sum(amounts []resourceplugin.Amount) float64 {
	total := 0.0
	for _, amount := range amounts {
		total += amount.Quantity
	}
	return total
}

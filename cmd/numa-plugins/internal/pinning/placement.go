package pinning

import (
	"fmt"
	"maps"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// placement is one plugin's view of one request.
type placement struct {
	*Pinner
	query
	// plugin is the resource of the plugin that is asked.
	plugin    string
	state     *resourceplugin.State
	cpuGrants []resourceplugin.Grant
	// nodes is the NUMA nodes that the pod may be charged on.
	nodes []int
	room  room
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

func (p *Pinner) newPlacement(plugin string, q query, state *resourceplugin.State) *placement {
	pl := &placement{
		Pinner: p, query: q, plugin: plugin, state: state, cpuGrants: state.Grants(resourceCPU), nodes: p.cpuNodes,
		total: demand{}, held: map[string][]int{}, staying: true,
	}
	if q.wishes.CPULessMemory || p.memory.CPULessNodes == cpulessAlways {
		pl.nodes = union(p.cpuNodes, p.memoryNodes)
	}
	pl.room = p.roomFor(q, state, pl.cpuGrants)
	return pl
}

// add counts a pinned container's requests, and the nodes that it is on.
func (pl *placement) add(container resourceplugin.ContainerRequests, m mode) error {
	staying, err := pl.addCPUs(container, m)
	if err != nil {
		return err
	}
	need, requests := demand{}, map[string]float64{}
	maps.Copy(requests, container.Requests)
	container.Requests = requests
	for _, b := range pl.banks {
		if _, requested := requests[b.resource]; !requested {
			grant, _ := pl.state.Grant(b.resource, pl.id(container))
			requests[b.resource] = grant.Requested
		}
		need[b.resource] = b.toHold(pl.query, container, m)
		pl.total[b.resource] += need[b.resource]
	}
	var mems []int
	if staying && m != poolMember {
		mems = pl.currentMems(container, need)
	}
	pl.mems, pl.staying = union(pl.mems, mems), pl.staying && staying
	for _, b := range pl.banks {
		grant, found := pl.state.Grant(b.resource, pl.id(container))
		nodes := grant.Nodes()
		if len(mems) > 0 {
			nodes, pl.adopted = mems, pl.adopted || !found && b.resource == resourceMemory
		}
		pl.hold(b.resource, nodes)
	}
	return nil
}

// addCPUs reports whether the container stays on the CPUs that it runs on.
func (pl *placement) addCPUs(container resourceplugin.ContainerRequests, m mode) (staying bool, err error) {
	if pl.cpus == nil || m == memoryBound {
		pl.hold(resourceCPU, nil)
		return true, nil
	}
	current := pl.currentCPUs(container, m)
	if m.followsMain() {
		main := mainOf(pl.Container, pl.cpuGrants)
		pl.hold(resourceCPU, main.Nodes())
		if m == poolMember && grantedMode(main) == poolOwner {
			pl.hold(resourceCPU, pl.boundNodes(main.Container, pl.state))
		}
		return !current.IsEmpty() && current.IsSubsetOf(ownCPUs(main).Union(pl.start)), nil
	}
	n := pl.cpusToHold(container, m)
	// The cpu plugin alone refuses, so that the pod's status names the right one.
	if err := pl.cpus.CheckSize(n); err != nil && pl.plugin == resourceCPU {
		return false, err
	}
	grant, found := pl.state.Grant(resourceCPU, pl.id(container))
	start := pl.startingCPUs(container, m, ownCPUs(grant))
	staying = start.Size() == n && (start.Equals(current) || m == mixed && start.IsSubsetOf(current)) && pl.room.cpus.Contains(start)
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
		if resource == pl.plugin && short {
			return pl.shortage(resource)
		}
		grant, _ := pl.state.Grant(resource, pl.Container)
		placed := !pl.WholePod && sum(grant.Amounts) == quantity
		if resource == resourceCPU {
			placed = pl.staying || !pl.WholePod && ownCPUs(grant).Size() == int(quantity)
		}
		if resource != pl.plugin && (short || placed) {
			delete(pl.open, resource)
		}
	}
	return nil
}

func (pl *placement) shortage(resource string) error {
	if resource == resourceCPU {
		return fmt.Errorf("not enough exclusive CPUs: %.0f requested, but %s", pl.total[resource], pl.room.cpus)
	}
	return memoryShortage(resource, pl.total[resource], pl.room.memory[resource], pl.nodes)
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

func sum(amounts []resourceplugin.Amount) float64 {
	total := 0.0
	for _, amount := range amounts {
		total += amount.Quantity
	}
	return total
}

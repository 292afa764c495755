package pinning

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// binding chooses the one NUMA node of a shared pod. Whichever container and plugin
// is asked first looks for room for the whole pod, and the others follow.
type binding struct {
	*Pinner
	query
	need demand
	// free is by resource, and has only the nodes that could serve.
	free map[string]byNode
	// home is the pod's node so far, if it has one.
	home []int
}

func (p *Pinner) newBinding(q query, state *resourceplugin.State) binding {
	b := binding{Pinner: p, query: q, need: demand{}, free: map[string]byNode{resourceCPU: {}}}
	others := slices.DeleteFunc(state.Grants(resourceCPU), q.inPod)
	pool, charged := p.pool.Shared(exclusiveCPUs(others...).Union(parseList(q.TakenCPUs))), boundCPUs(others)
	for _, node := range p.nodesOf(pool) {
		b.free[resourceCPU][node] = float64(pool.Intersection(p.pool.CPUsOf([]int{node})).Difference(p.pool.Reserved()).Size()) - charged[node]
	}
	for _, bank := range p.banks {
		b.free[bank.resource] = bank.free(slices.DeleteFunc(state.Grants(bank.resource), q.inPod))
	}
	var current []int
	for _, resource := range p.resources() {
		b.need[resource] = q.podTotal(resource)
		for _, container := range q.Pod {
			// A container that is still pinned is about to give that up.
			cpu, found := state.Grant(resourceCPU, q.id(container))
			if grant, _ := state.Grant(resource, q.id(container)); !found || grantedMode(cpu) == nodeBound {
				b.home = union(b.home, grant.Nodes())
			}
			current = union(current, parseList(container.Current.Mems).List())
		}
	}
	if b.home = intersect(b.home, p.cpuNodes); len(b.home) != 1 {
		b.home = nil
	}
	if current = intersect(current, p.cpuNodes); b.home == nil && len(current) == 1 && b.fits(current[0]) {
		b.home = current
	}
	return b
}

// boundCPUs sums the requests of node-bound containers.
func boundCPUs(cpuGrants []resourceplugin.Grant) byNode {
	charged := byNode{}
	for _, grant := range cpuGrants {
		if grantedMode(grant) == nodeBound {
			for _, amount := range grant.Amounts {
				charged[amount.Node] += amount.Quantity
			}
		}
	}
	return charged
}

// rounding is less than a millicore, and more than the error in a sum of them.
const rounding = 1e-6

func (b binding) fits(node int) bool {
	_, hasCPUs := b.free[resourceCPU][node]
	return hasCPUs && slices.Contains(b.memoryNodes, node) &&
		!slices.ContainsFunc(b.resources(), func(resource string) bool { return b.need[resource] > max(0, b.free[resource][node])+rounding })
}

// candidates returns the nodes with room, or an error with the figures.
func (b binding) candidates() ([]int, error) {
	nodes := b.cpuNodes
	if b.home != nil {
		nodes = b.home
	}
	if fitting := slices.DeleteFunc(slices.Clone(nodes), func(node int) bool { return !b.fits(node) }); len(fitting) > 0 {
		return fitting, nil
	}
	describe := func(quantity func(resource string) float64) string {
		parts := []string{fmt.Sprintf("%g shared CPUs", math.Round(max(0, quantity(resourceCPU))*1000)/1000)}
		for _, bank := range b.banks {
			if b.need[bank.resource] > 0 {
				parts = append(parts, formatBytes(quantity(bank.resource))+" of "+bank.resource)
			}
		}
		return strings.Join(parts, " and ")
	}
	var free []string
	for _, node := range nodes {
		free = append(free, fmt.Sprintf("node %d has %s", node, describe(func(resource string) float64 { return b.free[resource][node] })))
	}
	return nil, fmt.Errorf("no NUMA node to bind the pod to: it requests %s, but %s", describe(func(resource string) float64 { return b.need[resource] }), strings.Join(free, "; "))
}

func (b binding) hints() (hints []resourceplugin.Hint, err error) {
	nodes, err := b.candidates()
	for _, node := range nodes {
		hints = append(hints, resourceplugin.Hint{Nodes: []int{node}, Preferred: true})
	}
	return hints, err
}

// node returns the kubelet's choice if that has room, and else the node with the most CPUs to spare.
func (b binding) node() (int, error) {
	nodes, err := b.candidates()
	if err != nil {
		return 0, err
	}
	if chosen := intersect(nodes, b.Nodes); len(chosen) > 0 {
		nodes = chosen
	}
	return slices.MaxFunc(nodes, func(x, y int) int { return cmp.Compare(b.free[resourceCPU][x], b.free[resourceCPU][y]) }), nil
}

// share returns what a container is charged. The main one bears what only the pod requests.
func (q query) share(container resourceplugin.ContainerRequests, resource string) float64 {
	switch container.Type {
	case resourceplugin.Init:
		return 0
	case resourceplugin.Main:
		rest := q.PodRequests[resource]
		for _, other := range q.longRunning() {
			if other.Name != container.Name {
				rest -= other.Requests[resource]
			}
		}
		return max(rest, container.Requests[resource])
	default:
		return container.Requests[resource]
	}
}

// keptShared returns CPUs that must not become exclusive: enough on each node for the
// requests of the pods that are bound to it, and at least one if a container uses its shared CPUs.
func (p *Pinner) keptShared(q query, others []resourceplugin.Grant, notShared cpuset.CPUSet) cpuset.CPUSet {
	charged := boundCPUs(others)
	var used []int
	for _, grant := range others {
		if m := grantedMode(grant); m == nodeBound || m == mixed {
			used = union(used, grant.Nodes())
		}
	}
	if q.wishes.SharedCPUs && q.wishes.CPUs.Domain == "" {
		used = p.cpuNodes
	}
	kept := cpuset.New()
	if len(used) == 0 {
		return kept
	}
	pool, grantable := p.pool.Shared(notShared), q.cpus.Grantable()
	for _, node := range used {
		here := pool.Intersection(p.pool.CPUsOf([]int{node}))
		// Those that are never exclusive come first.
		staying := here.Difference(grantable)
		lacking := max(1-staying.Size(), roundUp(charged[node]-rounding)-staying.Difference(p.pool.Reserved()).Size(), 0)
		kept = kept.Union(p.pool.Part(here.Intersection(grantable), lacking))
	}
	return kept
}

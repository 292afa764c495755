package pinning

import (
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/cpupool"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/cmd/numa-plugins/internal/nodesets"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// demand is what pinned containers need, by resource.
type demand map[string]float64

// byNode holds a quantity for each NUMA node.
type byNode = map[int]float64

// room is what a request could have.
type room struct {
	cpus   cpupool.Free
	memory map[string]byNode
}

// roomFor returns what other containers have left. cpuGrants is all of those.
func (p *Pinner) roomFor(q query, state *resourceplugin.State, cpuGrants []resourceplugin.Grant) room {
	// A resize can turn containers' own CPUs into a pool, or a pool into those.
	pooling := q.modeOf(q.own()) == poolOwner
	replaced := func(grant resourceplugin.Grant) bool { return q.Replaces(grant) || pooling && q.inPod(grant) }
	others := slices.DeleteFunc(slices.Clone(cpuGrants), func(grant resourceplugin.Grant) bool {
		return replaced(grant) || q.inPod(grant) && grantedMode(grant) == poolOwner
	})
	r := room{memory: map[string]byNode{}}
	var inUse []int
	for _, b := range p.banks {
		grants := slices.DeleteFunc(state.Grants(b.resource), replaced)
		r.memory[b.resource] = b.free(grants)
		for _, node := range q.ownedNodes(others) {
			r.memory[b.resource][node] = 0
		}
		for _, grant := range grants {
			if q.wishes.CPUs.Domain == cpupool.NUMANode && !q.inPod(grant) {
				inUse = union(inUse, grant.Nodes())
			}
		}
	}
	if q.cpus != nil {
		taken := exclusiveCPUs(others...).Union(parseList(q.TakenCPUs), q.siblingsCPUs(state))
		if len(inUse) > 0 {
			// A node with another pod's memory is not to be had whole.
			taken = taken.Union(p.pool.CPUsOf(inUse).Intersection(q.cpus.Grantable()))
		}
		r.cpus = q.cpus.Free(taken.Union(p.keptShared(q, others, taken.Union(exclusiveCPUs(cpuGrants...)))))
	}
	return r
}

// ownedNodes returns the NUMA nodes that other pods have to themselves.
func (q query) ownedNodes(cpuGrants []resourceplugin.Grant) (nodes []int) {
	for _, grant := range cpuGrants {
		if grant.Notes[noteDomain] == string(cpupool.NUMANode) && !q.inPod(grant) {
			nodes = union(nodes, grant.Nodes())
		}
	}
	return nodes
}

func (p *Pinner) idleRoom(q query) room {
	idle := room{memory: map[string]byNode{}}
	if q.cpus != nil {
		idle.cpus = q.cpus.Free(p.keptShared(q, nil, cpuset.New()))
	}
	for _, b := range p.banks {
		idle.memory[b.resource] = b.free(nil)
	}
	return idle
}

func (r room) most(resource string, nodes []int) float64 {
	if resource == resourceCPU {
		return float64(r.cpus.Most(nodes))
	}
	total, free := 0.0, r.memory[resource]
	for _, node := range nodes {
		total += free[node]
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

// needs states a demand for a search, once for each kind of CPU that could meet it.
func (r room) needs(need demand) [][]nodesets.Need {
	var memory []nodesets.Need
	for resource, free := range r.memory {
		memory = append(memory, nodesets.Need{Want: need[resource], Have: free})
	}
	if need[resourceCPU] == 0 {
		return [][]nodesets.Need{memory}
	}
	var ways [][]nodesets.Need
	for _, counts := range r.cpus.ByNode() {
		cpus := nodesets.Need{Want: need[resourceCPU], Have: byNode{}}
		for node, n := range counts {
			cpus.Have[node] = float64(n)
		}
		ways = append(ways, append(slices.Clone(memory), cpus))
	}
	return ways
}

// narrowest lists the narrowest ways to meet a demand by adding some of the optional nodes.
func (l layout) narrowest(r room, need demand, required, optional []int) (sets [][]int) {
	for _, needs := range r.needs(need) {
		found := nodesets.Search{Required: required, Optional: without(optional, required), Needs: needs, Distance: l.remoteness}.Narrowest()
		if len(sets) == 0 || len(found) > 0 && len(found[0]) < len(sets[0]) {
			sets = found
		} else if len(found) > 0 && len(found[0]) == len(sets[0]) {
			sets = append(sets, found...)
		}
	}
	slices.SortFunc(sets, slices.Compare)
	return slices.CompactFunc(sets, slices.Equal)
}

// fewestSockets returns, for each of the smallest groups of sockets that meet a demand, all of their nodes.
func (l layout) fewestSockets(r room, need demand, nodes []int) (sets [][]int) {
	members := map[int][]int{}
	for _, node := range intersect(nodes, l.cpuNodes) {
		members[l.socketsOf[node][0]] = append(members[l.socketsOf[node][0]], node)
	}
	for _, needs := range r.needs(need) {
		search := nodesets.Search{Optional: l.sockets(nodes)}
		for _, need := range needs {
			bySocket := nodesets.Need{Want: need.Want, Have: map[int]float64{}}
			for socket, nodes := range members {
				for _, node := range nodes {
					bySocket.Have[socket] += need.Have[node]
				}
			}
			search.Needs = append(search.Needs, bySocket)
		}
		for _, sockets := range search.Narrowest() {
			var set []int
			for _, socket := range sockets {
				set = union(set, members[socket])
			}
			sets = append(sets, set)
		}
	}
	return sets
}

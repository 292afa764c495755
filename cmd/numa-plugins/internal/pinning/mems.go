package pinning

import (
	"k8s.io/utils/cpuset"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin"
)

// deriveMems gives a container that is bound to no node all of them, which also
// ends an earlier binding.
func (p *Pinner) deriveMems(state *resourceplugin.State) {
	anywhere := cpuset.New(p.memoryNodes...).String()
	for _, grant := range state.Grants(resourceMemory) {
		grant.Cgroup.Mems = anywhere
		if nodes := p.boundNodes(grant.Container, state); len(nodes) > 0 {
			if grant.Notes[noteCPULess] != "" {
				nodes = union(nodes, intersect(p.cpulessNodes, p.memoryNodes))
			}
			grant.Cgroup.Mems = cpuset.New(nodes...).String()
		}
		state.Revise(grant)
	}
}

// boundNodes returns the nodes of a container's CPUs, memory and huge pages.
func (p *Pinner) boundNodes(container resourceplugin.Container, state *resourceplugin.State) []int {
	cpu, _ := state.Grant(resourceCPU, container)
	nodes := cpu.Nodes()
	if m := grantedMode(cpu); m.borrowsCPUs() {
		switch main := mainOf(container, state.Grants(resourceCPU)); {
		case !grantedMode(main).holdsCPUs():
		case m == beforeMain:
			return p.nodesBefore(main.Container, container, state)
		case m == poolMember && grantedMode(main) == poolOwner:
			nodes = p.boundNodes(main.Container, state)
		default:
			nodes = main.Nodes()
		}
	}
	if memory, _ := state.Grant(resourceMemory, container); memory.Notes[noteMems] != "" {
		nodes = parseList(memory.Notes[noteMems]).List()
	}
	for _, b := range p.banks {
		grant, _ := state.Grant(b.resource, container)
		nodes = union(nodes, grant.Nodes())
	}
	return intersect(nodes, p.memoryNodes)
}

// nodesBefore returns the main container's nodes for an init container, unless that
// needs more there than the main container holds and is free.
func (p *Pinner) nodesBefore(main, init resourceplugin.Container, state *resourceplugin.State) []int {
	nodes := p.boundNodes(main, state)
	for _, b := range p.banks {
		own, _ := state.Grant(b.resource, init)
		held, _ := state.Grant(b.resource, main)
		if lacking := own.Requested - sum(held.Amounts); lacking > 0 {
			free := b.free(state.Grants(b.resource))
			for _, node := range nodes {
				lacking -= free[node]
			}
			if lacking > 0 {
				return nil
			}
		}
	}
	return nodes
}

// reachesCPULess reports whether a container with bound memory may also use the
// nodes without CPUs. No plugin is told which GPU a container gets, so it reaches them all.
func (p *Pinner) reachesCPULess(q query, container resourceplugin.ContainerRequests) bool {
	if len(p.cpulessNodes) == 0 {
		return false
	}
	for resource, quantity := range container.Requests {
		if quantity > 0 && matchesAny(p.memory.gpuResources(), resource) {
			return true
		}
	}
	return q.wishes.CPULessMemory
}

func (p *Pinner) memoryNotes(q query) map[string]string {
	if p.reachesCPULess(q, q.own()) {
		return map[string]string{noteCPULess: "true"}
	}
	return map[string]string{}
}

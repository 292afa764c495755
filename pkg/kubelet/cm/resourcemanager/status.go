package resourcemanager

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

// Status describes the manager's state for an operator.
func (m *Manager) Status() *podresourcesapi.GetStatusResponse {
	m.mu.Lock()
	defer m.mu.Unlock()
	reply := &podresourcesapi.GetStatusResponse{TopologyPolicy: m.config.TopologyPolicy, TopologyScope: m.config.TopologyScope}
	for _, name := range sortedKeys(m.plugins) {
		reply.Resources = append(reply.Resources, m.resourceStatusLocked(m.plugins[name]))
	}
	for _, p := range m.pods {
		if p.spec != nil || len(p.holds) > 0 {
			reply.Pods = append(reply.Pods, m.podStatusLocked(p))
		}
	}
	slices.SortFunc(reply.Pods, func(a, b *podresourcesapi.PodStatus) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Uid, b.Uid))
	})
	return reply
}

func (m *Manager) resourceStatusLocked(pl *plugin) *podresourcesapi.ResourceStatus {
	reply := &podresourcesapi.ResourceStatus{
		Name:          pl.name,
		FailurePolicy: string(m.config.Settings.failurePolicy(pl.name)),
		LastError:     pl.lastError,
		StandingBy:    pl.standingBy,
		Options: &podresourcesapi.PluginOptions{
			PreStartRequired:      pl.Options.PreStart,
			WithTopologyAlignment: pl.Options.Hints,
			NeedReconcile:         pl.Options.Reconcile,
			AllContainers:         pl.Options.AllContainers,
			PushesUpdates:         pl.Options.Pushes,
		},
	}
	for _, e := range m.endpoints.List(pl.name) {
		serving := e == pl.endpoint
		reply.Endpoints = append(reply.Endpoints, &podresourcesapi.EndpointStatus{Socket: e.Registration.Socket, Connected: true, Serving: serving, Slow: serving && pl.slow()})
	}
	return reply
}

func (m *Manager) podStatusLocked(p *pod) *podresourcesapi.PodStatus {
	allocations := map[slot]*podresourcesapi.AllocationStatus{}
	for s, g := range p.grants {
		allocation := &podresourcesapi.AllocationStatus{Resource: s.resource, Request: g.Request, Cgroup: p.values(s.container, func(other *grant) bool { return other == g })}
		for _, node := range g.Hint.Mask.Nodes() {
			allocation.NumaNodes = append(allocation.NumaNodes, uint32(node))
		}
		allocations[s] = allocation
	}
	for _, need := range p.unmet() {
		allocation := cmp.Or(allocations[slotOf(need)], &podresourcesapi.AllocationStatus{Resource: need.Resource})
		allocation.Request = need.Quantity
		allocation.WaitingFor = cmp.Or(m.reasonLocked(p, need.Resource), m.obstacleLocked(p, need.Container.Name), errors.New("its turn in the queue")).Error()
		allocations[slotOf(need)] = allocation
	}

	reply := &podresourcesapi.PodStatus{Uid: string(p.uid), Namespace: p.namespace, Name: p.name}
	for _, s := range slices.SortedFunc(maps.Keys(allocations), func(a, b slot) int {
		return cmp.Or(cmp.Compare(a.container, b.container), cmp.Compare(a.resource, b.resource))
	}) {
		if n := len(reply.Containers); n == 0 || reply.Containers[n-1].Name != s.container {
			reply.Containers = append(reply.Containers, &podresourcesapi.ContainerStatus{Name: s.container})
		}
		container := reply.Containers[len(reply.Containers)-1]
		container.Allocations = append(container.Allocations, allocations[s])
	}
	for _, resource := range sortedKeys(p.holds) {
		if p.holds[resource].releasing {
			reply.Releasing = append(reply.Releasing, resource)
		}
	}
	return reply
}

package view

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
	podresourcesapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/podresources/v1alpha1"
)

// Status describes the plugins and pods for an operator.
func Status(s *store.Store, endpoints *endpoint.Store) *podresourcesapi.GetStatusResponse {
	reply := &podresourcesapi.GetStatusResponse{}
	for _, pl := range s.Plugins() {
		reply.Resources = append(reply.Resources, resourceStatus(pl, s.FailurePolicy(pl.Name), endpoints.List(pl.Name)))
	}
	for p := range s.Pods() {
		if p.Spec() != nil || len(p.Holders()) > 0 {
			reply.Pods = append(reply.Pods, podStatus(s, p))
		}
	}
	slices.SortFunc(reply.Pods, func(a, b *podresourcesapi.PodStatus) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Uid, b.Uid))
	})
	return reply
}

func resourceStatus(pl *store.Plugin, failurePolicy policy.FailurePolicy, endpoints []*endpoint.Endpoint) *podresourcesapi.ResourceStatus {
	reply := &podresourcesapi.ResourceStatus{
		Name:          pl.Name,
		FailurePolicy: string(failurePolicy),
		LastError:     pl.LastError,
		StandingBy:    pl.StandingBy(),
		Options: &podresourcesapi.PluginOptions{
			PreStartRequired:      pl.Options.PreStart,
			WithTopologyAlignment: pl.Options.Hints,
			NeedReconcile:         pl.Options.Reconcile,
			AllContainers:         pl.Options.AllContainers,
			PushesUpdates:         pl.Options.Pushes,
		},
	}
	for _, e := range endpoints {
		serving := e == pl.Endpoint()
		reply.Endpoints = append(reply.Endpoints, &podresourcesapi.EndpointStatus{Socket: e.Registration.Socket, Connected: true, Serving: serving, Slow: serving && pl.Slow()})
	}
	return reply
}

func podStatus(s *store.Store, p *record.Pod) *podresourcesapi.PodStatus {
	allocations := map[record.Slot]*podresourcesapi.AllocationStatus{}
	for slot, g := range p.Grants() {
		allocations[slot] = &podresourcesapi.AllocationStatus{Resource: slot.Resource, Request: g.Size.Quantity, NumaNodes: nodeList(g.Hint.Mask), Cgroup: g.Values()}
	}
	for _, need := range p.Unmet() {
		allocation := cmp.Or(allocations[record.SlotOf(need)], &podresourcesapi.AllocationStatus{Resource: need.Resource})
		allocation.Request = need.Quantity
		allocation.WaitingFor = cmp.Or(s.Facts(p, need.Resource).Why(), policy.Obstacle(p, need.Container.Name, s.Facts), errors.New("its turn in the queue")).Error()
		allocations[record.SlotOf(need)] = allocation
	}

	reply := &podresourcesapi.PodStatus{Uid: string(p.UID), Namespace: p.Namespace, Name: p.Name, ClaimedDevices: claimedDevices(p.Wishes)}
	for _, slot := range slices.SortedFunc(maps.Keys(allocations), func(a, b record.Slot) int {
		return cmp.Or(cmp.Compare(a.Container, b.Container), cmp.Compare(a.Resource, b.Resource))
	}) {
		if n := len(reply.Containers); n == 0 || reply.Containers[n-1].Name != slot.Container {
			reply.Containers = append(reply.Containers, &podresourcesapi.ContainerStatus{Name: slot.Container, ExclusiveCpus: s.ExclusiveCPUs(p, slot.Container).String()})
		}
		container := reply.Containers[len(reply.Containers)-1]
		container.Allocations = append(container.Allocations, allocations[slot])
	}
	for _, name := range p.Ephemeral() {
		if cpus := s.ExclusiveCPUs(p, name); !cpus.IsEmpty() {
			reply.Containers = append(reply.Containers, &podresourcesapi.ContainerStatus{Name: name, ExclusiveCpus: cpus.String()})
		}
	}
	reply.Releasing = slices.DeleteFunc(p.Holders(), func(resource string) bool { return !p.Hold(resource).Ending() })
	return reply
}

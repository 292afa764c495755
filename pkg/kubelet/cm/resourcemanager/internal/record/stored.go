package record

import (
	"slices"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// Stored returns the pod's part of the checkpoint, if it has one.
func (p *Pod) Stored() (stored state.Pod, found bool) {
	if len(p.holds) == 0 && len(p.intents) == 0 && len(p.Affinity) == 0 {
		return stored, false
	}
	stored = state.Pod{Namespace: p.Namespace, Name: p.Name, Level: p.Level, Containers: map[string]state.Container{}}
	for _, resource := range p.Holders() {
		if p.holds[resource].Ending() {
			stored.Releasing = append(stored.Releasing, resource)
		} else {
			stored.Holders = append(stored.Holders, resource)
		}
	}
	for resource := range p.intents {
		if p.holds[resource] == nil {
			stored.Holders = append(stored.Holders, resource)
		}
	}
	slices.Sort(stored.Holders)
	for name, affinity := range p.Affinity {
		stored.Containers[name] = state.Container{Affinity: affinity}
	}
	for s, g := range p.grants {
		container := stored.Containers[s.Container]
		if container.Grants == nil {
			container.Grants = map[string]state.Grant{}
		}
		container.Grants[s.Resource] = state.Grant{
			Request: g.Size.Quantity, PodTotal: g.Size.PodTotal, Limit: g.Size.Limit, PodLimit: g.Size.PodLimit,
			Hint: g.Hint, Confined: g.Confined, Devices: g.Devices,
			Unconfirmed: g.InDoubt(), Unsettled: g.phase == Unsettled, Entries: g.Entries, Placements: g.Placements,
		}
		stored.Containers[s.Container] = container
	}
	return stored, true
}

// Restore fills a new record from a checkpoint, on a machine that has these NUMA nodes.
func (p *Pod) Restore(stored state.Pod, resources map[string]state.Resource, nodes numa.Mask, rebooted bool) {
	p.Namespace, p.Name, p.Level = stored.Namespace, stored.Name, stored.Level
	if len(stored.Holders) > 0 || len(stored.Containers) > 0 {
		p.Advance(Readmitted)
	}
	for _, resource := range stored.Holders {
		p.holds[resource] = &Hold{}
	}
	for _, resource := range stored.Releasing {
		p.holds[resource] = &Hold{phase: Releasing}
	}
	for name, container := range stored.Containers {
		if container.Affinity.Mask != 0 && nodes.Contains(container.Affinity.Mask) {
			p.Affinity[name] = container.Affinity
		}
		for resource, g := range container.Grants {
			phase := Granted
			switch {
			// Plugins, and the machine itself, may not be what they were before a reboot.
			case g.Unconfirmed && !g.Unsettled || rebooted:
				phase = Unconfirmed
			case g.Unsettled:
				phase = Unsettled
			// Any other plugin never changes a grant, so the checkpoint cannot lag.
			case resources[resource].Options.Reports():
				phase = Restored
			}
			p.grants[Slot{name, resource}] = &Grant{
				Size:   request.Size{Quantity: g.Request, PodTotal: g.PodTotal, Limit: g.Limit, PodLimit: g.PodLimit},
				Listed: true, Hint: g.Hint, Confined: g.Confined, Devices: g.Devices,
				Entries: g.Entries, Placements: g.Placements, PlacementsStale: g.Entries != nil,
				phase: phase, mayLag: phase != Granted,
			}
		}
	}
}

package resourcemanager

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/offer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
)

// WithoutAssociatedDevices returns a pod as the topology manager is to see it: without
// the associated devices that it has yet to get, which the device manager would choose itself.
func (m *Manager) WithoutAssociatedDevices(spec *v1.Pod) *v1.Pod {
	var rules request.Rules
	m.mon.Locked(func() { rules = m.store.Rules() })
	needs, _ := rules.Needs(spec)
	needs = slices.DeleteFunc(needs, func(need request.Need) bool { return len(need.Devices) == 0 })
	if len(needs) == 0 {
		return spec
	}
	spec = spec.DeepCopy()
	containers := slices.Concat(spec.Spec.InitContainers, spec.Spec.Containers)
	for _, need := range needs {
		resources := containers[slices.IndexFunc(containers, func(c v1.Container) bool { return c.Name == need.Container.Name })].Resources
		for resource := range need.Devices {
			if len(m.config.Devices.Held(spec.UID, need.Container.Name, resource)) == 0 {
				delete(resources.Limits, v1.ResourceName(resource))
				delete(resources.Requests, v1.ResourceName(resource))
			}
		}
	}
	return spec
}

// assignMissingDevices gets a container its associated devices if the device manager has no
// record of them: because it starts without a grant, or because that record was lost.
func (m *Manager) assignMissingDevices(p *record.Pod, container string) error {
	spec := p.Spec()
	for _, need := range p.Needs() {
		if need.Container.Name != container {
			continue
		}
		var chosen map[string][]string
		if g := p.Grant(record.SlotOf(need)).InForce(); g.Usable() {
			chosen = g.Devices
		}
		for resource, count := range need.Devices {
			var err error
			m.mon.Unlocked(func() { err = m.assignIfMissing(spec, container, resource, count, chosen[resource]) })
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Manager) assignIfMissing(spec *v1.Pod, container, resource string, count int, chosen []string) error {
	stock := offer.TakeStock(m.config.Devices, m.config.NUMANodes, spec, resource)
	if len(stock.Held[container]) > 0 {
		return nil
	}
	if chosen == nil {
		reusable := stock.ForContainer(spec, container, count).Reusable
		chosen = reusable[:min(count, len(reusable))]
	}
	return m.config.Devices.Assign(m.mon.Context(), spec, container, resource, chosen)
}

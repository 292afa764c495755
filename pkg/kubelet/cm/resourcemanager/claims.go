package resourcemanager

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/claims"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/explain"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
)

// lookUpDevices starts to find a pod's claimed devices, and waits within the budget
// if they can still decide where it goes. It returns nil if there is nothing to find.
func (m *Manager) lookUpDevices(budget context.Context, spec *v1.Pod, asked string) *claims.Lookup {
	if m.locator == nil || !request.HasClaims(spec) {
		return nil
	}
	lookup, search := m.locator.NewLookup(m.mon.Context(), spec)
	m.mon.Go(func() {
		search()
		m.lookupEnded(spec.UID, lookup)
	})
	m.mon.Lock()
	defer m.mon.Unlock()
	known := m.store.Pod(spec.UID)
	hasRun := statusShowsRun(spec) || known != nil && known.Reached(record.Started)
	if !hasRun && (asked != "" || m.topology.Policy != align.PolicyNone) {
		m.locator.Await(lookup, func() { m.queue.HoldSyncLoop(budget, lookup.Ended) })
	}
	return lookup
}

// followLookup gives a pod that is being admitted its devices, or leaves that to lookupEnded.
func (m *Manager) followLookup(p *record.Pod, lookup *claims.Lookup) *Rejection {
	m.cancelLookup(p.UID)
	if lookup == nil {
		return nil
	}
	if lookup.Ended() {
		return m.takeDevices(p, lookup)
	}
	m.lookups[p.UID] = lookup
	p.Wishes.Locating = !p.Reached(record.Started) && !policy.NeverFails(p.Spec()) && m.topology.For(&p.Wishes).Policy != align.PolicyNone
	return nil
}

// lookupEnded wakes an admission that waits for a lookup, or else gives the pod the devices that it was admitted without.
func (m *Manager) lookupEnded(uid types.UID, lookup *claims.Lookup) {
	m.mon.Lock()
	defer m.mon.Unlock()
	m.mon.Progress()
	// The affinity that the topology manager chose is saved when its admission ends.
	m.mon.Await(m.mon.Context(), func() bool { return m.lookups[uid] != lookup || m.queue.Admission(uid) == nil })
	if m.lookups[uid] != lookup || m.mon.Stopped() {
		return
	}
	delete(m.lookups, uid)
	p := m.store.Pod(uid)
	rejection := m.takeDevices(p, lookup)
	if rejection == nil {
		rejection = m.checkBesideDevices(p)
	}
	if p.Wishes.Locating = false; rejection != nil {
		m.queue.Refuse(p, rejection)
	}
	m.store.Changed(p)
	m.mon.Progress()
}

func (m *Manager) cancelLookup(uid types.UID) {
	m.lookups[uid].Cancel()
	delete(m.lookups, uid)
}

// boundToDevices reports whether a pod fails if it cannot be beside its devices.
func boundToDevices(p *record.Pod) bool {
	return align.Binds(&p.Wishes) && !p.Reached(record.Started) && !policy.NeverFails(p.Spec())
}

func (m *Manager) takeDevices(p *record.Pod, lookup *claims.Lookup) *Rejection {
	p.Wishes.Devices = lookup.Devices
	for i := range p.Wishes.Devices {
		p.Wishes.Devices[i].Node &= m.topology.Nodes
	}
	if lookup.Err == nil || p.Reached(record.Started) {
		return nil
	}
	message := fmt.Sprintf("the NUMA nodes of the pod's claimed devices are not known: %v", lookup.Err)
	if boundToDevices(p) {
		return &Rejection{Reason: ReasonUnaligned, Message: message}
	}
	m.notifier.Pod(p, notify.NotAligned, notify.NotAligned, explain.Sentence(message))
	return nil
}

// checkBesideDevices judges what the kubelet's own managers chose before the devices were found.
func (m *Manager) checkBesideDevices(p *record.Pod) *Rejection {
	for _, container := range request.Containers(p.Spec()) {
		near, nodes := m.topology.Near(&p.Wishes, container.Name), p.Affinity[container.Name].Mask
		if err := near.Check(nodes); err != nil && boundToDevices(p) {
			return &Rejection{Reason: ReasonUnaligned, Message: fmt.Sprintf("%s was placed while the API server was slow: %v", align.Subject(container.Name), err)}
		}
		if p.Wishes.Locating && !near.Beside(nodes) {
			m.notifier.Pod(p, notify.NotAligned, notify.NotAligned, explain.Sentence(fmt.Sprintf(
				"%s is away from its claimed devices on %s, since it was placed while the API server was slow", align.Subject(container.Name), explain.Nodes(near.Nodes))))
		}
	}
	return nil
}

package resourcemanager

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/explain"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// PluginsProvider is the Provider of the offers that hold the manager's own Hints.
const PluginsProvider = align.PluginsProvider

// mergeStep is what the topology manager is deciding. Its admissions never overlap,
// and it asks the manager for hints last of all, just before it merges.
type mergeStep struct {
	pod types.UID
	// container is empty for the whole pod.
	container string
}

// topologyFor returns how the topology manager is to treat a pod now.
func (m *Manager) topologyFor(p *record.Pod) align.Topology {
	// An annotation can be edited, which must not cost a pod that has run its place.
	if p == nil || p.Reached(record.Started) && m.queue.Admission(p.UID) != nil {
		return m.topology
	}
	return m.topology.For(&p.Wishes)
}

// Aligns reports whether the topology manager is to merge hints for a pod that it is about to admit or resize.
func (m *Manager) Aligns(uid types.UID) bool {
	m.mon.Lock()
	defer m.mon.Unlock()
	return m.topologyFor(m.store.Pod(uid)).Policy != align.PolicyNone
}

// Merge decides the topology manager's merge for what Hints was last asked about:
// under the pod's own policy, and beside the devices that it has claimed.
func (m *Manager) Merge(offers []numa.Offer, merge numa.Merger) (affinity numa.Hint, admit bool) {
	m.mon.Lock()
	defer m.mon.Unlock()
	p := m.store.Pod(m.step.pod)
	made := explain.Merge{Container: m.step.container, Occasion: explain.Readmission, Policy: m.topologyFor(p).Policy, Offers: offers}
	admitting := p.Spec() != nil && m.queue.Admission(p.UID) != nil
	if admitting && !p.Reached(record.Started) {
		made.Occasion, made.Near = explain.Admission, m.topology.Near(&p.Wishes, made.Container)
	}
	var choice align.Choice
	m.mon.Unlocked(func() {
		choice = made.Near.Choose(offers, func(keep func(numa.Mask) bool) (numa.Hint, bool) { return merge(made.Policy, keep) })
	})
	if made.Verdict = choice.Verdict; admitting && p.Spec() != nil {
		made.Affinity = m.topology.Narrow(made.Affinity)
		if m.notifier.Merged(p, made); choice.Swayed {
			p.Wishes.Sway()
		}
	}
	return choice.Affinity, choice.Admit
}

// steered wraps the topology manager's admission of a pod, so that preferring its devices
// never costs the pod its place, and so that a refusal under its own wishes says why.
func (m *Manager) steered(p *record.Pod, topologyAdmit func() *Rejection) func() *Rejection {
	spec, unplaced := p.Spec(), false
	// once runs without the lock. It may follow a run whose plugins have since made the pod yield.
	once := func() *Rejection {
		var yielded bool
		if m.mon.Locked(func() { yielded = p.Wishes.Yielded() }); yielded && !unplaced && m.kubelet.Unplace != nil {
			unplaced = true
			m.kubelet.Unplace(spec)
		}
		return topologyAdmit()
	}
	return func() *Rejection {
		rejection := once()
		m.mon.Lock()
		defer m.mon.Unlock()
		// If plugins have taken part, it is for the queue to have the pod try again.
		if rejection != nil && !slices.ContainsFunc(m.notifier.Decisions.Entries(p.UID), pluginsTookPart) && p.Wishes.Yield() {
			m.mon.Unlocked(func() { rejection = once() })
		}
		entries := m.notifier.Decisions.Entries(p.UID)
		if rejection != nil && p.Wishes.Policy != "" && len(entries) > 0 && !entries[len(entries)-1].Admit {
			return &Rejection{Reason: rejection.Reason, Message: entries[len(entries)-1].String()}
		}
		return rejection
	}
}

func pluginsTookPart(entry explain.Entry) bool {
	return slices.ContainsFunc(entry.Offers, func(offer numa.Offer) bool { return offer.Provider == PluginsProvider })
}

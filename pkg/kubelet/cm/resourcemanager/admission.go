package resourcemanager

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// admissionBudget is the longest that one pod holds up the kubelet's sync loop.
const admissionBudget = 2 * time.Second

// admission is where a pod's attempt meets the topology manager. The attempt
// offers a step's hints, the topology manager takes them and gives its verdict.
// Steps are keyed by container name, or by "" for the whole pod.
type admission struct {
	p    *pod
	spec *v1.Pod
	// ctx ends with the budget.
	ctx context.Context

	offers   map[string]map[string][]numa.Hint
	verdicts map[string]*verdict
	// taken is the step whose hints are being merged.
	taken *string
	// affinity is the topology manager's latest choice, by container.
	affinity map[string]numa.Hint

	// detached means that the pod is left to the queue, and no more offers are taken.
	detached bool
	// merged means that the topology manager has been through the whole pod, or has refused it.
	merged bool
	done   bool
}

type verdict struct {
	affinity numa.Hint
	admit    bool
}

// Admit admits a pod that is added to the kubelet. It calls topologyAdmit, the
// topology manager's admission, which in turn calls Hints and Aligned. The
// caller must call Withdraw if the pod is then rejected, here or elsewhere.
func (m *Manager) Admit(ctx context.Context, spec *v1.Pod, topologyAdmit func() *Rejection) *Rejection {
	ctx, cancel := context.WithTimeout(ctx, admissionBudget)
	defer cancel()
	m.sweep(ctx)
	shared := m.nameSharedWithDevicePlugin(spec)

	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.rejections, spec.UID)
	restored := m.restoredLocked(spec)
	if _, err := m.rulesLocked().Needs(spec); !restored && !request.NeverFails(spec) && cmp.Or(err, shared) != nil {
		return &Rejection{ReasonRefused, cmp.Or(err, shared).Error()}
	}
	p := m.trackLocked(spec)
	p.restored, p.ran = restored, p.ran || statusShowsRun(spec)
	m.releaseUnusedLocked(p)
	ad := &admission{
		p: p, spec: spec, ctx: ctx,
		offers: map[string]map[string][]numa.Hint{}, verdicts: map[string]*verdict{}, affinity: map[string]numa.Hint{},
		detached: restored || request.SkipsAdmission(spec),
	}
	p.admission = ad
	m.progressLocked()

	rejection := m.runAdmissionLocked(ad, topologyAdmit)
	p.admission, ad.done = nil, true
	if rejection == nil {
		m.saveAffinityLocked(ad)
		if !restored {
			m.reportSetbacksLocked(p)
		}
	}
	m.progressLocked()
	return rejection
}

func (m *Manager) runAdmissionLocked(ad *admission, topologyAdmit func() *Rejection) (rejection *Rejection) {
	m.unlocked(func() { rejection = topologyAdmit() })
	ad.merged = true
	if rejection != nil {
		if rejection.Reason != ReasonUnaligned || ad.taken == nil || len(ad.offers[*ad.taken]) == 0 {
			return rejection
		}
		ad.verdicts[*ad.taken] = &verdict{}
	}
	ad.taken = nil
	m.progressLocked()
	m.awaitAttemptLocked(ad, func() bool { return false })
	if failed := m.rejections[ad.p.uid].Rejection; failed != nil {
		return failed
	}

	// Hints that led to no grant must neither refuse the pod nor bind it. Without
	// them the topology manager chooses what devices and its own managers need.
	influenced := slices.ContainsFunc(sortedKeys(ad.verdicts), func(key string) bool { return len(ad.offers[key]) > 0 })
	if influenced && len(ad.p.unmet()) > 0 {
		clear(ad.affinity)
		m.unlocked(func() { rejection = topologyAdmit() })
	}
	return cmp.Or(m.rejections[ad.p.uid].Rejection, rejection)
}

// awaitAttemptLocked waits for a condition, for as long as the pod's attempt is
// making timely progress. Once it has given up, it does not wait again.
func (m *Manager) awaitAttemptLocked(ad *admission, done func() bool) bool {
	m.awaitLocked(ad.ctx, func() bool { return ad.detached || done() || !ad.p.underWay() })
	ad.detached = ad.detached || !done()
	return !ad.detached
}

// underWay reports whether a pod's attempt runs or is about to, with no slow plugin in it.
func (p *pod) underWay() bool {
	if p.attempt != nil {
		return !slices.ContainsFunc(p.attempt.plugins, (*plugin).slow)
	}
	return p.nextUp
}

// Hints returns the plugins' hints for a container of the pod being admitted,
// or with an empty name for the whole pod.
func (m *Manager) Hints(uid types.UID, container string) map[string][]numa.Hint {
	m.mu.Lock()
	defer m.mu.Unlock()
	ad := m.admissionLocked(uid)
	if ad == nil || ad.detached || slices.ContainsFunc(request.Containers(ad.spec), func(c request.Container) bool { return c.Name == container && c.BeforeMain }) {
		return nil
	}
	if !m.awaitAttemptLocked(ad, func() bool { return ad.offers[container] != nil }) {
		return nil
	}
	ad.taken = &container
	return ad.offers[container]
}

// Aligned takes the topology manager's choice for a container of the pod being admitted.
func (m *Manager) Aligned(uid types.UID, container string, affinity numa.Hint) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ad := m.admissionLocked(uid)
	if ad == nil {
		return
	}
	ad.affinity[container] = affinity
	if ad.taken != nil {
		ad.verdicts[*ad.taken], ad.taken = &verdict{affinity: affinity, admit: true}, nil
	}
	m.progressLocked()
}

func (m *Manager) admissionLocked(uid types.UID) *admission {
	if p := m.pods[uid]; p != nil {
		return p.admission
	}
	return nil
}

// consultAdmission offers a step's hints to the topology manager, and returns
// its verdict. Without one, it returns when the affinity to merge with is known.
func (a *attempt) consultAdmission(s step, hints map[string][]numa.Hint) *verdict {
	ad, key := a.admission, s.container.Name
	if ad == nil {
		return nil
	}
	ad.offers[key] = hints
	a.m.progressLocked()
	if len(hints) == 0 {
		return nil
	}
	decided := func() bool {
		_, visited := ad.affinity[key]
		return ad.verdicts[key] != nil || s.container.BeforeMain && visited
	}
	a.m.awaitLocked(a.m.ctx, func() bool { return decided() || ad.merged })
	if !decided() {
		ad.detached = true
		a.m.progressLocked()
		a.m.awaitLocked(a.m.ctx, func() bool { return ad.done })
	}
	return ad.verdicts[key]
}

// saveAffinityLocked keeps the topology manager's choice, which it forgets when a container stops.
func (m *Manager) saveAffinityLocked(ad *admission) {
	for container, affinity := range ad.affinity {
		if affinity = m.narrow(affinity); affinity.Mask != 0 && ad.p.affinity[container].Mask == 0 {
			ad.p.affinity[container] = affinity
			m.changedLocked()
		}
	}
}

// Admitted reports whether a pod has been admitted and has not ended since.
// Kubernetes 1.35 gives an admit handler no other way to tell a resize.
func (m *Manager) Admitted(uid types.UID) bool { return m.specOf(uid) != nil }

// Withdraw releases what was granted to a pod that an admit handler has rejected.
func (m *Manager) Withdraw(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// The containers of a pod that has run must stop first, which the sweep will see.
	if p := m.pods[uid]; p != nil && !m.mayHaveRunLocked(p) {
		m.endLocked(p)
		m.progressLocked()
	}
}

// restoredLocked reports whether a pod was admitted before, and must be again.
func (m *Manager) restoredLocked(spec *v1.Pod) bool {
	p := m.pods[spec.UID]
	return !m.listed || spec.Status.StartTime != nil || p != nil && (p.restored || p.spec != nil)
}

func statusShowsRun(spec *v1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(spec.Status.InitContainerStatuses, spec.Status.ContainerStatuses), func(s v1.ContainerStatus) bool {
		return s.ContainerID != "" || s.RestartCount > 0
	})
}

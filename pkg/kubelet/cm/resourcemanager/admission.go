package resourcemanager

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/enforcer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// admissionBudget is the longest that one pod holds up the kubelet's sync loop.
const admissionBudget = 2 * time.Second

// Rejection is why a pod is not admitted, or fails before it ever ran.
type Rejection = policy.Rejection

// The reasons with which the manager fails a pod.
const (
	ReasonRefused       = policy.ReasonRefused
	ReasonInvalidAnswer = policy.ReasonInvalidAnswer
	ReasonUnavailable   = policy.ReasonUnavailable
	// ReasonUnaligned is the topology manager's own reason for hints that do not merge.
	ReasonUnaligned = policy.ReasonUnaligned
)

// Admit admits a pod that is added to the kubelet. It calls topologyAdmit, the
// topology manager's admission, which in turn calls Hints and Aligned. The
// caller must call Withdraw if the pod is then rejected, here or elsewhere.
func (m *Manager) Admit(ctx context.Context, spec *v1.Pod, topologyAdmit func() *Rejection) *Rejection {
	ctx, cancel := context.WithTimeout(ctx, admissionBudget)
	defer cancel()
	asked, badPolicy := m.topology.PolicyOf(spec)
	lookup := m.lookUpDevices(ctx, spec, asked)
	m.sweeper.ReleaseDeleted(ctx)
	shared := m.nameSharedWithDevicePlugin(spec)
	inherited := m.inheritedCpusets(ctx, spec)

	m.mon.Lock()
	defer m.mon.Unlock()
	m.queue.ForgetRejection(spec.UID)
	m.notifier.Decisions.Admitting(spec.UID)
	known := m.store.Pod(spec.UID)
	readmitted := !m.store.RuntimeListed || spec.Status.StartTime != nil || known != nil && (known.Reached(record.Readmitted) || known.Spec() != nil)
	if _, err := m.store.Rules().Needs(spec); !readmitted && !policy.NeverFails(spec) && cmp.Or(err, shared, badPolicy) != nil {
		lookup.Cancel()
		rejection := &Rejection{Reason: ReasonRefused, Message: cmp.Or(err, shared, badPolicy).Error()}
		m.notifier.Refused(&record.Pod{UID: spec.UID, Namespace: spec.Namespace, Name: spec.Name}, rejection, true)
		return rejection
	}
	progress := record.New
	switch {
	case statusShowsRun(spec):
		progress = record.Started
	case readmitted:
		progress = record.Readmitted
	default:
		// A plugin's push may move the others before its grant to this pod arrives.
		m.enforcer.Expect(spec.UID)
	}
	p := m.store.Admit(spec, progress)
	for container, cpusets := range inherited {
		p.Inherit(container, cpusets)
		m.store.Changed(p)
	}
	m.store.ReleaseUnused(p)
	if p.Wishes = (record.Wishes{Policy: asked}); badPolicy != nil {
		m.notifier.Pod(p, notify.NotAligned, notify.NotAligned, "Going on under the node's topology policy: "+badPolicy.Error())
	}
	if rejection := m.followLookup(p, lookup); rejection != nil {
		return rejection
	}
	return m.queue.Admit(ctx, p, readmitted, m.steered(p, topologyAdmit))
}

// inheritedCpusets returns those of a pod's containers that were running, without both from plugins, before the kubelet started.
func (m *Manager) inheritedCpusets(ctx context.Context, spec *v1.Pod) map[string]state.Cpusets {
	var containers []string
	m.mon.Locked(func() { containers = m.store.Pod(spec.UID).FoundWithoutCpusets() })
	inherited := map[string]state.Cpusets{}
	for _, container := range containers {
		inherited[container] = m.enforcer.Inherited(ctx, enforcer.Key{Pod: spec.UID, Container: container}, m.kubelet.PodCgroupDir(spec))
	}
	return inherited
}

func statusShowsRun(spec *v1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(spec.Status.InitContainerStatuses, spec.Status.ContainerStatuses), func(s v1.ContainerStatus) bool {
		return s.ContainerID != "" || s.RestartCount > 0
	})
}

// Hints returns the plugins' hints for a container of the pod being admitted,
// or with an empty name for the whole pod.
func (m *Manager) Hints(uid types.UID, container string) map[string][]numa.Hint {
	m.mon.Lock()
	defer m.mon.Unlock()
	m.step = mergeStep{uid, container}
	if admission := m.queue.Admission(uid); admission != nil {
		return admission.Hints(container)
	}
	return nil
}

// Aligned takes the topology manager's choice for a container of the pod being admitted.
func (m *Manager) Aligned(uid types.UID, container string, affinity numa.Hint) {
	m.mon.Lock()
	defer m.mon.Unlock()
	if admission := m.queue.Admission(uid); admission != nil {
		admission.Aligned(container, affinity)
	}
}

// Admitted reports whether a pod has been admitted and has not ended since.
// Kubernetes 1.35 gives an admit handler no other way to tell a resize.
func (m *Manager) Admitted(uid types.UID) bool { return m.specOf(uid) != nil }

func (m *Manager) specOf(uid types.UID) *v1.Pod {
	m.mon.Lock()
	defer m.mon.Unlock()
	return m.store.Pod(uid).Spec()
}

// Rejected returns why an admitted pod must fail after all, or nil.
func (m *Manager) Rejected(uid types.UID) *Rejection {
	m.mon.Lock()
	defer m.mon.Unlock()
	return m.queue.Rejected(uid)
}

// UnlessRejected runs one of a pod's waits, whose context ends if the pod must fail.
func (m *Manager) UnlessRejected(ctx context.Context, uid types.UID, wait func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var forget func()
	m.mon.Locked(func() { forget = m.queue.OnRejection(uid, cancel) })
	defer m.mon.Locked(forget)
	return wait(ctx)
}

// Refused remembers why an admit handler has rejected a pod. It goes before Withdraw.
func (m *Manager) Refused(spec *v1.Pod, why Rejection) {
	m.mon.Lock()
	defer m.mon.Unlock()
	p := &record.Pod{UID: spec.UID, Namespace: spec.Namespace, Name: spec.Name}
	if known := m.store.Pod(spec.UID); known != nil {
		p.Wishes = known.Wishes
	}
	m.notifier.Decisions.Refused(p, why)
}

// Withdraw releases what was granted to a pod that an admit handler has rejected.
func (m *Manager) Withdraw(uid types.UID) {
	m.mon.Lock()
	defer m.mon.Unlock()
	// The containers of a pod that has run must stop first, which the sweep will see.
	if p := m.store.Pod(uid); p != nil && !m.store.MayHaveRun(p) {
		m.store.End(p)
		m.mon.Progress()
	}
}

// Release gives back what a pod holds, once its containers have stopped. It does not block.
func (m *Manager) Release(uid types.UID) {
	m.mon.Lock()
	defer m.mon.Unlock()
	if p := m.store.Pod(uid); p != nil {
		m.store.End(p)
		m.mon.Progress()
	}
}

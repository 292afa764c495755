package resourcemanager

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
)

const (
	// registrationGrace is how long after the kubelet's start the Reject policy waits for a plugin to register.
	registrationGrace = 30 * time.Second
	// staticPodPatience is how long a static pod waits for a plugin that is connected but does not answer.
	staticPodPatience = 5 * time.Second
)

// failure is why an attempt got nothing from some of its plugins.
type failure struct {
	resources []string
	// reason is what the pod fails with, if it does. It is empty for a fault that may pass.
	reason string
	err    error
	// ignorable says that the Ignore policy covers it.
	ignorable bool
	// noCheckpoint says that it counts as the plugins being down.
	noCheckpoint bool
}

func callFailure(resource, method string, err error) failure {
	f := failure{resources: []string{resource}, err: err}
	switch endpoint.KindOf(err) {
	case endpoint.Outage:
		f.ignorable = true
	case endpoint.Refusal:
		f.reason, f.ignorable = ReasonRefused, method == endpoint.MethodAllocate
	case endpoint.Invalid:
		f.reason = ReasonInvalidAnswer
	}
	return f
}

func errNotConnected(resource string) error {
	return fmt.Errorf("resource plugin %q is not connected", resource)
}

func (p *pod) exempt(resource string) bool { return request.Exempt(p.spec, p.needs, resource) }

func (m *Manager) ignoresLocked(p *pod, resource string) bool {
	return m.config.Settings.failurePolicy(resource) == PolicyIgnore && request.Ignorable(p.spec)
}

func (p *pod) startsInOutage(resource string) bool {
	return request.StartsInOutage(p.spec, p.needs, resource)
}

// optionalLocked reports whether a pod may start without a plugin that is down.
func (m *Manager) optionalLocked(p *pod, resource string) bool {
	return p.exempt(resource) || m.ignoresLocked(p, resource) || p.startsInOutage(resource)
}

// excusedLocked reports whether a pod goes on without a plugin that has let it down.
func (m *Manager) excusedLocked(p *pod, resource string) bool {
	setback := p.setbacks[resource]
	return m.optionalLocked(p, resource) &&
		(m.plugins[resource].endpoint == nil || setback != nil && (p.ran || m.coversLocked(p, resource, setback)))
}

// shareOutageLocked spares the pods that may go on without a plugin the wait
// for a call of their own to time out.
func (m *Manager) shareOutageLocked(resource string, f *failure) {
	for _, p := range m.queue {
		if p.attempt == nil && p.setbacks[resource] == nil && m.ignoresLocked(p, resource) {
			p.setbacks[resource] = f
			m.wakeLocked(p)
		}
	}
}

// rejectsLocked reports whether a pod fails because a plugin is down.
func (m *Manager) rejectsLocked(p *pod, resource string) bool {
	return m.config.Settings.failurePolicy(resource) == PolicyReject && !p.restored && !m.mayHaveRunLocked(p) && !p.exempt(resource) && !request.IsStatic(p.spec)
}

// toleratesLocked reports whether a pod may start in spite of a failure.
func (m *Manager) toleratesLocked(p *pod, f failure) bool {
	return !slices.ContainsFunc(f.resources, func(resource string) bool { return !m.coversLocked(p, resource, &f) })
}

func (m *Manager) coversLocked(p *pod, resource string, f *failure) bool {
	return p.exempt(resource) || f.ignorable && (m.ignoresLocked(p, resource) || f.reason == "" && p.startsInOutage(resource))
}

// limitStaticWaitLocked lets a static pod go on without plugins that have kept it
// waiting, whatever the cause. If it is too early for that, it returns when.
func (m *Manager) limitStaticWaitLocked(p *pod) []time.Time {
	if !request.IsStatic(p.spec) {
		return nil
	}
	if limit := p.queuedAt.Add(staticPodPatience); time.Now().Before(limit) {
		return []time.Time{limit}
	}
	for _, need := range p.unmet() {
		if p.setbacks[need.Resource] == nil && p.startsInOutage(need.Resource) {
			p.setbacks[need.Resource] = &failure{ignorable: true, err: fmt.Errorf("resource plugin %q did not allocate within %v", need.Resource, staticPodPatience)}
		}
	}
	m.wakeLocked(p)
	return nil
}

// failLocked fails a pod, unless its controller has had others fail lately. It reports whether it did.
func (m *Manager) failLocked(p *pod, rejection *Rejection) bool {
	if controller := metav1.GetControllerOf(p.spec); controller != nil {
		p.refusedAt = cmp.Or(p.refusedAt, time.Now())
		if p.throttled = m.throttle.Refuse(controller.UID, p.refusedAt, time.Now()); p.throttled.Delay > 0 {
			return false
		}
	}
	m.rejectLocked(p, rejection)
	return true
}

// throttleNote explains a wait that would otherwise have been a failure.
func (p *pod) throttleNote() string {
	controller := metav1.GetControllerOf(p.spec)
	if controller == nil || p.throttled.Delay == 0 {
		return ""
	}
	return fmt.Sprintf(". Another pod of %s %q has failed on this node, so this one waits at least %v before it fails, and starts if it can be served by then", controller.Kind, controller.Name, p.throttled.Delay)
}

// judgeLocked returns how a pod fails after an attempt, or nil if it is to be tried again.
func (m *Manager) judgeLocked(p *pod, f failure, attemptBegan uint64) *Rejection {
	switch {
	case f.noCheckpoint && slices.ContainsFunc(f.resources, func(resource string) bool { return m.rejectsLocked(p, resource) }):
		return &Rejection{ReasonUnavailable, f.err.Error()}
	case f.reason == "" || m.mayHaveRunLocked(p):
		return nil
	case f.reason != ReasonInvalidAnswer && (!m.sourcesReady || m.roomMayAppearLocked(p, f.resources, attemptBegan)):
		return nil
	}
	return &Rejection{f.reason, f.err.Error()}
}

// roomMayAppearLocked reports whether the plugins that refused a pod held, at
// the time, something that they have given up since or soon will.
func (m *Manager) roomMayAppearLocked(p *pod, resources []string, attemptBegan uint64) bool {
	for _, resource := range resources {
		if pl := m.plugins[resource]; pl != nil && pl.releasedAt > attemptBegan {
			return true
		}
		for _, other := range m.pods {
			if h := other.holds[resource]; other != p && h != nil && (h.releasing || other.leaving || other.spec == nil || other.attempt != nil) {
				return true
			}
		}
	}
	return false
}

// lateRejection is a pod's failure, and when it was decided by the manager's clock.
type lateRejection struct {
	*Rejection
	at uint64
}

// rejectLocked fails a pod that never ran, and releases what it holds.
func (m *Manager) rejectLocked(p *pod, rejection *Rejection) {
	m.rejections[p.uid] = lateRejection{rejection, m.tickLocked()}
	if p.admission == nil {
		m.podEventLocked(p, rejection.Reason, rejection.Reason, rejection.Message)
		m.podsToSync.Insert(p.uid)
		m.syncWanted.send()
	}
	m.endLocked(p)
}

// Rejected returns why an admitted pod must fail after all, or nil.
func (m *Manager) Rejected(uid types.UID) *Rejection {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.rejections[uid].Rejection
}

// reasonLocked says why a pod has nothing from a plugin.
func (m *Manager) reasonLocked(p *pod, resource string) error {
	pl := m.plugins[resource]
	switch {
	case pl.endpoint == nil:
		return errNotConnected(resource)
	case p.setbacks[resource] != nil:
		return p.setbacks[resource].err
	case pl.slow():
		return fmt.Errorf("resource plugin %q is slow to answer", resource)
	}
	return nil
}

// obstacleLocked says what keeps a container from starting, or returns nil. A
// pod that never ran starts whole or not at all.
func (m *Manager) obstacleLocked(p *pod, container string) error {
	if p.isEphemeral(container) {
		container = request.MainContainer(p.spec)
	}
	var queued error
	for _, need := range p.unmet() {
		if p.ran && need.Container.Name != container || p.exempt(need.Resource) {
			continue
		}
		if m.excusedLocked(p, need.Resource) {
			continue
		}
		if err := m.reasonLocked(p, need.Resource); err != nil {
			return err
		}
		queued = cmp.Or(queued, fmt.Errorf("resource plugin %q has yet to allocate for the pod", need.Resource))
	}
	if queued != nil {
		return queued
	}
	for _, need := range p.needs {
		if pl := m.plugins[need.Resource]; need.Container.Name == container && pl.Options.PreStart && pl.endpoint == nil && !m.optionalLocked(p, need.Resource) {
			return errNotConnected(need.Resource)
		}
	}
	return nil
}

// wakeLocked has the worker of a pod that was turned away try again, if that is worth it.
func (m *Manager) wakeLocked(p *pod) {
	for container := range p.blocked {
		if p.spec != nil && m.obstacleLocked(p, container) == nil {
			clear(p.blocked)
			m.podsToSync.Insert(p.uid)
			m.syncWanted.send()
		}
	}
}

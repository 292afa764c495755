package resourcemanager

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
)

// resize is an in-place resize that waits for its attempt.
type resize struct {
	spec *v1.Pod
	// needs are those whose quantity changes.
	needs []request.Need
	done  bool
	err   error
}

// Resize gets a pod its new allocations, or says why the resize must be deferred.
// It must be the last step of the resize's admission. If it fails, the old
// grants stay in force, and the queue undoes what plugins did.
func (m *Manager) Resize(ctx context.Context, spec *v1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, admissionBudget)
	defer cancel()
	m.sweep(ctx)

	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.pods[spec.UID]
	if p == nil || p.spec == nil {
		return nil
	}
	// An attempt that is running, or the undoing of an earlier resize, goes first.
	m.awaitLocked(ctx, func() bool { return !p.underWay() })
	if p.spec == nil {
		return nil
	}
	r := &resize{spec: spec, needs: m.changedNeedsLocked(p, spec)}
	switch {
	case len(r.needs) == 0:
		m.trackLocked(spec)
	case p.attempt != nil:
		r.err = errors.New("resource plugins are still allocating for the pod")
		m.retryResizeEarlyLocked(p)
	default:
		p.resize = r
		m.refreshLocked(p)
		m.progressLocked()
		// A plugin that was slow gets its chance too, or nothing might ever clear its name.
		m.awaitLocked(ctx, func() bool { return r.done || p.attempt == nil && !p.nextUp })
		if !r.done {
			m.endResizeLocked(p, errors.New("a resource plugin is slow to answer"))
			m.retryResizeEarlyLocked(p)
		}
	}
	if r.err == nil {
		p.resizeRetried = false
	}
	m.resizeDeferred = m.resizeDeferred || r.err != nil
	m.progressLocked()
	return r.err
}

// retryResizeEarlyLocked has a resize that ran out of time tried again once the
// slow call is over, since the kubelet would wait for minutes. It does so only
// once, because each try holds up admissions.
func (m *Manager) retryResizeEarlyLocked(p *pod) {
	if !p.resizeRetried {
		p.resizeRetried = true
		time.AfterFunc(endpoint.CallTimeout, m.resizeWanted.send)
	}
}

// changedNeedsLocked lists what plugins must agree to before a pod gets a new spec.
func (m *Manager) changedNeedsLocked(p *pod, spec *v1.Pod) []request.Need {
	needs, _ := m.rulesLocked().Needs(spec)
	return slices.DeleteFunc(needs, func(need request.Need) bool {
		s := slotOf(need)
		same := slices.ContainsFunc(p.needs, func(old request.Need) bool { return slotOf(old) == s && old.Quantity == need.Quantity })
		// With nothing granted and nothing at stake, the queue asks for the new size in its own time.
		queued := p.grants[s] == nil && !p.asking(s) && (!p.ran || m.optionalLocked(p, need.Resource))
		return same || queued || !p.stillNeeds(need)
	})
}

func (p *pod) asking(s slot) bool {
	return p.attempt != nil && slices.ContainsFunc(p.attempt.needs, func(need request.Need) bool { return slotOf(need) == s })
}

func (a *attempt) concludeResize() {
	switch {
	case a.resize.done:
	case a.committed:
		a.m.endResizeLocked(a.p, nil)
		a.m.trackLocked(a.spec)
	case a.fatal == nil:
		a.m.endResizeLocked(a.p, errors.New("a resource plugin has begun to stand by"))
	default:
		a.m.endResizeLocked(a.p, a.fatal.err)
	}
	// An undo is urgent.
	a.p.retry = backoff{}
}

func (m *Manager) endResizeLocked(p *pod, err error) {
	p.resize.done, p.resize.err = true, err
	p.resize = nil
	m.refreshLocked(p)
}

package resourcemanager

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
)

// Release gives back what a pod holds, once its containers have stopped. It does not block.
func (m *Manager) Release(uid types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.pods[uid]; p != nil {
		m.endLocked(p)
		m.progressLocked()
	}
}

// endLocked forgets all about a pod but its releases. The same UID may come back.
func (m *Manager) endLocked(p *pod) {
	if p.attempt != nil {
		p.attempt.abandoned = true
	}
	if p.resize != nil {
		m.endResizeLocked(p, errNotAdmitted)
	}
	m.changedLocked()
	for resource, h := range p.holds {
		if p.hasGrantFrom(resource) {
			h.afterVersion = m.version
		}
		m.queueReleaseLocked(p, resource)
	}
	p.spec, p.needs, p.survivors, p.retry = nil, nil, nil, backoff{}
	p.ended, p.restored, p.ran, p.initialized, p.leaving = true, false, false, false, false
	clear(p.grants)
	clear(p.affinity)
	clear(p.setbacks)
	clear(p.blocked)
	m.enforcer.Forget(p.uid)
	m.refreshLocked(p)
}

// releaseUnusedLocked makes sure that a waiting pod holds nothing. RemovePod
// takes all of a pod's containers, so one that has run keeps what it may have.
func (m *Manager) releaseUnusedLocked(p *pod) {
	if p.attempt != nil || m.mayHaveRunLocked(p) {
		return
	}
	for resource, h := range p.holds {
		if !h.releasing && !p.hasGrantFrom(resource) {
			m.queueReleaseLocked(p, resource)
			m.changedLocked()
		}
	}
}

func (m *Manager) queueReleaseLocked(p *pod, resource string) {
	p.holds[resource].releasing = true
	m.plugins[resource].releases[p.uid] = p
}

// nextRelease returns a pod for which RemovePod is due. If there is none, it
// returns when one will be, or the zero time.
func (pl *plugin) nextRelease() (*pod, time.Time) {
	var next time.Time
	for _, p := range pl.releases {
		switch h := p.holds[pl.name]; {
		// An Allocate that is still on its way would undo the release.
		case h.calling || p.attempt != nil && p.attempt.endpoints[pl] != nil:
		case h.retry.due():
			return p, time.Time{}
		case next.IsZero() || h.retry.until.Before(next):
			next = h.retry.until
		}
	}
	return nil, next
}

// releasing reports whether the plugin is about to have more room, which is worth a short wait.
func (pl *plugin) releasing() bool {
	for _, p := range pl.releases {
		if p.attempt == nil && p.holds[pl.name].retry.failures == 0 {
			return !pl.endpoint.Slow(endpoint.MethodRemovePod)
		}
	}
	return false
}

// releaseLoop sends one endpoint its RemovePod calls, until it is replaced.
func (m *Manager) releaseLoop(ctx context.Context, pl *plugin, e *endpoint.Endpoint) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for ctx.Err() == nil {
		p, next := pl.nextRelease()
		if p != nil {
			m.removePodLocked(ctx, pl, e, p)
			continue
		}
		var retry <-chan time.Time
		if !next.IsZero() {
			retry = time.After(time.Until(next))
		}
		progress := m.progress
		m.unlocked(func() {
			select {
			case <-progress:
			case <-retry:
			case <-ctx.Done():
			}
		})
	}
}

func (m *Manager) removePodLocked(ctx context.Context, pl *plugin, e *endpoint.Endpoint, p *pod) {
	h := p.holds[pl.name]
	h.calling = true
	mustSave := h.afterVersion > m.savedVersion
	var err error
	m.unlocked(func() {
		if mustSave {
			err = m.save()
		}
		if err == nil {
			err = e.RemovePod(ctx, p.uid)
		}
	})
	h.calling = false
	switch {
	case err == nil || endpoint.IsUnimplemented(err):
		m.complainLocked(pl, endpoint.MethodRemovePod, nil)
		delete(pl.releases, p.uid)
		if p.holds[pl.name] == h {
			delete(p.holds, pl.name)
		}
		pl.releasedAt = m.tickLocked()
		// Its shared pool may have grown.
		pl.pollWanted.send()
		m.changedLocked()
		if m.pods[p.uid] == p {
			m.refreshLocked(p)
		}
		if p.ended {
			m.retryNowLocked()
		}
	case ctx.Err() == nil:
		m.complainLocked(pl, endpoint.MethodRemovePod, err)
		h.retry.fail()
	}
	m.progressLocked()
}

package resourcemanager

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
)

// claimTimeout bounds how long new pods are kept from a plugin that has yet to confirm a running pod's grant.
const claimTimeout = 30 * time.Second

// dispatchLocked starts an attempt for every queued pod that can have one.
//
// An attempt takes the turn at each of its plugins, all or none, so that a
// plugin's hints still hold when it is asked to allocate.
func (m *Manager) dispatchLocked() {
	if m.ctx.Err() != nil {
		return
	}
	// reserved keeps later pods from overtaking one that is about to get its turns.
	reserved := sets.New[*plugin]()
	claims := m.claimsLocked()
	var retries []time.Time
	for pl := range claims {
		retries = append(retries, pl.doubtedSince.Add(claimTimeout))
	}
	for _, p := range slices.SortedFunc(maps.Values(m.queue), queueOrder) {
		p.nextUp = false
		retries = append(retries, m.limitStaticWaitLocked(p)...)
		if p.attempt != nil {
			continue
		}
		plugins, failsAt := m.pluginsToAskLocked(p)
		switch {
		case !failsAt.IsZero():
			retries = append(retries, failsAt)
		case len(plugins) == 0:
		case p.resize == nil && !p.retry.due():
			retries = append(retries, p.retry.until)
		case !p.ran && slices.ContainsFunc(plugins, func(pl *plugin) bool { return claims[pl] != nil }):
			p.nextUp = !slices.ContainsFunc(plugins, func(pl *plugin) bool { return claims[pl] != nil && !claims[pl].underWay() })
		case slices.ContainsFunc(plugins, func(pl *plugin) bool { return reserved.Has(pl) || !pl.readyFor(p) }):
			if !slices.ContainsFunc(plugins, func(pl *plugin) bool { return pl.stuckFor(p) }) {
				p.nextUp = true
				reserved.Insert(plugins...)
			}
		default:
			m.startAttemptLocked(p, plugins)
		}
	}
	m.scheduleRetryLocked(retries)
	m.countWaitingLocked()
}

// claimsLocked returns, for each plugin that could give away what a pod is still using, one such pod.
func (m *Manager) claimsLocked() map[*plugin]*pod {
	claims := map[*plugin]*pod{}
	for _, p := range m.queue {
		if !p.ran {
			continue
		}
		for _, need := range p.unmet() {
			pl, setback := m.plugins[need.Resource], p.setbacks[need.Resource]
			if p.grants[slotOf(need)] != nil && (setback == nil || setback.reason == "") && time.Since(pl.doubtedSince) < claimTimeout {
				claims[pl] = p
			}
		}
	}
	return claims
}

// queueOrder puts pods that have run first, then those from before a restart,
// then the oldest. Those whose calls go unanswered take turns at the back.
func queueOrder(a, b *pod) int {
	rank := func(p *pod) int {
		switch {
		case p.ran:
			return 0
		case p.restored:
			return 1
		}
		return 2
	}
	return cmp.Or(
		cmp.Compare(a.unansweredAt, b.unansweredAt),
		cmp.Compare(rank(a), rank(b)),
		a.spec.CreationTimestamp.Compare(b.spec.CreationTimestamp.Time),
		cmp.Compare(a.trackedAt, b.trackedAt),
	)
}

// pluginsToAskLocked returns the plugins for a pod's next attempt, or none if
// it must wait for one that is down. It applies the Reject policy, or returns when to.
func (m *Manager) pluginsToAskLocked(p *pod) (plugins []*plugin, failsAt time.Time) {
	held := false
	for _, need := range p.wanted() {
		pl := m.plugins[need.Resource]
		switch {
		case slices.Contains(plugins, pl):
		case p.resize != nil && (pl == nil || pl.endpoint == nil):
			m.endResizeLocked(p, errNotConnected(need.Resource))
			return nil, time.Time{}
		case pl.endpoint == nil && m.rejectsLocked(p, pl.name) && !pl.registered && time.Now().Before(m.rejectFrom):
			held, failsAt = true, m.rejectFrom
		case pl.endpoint == nil && m.rejectsLocked(p, pl.name):
			m.failLocked(p, &Rejection{ReasonUnavailable, errNotConnected(pl.name).Error()})
			return nil, p.throttled.Until
		case pl.endpoint == nil:
			held = held || !p.ran && !m.optionalLocked(p, pl.name)
		case p.resize == nil && (p.ran || p.exempt(pl.name) || p.startsInOutage(pl.name)) && pl.stuckFor(p):
			// The others need not wait for it.
		default:
			plugins = append(plugins, pl)
		}
	}
	if held {
		return nil, failsAt
	}
	return plugins, time.Time{}
}

// wanted lists what the pod's next attempt is for.
func (p *pod) wanted() []request.Need {
	if p.resize != nil {
		return p.resize.needs
	}
	return p.unmet()
}

// turnFree reports whether an attempt may take the plugin's turn. It may take
// it away from one that is stalled elsewhere, so that a stuck plugin holds up
// only its own pods.
func (pl *plugin) turnFree() bool {
	return pl.turn == nil || pl.turn.stalled() && pl.turn.calling != pl && !pl.slow()
}

func (pl *plugin) giveTurn(a *attempt) {
	if pl.turn != nil && pl.turn != a {
		pl.turn.overtaken.Insert(pl.name)
	}
	pl.turn = a
}

// readyFor reports whether a pod's attempt can start at the plugin now.
func (pl *plugin) readyFor(p *pod) bool {
	// The first report shows what the plugin has lost, and releases make room.
	return pl.synced && !p.awaitsRelease(pl) && !pl.releasing() && pl.turnFree()
}

// stuckFor reports whether the plugin may not be ready for a pod for a long time.
func (pl *plugin) stuckFor(p *pod) bool {
	if h := p.holds[pl.name]; p.awaitsRelease(pl) && (h.retry.failures > 0 || pl.endpoint.Slow(endpoint.MethodRemovePod)) {
		return true
	}
	return pl.slow() && (!pl.synced || !pl.turnFree())
}

func (p *pod) awaitsRelease(pl *plugin) bool { return pl.releases[p.uid] != nil }

func (m *Manager) scheduleRetryLocked(times []time.Time) {
	if m.retryTimer != nil {
		m.retryTimer.Stop()
		m.retryTimer = nil
	}
	if len(times) > 0 {
		m.retryTimer = time.AfterFunc(time.Until(slices.MinFunc(times, time.Time.Compare)), func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.progressLocked()
		})
	}
}

// retryNowLocked ends every backoff, after a change that may let pods or resizes through.
func (m *Manager) retryNowLocked() {
	for _, p := range m.queue {
		p.retry.until = time.Time{}
	}
	if m.resizeDeferred {
		m.resizeDeferred = false
		m.resizeWanted.send()
	}
}

func (m *Manager) countWaitingLocked() {
	waiting := map[string]int{}
	for _, p := range m.queue {
		for _, need := range p.unmet() {
			waiting[need.Resource]++
		}
	}
	for name := range m.plugins {
		metrics.WaitingContainers.WithLabelValues(name).Set(float64(waiting[name]))
	}
}

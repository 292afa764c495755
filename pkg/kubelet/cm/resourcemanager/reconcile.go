package resourcemanager

import (
	"context"
	"reflect"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
)

// reconcileLoop follows what one endpoint says, by stream or by polls, until it is replaced.
func (m *Manager) reconcileLoop(ctx context.Context, pl *plugin, e *endpoint.Endpoint) {
	period := m.config.Settings.ReconcilePeriod
	for ctx.Err() == nil {
		if e.Options.Pushes {
			opened := time.Now()
			m.follow(ctx, pl, e)
			// A stream that keeps breaking is made up for by polls.
			if time.Since(opened) > endpoint.CallTimeout+period {
				continue
			}
		}
		m.poll(ctx, pl, e)
		sleep(ctx, period, pl.pollWanted)
	}
}

// ifServing applies what an endpoint said, unless another has taken over since.
func (m *Manager) ifServing(ctx context.Context, apply func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	// A session's context is cancelled under the lock.
	if ctx.Err() == nil {
		apply()
		m.progressLocked()
	}
}

func (m *Manager) tick() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.tickLocked()
}

func (m *Manager) follow(ctx context.Context, pl *plugin, e *endpoint.Endpoint) {
	r := &report{began: m.tick(), pushed: true, containers: map[endpoint.Key]endpoint.Reported{}}
	err := e.Watch(ctx, func(update endpoint.Update) {
		m.ifServing(ctx, func() {
			// The first update speaks of every pod, also by leaving it out.
			all := pl.report != r || r.behind
			pl.report, r.revision, r.behind = r, update.Revision, false
			touched := sets.New[types.UID]()
			for _, key := range update.Removed {
				delete(r.containers, key)
				touched.Insert(key.Pod)
			}
			for key, reported := range update.Changed {
				r.containers[key] = reported
				touched.Insert(key.Pod)
			}
			if all {
				touched = sets.KeySet(m.pods)
			}
			for uid := range touched {
				if p := m.pods[uid]; p != nil {
					m.applyReportLocked(pl, p)
				}
			}
			m.markSyncedLocked(pl)
			m.complainLocked(pl, endpoint.MethodWatch, nil)
			if update.HasSupplies {
				m.setSuppliesLocked(pl, update.Supplies, update.SuppliesErr)
			}
		})
	})
	m.ifServing(ctx, func() {
		pl.report = nil
		m.complainLocked(pl, endpoint.MethodWatch, err)
	})
}

// poll runs one round of polls. It is made even if nothing is expected to have
// changed, because Katalyst's CPU plugin does some of its work inside the call.
func (m *Manager) poll(ctx context.Context, pl *plugin, e *endpoint.Endpoint) {
	began := m.tick()
	var (
		containers map[endpoint.Key]endpoint.Reported
		err        error
	)
	if e.Options.Reconcile || e.Options.Pushes {
		containers, err = e.Poll(ctx)
	}
	m.ifServing(ctx, func() {
		m.complainLocked(pl, endpoint.MethodPoll, err)
		if containers != nil {
			pl.report = &report{began: began, containers: containers}
			for _, p := range m.pods {
				m.applyReportLocked(pl, p)
			}
		}
		m.markSyncedLocked(pl)
	})
	m.pollPlacements(ctx, pl, e)
	supplies, err := e.Supplies(ctx)
	m.ifServing(ctx, func() {
		if endpoint.IsUnimplemented(err) {
			err = nil
		}
		m.setSuppliesLocked(pl, supplies, err)
		pl.polledAt = began
	})
}

// markSyncedLocked opens a plugin to attempts. None may be refused for want of what a stray holds.
func (m *Manager) markSyncedLocked(pl *plugin) {
	if !pl.synced {
		pl.synced, pl.doubtedSince = true, time.Now()
		m.findStraysLocked(pl)
	}
}

// pollPlacements asks about the grants that have changed, so that reads never have to.
func (m *Manager) pollPlacements(ctx context.Context, pl *plugin, e *endpoint.Endpoint) {
	stale := map[endpoint.Key]*grant{}
	m.ifServing(ctx, func() {
		for _, p := range m.pods {
			for s, g := range p.grants {
				if s.resource == pl.name && g.placementsStale && !g.Unconfirmed {
					stale[endpoint.Key{Pod: p.uid, Container: s.container}] = g
				}
			}
		}
	})
	var failed error
	for key, g := range stale {
		placements, err := e.Placements(ctx, key.Pod, key.Container)
		if err != nil && !endpoint.IsUnimplemented(err) {
			if failed = err; endpoint.KindOf(err) == endpoint.Outage {
				break
			}
			continue
		}
		m.ifServing(ctx, func() {
			g.placementsStale = false
			if p := m.pods[key.Pod]; p != nil && !reflect.DeepEqual(g.Placements, placements) {
				g.Placements = placements
				m.changedLocked()
				m.refreshLocked(p)
			}
		})
	}
	m.ifServing(ctx, func() { m.complainLocked(pl, endpoint.MethodPlacements, failed) })
}

// complainLocked reports the first of a run of failures of a periodic call.
func (m *Manager) complainLocked(pl *plugin, method string, err error) {
	if err == nil {
		pl.complaints.Delete(method)
		return
	}
	pl.lastError = err.Error()
	switch {
	case pl.complaints.Has(method):
	case endpoint.KindOf(err) == endpoint.Invalid:
		m.nodeEvent(v1.EventTypeWarning, ReasonInvalidAnswer, err.Error())
	default:
		m.logger.Error(err, "A call to a resource plugin failed", "resourceName", pl.name, "method", method)
	}
	pl.complaints.Insert(method)
}

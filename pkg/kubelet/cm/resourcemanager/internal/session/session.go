// Package session is the standing conversation with the endpoint that serves a
// resource: it follows what the plugin reports, and tells it what to release.
//
// A Session's methods take the lock themselves.
package session

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/checkpointer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
)

// defaultsTopic stands for the defaults in an update where a method is named.
const defaultsTopic = "defaults"

// Session lasts until its endpoint no longer serves.
type Session struct {
	// ctx is cancelled under the lock.
	ctx        context.Context
	mon        *monitor.Monitor
	store      *store.Store
	checkpoint *checkpointer.Checkpointer
	notifier   *notify.Notifier
	plugin     *store.Plugin
	endpoint   *endpoint.Endpoint
	// failing holds the methods whose last call failed, so that each run of failures is reported once.
	failing sets.Set[string]
	// placementsDue is set while questions about placements are put off.
	placementsDue time.Time
}

// New returns a Session with a plugin's present endpoint. The lock must be held.
func New(ctx context.Context, mon *monitor.Monitor, s *store.Store, checkpoint *checkpointer.Checkpointer, notifier *notify.Notifier, pl *store.Plugin) *Session {
	return &Session{ctx: ctx, mon: mon, store: s, checkpoint: checkpoint, notifier: notifier, plugin: pl, endpoint: pl.Endpoint(), failing: sets.New[string]()}
}

// Reconcile follows what the plugin says, by stream or by polls.
func (s *Session) Reconcile(period time.Duration) {
	for s.ctx.Err() == nil {
		if s.endpoint.Options.Pushes {
			opened := time.Now()
			s.follow()
			// A stream that keeps breaking is made up for by polls.
			if time.Since(opened) > endpoint.CallTimeout+period {
				continue
			}
		}
		s.Poll()
		rest := period
		if !s.placementsDue.IsZero() {
			rest = min(rest, time.Until(s.placementsDue))
		}
		monitor.Sleep(s.ctx, rest, s.plugin.PollWanted)
	}
}

// ifServing applies what the endpoint said, unless another has taken over since.
func (s *Session) ifServing(apply func()) {
	s.mon.Lock()
	defer s.mon.Unlock()
	if s.ctx.Err() == nil {
		apply()
		s.mon.Progress()
	}
}

func (s *Session) newReport() *store.Report {
	s.mon.Lock()
	defer s.mon.Unlock()
	return &store.Report{Began: s.mon.Tick(), Containers: map[endpoint.Key]endpoint.Reported{}}
}

func (s *Session) follow() {
	pl, r := s.plugin, s.newReport()
	r.Pushed, r.Behind = true, sets.New[types.UID]()
	err := s.endpoint.Watch(s.ctx, func(update endpoint.Update) {
		s.ifServing(func() {
			touched := r.Behind
			// The first update speaks of every pod, also by leaving it out.
			if pl.Report != r {
				for p := range s.store.Pods() {
					touched.Insert(p.UID)
				}
			}
			if pl.Report != r && update.Defaults == nil {
				update.Defaults = &state.Cpusets{}
			}
			if update.Defaults != nil && s.succeeded(defaultsTopic, update.DefaultsErr) {
				s.store.SetDefaults(pl, *update.Defaults)
			}
			pl.Report, r.Revision, r.Behind = r, update.Revision, sets.New[types.UID]()
			for _, key := range update.Removed {
				delete(r.Containers, key)
				touched.Insert(key.Pod)
			}
			for key, reported := range update.Changed {
				r.Containers[key] = reported
				touched.Insert(key.Pod)
			}
			for uid := range touched {
				if p := s.store.Pod(uid); p != nil {
					s.store.ApplyReport(pl, p)
				}
			}
			s.store.Synced(pl)
			s.succeeded(endpoint.MethodWatch, nil)
			if update.HasSupplies && s.succeeded(endpoint.MethodSupplies, update.SuppliesErr) {
				s.store.SetSupplies(pl, update.Supplies)
			}
		})
	})
	s.ifServing(func() {
		pl.Report = nil
		s.succeeded(endpoint.MethodWatch, err)
	})
}

// Poll runs one round of polls. It is made even if nothing is expected to have
// changed, because Katalyst's CPU plugin does some of its work inside the call.
func (s *Session) Poll() {
	pl, r := s.plugin, s.newReport()
	var err error
	reports := s.endpoint.Options.Reports()
	if reports {
		r.Containers, err = s.endpoint.Poll(s.ctx)
	}
	s.ifServing(func() {
		if reports && s.succeeded(endpoint.MethodPoll, err) {
			pl.Report = r
			for p := range s.store.Pods() {
				s.store.ApplyReport(pl, p)
			}
		}
		s.store.Synced(pl)
	})
	fresh := s.unplaced(func(g *record.Grant) bool { return g.Phase() == record.Saving })
	placementsErr := s.pollPlacements(fresh)
	supplies, err := s.endpoint.Supplies(s.ctx)
	s.ifServing(func() {
		if endpoint.IsUnimplemented(err) || s.succeeded(endpoint.MethodSupplies, err) {
			s.store.SetSupplies(pl, supplies)
		}
		pl.PolledAt = r.Began
	})
	// A new grant's pod waits for the above, but not for a call about each container whose pool it has changed.
	others := s.unplaced(record.AnyGrant)
	if !s.putOffPlacements(len(fresh) > 0 && len(others) > 0) && (placementsErr == nil || endpoint.KindOf(placementsErr) != endpoint.Outage) {
		placementsErr = s.pollPlacements(others)
	}
	s.ifServing(func() { s.succeeded(endpoint.MethodPlacements, placementsErr) })
}

// succeeded takes the result of a call, and reports the first of a run of failures. The lock must be held.
func (s *Session) succeeded(method string, err error) bool {
	if err == nil {
		s.failing.Delete(method)
		return true
	}
	s.plugin.LastError = err.Error()
	switch {
	case s.failing.Has(method):
	case endpoint.KindOf(err) == endpoint.Invalid:
		s.notifier.Node(v1.EventTypeWarning, policy.ReasonInvalidAnswer, err.Error())
	default:
		klog.FromContext(s.ctx).Error(err, "A call to a resource plugin failed", "resourceName", s.plugin.Name, "method", method)
	}
	s.failing.Insert(method)
	return false
}

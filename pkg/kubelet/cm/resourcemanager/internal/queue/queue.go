// Package queue decides which pod's attempt comes next, and what becomes of the
// pod after it.
//
// A pod is queued while it has a need with no usable grant, whatever the reason:
// it is new, the machine rebooted, a plugin lost its state, or a resize must be undone.
package queue

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/attempt"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/throttle"
)

// Queue holds the pods that wait for plugins.
type Queue struct {
	mon      *monitor.Monitor
	store    *store.Store
	notifier *notify.Notifier
	runner   *attempt.Runner

	entries    map[types.UID]*entry
	lanes      lanes
	attempts   map[types.UID]*attempt.Attempt
	admissions map[types.UID]*attempt.Admission
	// timer dispatches again when the first backoff or time limit ends.
	timer *time.Timer

	// rejections outlive their pods' records, until the pods are no longer active.
	rejections map[types.UID]rejection
	throttle   *throttle.Throttle
	workers    workers

	resizes map[types.UID]*resize
	// resizesWanted has the kubelet ask about its pending resizes again.
	resizesWanted monitor.Signal
}

// entry is a pod in the queue.
type entry struct {
	pod   *record.Pod
	since time.Time
	// resize, if set, goes before the pod's unmet needs.
	resize *resize
	// place is nil until the first pass.
	place *place
	// unansweredAt is the tick at which its last attempt began, if a call in that went unanswered.
	unansweredAt uint64
	// refusedSince is when it first would have failed, and throttled how long it is kept from that.
	refusedSince time.Time
	throttled    throttle.Wait
}

// New returns an empty Queue, which must be started.
func New(mon *monitor.Monitor, s *store.Store, notifier *notify.Notifier, runner *attempt.Runner) *Queue {
	return &Queue{
		mon: mon, store: s, notifier: notifier, runner: runner, lanes: newLanes(),
		entries: map[types.UID]*entry{}, attempts: map[types.UID]*attempt.Attempt{}, admissions: map[types.UID]*attempt.Admission{},
		rejections: map[types.UID]rejection{}, throttle: throttle.New(),
		workers: workers{blocked: map[types.UID]sets.Set[string]{}, waits: map[types.UID]func(){}, toSync: sets.New[types.UID](), wanted: monitor.NewSignal()},
		resizes: map[types.UID]*resize{}, resizesWanted: monitor.NewSignal(),
	}
}

// Start lets the Queue call the kubelet, which it does without the lock.
func (q *Queue) Start(syncPods func(context.Context, []types.UID), retryResizes func(context.Context)) {
	ctx := q.mon.Context()
	q.mon.Go(func() { q.resizesWanted.Serve(ctx, func() { q.retryResizes(func() { retryResizes(ctx) }) }) })
	q.mon.Go(func() {
		q.workers.wanted.Serve(ctx, func() {
			var uids []types.UID
			q.mon.Locked(func() { uids, q.workers.toSync = q.workers.toSync.UnsortedList(), sets.New[types.UID]() })
			syncPods(ctx, uids)
		})
	})
}

// Len counts all that the Queue remembers about pods.
func (q *Queue) Len() int {
	return len(q.entries) + len(q.lanes.byName) + len(q.lanes.moved) + len(q.attempts) + len(q.admissions) + len(q.rejections) + len(q.workers.blocked) + len(q.workers.waits) + len(q.resizes)
}

// PodChanged puts a pod in the queue or takes it out, and wakes its worker if it can go on.
func (q *Queue) PodChanged(p *record.Pod) {
	e := q.entries[p.UID]
	if p.Phase() == record.Ended {
		delete(q.workers.blocked, p.UID)
		if r := q.resizes[p.UID]; r != nil {
			q.dropResize(r)
		}
	}
	if len(p.Unmet()) > 0 || e != nil && e.resize != nil {
		q.enter(p)
	} else if e != nil {
		q.lanes.remove(e)
		delete(q.entries, p.UID)
	}
	for container := range q.workers.blocked[p.UID] {
		if policy.Obstacle(p, container, q.store.Facts) == nil {
			q.workers.wake(p.UID)
		}
	}
}

func (q *Queue) enter(p *record.Pod) *entry {
	if q.entries[p.UID] == nil {
		q.entries[p.UID] = &entry{pod: p, since: time.Now()}
	}
	q.lanes.moved.Insert(q.entries[p.UID])
	return q.entries[p.UID]
}

// PluginChanged gives every pod a fresh start, after a plugin has come or gone.
func (q *Queue) PluginChanged() {
	for _, e := range q.entries {
		e.unansweredAt, e.throttled = 0, throttle.Wait{}
		q.lanes.moved.Insert(e)
	}
}

// RetryNow ends every backoff, and has deferred resizes tried again.
func (q *Queue) RetryNow() {
	for _, e := range q.entries {
		e.pod.Retry.Until = time.Time{}
	}
	for _, r := range q.resizes {
		if r.outdated = true; r.phase == deferred {
			q.resizesWanted.Send()
		}
	}
}

// Admit runs the topology manager's admission of a pod beside its attempt, until the budget ends.
func (q *Queue) Admit(budget context.Context, p *record.Pod, readmitted bool, topologyAdmit func() *policy.Rejection) *policy.Rejection {
	defer q.mon.Progress()
	ad := q.runner.NewAdmission(budget, p, readmitted || policy.SkipsAdmission(p.Spec()), func() bool { return q.underWay(p) })
	q.admissions[p.UID] = ad
	q.mon.Progress()
	rejection := ad.Run(topologyAdmit)
	delete(q.admissions, p.UID)
	if rejection = cmp.Or(q.Rejected(p.UID), rejection); rejection == nil && !readmitted {
		q.explain(p)
	}
	return rejection
}

// HoldSyncLoop waits for something other than plugins, out of the same budget.
func (q *Queue) HoldSyncLoop(budget context.Context, done func() bool) {
	q.runner.HoldSyncLoop(budget, done)
}

// Admission returns that of a pod that is being admitted, or nil.
func (q *Queue) Admission(uid types.UID) *attempt.Admission { return q.admissions[uid] }

// underWay reports whether a pod's attempt runs or is about to, with no slow or lagging plugin in it.
func (q *Queue) underWay(p *record.Pod) bool {
	if a := q.attempts[p.UID]; a != nil {
		return !a.Slow() && !a.Lagging()
	}
	l := q.lanes.of(q.entries[p.UID])
	return l != nil && l.startsSoon
}

package queue

import (
	"cmp"
	"fmt"
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/attempt"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
)

// rejection is a pod's failure, and the tick at which it was decided.
type rejection struct {
	*policy.Rejection
	at uint64
}

// finish takes the outcome of an attempt, which was for a resize if r is set.
func (q *Queue) finish(plan attempt.Plan, r *resize, outcome attempt.Outcome) {
	p := plan.Pod
	delete(q.attempts, p.UID)
	e := q.entries[p.UID]
	if e != nil && outcome.Unanswered {
		e.unansweredAt = outcome.Began
	}
	switch {
	case outcome.Abandoned:
	case r != nil:
		q.concludeResize(r, outcome)
	default:
		q.conclude(plan, e, outcome)
	}
	q.store.Changed(p)
	q.mon.Progress()
}

// conclude fails a pod, has it tried again later, or finds it served. Its entry is nil if it needs nothing more.
func (q *Queue) conclude(plan attempt.Plan, e *entry, outcome attempt.Outcome) {
	p := plan.Pod
	if f := outcome.Fatal; f != nil && e != nil {
		rejection := policy.Judge(f, q.store.Circumstances(p, f, outcome.Began))
		if rejection != nil && !p.Wishes.Yield() && q.fail(e, rejection) {
			return
		}
	}
	maps.DeleteFunc(p.Failures, func(resource string, _ *record.Failure) bool { return !p.Lacks(resource) })
	if e == nil || outcome.Granted == len(plan.Needs) {
		p.Retry.Failures = 0
		return
	}
	now := time.Now()
	if p.Retry.Fail(now); e.throttled.Until.After(now) && e.throttled.Until.Before(p.Retry.Until) {
		p.Retry.Until = e.throttled.Until
	}
	if q.admissions[p.UID] == nil {
		q.explain(p)
	}
}

// fail fails a pod that never ran, and releases what it holds, unless its
// controller has had another fail lately. It reports whether it did.
func (q *Queue) fail(e *entry, why *policy.Rejection) bool {
	p := e.pod
	if controller := metav1.GetControllerOfNoCopy(p.Spec()); controller != nil {
		e.refusedSince = cmp.Or(e.refusedSince, time.Now())
		if e.throttled = q.throttle.Refuse(controller.UID, e.refusedSince, time.Now()); e.throttled.Delay > 0 {
			return false
		}
	}
	q.Refuse(p, why)
	return true
}

// Refuse fails a pod that never ran, and releases what it holds.
func (q *Queue) Refuse(p *record.Pod, why *policy.Rejection) {
	q.rejections[p.UID] = rejection{why, q.mon.Tick()}
	inAdmission := q.admissions[p.UID] != nil
	q.notifier.Refused(p, why, inAdmission)
	if !inAdmission {
		q.workers.wake(p.UID)
	}
	if interrupt := q.workers.waits[p.UID]; interrupt != nil {
		interrupt()
	}
	q.store.End(p)
}

// Rejected returns why a pod has been failed, or nil.
func (q *Queue) Rejected(uid types.UID) *policy.Rejection { return q.rejections[uid].Rejection }

// ForgetRejection gives a pod that is admitted anew another chance.
func (q *Queue) ForgetRejection(uid types.UID) { delete(q.rejections, uid) }

// PruneRejections forgets the failed pods that were not among the active ones at a tick.
func (q *Queue) PruneRejections(active sets.Set[types.UID], tick uint64) {
	maps.DeleteFunc(q.rejections, func(uid types.UID, r rejection) bool { return !active.Has(uid) && r.at < tick })
}

// explain tells a pod's owner what it lacks, and whether it waits for that.
func (q *Queue) explain(p *record.Pod) {
	for _, need := range p.Unmet() {
		facts := q.store.Facts(p, need.Resource)
		switch err := facts.Why(); {
		case err == nil:
		case facts.StartsWithout():
			q.notifier.StartsWithout(p, need.Resource, err.Error())
		case facts.Treatment != policy.Exempt:
			q.notifier.Waits(p, need.Resource, err.Error()+q.throttleNote(p))
		}
	}
}

// throttleNote explains a wait that would otherwise have been a failure.
func (q *Queue) throttleNote(p *record.Pod) string {
	e, controller := q.entries[p.UID], metav1.GetControllerOfNoCopy(p.Spec())
	if e == nil || controller == nil || e.throttled.Delay == 0 {
		return ""
	}
	return fmt.Sprintf(". Another pod of %s %q has failed on this node, so this one waits at least %v before it fails, and starts if it can be served by then", controller.Kind, controller.Name, e.throttled.Delay)
}

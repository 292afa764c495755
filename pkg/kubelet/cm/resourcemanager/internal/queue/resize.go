package queue

import (
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/attempt"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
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

// resizeRetries has deferred resizes tried again before the kubelet's own timer, which takes minutes.
type resizeRetries struct {
	deferred bool
	// early holds the pods whose pending resize has had its one retry after a slow answer.
	early  sets.Set[types.UID]
	wanted monitor.Signal
}

// retryEarly asks for a retry once the slow call is over. It does so only once, because each try holds up admissions.
func (r *resizeRetries) retryEarly(uid types.UID) {
	if !r.early.Has(uid) {
		r.early.Insert(uid)
		time.AfterFunc(endpoint.CallTimeout, r.wanted.Send)
	}
}

// Resize gets a pod the grants for a new spec before the budget ends, or says why
// not. The old grants then stay in force, and the next attempt undoes what plugins did.
func (q *Queue) Resize(budget context.Context, spec *v1.Pod) error {
	p := q.store.Pod(spec.UID)
	// An attempt that is running, or the undoing of an earlier resize, goes first.
	q.mon.Await(budget, func() bool { return p.Spec() == nil || !q.underWay(p) })
	if p.Spec() == nil {
		return nil
	}
	defer q.mon.Progress()
	r := &resize{spec: spec, needs: q.changedNeeds(p, spec)}
	switch {
	case len(r.needs) == 0:
		q.resizes.early.Delete(p.UID)
		q.store.Admit(spec, record.New)
		return nil
	case p.InAttempt():
		r.err = errors.New("resource plugins are still allocating for the pod")
		q.resizes.retryEarly(p.UID)
	default:
		e := q.enter(p)
		e.resize = r
		q.mon.Progress()
		// A plugin that was slow gets its chance too, or nothing might ever clear its name.
		if q.mon.Await(budget, func() bool { return r.done || !p.InAttempt() && !e.startsSoon }); !r.done {
			q.endResize(e, errors.New("a resource plugin is slow to answer"))
			q.store.Changed(p)
			q.resizes.retryEarly(p.UID)
		}
	}
	if r.err == nil {
		q.resizes.early.Delete(p.UID)
	}
	q.resizes.deferred = q.resizes.deferred || r.err != nil
	q.notifier.Resized(p, r.err)
	return r.err
}

// changedNeeds lists what plugins must agree to before a pod gets a new spec.
func (q *Queue) changedNeeds(p *record.Pod, spec *v1.Pod) []request.Need {
	needs, _ := q.store.Rules().Needs(spec)
	return slices.DeleteFunc(needs, func(need request.Need) bool {
		s := record.SlotOf(need)
		same := slices.ContainsFunc(p.Needs(), func(old request.Need) bool { return record.SlotOf(old) == s && old.Size == need.Size })
		asking := slices.ContainsFunc(p.Asking(), func(old request.Need) bool { return record.SlotOf(old) == s })
		// With nothing granted and nothing at stake, the queue asks for the new size in its own time.
		queued := p.Grant(s) == nil && !asking && (!p.Reached(record.Started) || q.store.Facts(p, need.Resource).Treatment.Optional())
		return same || queued || !p.StillNeeds(need)
	})
}

func (q *Queue) concludeResize(p *record.Pod, r *resize, outcome attempt.Outcome) {
	switch e := q.entries[p.UID]; {
	case r.done:
	case outcome.Granted > 0:
		q.endResize(e, nil)
		q.store.Admit(r.spec, record.New)
	case outcome.Fatal != nil:
		q.endResize(e, outcome.Fatal.Err)
	default:
		q.endResize(e, errors.New("a resource plugin has begun to stand by"))
	}
	// An undo is urgent.
	p.Retry = record.Backoff{}
}

func (q *Queue) endResize(e *entry, err error) {
	if a := q.attempts[e.pod.UID]; a != nil {
		a.Cancel()
	}
	e.resize.done, e.resize.err = true, err
	e.resize = nil
}

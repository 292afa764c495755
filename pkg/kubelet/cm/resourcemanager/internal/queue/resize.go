package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/attempt"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
)

// resizePatience is how long a resize may wait for its turns.
const resizePatience = 30 * time.Second

// ErrResizeUnderWay is the answer while an attempt goes on without the kubelet.
var ErrResizeUnderWay = errors.New("resource plugins are working on the resize")

// resizePhase is how far one try at a resize has come.
type resizePhase int

const (
	// asking waits for its attempt, or is in it.
	asking resizePhase = iota
	// offered has its grants on disk. They come into force when the kubelet asks again.
	offered
	// answered has a result that the kubelet has yet to hear.
	answered
	// deferred has failed, and waits for the next try.
	deferred
)

// resize is an in-place resize that concerns plugins, from the kubelet's first question to its last.
//
// The kubelet resizes on its sync loop and cannot wait long. An attempt that takes
// longer goes on without it, and then has it ask again.
type resize struct {
	pod  *record.Pod
	spec *v1.Pod
	// needs are those whose size changes.
	needs []request.Need
	phase resizePhase
	// awaited is set while the kubelet waits for the answer.
	awaited bool
	attempt *attempt.Attempt
	err     error

	// firstTry and lastTry are when tries began, and askedAt is the tick of the kubelet's latest question.
	firstTry, lastTry time.Time
	askedAt           uint64
	// notBefore is when the next try is due. The kubelet asks about all of its pending resizes at once.
	notBefore time.Time
	// outdated means that something which may let it through has happened since the last try began.
	outdated bool
	retry    *time.Timer
}

// Resize gets a pod the grants for a new spec before the budget ends, or says why not.
// The old grants then stay in force. If the resize has failed, the next attempt undoes what plugins did.
func (q *Queue) Resize(budget context.Context, spec *v1.Pod) error {
	p := q.store.Pod(spec.UID)
	if p.Spec() == nil {
		return nil
	}
	defer q.mon.Progress()
	r := q.resizes[p.UID]
	if r != nil && !q.sameSizes(r.spec, spec) {
		q.dropResize(r)
		q.mon.Progress()
		r = nil
	}
	if r == nil {
		r = &resize{pod: p, spec: spec, phase: deferred, firstTry: time.Now()}
		q.resizes[p.UID] = r
	}
	if r.spec, r.askedAt = spec, q.mon.Tick(); r.phase == deferred && !r.outdated && time.Now().Before(r.notBefore) {
		return r.err
	}
	r.awaited = true
	switch r.phase {
	case deferred:
		q.tryResize(budget, r)
	case offered:
		q.mon.Progress()
		q.mon.Await(budget, func() bool { return r.phase != offered })
	}
	r.awaited = false
	return q.answerResize(r)
}

func (q *Queue) tryResize(budget context.Context, r *resize) {
	p := r.pod
	// An attempt that is running, or the undoing of an earlier try, goes first.
	q.runner.HoldSyncLoop(budget, func() bool { return p.Spec() == nil || !q.underWay(p) })
	if q.resizes[p.UID] != r {
		return
	}
	r.phase, r.err, r.outdated, r.lastTry, r.needs = asking, nil, false, time.Now(), q.ChangedNeeds(p, r.spec)
	if len(r.needs) == 0 {
		r.phase = answered
		q.store.Admit(r.spec, record.New)
		return
	}
	q.enter(p).resize = r
	q.mon.Progress()
	q.runner.HoldSyncLoop(budget, func() bool { return r.phase == answered || !q.underWay(p) })
}

// answerResize returns what the kubelet is told, and has it ask again if that is worthwhile.
func (q *Queue) answerResize(r *resize) error {
	r.stopRetry()
	if r.phase == offered {
		// The budget was spent before the attempt could end.
		r.retry = time.AfterFunc(time.Second, q.resizesWanted.Send)
	}
	if r.phase != answered {
		q.notifier.Resized(r.pod, ErrResizeUnderWay)
		return ErrResizeUnderWay
	}
	if len(r.needs) > 0 {
		q.notifier.Resized(r.pod, r.err)
	}
	if r.err == nil || errors.Is(r.err, policy.ErrInfeasible) {
		delete(q.resizes, r.pod.UID)
		return r.err
	}
	delay := policy.ResizeRetryDelay(time.Since(r.firstTry))
	r.phase, r.notBefore, r.retry = deferred, time.Now().Add(delay), time.AfterFunc(delay, q.resizesWanted.Send)
	return r.err
}

func (r *resize) stopRetry() {
	if r.retry != nil {
		r.retry.Stop()
	}
}

// retryResizes has the kubelet go through its pending resizes. Those that it does not
// ask about were taken back, or deferred for another reason. The lock must not be held.
func (q *Queue) retryResizes(retry func()) {
	var began uint64
	q.mon.Locked(func() { began = q.mon.Tick() })
	retry()
	q.mon.Lock()
	defer q.mon.Unlock()
	for _, r := range q.resizes {
		if r.askedAt < began && !r.awaited {
			q.dropResize(r)
		}
	}
	q.mon.Progress()
}

func (q *Queue) sameSizes(a, b *v1.Pod) bool {
	rules := q.store.Rules()
	needsOfA, _ := rules.Needs(a)
	needsOfB, _ := rules.Needs(b)
	return slices.EqualFunc(needsOfA, needsOfB, sameSize)
}

func sameSize(a, b request.Need) bool {
	return record.SlotOf(a) == record.SlotOf(b) && a.Size == b.Size
}

// ChangedNeeds lists what plugins must agree to before a pod gets a new spec.
func (q *Queue) ChangedNeeds(p *record.Pod, spec *v1.Pod) []request.Need {
	needs, _ := q.store.Rules().Needs(spec)
	return slices.DeleteFunc(needs, func(need request.Need) bool {
		s := record.SlotOf(need)
		same := slices.ContainsFunc(p.Needs(), func(old request.Need) bool { return sameSize(old, need) })
		asking := slices.ContainsFunc(p.Asking(), func(old request.Need) bool { return record.SlotOf(old) == s })
		// With nothing granted and nothing at stake, the queue asks for the new size in its own time.
		queued := p.Grant(s) == nil && !asking && (!p.Reached(record.Started) || q.store.Facts(p, need.Resource).Treatment.Optional())
		return same || queued || !p.StillNeeds(need)
	})
}

// offerResize reports whether the kubelet is there to take a resize's grants, and otherwise calls for it.
func (q *Queue) offerResize(r *resize) bool {
	if r.phase == asking && !r.awaited {
		r.phase = offered
		q.resizesWanted.Send()
	}
	return r.awaited
}

func (q *Queue) concludeResize(r *resize, outcome attempt.Outcome) {
	switch {
	case r.attempt == nil:
	case outcome.Granted > 0:
		q.endTry(r, nil)
		q.store.Admit(r.spec, record.New)
		// It may have made room.
		q.RetryNow()
	case outcome.Fatal == nil:
		q.endTry(r, errors.New("a resource plugin has begun to stand by"))
	case outcome.Fatal.Cause == record.Misaligned:
		// Each further try would move the container for nothing.
		q.endTry(r, fmt.Errorf("%w: %w", policy.ErrInfeasible, outcome.Fatal.Err))
	default:
		q.endTry(r, outcome.Fatal.Err)
	}
	// An undo is urgent.
	r.pod.Retry = record.Backoff{}
}

// endTry gives a resize its result, and makes an attempt that is still under way roll back.
func (q *Queue) endTry(r *resize, err error) {
	if r.attempt != nil {
		r.attempt.Cancel()
	}
	if e := q.entries[r.pod.UID]; e != nil && e.resize == r {
		e.resize = nil
	}
	r.phase, r.err, r.attempt = answered, err, nil
	if !r.awaited && q.resizes[r.pod.UID] == r {
		q.resizesWanted.Send()
	}
}

// dropResize forgets a resize that is no longer wanted.
func (q *Queue) dropResize(r *resize) {
	delete(q.resizes, r.pod.UID)
	r.stopRetry()
	q.endTry(r, errors.New("the pod has changed or ended"))
	q.store.Changed(r.pod)
}

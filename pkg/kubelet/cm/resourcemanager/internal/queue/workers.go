package queue

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
)

// ErrNotAdmitted is for a pod that was released while the kubelet still worked on it.
var ErrNotAdmitted = errors.New("the pod's resources have been released")

// workers spares the kubelet's pod workers their backoff.
type workers struct {
	// blocked holds the containers that each pod's worker could not start.
	blocked map[types.UID]sets.Set[string]
	// waits holds how to interrupt each worker that waits for something else.
	waits  map[types.UID]func()
	toSync sets.Set[types.UID]
	wanted monitor.Signal
}

func (w *workers) wake(uid types.UID) {
	delete(w.blocked, uid)
	w.toSync.Insert(uid)
	w.wanted.Send()
}

// OnRejection calls interrupt if a pod's worker must fail it, now or until forget is called.
func (q *Queue) OnRejection(uid types.UID, interrupt func()) (forget func()) {
	if q.workers.waits[uid] = interrupt; q.Rejected(uid) != nil {
		interrupt()
	}
	return func() { delete(q.workers.waits, uid) }
}

// AwaitGrants gives a new pod that would not wait the time to get what is about to be
// granted, such as the CPUs of a pod that it has preempted.
func (q *Queue) AwaitGrants(budget context.Context, p *record.Pod) {
	q.mon.Await(budget, func() bool {
		return p.Spec() == nil || p.Reached(record.Started) || !slices.ContainsFunc(p.Unmet(), func(need request.Need) bool {
			return q.store.Facts(p, need.Resource).Treatment.Optional() && !policy.SkipsAdmission(p.Spec()) &&
				(q.underWay(p) || q.store.Releasing(q.store.Plugin(need.Resource)))
		})
	})
}

// MayStart returns a container's pod if the container may start. Otherwise it
// says why not, and the pod's worker is woken when that changes.
func (q *Queue) MayStart(uid types.UID, container string) (*record.Pod, error) {
	p := q.store.Pod(uid)
	if p.Spec() == nil {
		return nil, ErrNotAdmitted
	}
	p.UsedAt = q.mon.Tick()
	q.explain(p)
	if err := policy.Obstacle(p, container, q.store.Facts); err != nil {
		q.workers.blocked[uid] = sets.New(container).Union(q.workers.blocked[uid])
		return nil, fmt.Errorf("waiting for a grant: %w", err)
	}
	return p, nil
}

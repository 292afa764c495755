package queue

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/attempt"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/metrics"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/policy"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
)

// restoreTimeout bounds how long new pods are kept from a plugin that has yet to confirm a running pod's grant.
const restoreTimeout = 30 * time.Second

// pass is one walk past the first pod of each lane.
type pass struct {
	*Queue
	now time.Time
	// next is when to walk again, if nothing else happens.
	next time.Time
	// reserved keeps later pods from overtaking one that is about to get its turns.
	reserved sets.Set[*store.Plugin]
	// restoring holds, for each plugin that could give away what a running pod uses, one such pod.
	restoring map[*store.Plugin]*record.Pod
}

// Dispatch starts an attempt for every queued pod that can have all of its turns.
func (q *Queue) Dispatch() {
	d := &pass{Queue: q, now: time.Now(), reserved: sets.New[*store.Plugin](), restoring: map[*store.Plugin]*record.Pod{}}
	d.sort()
	d.findRestoring()
	precedes := d.precedence()
	for heads := slices.SortedFunc(slices.Values(q.lanes.heads()), precedes); len(heads) > 0; {
		e, l := heads[0], q.lanes.of(heads[0])
		heads, l.startsSoon, l.next = heads[1:], false, nil
		d.limitStaticWait(e)
		if e.pod.InAttempt() || !d.dispatch(e, l) {
			continue
		}
		if q.lanes.put(e, d.placeOf(e)); len(l.entries) > 0 {
			i, _ := slices.BinarySearchFunc(heads, l.entries[0], precedes)
			heads = slices.Insert(heads, i, l.entries[0])
		}
	}
	if q.timer != nil {
		q.timer.Stop()
	}
	if !d.next.IsZero() {
		q.timer = time.AfterFunc(time.Until(d.next), func() { q.mon.Locked(q.mon.Progress) })
	}

	for _, pl := range q.store.Plugins() {
		metrics.WaitingContainers.WithLabelValues(pl.Name).Set(float64(q.lanes.waiting[pl.Name]))
	}
}

// before reports whether a time is still to come, and then has the queue walked again at it.
func (d *pass) before(t time.Time) bool {
	if t.After(d.now) && (d.next.IsZero() || t.Before(d.next)) {
		d.next = t
	}
	return t.After(d.now)
}

// precedence is the order among lanes. A pod goes before those of its rank that need more lagging plugins.
func (d *pass) precedence() func(a, b *entry) int {
	lagging := slices.DeleteFunc(d.store.Plugins(), func(pl *store.Plugin) bool { return !pl.Lagging() })
	burden := func(e *entry) (count int) {
		for _, pl := range lagging {
			if slices.Contains(e.place.unmet, pl.Name) {
				count++
			}
		}
		return count
	}
	return func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.place.unansweredAt, b.place.unansweredAt), cmp.Compare(a.place.rank, b.place.rank), cmp.Compare(burden(a), burden(b)), order(a, b))
	}
}

func (d *pass) findRestoring() {
	for resource, entries := range d.lanes.restoring {
		pl := d.store.Plugin(resource)
		if len(entries) == 0 || pl == nil {
			delete(d.lanes.restoring, resource)
			continue
		}
		for e := range entries {
			// A resize waits for any pod but its own.
			if d.before(pl.RestoringSince().Add(restoreTimeout)) {
				d.restoring[pl] = e.pod
			}
			if e.resize == nil {
				break
			}
		}
	}
}

// limitStaticWait lets a static pod go on without a plugin that has kept it waiting, whatever the cause.
func (d *pass) limitStaticWait(e *entry) {
	for _, need := range e.pod.Unmet() {
		if f := d.store.Facts(e.pod, need.Resource); !f.Impatient() || f.Down || f.Failure != nil ||
			d.before(e.since.Add(policy.StaticPodPatience)) || d.before(d.store.Plugin(need.Resource).Since().Add(policy.StaticPodPatience)) {
			continue
		}
		e.pod.Failures[need.Resource] = &record.Failure{Cause: record.Outage, Err: fmt.Errorf("resource plugin %q did not allocate within %v", need.Resource, policy.StaticPodPatience)}
		d.store.Changed(e.pod)
	}
}

// dispatch reports whether it has started an attempt for the first pod of a lane.
func (d *pass) dispatch(e *entry, l *lane) bool {
	p, plan := e.pod, d.plan(e)
	anyPlugin := func(is func(*store.Plugin) bool) bool { return slices.ContainsFunc(plan.Plugins, is) }
	switch {
	case len(plan.Plugins) == 0:
	case e.resize == nil && d.before(p.Retry.Until):
	case (e.resize != nil || !slices.ContainsFunc(plan.Needs, p.Uses)) && anyPlugin(func(pl *store.Plugin) bool { return d.restoring[pl] != nil && d.restoring[pl] != p }):
		l.startsSoon = !anyPlugin(func(pl *store.Plugin) bool { return d.restoring[pl] != nil && !d.underWay(d.restoring[pl]) })
	case anyPlugin(func(pl *store.Plugin) bool { return d.reserved.Has(pl) || !d.ready(pl, p) }):
		l.next = plan.Plugins
		l.startsSoon = !anyPlugin(func(pl *store.Plugin) bool { return d.stuck(pl, p) || pl.Lagging() })
		// A pod that waits for a busy plugin leaves its other plugins to other pods.
		if !anyPlugin(func(pl *store.Plugin) bool { return d.stuck(pl, p) || pl.Busy() && !d.ready(pl, p) }) {
			d.reserved.Insert(plan.Plugins...)
		}
	default:
		q, r := d.Queue, e.resize
		e.unansweredAt, plan.Upcoming = 0, q.upcoming
		q.attempts[p.UID] = q.runner.Start(plan, func(outcome attempt.Outcome) { q.finish(plan, r, outcome) })
		if r != nil {
			r.attempt = q.attempts[p.UID]
		}
		return true
	}
	return false
}

// upcoming yields the pods that lack only their turns, each with the plugins that it will ask.
func (q *Queue) upcoming(yield func(*record.Pod, []*store.Plugin) bool) {
	for _, l := range q.lanes.byName {
		for _, e := range l.entries {
			if len(l.next) > 0 && e.resize == nil && !q.lanes.moved.Has(e) && !yield(e.pod, l.next) {
				return
			}
		}
	}
}

// plan returns a pod's next attempt, which has no plugins if the pod must wait or has failed.
func (d *pass) plan(e *entry) attempt.Plan {
	p, postponed := e.pod, e.pod.Wishes.Locating
	plan, wanted := attempt.Plan{Pod: p, Admission: d.admissions[p.UID]}, p.Unmet()
	if r, q := e.resize, d.Queue; r != nil {
		plan.Resized, plan.Accepted, wanted = r.spec, func() bool { return q.offerResize(r) }, r.needs
	}
	for _, need := range wanted {
		pl, facts := d.store.Plugin(need.Resource), d.store.Facts(p, need.Resource)
		if r := e.resize; r != nil && (facts.Down || !d.before(r.lastTry.Add(resizePatience))) {
			d.endTry(r, cmp.Or(facts.Why(), fmt.Errorf("resource plugin %q is busy with other pods", need.Resource)))
			d.store.Changed(p)
			// What the resize went before is next.
			return d.plan(e)
		}
		switch facts.Action(e.resize == nil && !facts.Down && d.stuck(pl, p)) {
		case policy.Fail:
			d.fail(e, &policy.Rejection{Reason: policy.ReasonUnavailable, Message: facts.Why().Error()})
			d.before(e.throttled.Until)
			return attempt.Plan{}
		case policy.Postpone:
			postponed = true
			if facts.Registering {
				d.before(d.store.GraceEnds())
			}
		case policy.Ask:
			if !slices.Contains(plan.Plugins, pl) {
				plan.Plugins = append(plan.Plugins, pl)
			}
		case policy.Skip:
		}
	}
	if postponed {
		return attempt.Plan{}
	}
	plan.Needs = slices.DeleteFunc(slices.Clone(wanted), func(need request.Need) bool { return !slices.Contains(plan.Plugins, d.store.Plugin(need.Resource)) })
	return plan
}

// ready reports whether a pod's attempt can start at a plugin now.
func (d *pass) ready(pl *store.Plugin, p *record.Pod) bool {
	// The first report shows what the plugin has lost.
	if pl.Phase() != store.Ready || p.Hold(pl.Name).Ending() || !d.runner.TurnFree(pl) {
		return false
	}
	// A release makes room, which is worth a short wait.
	return !d.store.Releasing(pl) || pl.Endpoint().Slow(endpoint.MethodRemovePod)
}

// stuck reports whether a plugin may not be ready for a pod for a long time.
func (d *pass) stuck(pl *store.Plugin, p *record.Pod) bool {
	if h := p.Hold(pl.Name); h.Ending() && (h.Retry.Failures > 0 || pl.Endpoint().Slow(endpoint.MethodRemovePod)) {
		return true
	}
	return d.runner.Parked(pl) || pl.Slow() && (pl.Phase() != store.Ready || !d.runner.TurnFree(pl))
}

// Package attempt makes one try at getting a pod what it lacks: it asks plugins
// for hints, aligns them, allocates, and then commits or rolls back.
//
// An attempt has the turn at each of its plugins, so that a plugin's hints still
// hold when it is asked to allocate.
package attempt

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/device"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/budget"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/checkpointer"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/monitor"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/notify"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
)

// Runner runs attempts, and knows whose turn it is at each plugin.
type Runner struct {
	mon        *monitor.Monitor
	store      *store.Store
	checkpoint *checkpointer.Checkpointer
	notifier   *notify.Notifier
	topology   align.Topology
	devices    device.Manager
	turns      turns
	syncLoop   *budget.Budget
}

// NewRunner returns a Runner with every turn free.
func NewRunner(mon *monitor.Monitor, s *store.Store, checkpoint *checkpointer.Checkpointer, notifier *notify.Notifier, topology align.Topology, devices device.Manager) *Runner {
	return &Runner{mon: mon, store: s, checkpoint: checkpoint, notifier: notifier, topology: topology, devices: devices, turns: turns{}, syncLoop: budget.New(syncLoopBudget)}
}

// Plan is what an attempt is for.
type Plan struct {
	Pod     *record.Pod
	Needs   []request.Need
	Plugins []*store.Plugin
	// Admission is set if the pod is being admitted.
	Admission *Admission
	// Upcoming yields the pods that are next, with their plugins.
	Upcoming iter.Seq2[*record.Pod, []*store.Plugin]
	// Resized is the pod as it will be, if the attempt is for a resize.
	Resized *v1.Pod
	// Accepted reports whether the kubelet takes that resize. It is asked, until it does, once the grants are on disk.
	Accepted func() bool
}

// Outcome is how an attempt ended.
type Outcome struct {
	// Began is the tick at which it did.
	Began uint64
	// Abandoned means that the pod or the kubelet has ended, and nothing else counts.
	Abandoned bool
	// Granted counts the needs that it met.
	Granted int
	// Fatal is the failure that ended it early, if one did.
	Fatal *record.Failure
	// Unanswered means that a call got no answer.
	Unanswered bool
}

// Start takes the turns of a plan's plugins, which must be free, and runs it in a
// goroutine. That holds the lock except while it calls or waits, and ends with done.
func (r *Runner) Start(plan Plan, done func(Outcome)) *Attempt {
	p := plan.Pod
	a := &Attempt{
		Runner: r, plan: plan, pod: p, topology: r.topology.For(&p.Wishes), spec: r.store.Rules().WithClaims(cmp.Or(plan.Resized, p.Spec())), outcome: Outcome{Began: r.mon.Tick()},
		parties: map[*store.Plugin]*party{}, before: map[record.Slot]record.Grant{}, asked: sets.New[record.Slot](),
		results: map[record.Slot]*record.Grant{}, affinity: map[string]numa.Hint{},
	}
	for _, pl := range plan.Plugins {
		a.parties[pl] = &party{endpoint: pl.Endpoint()}
	}
	for _, need := range plan.Needs {
		if g := p.Grant(record.SlotOf(need)); g != nil {
			a.before[record.SlotOf(need)] = *g
		}
	}
	r.turns.take(a)
	p.BeginAttempt(plan.Needs)
	r.mon.Go(func() {
		r.mon.Lock()
		defer r.mon.Unlock()
		a.vacate()
		for _, s := range a.steps() {
			a.runStep(s)
		}
		a.assignDevices()
		a.commit()
		r.turns.release(a)
		a.outcome.Abandoned = p.AttemptAbandoned() || r.mon.Stopped()
		p.EndAttempt()
		if !a.outcome.Abandoned {
			a.rollBack()
		}
		done(a.outcome)
	})
	return a
}

// TurnFree reports whether an attempt may take a plugin's turn.
func (r *Runner) TurnFree(pl *store.Plugin) bool { return r.turns.free(pl) }

// Parked reports whether a plugin's turn is kept by a resize that waits for the kubelet.
func (r *Runner) Parked(pl *store.Plugin) bool { return r.turns[pl] != nil && r.turns[pl].parked }

// turns holds the attempt that may call each plugin.
type turns map[*store.Plugin]*Attempt

// free is true also if the holder is stalled at another plugin, so that a stuck
// plugin holds up only its own pods. Of plugins that are merely busy, none gives way to another.
func (t turns) free(pl *store.Plugin) bool {
	holder := t[pl]
	return holder == nil || holder.stalled() && holder.calling != pl && !pl.Slow() && (!pl.Busy() || holder.Slow())
}

func (t turns) freeFor(a *Attempt) bool {
	return !slices.ContainsFunc(a.plan.Plugins, func(pl *store.Plugin) bool { return t[pl] != a && !t.free(pl) })
}

func (t turns) take(a *Attempt) {
	for _, pl := range a.plan.Plugins {
		if holder := t[pl]; holder != nil && holder != a {
			holder.parties[pl].overtaken = true
		}
		t[pl] = a
	}
}

func (t turns) release(a *Attempt) {
	maps.DeleteFunc(t, func(_ *store.Plugin, holder *Attempt) bool { return holder == a })
}

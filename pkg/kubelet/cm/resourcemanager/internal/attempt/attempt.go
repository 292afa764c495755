package attempt

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/align"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/explain"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/record"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/store"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// Attempt is one try that is under way.
type Attempt struct {
	*Runner
	plan Plan
	pod  *record.Pod
	// topology is under the pod's own policy.
	topology align.Topology
	// spec is the pod as it will be.
	spec      *v1.Pod
	parties   map[*store.Plugin]*party
	outcome   Outcome
	cancelled bool

	// calling is the plugin that a call to method is waiting for.
	calling *store.Plugin
	method  string
	// regaining is set while the attempt waits for turns that were taken from it.
	regaining bool
	// parked is set while it keeps its turns only to wait for the kubelet.
	parked bool

	// intended says that the intent is recorded.
	intended bool
	// before holds copies of the grants that are to be replaced.
	before map[record.Slot]record.Grant
	// asked holds the slots whose plugins may have acted.
	asked    sets.Set[record.Slot]
	results  map[record.Slot]*record.Grant
	affinity map[string]numa.Hint
}

// party is one plugin's part in an attempt.
type party struct {
	// endpoint is fixed at the start.
	endpoint *endpoint.Endpoint
	// overtaken means that the plugin has served another pod since it gave its hints.
	overtaken bool
	// hinted means that it has itself named NUMA nodes for the present step.
	hinted bool
	// dropped means that the attempt goes on without it.
	dropped bool
	// startAfresh means that only a release will make it give up what it has for the pod.
	startAfresh bool
	// newHold means that the intent added the pod's hold, and no Allocate has followed.
	newHold bool
}

// Cancel makes the attempt roll back once its call has ended.
func (a *Attempt) Cancel() { a.cancelled = true }

// Slow reports whether one of the attempt's plugins is slow.
func (a *Attempt) Slow() bool { return slices.ContainsFunc(a.plan.Plugins, (*store.Plugin).Slow) }

// Lagging reports whether one of them is lagging.
func (a *Attempt) Lagging() bool { return slices.ContainsFunc(a.plan.Plugins, (*store.Plugin).Lagging) }

func (a *Attempt) plugin(resource string) *store.Plugin {
	return a.plan.Plugins[slices.IndexFunc(a.plan.Plugins, func(pl *store.Plugin) bool { return pl.Name == resource })]
}

func (a *Attempt) resizing() bool { return a.plan.Resized != nil }

func (a *Attempt) started() bool { return a.pod.Reached(record.Started) }

func (a *Attempt) over() bool {
	return a.outcome.Fatal != nil || a.cancelled || a.pod.AttemptAbandoned() || a.mon.Stopped()
}

func (a *Attempt) active(pl *store.Plugin) bool {
	return !a.over() && !a.parties[pl].dropped && pl.StandingBy() == ""
}

// step is one round of hints, alignment and Allocate: for one container, or
// under pod scope for the whole pod.
type step struct {
	// container is zero for the whole pod.
	container request.Container
	needs     []request.Need
}

func (a *Attempt) steps() []step {
	// A plugin that already holds part of the pod would count that part twice in a total.
	if a.topology.Scope == align.ScopePod && !a.resizing() && !slices.ContainsFunc(a.plan.Plugins, func(pl *store.Plugin) bool { return a.pod.HasGrantFrom(pl.Name) }) {
		return []step{{needs: slices.DeleteFunc(slices.Clone(a.plan.Needs), func(need request.Need) bool { return need.Vacates })}}
	}
	var steps []step
	for _, container := range request.Containers(a.spec) {
		needs := slices.DeleteFunc(slices.Clone(a.plan.Needs), func(need request.Need) bool { return need.Container.Name != container.Name })
		steps = append(steps, step{container: container, needs: needs})
	}
	if !slices.ContainsFunc(a.plan.Needs, a.grows) {
		return steps
	}
	// What one container gives up may be what another needs.
	givesUp := func(s step) bool {
		return slices.ContainsFunc(s.needs, a.shrinks) && !slices.ContainsFunc(s.needs, a.grows)
	}
	return slices.Concat(slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return !givesUp(s) }), slices.DeleteFunc(steps, givesUp))
}

func (a *Attempt) grows(need request.Need) bool {
	return need.Exceeds(a.before[record.SlotOf(need)].Size)
}

func (a *Attempt) shrinks(need request.Need) bool {
	return a.before[record.SlotOf(need)].Size.Exceeds(need.Size)
}

func (a *Attempt) runStep(s step) {
	// Slow plugins give hints first and allocate last, so that no slow call comes
	// between another plugin's hints and its Allocate.
	var slow, quick []*store.Plugin
	for _, pl := range a.plan.Plugins {
		switch {
		case len(request.Of(s.needs, pl.Name)) == 0:
		case pl.Slow() || pl.Busy():
			slow = append(slow, pl)
		default:
			quick = append(quick, pl)
		}
	}
	// declined holds the plugins that are out of this step, if not of the attempt.
	declined, hints := sets.New[string](), map[string][]numa.Hint{}
	for _, pl := range slices.Concat(slow, quick) {
		if a.active(pl) && a.topology.Policy != align.PolicyNone {
			if list, ok := a.askHints(pl, s); !ok {
				declined.Insert(pl.Name)
			} else if list != nil {
				hints[pl.Name] = list
			}
		}
	}
	if a.over() {
		return
	}
	chosen, ok := a.align(s, hints)
	for _, pl := range slices.Concat(quick, slow) {
		_, hinted := hints[pl.Name]
		for _, need := range request.Of(s.needs, pl.Name) {
			if a.active(pl) && !declined.Has(pl.Name) && (ok || !hinted) {
				a.allocate(pl, s, need, chosen, hinted)
			}
		}
	}
}

func (a *Attempt) request(need request.Need) request.Request {
	before, found := a.before[record.SlotOf(need)]
	r := request.Request{Pod: a.spec, Need: need, Resizing: found && (a.resizing() || !before.Size.Matches(need.Size))}
	r.Taken, r.Current = a.store.TakenCPUs(a.pod).String(), map[string]state.Cpusets{}
	for _, container := range request.Containers(a.spec) {
		r.Current[container.Name] = a.pod.Current(container.Name)
	}
	return r
}

func (a *Attempt) askHints(pl *store.Plugin, s step) (hints []numa.Hint, ok bool) {
	needs := request.Of(s.needs, pl.Name)
	r := a.request(needs[0])
	if s.container.Name == "" {
		r.Need, r.PodScope, r.Resizing = request.Total(a.spec, needs), true, false
	}
	party := a.parties[pl]
	party.overtaken = false
	// A plugin's hints for its own resource may depend on the devices that it knows.
	offers, ok := a.offers(pl, r)
	if !ok {
		return nil, false
	}
	var err error
	if party.endpoint.Options.Hints && !r.Need.DevicesOnly {
		a.call(pl, endpoint.MethodHints, func(e *endpoint.Endpoint) { hints, err = e.Hints(a.mon.Context(), r) })
	}
	if party.hinted = hints != nil; err == nil {
		hints, err = a.withDeviceHints(pl, r, offers, hints)
	}
	if err != nil {
		a.callFailed(pl, r, record.HintsRefused, err)
	} else if a.topology.Scored {
		a.store.Score(pl, hints)
	}
	return hints, err == nil
}

func (a *Attempt) align(s step, hints map[string][]numa.Hint) (align.Alignment, bool) {
	round := align.Round{Container: s.container.Name, Hints: hints, Near: a.topology.Near(&a.pod.Wishes, s.container.Name)}
	if a.plan.Admission != nil {
		round.Verdict = a.plan.Admission.consult(s.container, hints)
	}
	round.Saved = a.pod.Affinity[cmp.Or(s.container.Name, request.MainContainer(a.spec))]
	if round.Saved.Mask == 0 && a.topology.Scope == align.ScopePod && a.resizing() {
		// A container that is added joins the pod's nodes.
		round.Saved = a.pod.Affinity[request.MainContainer(a.pod.Spec())]
	}
	if a.plan.Admission != nil && s.container.BeforeMain {
		round.Saved = a.plan.Admission.affinity[s.container.Name]
	}
	round.Started = a.started()
	round.Regrant = !slices.ContainsFunc(s.needs, func(need request.Need) bool {
		before, found := a.before[record.SlotOf(need)]
		return !found || before.Size.Quantity < need.Quantity
	})
	chosen, err := a.topology.Align(round)
	if len(hints) > 0 {
		a.notifier.Aligned(a.pod, s.container.Name, hints, chosen.Affinity, err)
		a.remember(round, chosen, err == nil)
	}
	if err != nil {
		a.fail(&record.Failure{Cause: record.Unaligned, Resources: slices.Sorted(maps.Keys(hints)), Err: err}, !a.started() || s.container.Type == pluginapi.ContainerType_MAIN)
	}
	return chosen, err == nil
}

// remember keeps a merge that the topology manager has not made.
func (a *Attempt) remember(round align.Round, chosen align.Alignment, admit bool) {
	if round.Verdict != nil || a.over() {
		return
	}
	if chosen.Swayed {
		a.pod.Wishes.Sway()
	}
	merge := explain.Merge{
		Container: round.Container, Occasion: explain.Later, Policy: a.topology.Policy, Offers: round.Offers(),
		Near: round.Near, Verdict: align.Verdict{Affinity: chosen.Affinity, Admit: admit},
	}
	if a.resizing() {
		merge.Occasion = explain.Resize
	}
	a.notifier.Merged(a.pod, merge)
}

func (a *Attempt) allocate(pl *store.Plugin, in step, need request.Need, chosen align.Alignment, hinted bool) {
	if !a.recordIntent() || !a.active(pl) {
		return
	}
	if hinted && a.parties[pl].overtaken {
		a.drop(pl, record.HintsExpired, fmt.Errorf("the hints of resource plugin %q expired while another plugin was slow", pl.Name))
		return
	}
	r, s, hint := a.request(need), record.SlotOf(need), chosen.HintFor(pl.Name)
	g := &record.Grant{Size: need.Size, Hint: hint, Confined: hint.Mask != 0 && a.confines(pl, in), Omissions: a.before[s].Omissions, Doubted: a.before[s].Doubted}
	g.Listed = !pl.Options.Reports()
	// The devices come first, since Katalyst's GPU plugin grants its memory on them.
	var ok bool
	if g.Devices, ok = a.chooseDevices(pl, r, hint); !ok || !need.DevicesOnly && !a.askEntries(pl, r, g) {
		return
	}
	g.GrantedAt, a.results[s] = a.mon.Tick(), g
	if chosen.Affinity.Mask != 0 {
		a.affinity[s.Container] = chosen.Affinity
	}
}

// confines reports whether a plugin's cpusets in a step must stay within the nodes that it is given.
func (a *Attempt) confines(pl *store.Plugin, s step) bool {
	// Hints for a whole pod do not say which of its containers they are for. Katalyst
	// moves a reclaimed container wherever there is something to reclaim.
	return a.topology.Strict() && a.parties[pl].hinted && len(request.Of(s.needs, pl.Name)) == 1 &&
		a.spec.Annotations[pluginapi.AnnotationQoSLevel] != pluginapi.QoSLevelReclaimed
}

// askEntries calls Allocate, and reports whether the grant has got a usable answer.
func (a *Attempt) askEntries(pl *store.Plugin, r request.Request, g *record.Grant) bool {
	var (
		s, e       = record.SlotOf(r.Need), a.parties[pl].endpoint
		allocation endpoint.Allocation
		err        error
	)
	a.ask(pl, s)
	a.call(pl, endpoint.MethodAllocate, func(e *endpoint.Endpoint) { allocation, err = e.Allocate(a.mon.Context(), r, g.Hint) })
	if a.store.StandsBy(pl, allocation.Entries) {
		return false
	}
	g.Entries, g.Revision = record.ReallocatedEntries(a.before[s].Entries, allocation.Entries), allocation.Revision
	if g.Entries != nil {
		g.Placements, g.PlacementsStale = a.before[s].Placements, true
	}
	if err == nil {
		grants := maps.Collect(a.pod.Grants())
		maps.Copy(grants, a.results)
		err = e.Invalid(endpoint.MethodAllocate, record.Conflict(s, g.Entries, maps.All(grants)))
	}
	if err != nil {
		a.callFailed(pl, r, record.AllocateRefused, err)
		return false
	}
	if g.Confined {
		if err := e.Invalid(endpoint.MethodAllocate, a.topology.Check(g.Values(), g.Hint.Mask)); err != nil {
			// A plugin that knows no resizes would keep what it has just taken, if it were asked for less.
			pl.LastError, a.parties[pl].startAfresh = err.Error(), a.resizing()
			a.drop(pl, record.Misaligned, err)
			return false
		}
	}
	return true
}

// ask notes that a slot's intent can no longer simply be taken back.
func (a *Attempt) ask(pl *store.Plugin, s record.Slot) {
	a.asked.Insert(s)
	a.parties[pl].newHold = false
}

// call makes one call, and then takes back any turn that was lost while it stalled.
func (a *Attempt) call(pl *store.Plugin, method string, call func(*endpoint.Endpoint)) {
	a.calling, a.method = pl, method
	if a.stalled() {
		a.mon.Progress()
	}
	e := a.parties[pl].endpoint
	a.mon.Unlocked(func() { call(e) })
	a.calling, a.regaining = nil, true
	if a.mon.Await(a.mon.Context(), func() bool { return a.turns.freeFor(a) }) {
		a.turns.take(a)
	}
	a.regaining = false
}

func (a *Attempt) stalled() bool {
	return a.regaining || a.calling != nil && (a.parties[a.calling].endpoint.Slow(a.method) || a.calling.Busy())
}

// callFailed takes the error of a call, whose cause is refusal if the plugin said no.
func (a *Attempt) callFailed(pl *store.Plugin, r request.Request, refusal record.Cause, err error) {
	f := &record.Failure{Cause: refusal, Resources: []string{pl.Name}, Err: err}
	switch endpoint.KindOf(err) {
	case endpoint.Outage:
		f.Cause, pl.LastError, a.outcome.Unanswered = record.Outage, err.Error(), true
		a.store.ShareOutage(pl.Name, f)
	case endpoint.Invalid:
		f.Cause, pl.LastError = record.InvalidAnswer, err.Error()
	case endpoint.Refusal:
		// A plugin that refuses a resize still has the old size, or nothing. Katalyst
		// would refuse the undo too, if that came as another resize.
		s := record.SlotOf(r.Need)
		for _, need := range a.pod.Needs() {
			if g := a.pod.Grant(s); r.Resizing && record.SlotOf(need) == s && g != nil && g.Size != need.Size {
				g.Unsettle(need.Size)
				a.ask(pl, s)
			}
		}
	}
	// One container that cannot be served need not cost a running pod the others.
	a.fail(f, !a.started() || f.Cause != refusal || r.Need.Container.Type == pluginapi.ContainerType_MAIN)
}

// drop is fail for one plugin, which the attempt gives up on.
func (a *Attempt) drop(pl *store.Plugin, cause record.Cause, err error) {
	a.fail(&record.Failure{Cause: cause, Resources: []string{pl.Name}, Err: err}, true)
}

// fail records a failure, and decides whether the attempt goes on. If it does,
// drop says whether without the plugins concerned.
func (a *Attempt) fail(f *record.Failure, drop bool) {
	if a.over() {
		return
	}
	for _, pl := range a.plan.Plugins {
		if !slices.Contains(f.Resources, pl.Name) {
			continue
		}
		if !a.resizing() {
			a.pod.Failures[pl.Name] = f
		}
		if a.resizing() || !a.started() && !a.store.Facts(a.pod, pl.Name).Treatment.Tolerates(f.Cause) {
			a.outcome.Fatal = f
		}
		a.parties[pl].dropped = a.parties[pl].dropped || drop
	}
}

package resourcemanager

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/endpoint"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/internal/request"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/numa"
	"github.com/kubeletresourceplugins/kubelet-resource-plugins/pkg/kubelet/cm/resourcemanager/state"
	pluginapi "github.com/kubeletresourceplugins/kubelet-resource-plugins/staging/resourceplugin/api/v1alpha1"
)

// attempt is one try at getting a pod what it lacks. It runs in a goroutine of
// its own, which holds the manager's lock except while it calls or waits.
type attempt struct {
	m *Manager
	p *pod
	// spec is the pod as it will be, which during a resize is not p.spec.
	spec  *v1.Pod
	needs []request.Need
	// plugins and their endpoints are fixed at the start.
	plugins   []*plugin
	endpoints map[*plugin]*endpoint.Endpoint
	began     uint64
	admission *admission
	resize    *resize

	// calling is the plugin that a call to method is waiting for.
	calling *plugin
	method  string
	// regaining is set while the attempt waits for turns that were taken from it.
	regaining bool
	// overtaken holds the plugins that served another pod since they gave their hints.
	overtaken sets.Set[string]

	// before holds copies of the grants that are to be replaced.
	before map[slot]grant
	// intended says that the intent is recorded, which added the holds in newHolds.
	intended bool
	newHolds sets.Set[string]
	// asked holds the slots for which Allocate was called.
	asked    sets.Set[slot]
	results  map[slot]*grant
	affinity map[string]numa.Hint

	// dropped holds the plugins that the attempt goes on without.
	dropped sets.Set[string]
	// fatal is the failure that ended the attempt.
	fatal *failure
	// abandoned means that the pod has ended in the meantime.
	abandoned bool
	committed bool
}

// step is one round of hints, alignment and Allocate: for one container, or
// under pod scope for the whole pod.
type step struct {
	// container is zero for the whole pod.
	container request.Container
	needs     []request.Need
}

func (s step) wholePod() bool { return s.container.Name == "" }

func (m *Manager) startAttemptLocked(p *pod, plugins []*plugin) {
	a := &attempt{
		m: m, p: p, spec: p.spec, plugins: plugins, began: m.tickLocked(), admission: p.admission, resize: p.resize,
		endpoints: map[*plugin]*endpoint.Endpoint{},
		overtaken: sets.New[string](),
		before:    map[slot]grant{},
		newHolds:  sets.New[string](),
		asked:     sets.New[slot](),
		results:   map[slot]*grant{},
		affinity:  map[string]numa.Hint{},
		dropped:   sets.New[string](),
	}
	if a.resize != nil {
		a.spec = a.resize.spec
	}
	for _, pl := range plugins {
		pl.giveTurn(a)
		a.endpoints[pl] = pl.endpoint
	}
	for _, need := range p.wanted() {
		if a.endpoints[m.plugins[need.Resource]] == nil {
			continue
		}
		a.needs = append(a.needs, need)
		if g := p.grants[slotOf(need)]; g != nil {
			a.before[slotOf(need)] = *g
		}
	}
	p.attempt, p.unansweredAt = a, 0
	m.running.Go(func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, s := range a.steps() {
			a.runStep(s)
		}
		a.commit()
		a.finish()
	})
}

func (a *attempt) steps() []step {
	// A plugin that already holds part of the pod would count that part twice in a total.
	if a.m.config.TopologyScope == scopePod && a.resize == nil && !slices.ContainsFunc(a.plugins, func(pl *plugin) bool { return a.p.hasGrantFrom(pl.name) }) {
		return []step{{needs: a.needs}}
	}
	var steps []step
	for _, container := range request.Containers(a.spec) {
		needs := slices.DeleteFunc(slices.Clone(a.needs), func(need request.Need) bool { return need.Container.Name != container.Name })
		steps = append(steps, step{container: container, needs: needs})
	}
	return steps
}

func (s step) needsOf(pl *plugin) []request.Need {
	return slices.DeleteFunc(slices.Clone(s.needs), func(need request.Need) bool { return need.Resource != pl.name })
}

func (a *attempt) runStep(s step) {
	// Slow plugins give hints first and allocate last, so that no slow call comes
	// between another plugin's hints and its Allocate.
	var slow, quick []*plugin
	for _, pl := range a.plugins {
		switch {
		case len(s.needsOf(pl)) == 0:
		case pl.slow():
			slow = append(slow, pl)
		default:
			quick = append(quick, pl)
		}
	}
	// declined holds the plugins that are out of this step, if not of the attempt.
	declined := sets.New[string]()
	hints := map[string][]numa.Hint{}
	for _, pl := range slices.Concat(slow, quick) {
		if a.active(pl) && a.endpoints[pl].Options.Hints && a.m.config.TopologyPolicy != policyNone {
			if list, ok := a.askHints(pl, s); ok {
				hints[pl.name] = list
			} else {
				declined.Insert(pl.name)
			}
		}
	}
	if a.over() {
		return
	}
	chosen, ok := a.align(s, hints)
	if !ok {
		declined.Insert(chosen.constrainedBy...)
	}
	for _, pl := range slices.Concat(quick, slow) {
		for _, need := range s.needsOf(pl) {
			if a.active(pl) && !declined.Has(pl.name) {
				a.allocate(pl, need, chosen)
			}
		}
	}
}

func (a *attempt) over() bool {
	return a.fatal != nil || a.abandoned || a.m.ctx.Err() != nil || a.resize != nil && a.resize.done
}

func (a *attempt) active(pl *plugin) bool {
	return !a.over() && !a.dropped.Has(pl.name) && pl.standingBy == ""
}

func (a *attempt) request(need request.Need) request.Request {
	before, found := a.before[slotOf(need)]
	return request.Request{Pod: a.spec, Need: need, Resizing: a.resize != nil || found && before.Request != need.Quantity}
}

func (a *attempt) askHints(pl *plugin, s step) (hints []numa.Hint, ok bool) {
	needs := s.needsOf(pl)
	r := a.request(needs[0])
	if s.wholePod() {
		r = request.Request{Pod: a.spec, Need: request.Total(a.spec, needs), PodScope: true}
	}
	a.overtaken.Delete(pl.name)
	var err error
	a.call(pl, endpoint.MethodHints, func(e *endpoint.Endpoint) { hints, err = e.Hints(a.m.ctx, r) })
	if err != nil {
		a.callFailed(r, endpoint.MethodHints, err)
	}
	return hints, err == nil
}

func (a *attempt) allocate(pl *plugin, need request.Need, chosen alignment) {
	if !a.recordIntent() || !a.active(pl) {
		return
	}
	if a.overtaken.Has(pl.name) && slices.Contains(chosen.constrainedBy, pl.name) {
		a.fail(failure{resources: []string{pl.name}, err: fmt.Errorf("the hints of resource plugin %q expired while another plugin was slow", pl.name)}, true)
		return
	}
	var (
		r, s, hint = a.request(need), slotOf(need), chosen.hintFor(pl.name)
		allocation endpoint.Allocation
		err        error
	)
	a.asked.Insert(s)
	a.call(pl, endpoint.MethodAllocate, func(e *endpoint.Endpoint) { allocation, err = e.Allocate(a.m.ctx, r, hint) })
	if why := a.m.reserved().forEntries(allocation.Entries); why != "" && pl.standingBy == "" {
		a.m.standByLocked(pl, why)
	}
	if pl.standingBy != "" {
		return
	}
	before := a.before[s]
	entries := reallocatedEntries(before.Entries, allocation.Entries)
	if err == nil {
		err = a.endpoints[pl].Invalid(endpoint.MethodAllocate, cmp.Or(conflict(s, entries, a.results), conflict(s, entries, a.untouchedGrants())))
	}
	if err != nil {
		a.callFailed(r, endpoint.MethodAllocate, err)
		return
	}
	result := &grant{
		Grant:     state.Grant{Request: need.Quantity, Hint: hint, Entries: entries},
		grantedAt: a.m.tickLocked(), revision: allocation.Revision,
		vouched: true, omissions: before.omissions,
	}
	if entries != nil {
		result.Placements, result.placementsStale = before.Placements, true
	}
	a.results[s] = result
	if chosen.affinity.Mask != 0 {
		a.affinity[s.container] = chosen.affinity
	}
}

// untouchedGrants returns the pod's grants that the attempt has not replaced.
func (a *attempt) untouchedGrants() map[slot]*grant {
	grants := maps.Clone(a.p.grants)
	maps.DeleteFunc(grants, func(s slot, _ *grant) bool { return a.results[s] != nil })
	return grants
}

// call makes one call, and then takes back any turn that was lost while it stalled.
func (a *attempt) call(pl *plugin, method string, call func(*endpoint.Endpoint)) {
	a.calling, a.method = pl, method
	if a.stalled() {
		a.m.progressLocked()
	}
	a.m.unlocked(func() { call(a.endpoints[pl]) })
	a.calling, a.regaining = nil, true
	if a.m.awaitLocked(a.m.ctx, func() bool {
		return !slices.ContainsFunc(a.plugins, func(pl *plugin) bool { return pl.turn != a && !pl.turnFree() })
	}) {
		for _, pl := range a.plugins {
			pl.giveTurn(a)
		}
	}
	a.regaining = false
}

func (a *attempt) stalled() bool {
	return a.regaining || a.calling != nil && a.endpoints[a.calling].Slow(a.method)
}

func (a *attempt) callFailed(r request.Request, method string, err error) {
	s, refused := slotOf(r.Need), endpoint.KindOf(err) == endpoint.Refusal
	// A plugin that refuses a resize still has the old size, or nothing. Katalyst
	// would refuse the undo too, if that came as another resize.
	if g := a.p.grants[s]; g != nil && refused && r.Resizing {
		if i := slices.IndexFunc(a.p.needs, func(need request.Need) bool { return slotOf(need) == s }); i >= 0 && g.Request != a.p.needs[i].Quantity {
			g.Request, g.Unconfirmed = a.p.needs[i].Quantity, true
			a.asked.Insert(s)
		}
	}
	if pl := a.m.plugins[s.resource]; pl != nil && !refused {
		pl.lastError = err.Error()
	}
	f := callFailure(s.resource, method, err)
	if endpoint.KindOf(err) == endpoint.Outage && a.m.plugins[s.resource] != nil {
		a.p.unansweredAt = a.began
		a.m.shareOutageLocked(s.resource, &f)
	}
	// One container that cannot be served need not cost a running pod the others.
	a.fail(f, !a.p.ran || !refused || r.Need.Container.Type == pluginapi.ContainerType_MAIN)
}

// fail records a failure, and decides whether the attempt goes on. If it does,
// drop says whether without the plugins concerned.
func (a *attempt) fail(f failure, drop bool) {
	if a.over() {
		return
	}
	if a.resize == nil {
		for _, resource := range f.resources {
			a.p.setbacks[resource] = &f
		}
	}
	if a.resize != nil || !a.p.ran && !a.m.toleratesLocked(a.p, f) {
		a.fatal = &f
		return
	}
	if drop {
		a.dropped.Insert(f.resources...)
	}
}
